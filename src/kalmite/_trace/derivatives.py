"""The Jacobian of an expression graph by forward mode, and where that Jacobian misleads."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from kalmite._trace.elementary import maximum, negation, power, select
from kalmite._trace.graph import COMPARISONS, Symbol, Value, apply, ordered

type Slopes = dict[int, Value]  # by state, for the states that a value depends on

_GUARD_REACH = 3.0  # in deviations
_NEAR_A_POLE = 1e-4  # likewise
_STAIRS = frozenset(["floor", "rint"])
_FLAT = COMPARISONS | _STAIRS | {"search", "take", "table", "input"}


def _over_root(square: Value) -> Value:
    return 1.0 / apply("sqrt", square)


def _remainder(v: Value, a: Value, b: Value) -> tuple[Value, Value]:
    return 1.0, -apply("rint", (a - v) / b)


# The derivatives of v = operation(a, b) with respect to a and b.
_RULES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda v, a, b: (1.0, 1.0),
    "subtract": lambda v, a, b: (1.0, -1.0),
    "multiply": lambda v, a, b: (b, a),
    "divide": lambda v, a, b: (apply("divide", 1.0, b), -(v * apply("divide", 1.0, b))),
    "power": lambda v, a, b: (b * power(a, b - 1.0), v * apply("log", a)),
    "negative": lambda v, a: (-1.0,),
    "fabs": lambda v, a: (apply("copysign", 1.0, a),),
    "copysign": lambda v, a, b: (apply("copysign", 1.0, a) * apply("copysign", 1.0, b), 0.0),
    "sqrt": lambda v, a: (0.5 / v,),
    "cbrt": lambda v, a: (1.0 / (3.0 * v * v),),
    "exp": lambda v, a: (v,),
    "expm1": lambda v, a: (apply("exp", a),),
    "log": lambda v, a: (1.0 / a,),
    "log1p": lambda v, a: (1.0 / (1.0 + a),),
    "sin": lambda v, a: (apply("cos", a),),
    "cos": lambda v, a: (-apply("sin", a),),
    "tan": lambda v, a: (1.0 + v * v,),
    "arcsin": lambda v, a: (_over_root((1.0 - a) * (1.0 + a)),),
    "arccos": lambda v, a: (-_over_root((1.0 - a) * (1.0 + a)),),
    "arctan": lambda v, a: (1.0 / (1.0 + a * a),),
    "arctan2": lambda v, a, b: (b / (a * a + b * b), -(a / (a * a + b * b))),
    "sinh": lambda v, a: (apply("cosh", a),),
    "cosh": lambda v, a: (apply("sinh", a),),
    "tanh": lambda v, a: (power(apply("cosh", a), -2),),
    "arcsinh": lambda v, a: (_over_root(a * a + 1.0),),
    "arccosh": lambda v, a: (_over_root((a - 1.0) * (a + 1.0)),),
    "arctanh": lambda v, a: (1.0 / ((1.0 - a) * (1.0 + a)),),
    "erf": lambda v, a: (2.0 / math.sqrt(math.pi) * apply("exp", -(a * a)),),
    "erfc": lambda v, a: (-2.0 / math.sqrt(math.pi) * apply("exp", -(a * a)),),
    "remainder": _remainder,
    "fmod": _remainder,
    "nearest_remainder": _remainder,
}


def slopes_of(outputs: Sequence[Value], x: Sequence[Symbol]) -> Callable[[Value], Slopes]:
    """Differentiate the outputs, and return what gives the slopes of any value that they need."""
    found: dict[int, Slopes] = {state.number: {k: 1.0} for k, state in enumerate(x)}

    def slopes(value: Value) -> Slopes:
        return found.get(value.number, {}) if isinstance(value, Symbol) else {}

    for v in ordered(outputs):
        if v.operation in _FLAT or not any(map(slopes, v.operands)):
            continue
        total = found[v.number] = {}
        if v.operation in ("select", "pivot"):  # so that NaN on the other side does no harm
            condition, a, b = v.operands[0], slopes(v.operands[1]), slopes(v.operands[2])
            total |= {k: select(condition, a.get(k, 0.0), b.get(k, 0.0)) for k in a | b}
            continue
        for operand, factor in zip(v.operands, _RULES[v.operation](v, *v.operands), strict=True):
            if type(factor) is float and factor == 1.0 and not total:
                total |= slopes(operand)
                continue
            for k, slope in slopes(operand).items():
                total[k] = apply("add", total.get(k, 0.0), apply("multiply", factor, slope))
    return slopes


def hidden_slope(
    outputs: Sequence[Value],
    x: Sequence[Symbol],
    deviations: Sequence[Symbol],
    slopes: Callable[[Value], Slopes],
) -> Value:
    """A value that is not zero where the exact Jacobian would hide a state from the filter.

    That is so inside a guard such as `if abs(w) < 1e-6`, whose branch has no slope in w, if the
    other branch lies within reach. A factor such as `abs(w) > 1e-6` is a guard too, and so is
    `w + 1e-9` as a divisor, where rounding swamps the slope. Last, there are staircases: those that
    are fine beside the deviations, and those that are all that an output has of a state.
    """
    # Unequal shares do not cancel in a difference of states.
    steps = [_GUARD_REACH * (1.0 + 1.0 / (k + math.pi)) * it for k, it in enumerate(deviations)]
    sides = [
        {a.number: a + sign * step for a, step in zip(x, steps, strict=True)} for sign in (1, -1)
    ]
    hidden: dict[int, Value] = {}
    stairs: dict[int, set[int]] = {}

    def within(value: Value) -> Value:
        return hidden.get(value.number, 0.0) if isinstance(value, Symbol) else 0.0

    def spread(value: Value) -> Value:
        return sum(abs(slope) * deviations[k] for k, slope in slopes(value).items())

    def own_flag(v: Symbol) -> Value:
        a, b = v.operands[0], v.operands[-1]
        if v.operation in _STAIRS:
            return apply("less", 1.0, spread(a))
        if v.operation == "divide" and slopes(b):
            return apply("less", abs(b), _NEAR_A_POLE * spread(b))
        if v.operation == "multiply" and bool(slopes(a)) != bool(slopes(b)):
            is_zero = negation(b if slopes(a) else a)
            return is_zero * _flips(is_zero, sides)
        return 0.0

    for v in ordered(outputs):
        operands = v.operands[1:] if v.operation in ("select", "pivot") else v.operands
        if v.operation in COMPARISONS or v.operation in ("table", "input"):
            continue
        stairs[v.number] = set(slopes(operands[0])) if v.operation in _STAIRS else set()
        stairs[v.number].update(*(stairs.get(a.number, ()) for a in operands if type(a) is Symbol))
        if operands is v.operands:
            hidden[v.number] = _any(own_flag(v), *map(within, operands))
            continue
        condition, branches = v.operands[0], [*map(within, operands)]
        for side, operand in enumerate(operands if v.operation == "select" else ()):
            if len(slopes(operand)) < len(slopes(v)):
                branches[side] = _any(branches[side], _flips(condition, sides))
        hidden[v.number] = select(condition, *branches)
    for v in (it for it in outputs if isinstance(it, Symbol)):
        if stairs.get(v.number, set()) - slopes(v).keys():
            return 1.0
    return _any(*map(within, outputs))


def _any(*flags: Value) -> Value:
    found: Value = 0.0
    for flag in {id(it): it for it in flags}.values():
        found = flag if type(found) is float and not found else maximum(found, flag)
    return found


def _flips(condition: Value, sides: list[dict[int, Value]]) -> Value:
    """Whether a condition is otherwise on either side. Each side gathers the values there."""
    flips = []
    for side in sides:
        for v in ordered([condition]) if isinstance(condition, Symbol) else ():
            if v.number not in side:
                moved = [side[a.number] if isinstance(a, Symbol) else a for a in v.operands]
                side[v.number] = (
                    v if v.operation in ("input", "table") else apply(v.operation, *moved)
                )
        there = side[condition.number] if isinstance(condition, Symbol) else condition
        if there is not condition:
            flips.append(abs(negation(there) - negation(condition)))
    return _any(*flips)
