"""The functions of `math` and NumPy's ufuncs, as operations of the tape."""

import math
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

from kalmite._trace.graph import COMPARISONS, Symbol, Untraceable, Value, apply

# These are operations of the tape already.
_DIRECT = """
    add subtract multiply divide negative fabs sqrt cbrt exp expm1 log log1p sin cos tan arcsin
    arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh erf erfc floor rint remainder fmod
    copysign less less_equal equal
"""


def select(condition: Any, a: Any, b: Any) -> Value:
    """a if the condition holds, and else b. The one that is not taken may be NaN."""
    return apply("select", condition, a, b)


def minimum(a: Value, b: Value) -> Value:
    return select(b < a, b, a)


def maximum(a: Value, b: Value) -> Value:
    return select(a < b, b, a)


def power(a: Value, b: Value) -> Value:
    if isinstance(b, Symbol) or not isinstance(a, Symbol):
        return apply("power", a, b)
    if b == 0.5:
        return apply("sqrt", a)
    if b in range(-4, 5):
        product: Value = math.prod([a] * abs(int(b)), start=1.0)
        return product if b >= 0 else 1.0 / product
    return apply("power", a, b)


def rounded(a: Value, digits: int = 0) -> Value:
    return apply("rint", a * 10.0**digits) / 10.0**digits


def hypot(*sides: Value) -> Value:
    return apply("sqrt", sum(side * side for side in sides))


def sign(a: Value) -> Value:
    return apply("pivot", a == a, apply("less", 0.0, a) - apply("less", a, 0.0), math.nan)


def negation(a: Value) -> Value:
    return apply("equal", a, 0.0)


def _log(a: Value, base: Value = math.e) -> Value:
    return apply("log", a) / apply("log", base)


def _logaddexp(a: Value, b: Value) -> Value:
    larger, smaller = apply("pivot", a < b, b, a), apply("pivot", a < b, a, b)
    return larger + apply("log1p", apply("exp", smaller - larger))


def _isclose(a: Value, b: Value, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Value:
    return abs(a - b) <= maximum(rel_tol * maximum(abs(a), abs(b)), abs_tol)


def _dist(p: Iterable[Value], q: Iterable[Value]) -> Value:
    return hypot(*(a - b for a, b in zip(p, q, strict=True)))


def is_boolean(a: Value) -> bool:
    if not isinstance(a, Symbol):
        return a in (0, 1)
    if a.operation == "multiply":  # it has no constant 0 or 1, which would have been folded
        return all(type(b) is Symbol and b.operation in COMPARISONS for b in a.operands)
    return a.operation in COMPARISONS


def plus(a: Value, b: Value) -> Value:
    """The + that a user writes. Python would count two booleans, and NumPy take their or."""
    if type(a) is Symbol and type(b) is Symbol and is_boolean(a) and is_boolean(b):
        raise Untraceable("it takes a sum of booleans. Write | for their or, or count from 0")
    return apply("add", a, b)


def _on_booleans(function: Callable[..., Value]) -> Callable[..., Value]:
    def checked(*operands: Value) -> Value:
        if not all(map(is_boolean, operands)):
            raise Untraceable(
                "it uses &, |, ^ or ~ on something other than comparisons. Use and, or and not, "
                "and pass each bit of a status as an input of its own"
            )
        return function(*operands)

    return checked


_LOGIC: dict[str, Callable[..., Value]] = {
    "logical_not": negation,
    "logical_and": lambda a, b: negation(apply("add", negation(a), negation(b))),
    "logical_or": lambda a, b: negation(negation(a) * negation(b)),
    "logical_xor": lambda a, b: negation(negation(a) == negation(b)),
}

# By the name of the ufunc. Each takes symbols and constants alike.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: partial(apply, name) for name in _DIRECT.split()},
    **dict.fromkeys(["positive", "conjugate", "real"], lambda a: a),
    "imag": lambda a: 0.0,
    **dict.fromkeys(["power", "float_power"], power),
    # The builtins keep their first operand beside NaN. These take the NaN, or else the number.
    "minimum": lambda a, b: apply("pivot", b == b, minimum(a, b), b),
    "maximum": lambda a, b: apply("pivot", b == b, maximum(a, b), b),
    "fmin": lambda a, b: apply("pivot", a == a, minimum(a, b), b),
    "fmax": lambda a, b: apply("pivot", a == a, maximum(a, b), b),
    **dict.fromkeys(["radians", "deg2rad"], lambda a: a * (math.pi / 180.0)),
    **dict.fromkeys(["degrees", "rad2deg"], lambda a: a * (180.0 / math.pi)),
    **_LOGIC,
    **{name.replace("logical", "bitwise"): _on_booleans(it) for name, it in _LOGIC.items()},
    "invert": _on_booleans(negation),
    "absolute": abs,
    "square": lambda a: a * a,
    "reciprocal": lambda a: apply("divide", 1.0, a),
    "exp2": lambda a: apply("power", 2.0, a),
    "log2": lambda a: _log(a, 2.0),
    "log10": lambda a: _log(a, 10.0),
    "logaddexp": _logaddexp,
    "expit": lambda a: apply("exp", -_logaddexp(0.0, -a)),
    "hypot": hypot,
    "sign": sign,
    "heaviside": lambda a, at_zero: select(a == 0.0, at_zero, a > 0.0),
    "clip": lambda a, low, high: minimum(maximum(a, low), high),
    "ceil": lambda a: -apply("floor", -a),
    "trunc": lambda a: apply("copysign", apply("floor", abs(a)), a),
    "floor_divide": lambda a, b: apply("rint", apply("divide", a - apply("remainder", a, b), b)),
    "greater": lambda a, b: apply("less", b, a),
    "greater_equal": lambda a, b: apply("less_equal", b, a),
    "not_equal": lambda a, b: negation(apply("equal", a, b)),
    "isnan": lambda a: negation(apply("equal", a, a)),
    "isinf": lambda a: apply("equal", abs(a), math.inf),
    "isfinite": lambda a: apply("less", abs(a), math.inf),
}

# The same, by the names in `math`.
MATH: dict[str, Callable[..., Value]] = {
    **FUNCTIONS,
    **{"a" + name[3:]: FUNCTIONS[name] for name in FUNCTIONS if name.startswith("arc")},
    "pow": power,
    "log": _log,
    "remainder": partial(apply, "nearest_remainder"),
    "fma": lambda a, b, c: a * b + c,
    "fsum": sum,
    "dist": _dist,
    "isclose": _isclose,
}


def extreme(builtin: Callable[..., Any], *given: Any, **keywords: Any) -> Any:
    """The builtin `min` or `max`, with no branch if it is given plain numbers."""
    items = list(given[0]) if len(given) == 1 else given
    if keywords or not any(isinstance(item, Symbol) for item in items):
        return builtin(items, **keywords)
    return reduce(minimum if builtin is min else maximum, items)
