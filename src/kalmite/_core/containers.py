"""The general route from any container of numbers to an array: masks, pandas, mixed lists."""

import sys
from typing import Any

import numpy as np

from kalmite._types import Array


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


def _is_gap(value: Any) -> bool:
    pandas, ma = sys.modules.get("pandas"), sys.modules.get("numpy.ma")
    return value is None or (pandas and value is pandas.NA) or bool(ma and value is ma.masked)


def _filled(value: Any) -> Array:
    if _is_gap(value):
        return np.array(np.nan)
    if isinstance(value, list | tuple):
        return _stacked([_filled(item) for item in value])
    if hasattr(value, "iloc"):
        value = _from_pandas(value)
    mask = getattr(value, "mask", None) if isinstance(value, np.ndarray) else None
    array = np.asarray(value)
    if array.dtype.kind == "O":
        array = _stacked([_item(item) for item in array.flat], array.shape)
    elif array.dtype.kind not in "biuf":
        raise TypeError("text" if array.dtype.kind in "SUT" else str(array.dtype))
    return array if mask is None else np.where(mask, np.nan, array)


def _from_pandas(table: Any) -> Any:
    kinds = {dtype.kind for dtype in ([table.dtype] if table.ndim == 1 else table.dtypes)}
    if kinds <= set("biuf"):
        return table.to_numpy(dtype=np.float64, na_value=np.nan)
    return table.to_numpy()


def _item(item: Any) -> Array:
    """One element of an array of objects."""
    if _is_gap(item) or isinstance(item, list | tuple | np.ndarray | np.generic):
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
