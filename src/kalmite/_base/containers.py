"""The general route from any container of numbers to an array: masks, pandas, mixed lists."""

import array
import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from kalmite._types import Array

_MOST_STEPS = 100_000_000
_FLAT = (str, bytes, bytearray, memoryview, range, array.array)


def plain_array(value: Any) -> Any:
    """The NumPy array in a masked array, with NaN for gaps, or in a Series, if there is one."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "iuf" and hasattr(value, "mask"):
            return np.where(value.mask, np.nan, np.asarray(value))
    elif type(value).__name__ == "Series":
        return getattr(value, "values", None)
    return None


def unwrap(value: Any, name: str) -> Array:
    """Return `value` as a C-contiguous float64 array, with NaN for whatever marks a gap."""
    try:
        return np.require(_filled(value), np.float64, ["C", "A", "E"])
    except TypeError as error:
        raise TypeError(f"{name} must hold real numbers, got {error}") from None
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be a regular array of numbers: {error}") from None


def computed(value: Any) -> Any:
    """A Dask collection's value. To convert one straight to an array would drop its mask."""
    return value.compute() if hasattr(value, "__dask_graph__") else value


def first_masked(value: Any) -> int | None:
    """The first row with a masked entry, for input that may have no gaps and is not floats."""
    if type(value) is np.ndarray:
        return None
    if not _is_nested(value):
        mask = getattr(np.asanyarray(computed(value)), "mask", np.False_)
        return int(np.atleast_1d(mask).nonzero()[0][0]) if mask.any() else None
    if not any(_holds_numbers(kind) for kind in set(map(type, value))):
        return None
    return next((row for row, item in enumerate(value) if first_masked(item) is not None), None)


def _holds_numbers(kind: type) -> bool:
    return issubclass(kind, Sequence) or (
        hasattr(kind, "__array__") and not issubclass(kind, np.generic)
    )


def _is_nested(value: Any) -> bool:
    """Whether this is a sequence of Python objects, any of which may have a mask."""
    return isinstance(value, Sequence) and not isinstance(value, _FLAT)


def _is_gap(value: Any) -> bool:
    pandas, ma = sys.modules.get("pandas"), sys.modules.get("numpy.ma")
    return value is None or (pandas and value is pandas.NA) or bool(ma and value is ma.masked)


def _filled(value: Any) -> Array:
    if _is_gap(value):
        return np.array(np.nan)
    if _is_nested(value):
        return _stacked([_filled(item) for item in value])
    value = computed(value)
    if hasattr(value, "iloc"):
        value = _from_pandas(value)
    value = np.asanyarray(value)
    mask, numbers = getattr(value, "mask", None), np.asarray(value)
    if numbers.dtype.kind not in "biufO":
        raise TypeError("text" if numbers.dtype.kind in "SUT" else str(numbers.dtype))
    if mask is not None:
        numbers = np.where(mask, np.nan, numbers)
    if numbers.dtype.kind == "O":
        return _stacked([_item(item) for item in numbers.flat], numbers.shape)
    return numbers


def _from_pandas(table: Any) -> Any:
    kinds = {dtype.kind for dtype in ([table.dtype] if table.ndim == 1 else table.dtypes)}
    if kinds <= set("biuf"):
        return table.to_numpy(dtype=np.float64, na_value=np.nan)
    return table.to_numpy()


def _item(item: Any) -> Array:
    """One element of an array of objects."""
    if _is_gap(item) or _is_nested(item) or hasattr(item, "__array__"):
        return _filled(item)
    if not hasattr(item, "__float__"):
        raise TypeError("text" if isinstance(item, str | bytes) else type(item).__name__)
    return np.array(float(item))


def _stacked(rows: list[Array], lead: tuple[int, ...] | None = None) -> Array:
    """Stack rows of one shape. A lone gap among them stands for a whole missing row."""
    shapes = {row.shape for row in rows if row.ndim or not np.isnan(row)}
    if len(shapes) > 1:
        raise ValueError(f"its rows have the shapes {sorted(shapes)}")
    shape = shapes.pop() if shapes else ()
    out = np.empty((len(rows), *shape))
    for index, row in enumerate(rows):
        out[index] = row
    return out if lead is None else out.reshape(lead + shape)


def count(value: Any, name: str, least: int) -> int:
    """Return `value` as a whole number no less than `least`."""
    try:
        whole = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, got {value!r}") from None
    if whole < least:
        raise ValueError(f"{name} must be at least {least}, got {whole}")
    return whole


def step_count(steps: Any) -> int:
    """Return how many rows to simulate or forecast."""
    if count(steps, "steps", 0) > _MOST_STEPS:
        raise ValueError(f"steps is {steps}, but the limit is {_MOST_STEPS:,}")
    return int(steps)
