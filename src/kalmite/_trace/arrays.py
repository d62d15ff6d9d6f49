"""NumPy on symbols. Arrays hold them as objects, so most of NumPy works on them as it is."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from kalmite._trace.elementary import FUNCTIONS, MATH, is_boolean, plus, rounded, select
from kalmite._trace.graph import Symbol, Untraceable, Value, apply

_LARGEST_SYSTEM = 12


class Traced(np.ndarray):
    """Stands for an array of float64, as symbols and constants of dtype object.

    Whole numbers and booleans keep their dtype. They are here for the floats that come of them.
    """

    __array_priority__ = 100.0

    def __array_ufunc__(self, ufunc: Any, method: Any, /, *given: Any, **keywords: Any) -> Any:
        return call_ufunc(ufunc, method, given, keywords)

    def __array_function__(self, function: Any, _: Any, given: Any, keywords: Any) -> Any:
        return call(function, *given, **keywords)

    def __getitem__(self, index: Any) -> Any:
        return super().__getitem__(_decided(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        if (
            isinstance(index, Traced)
            and has_symbols(index)
            and index.shape == self.shape
            and not np.ndim(value)
        ):
            index, value = ..., _where(index, value, self)  # spares a branch for each entry
        super().__setitem__(_decided(index), value)

    def astype(self, dtype: Any, *_: Any, **__: Any) -> Any:
        if has_symbols(self) and (_is_float64(dtype) or all(map(is_boolean, self.flat))):
            return self.copy() if np.dtype(dtype) == bool else 1.0 * self
        return traced(np.asarray(self).astype(float if _is_float64(dtype) else dtype))

    real = property(lambda self: self)

    def round(self, decimals: int = 0) -> Any:  # type: ignore[override]
        return _round(self, decimals)


def traced(value: Any) -> Any:
    """What NumPy has returned, with each array of floats or objects ready to take symbols."""
    if type(value) in (list, tuple):
        return type(value)(map(traced, value))
    if (
        isinstance(value, np.ndarray)
        and value.dtype in (float, object)
        and not hasattr(value, "mask")
    ):
        if isinstance(value, np.matrix):
            raise Untraceable("it uses np.matrix. Use arrays, and multiply them with @")
        return np.asarray(value, object).view(Traced)
    if type(value) is np.ndarray and value.dtype.kind in "biu":
        return value.view(Traced)
    return value


def has_symbols(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(type(entry) is Symbol for entry in value.flat)
    if isinstance(value, list | tuple):
        return any(map(has_symbols, value))
    return type(value) is Symbol


def library_of(value: Any) -> str:
    """The package that a function or a class comes from."""
    return str(getattr(value, "__module__", None) or "").partition(".")[0]


def call(function: Any, /, *given: Any, **keywords: Any) -> Any:
    """Call a function of NumPy, SciPy or `math`."""
    if isinstance(function, np.ufunc):
        return call_ufunc(function, "__call__", given, keywords)
    name, library = getattr(function, "__name__", ""), library_of(function)
    if library == "math" and name == "fsum":
        given = (list(given[0]),)  # it may be a generator
    symbolic = has_symbols([given, [*keywords.values()]])
    if not symbolic:
        copies: list[tuple[Any, Any]] = []
        constants = {key: _constant(value, copies) for key, value in keywords.items()}
        result = function(*_constant(given, copies), **constants)
        for array, copy in copies:  # it may have written to one
            if not np.array_equal(np.asarray(array, float), copy, equal_nan=True):
                array[...] = copy
        # A view must be one of the array itself, where symbols may be written later.
        parts = result if isinstance(result, list | tuple) else [result]
        views = [it for it in parts if isinstance(it, np.ndarray)]
        if library != "numpy" or not any(
            np.may_share_memory(it, copy) for it in views for _, copy in copies
        ):
            return traced(result)
    if library == "math":
        return MATH.get(name, function)(*given, **keywords)
    if (library, name) == ("scipy", "block_diag"):
        return _block_diag(*given)
    if library != "numpy":
        raise Untraceable(f"it calls {name} of {library}. Write that step with NumPy or math")
    if symbolic and name in _RULES:
        return _RULES[name](*given, **keywords)
    if name in ("array", "asarray", "asanyarray", "ascontiguousarray") and len(given) > 1:
        given, keywords = given[:1], keywords | {"dtype": given[1]}
    if keywords.get("dtype") is not None and _is_float64(keywords["dtype"]):
        keywords["dtype"] = object
    return traced(getattr(function, "_implementation", function)(*given, **keywords))


def call_ufunc(ufunc: np.ufunc, method: str, given: Any, keywords: dict[str, Any]) -> Any:
    if method == "__call__" and len(given) > ufunc.nin:
        given, keywords = given[: ufunc.nin], keywords | {"out": given[ufunc.nin :]}
    out = keywords.pop("out", None)
    out = out[0] if isinstance(out, tuple) else out
    where = keywords.pop("where", True) if method == "__call__" else True
    if keywords.get("dtype") is not None and keywords["dtype"] in (float, object, bool):
        del keywords["dtype"]
    if method == "at":
        raise Untraceable(f"it calls np.{ufunc.__name__}.at. Write that as a loop")
    if not has_symbols(given):
        result = getattr(ufunc, method)(*_constant(given, []), **keywords)
    elif ufunc.signature:  # a product of matrices or vectors
        result = getattr(ufunc, method)(*map(_objects, given), **keywords)
    elif ufunc.__name__ in FUNCTIONS:
        is_plus = ufunc is np.add and method == "__call__"  # a reduction counts booleans
        loop = _loop(plus if is_plus else FUNCTIONS[ufunc.__name__], ufunc.nin)
        result = getattr(loop, method)(*map(_objects, given), **keywords)
    else:
        raise Untraceable(f"it calls {ufunc.__name__}. Write that with the elementary functions")
    if where is not True:
        result = _where(where, result, math.nan if out is None else out)
    if out is None:
        return traced(result)
    out[...] = result
    return out


def _is_float64(dtype: Any) -> bool:
    """Whether a type is float64, or the type of an array that stands for one."""
    return np.dtype(dtype) in (float, object)


def _objects(value: Any) -> Any:
    return np.asarray(value, object)


def _constant(value: Any, copies: list[tuple[Any, Any]]) -> Any:
    """An argument with no symbols in it, as NumPy would have had it. Notes each array it copies."""
    if type(value) in (list, tuple):
        return type(value)(_constant(item, copies) for item in value)
    if isinstance(value, Traced) and value.dtype == object:
        copies.append((value, np.asarray(value, float)))
        return copies[-1][1]
    return np.asarray(value) if isinstance(value, Traced) else value


def _decided(index: Any) -> Any:
    """An index with a branch taken for each entry of a mask."""
    if type(index) is tuple:
        return tuple(map(_decided, index))
    is_mask = isinstance(index, Traced) and index.dtype == object
    return np.asarray(index).astype(bool) if is_mask else index


@cache
def _loop(function: Callable[..., Value], operands: int) -> Any:
    return np.frompyfunc(function, operands, 1, identity=None)


def _each(function: Callable[..., Value], *given: Any) -> Any:
    return traced(_loop(function, len(given))(*map(_objects, given)))


# ---- The functions that NumPy cannot do on objects, or does by a branch for each entry. ----


def _where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(_objects(condition).astype(bool))
    return _each(select, condition, *choices)


def _select(conditions: Any, choices: Any, default: Any = 0.0) -> Any:
    for condition, choice in reversed([*zip(conditions, choices, strict=True)]):
        default = _where(condition, choice, default)
    return default


def _clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, **bounds: Any) -> Any:
    low, high = bounds.get("min", a_min), bounds.get("max", a_max)
    a = np.maximum(traced(_objects(a)), -math.inf if low is None else low)
    return np.minimum(a, math.inf if high is None else high, out=out)


def _interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    if has_symbols([xp, fp, left, right, period]):
        raise Untraceable("its table for np.interp depends on x or an input. Keep the table fixed")
    xp, fp = np.asarray(xp, float), np.asarray(fp, float)
    if period is not None:
        knots = np.sort(np.concatenate([xp % abs(period), [0.0, abs(period)]]))
        x, xp, fp = (
            np.remainder(traced(_objects(x)), abs(period)),
            knots,
            np.interp(knots, xp, fp, period=period),
        )
    slopes = np.diff(fp) / np.diff(xp)
    slopes = np.append(slopes, slopes[-1:] if len(slopes) else 0.0)
    slopes[~np.isfinite(slopes)] = 0.0

    def look_up(at: Value) -> Value:
        if not isinstance(at, Symbol):
            return float(np.interp(at, xp, fp, left, right))
        piece = apply("search", at, at.graph.table(xp))
        start, height, slope = (apply("take", piece, at.graph.table(t)) for t in (xp, fp, slopes))
        inside = select(
            at > xp[-1], fp[-1] if right is None else right, slope * (at - start) + height
        )
        return select(at < xp[0], fp[0] if left is None else left, inside)

    return _each(look_up, x)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = traced(_objects(x))
    if ord in (None, "fro") or (ord == 2 and (x.ndim == 1 or isinstance(axis, int))):
        return np.sqrt((x * x).sum(axis, keepdims=keepdims))
    if x.ndim > 1 and not isinstance(axis, int):
        raise Untraceable("it takes a matrix norm. Only the Frobenius norm can be traced")
    if abs(ord) == math.inf:
        return (abs(x).max if ord > 0 else abs(x).min)(axis, keepdims=keepdims)
    return (abs(x) ** ord).sum(axis, keepdims=keepdims) ** (1.0 / ord)


def _square(a: Any) -> Any:
    a = np.array(a, object)
    if a.ndim != 2 or a.shape[0] != a.shape[1] or len(a) > _LARGEST_SYSTEM:
        raise Untraceable(
            f"it solves or factors a matrix of shape {a.shape}. Only one square matrix of at most "
            f"{_LARGEST_SYSTEM} rows can be traced"
        )
    return a


def _eliminate(rows: Any) -> Value:
    """Gaussian elimination with partial pivoting, in place. Returns the determinant."""
    determinant: Value = 1.0
    for k in range(len(rows)):
        for i in range(k + 1, len(rows)):
            if isinstance(rows[i, k], Symbol) or rows[i, k]:
                swap = abs(rows[k, k]) < abs(rows[i, k])
                determinant *= apply("pivot", swap, -1.0, 1.0)
                for j in range(k, rows.shape[1]):
                    a, b = rows[k, j], rows[i, j]
                    rows[k, j], rows[i, j] = apply("pivot", swap, b, a), apply("pivot", swap, a, b)
        determinant *= rows[k, k]
        for i in range(k + 1, len(rows)):
            share = select(rows[k, k] == 0.0, 0.0, apply("divide", rows[i, k], rows[k, k]))
            for j in range(k + 1, rows.shape[1]):
                rows[i, j] -= share * rows[k, j]
    return determinant


def _solve(a: Any, b: Any) -> Any:
    n, b = len(_square(a)), _objects(b)
    if not has_symbols(a):
        return np.matmul(np.linalg.inv(np.asarray(a, float)), traced(b))
    rows = np.column_stack([_objects(a), b])
    _eliminate(rows)
    for k in reversed(range(n)):
        rest = rows[k, n:] - rows[k, k + 1 : n] @ rows[k + 1 :, n:]
        rows[k, n:] = [apply("divide", entry, rows[k, k]) for entry in rest]
    return traced(rows[:, n:].reshape(b.shape))


def _cholesky(a: Any) -> Any:
    a = _square(a)
    L = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i + 1):
            rest = a[i, j] - L[i, :j] @ L[j, :j]
            L[i, j] = apply("sqrt", rest) if i == j else apply("divide", rest, L[j, j])
    return traced(L)


def _block_diag(*given: Any) -> Any:
    blocks = [np.atleast_2d(_objects(block)) for block in given]
    rows = [
        [a if i == j else np.zeros((len(a), b.shape[1])) for j, b in enumerate(blocks)]
        for i, a in enumerate(blocks)
    ]
    return traced(np.block(rows))


def _like(fill: float) -> Callable[..., Any]:
    def make(a: Any, dtype: Any = None, *_: Any, shape: Any = None, **__: Any) -> Any:
        return traced(np.full(_objects(a).shape if shape is None else shape, fill, dtype))

    return make


def _round(a: Any, decimals: int = 0) -> Any:
    return _each(rounded, a, decimals)


def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    return _each(lambda p, q: abs(p - q) <= atol + rtol * abs(q), a, b)


def _nan_to_num(x: Any, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    largest = np.finfo(float).max
    x = _where(np.isnan(x := traced(_objects(x))), nan, x)
    x = _where(x == math.inf, largest if posinf is None else posinf, x)
    return _where(x == -math.inf, -largest if neginf is None else neginf, x)


def _sinc(a: Value) -> Value:
    angle = math.pi * a
    near_zero = 1.0 - angle * angle / 6.0 * (1.0 - angle * angle / 20.0)
    return select(abs(angle) < 1e-2, near_zero, apply("divide", apply("sin", angle), angle))


_RULES: dict[str, Callable[..., Any]] = {
    "where": _where,
    "select": _select,
    "clip": _clip,
    "interp": _interp,
    "norm": _norm,
    "solve": _solve,
    "inv": lambda a: _solve(a, np.eye(len(a))),
    "det": lambda a: _eliminate(_square(a)),
    "cholesky": _cholesky,
    "zeros_like": _like(0.0),
    "empty_like": _like(0.0),
    "ones_like": _like(1.0),
    "round": _round,
    "around": _round,
    "nan_to_num": _nan_to_num,
    "isclose": _isclose,
    "allclose": lambda *given, **keywords: np.all(_isclose(*given, **keywords)),
    "sinc": lambda a: _each(_sinc, a),
}
