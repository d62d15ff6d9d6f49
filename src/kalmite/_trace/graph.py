"""Symbols, and the expression graph that arithmetic on them records."""

import math
import numbers
import operator
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np

lazy from kalmite._trace import arrays, elementary

type Value = Symbol | float

MOST_NODES = 200_000
COMPARISONS = frozenset(["less", "less_equal", "equal"])

# How to work out an operation on constants, where NumPy has no function of its name.
_ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "erf": math.erf,
    "erfc": math.erfc,
    "nearest_remainder": math.remainder,
}


class Untraceable(BaseException):
    """The function does what a tape cannot. Its own `except Exception` must not hide that."""


class Graph:
    """Holds one symbol for each distinct expression. `decide` answers an `if` on a symbol."""

    def __init__(self, decide: Callable[[Symbol], bool]) -> None:
        self.decide = decide
        self.nodes: dict[tuple[Any, ...], Symbol] = {}

    def input(self) -> Symbol:
        return self.node(("input", len(self.nodes)), "input", ())

    def table(self, entries: Iterable[float]) -> Symbol:
        """Constants for "search" and "take" to look up."""
        constants = tuple(map(float, entries))
        return self.node(("table", constants), "table", constants)

    def node(self, key: tuple[Any, ...], operation: str, operands: tuple[Value, ...]) -> Symbol:
        if (symbol := self.nodes.get(key)) is None:
            if len(self.nodes) == MOST_NODES:
                raise Untraceable(f"it takes more than {MOST_NODES:,} operations")
            symbol = self.nodes[key] = Symbol(self, len(self.nodes), operation, operands)
        return symbol


def apply(operation: str, *given: Any) -> Value:
    """An operation of the tape. It is a constant or an earlier symbol wherever it can be."""
    operands = tuple([v if type(v) is Symbol else float(v) for v in given])
    simpler: Value | None = _simplified(operation, *operands)
    if simpler is not None:
        if operation in ("add", "multiply") and getattr(simpler, "operation", "") in COMPARISONS:
            return apply("fabs", simpler)  # which makes a number of it, as `1 * (a < b)` does
        return simpler
    for symbol in operands:
        if type(symbol) is Symbol:
            break
    else:
        return float((_ON_CONSTANTS.get(operation) or getattr(np, operation))(*operands))
    keys = [v.number if isinstance(v, Symbol) else v.hex() for v in operands]
    key = frozenset(keys) if operation in ("add", "multiply") else tuple(keys)
    return symbol.graph.node((operation, key), operation, operands)


def _simplified(*expression: Any) -> Any:
    """Fold zeros and ones, which is what makes a Jacobian sparse. None if there are none."""
    match expression:
        case ("multiply", float(0), _) | ("multiply", _, float(0)) | ("divide", float(0), Symbol()):
            return 0.0
        case ("add", float(0), a) | ("add" | "subtract", a, float(0)):
            return a
        case ("multiply", float(1), a) | ("multiply" | "divide", a, float(1)):
            return a
        case ("multiply", float(-1), a) | ("multiply", a, float(-1)):
            return apply("negative", a)
        case ("add", a, Symbol(operation="negative") as b) | (
            "add", Symbol(operation="negative") as b, a
        ):  # fmt: skip
            return apply("subtract", a, b.operands[0])
        case "subtract", a, Symbol(operation="negative") as b:
            return apply("add", a, b.operands[0])
        case "negative", Symbol(operation="negative") as b:
            return b.operands[0]
        case "select" | "pivot", float(condition), a, other:
            return a if condition else other
        case "select" | "pivot", _, a, other if a is other or (
            type(a) is float and type(other) is float and a == other
        ):
            return a
    return None


def ordered(outputs: Iterable[Value]) -> list[Symbol]:
    """The symbols that the outputs need, each after its operands."""
    found: dict[int, Symbol] = {}
    waiting = list(outputs)
    while waiting:
        symbol = waiting.pop()
        if type(symbol) is Symbol and symbol.number not in found:
            found[symbol.number] = symbol
            waiting += symbol.operands
    return [found[number] for number in sorted(found)]


def _operator(name: str, reflected: bool = False) -> Callable[[Symbol, Any], Value]:
    """The Python operator for the ufunc of this name."""

    def method(self: Symbol, other: Any) -> Any:
        if not isinstance(other, float | int | Symbol | np.number | np.bool_):
            if isinstance(other, list | tuple) and name != "multiply":  # as NumPy's scalars do
                return getattr(np, name)(*((other, self) if reflected else (self, other)))
            return NotImplemented
        function: Any = elementary.plus if name == "add" else elementary.FUNCTIONS[name]
        return function(other, self) if reflected else function(self, other)

    return method


@numbers.Real.register
class Symbol:
    """A number that is not known until the tape runs. A comparison gives one that is 0 or 1."""

    __slots__ = ("graph", "number", "operands", "operation")

    shape, ndim, size = (), 0, 1

    def __init__(
        self, graph: Graph, number: int, operation: str, operands: tuple[Value, ...]
    ) -> None:
        self.graph, self.number, self.operation, self.operands = graph, number, operation, operands

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]

    def __neg__(self) -> Value:
        return apply("negative", self)

    def __abs__(self) -> Value:
        return apply("fabs", self)

    def __invert__(self) -> Value:
        return elementary.FUNCTIONS["invert"](self)

    def __round__(self, digits: int = 0) -> Value:
        return elementary.rounded(self, digits)

    def __divmod__(self, other: Value) -> tuple[Value, Value]:
        return self // other, self % other

    def itself(self, *_: Any) -> Symbol:
        return self

    __pos__ = __copy__ = __deepcopy__ = copy = item = conjugate = itself

    def __bool__(self) -> bool:
        return self.graph.decide(self)

    def __float__(self) -> NoReturn:
        raise Untraceable(
            "it hands a value that depends on x or an input to code that needs a plain float64. "
            "Write that step with NumPy or math, and keep such values in float64 arrays that "
            "the function makes with NumPy"
        )

    def __index__(self) -> NoReturn:
        raise Untraceable(
            "it uses a value that depends on x or an input as a whole number, an index or a key. "
            "Give arrays a float dtype, look tables up with np.interp, round with np.floor, and "
            "pass a landmark's position rather than its name"
        )

    __int__ = __hash__ = __index__

    def __format__(self, _: str) -> str:
        return "<traced>"

    def __getattr__(self, name: str) -> Any:
        """NumPy's loops over objects call a method that is named as the ufunc is."""
        if name not in elementary.FUNCTIONS:
            raise AttributeError(f"a traced number has no attribute {name!r}")
        return lambda *others: elementary.FUNCTIONS[name](self, *others)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, **keywords: Any) -> Any:
        return arrays.call_ufunc(ufunc, method, given, keywords)

    def __array_function__(self, function: Any, _: Any, given: Any, keywords: Any) -> Any:
        return arrays.call(function, *given, **keywords)
