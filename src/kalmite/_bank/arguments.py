"""The general routes from a bank's arguments to clean arrays: ids, tables and their gaps."""

from collections.abc import Iterator, Set, ValuesView
from typing import Any

import numpy as np

from kalmite._base.containers import first_masked, unwrap
from kalmite._types import Array


def whole_numbers(value: Any, name: str) -> Any:
    """Return `value` as a C-contiguous vector of int64. Floats count if they are whole."""
    if isinstance(value, Set | ValuesView | Iterator):
        value = list(value)
    try:
        array = np.asarray(value) if first_masked(value) is None else unwrap(value, name)
    except ValueError:
        raise ValueError(f"{name} must be a flat list of whole numbers") from None
    if array.dtype.kind == "b" and array.size:
        raise TypeError(f"{name} must be whole numbers, got booleans: use bank.ids[mask]")
    if array.ndim > 2 or (array.ndim == 2 and min(array.shape) > 1):
        raise ValueError(f"{name} must be a flat list of whole numbers, got shape {array.shape}")
    if array.dtype.kind != "i":
        array = unwrap(array, name)
        bad = (array != np.floor(array)) | (np.abs(array) > 2**53)
        if bad.any():
            raise ValueError(f"{name} must be whole numbers below 2**53, got {array[bad][0]}")
    return array.astype(np.int64, order="C").ravel()


def as_rows(array: Array, name: str, width: int, rows: int) -> Array:
    """`array` as `rows` by `width`. For any number of rows, pass -1."""
    shape = array.shape
    if rows >= 0 and name == "z" and shape in ((), (rows,)) and np.isnan(array).all():
        return np.full((rows, width), np.nan)  # a lone gap stands for a whole row, or for them all
    if shape[1:] in ((width,), (width, 1), (1, width)) or (len(shape) == 1 and width == 1):
        found = shape[0]
    elif shape == (width,) or (shape == () and width == 1):
        found = 1
    else:
        found = 0 if shape == (0,) else -1
    if found < 0 or rows not in (-1, found):
        wanted = rows if rows >= 0 else "detections" if name == "z" else "tracks"
        raise ValueError(f"{name} must have shape ({wanted}, {width}), got {shape or 'a scalar'}")
    return array.reshape(found, width)


def first_row(bad: Any) -> str:
    """How an error begins that names the first row with a `bad` entry."""
    return f"row {bad.any(axis=1).argmax()}: "


def by_gaps(z: Array) -> list[Any]:
    """The numbers of the rows of z, in groups that have the same gaps."""
    gaps = np.isnan(z)
    order = np.lexsort(gaps.T)
    return np.split(order, 1 + np.flatnonzero(np.diff(gaps[order], axis=0).any(axis=1)))
