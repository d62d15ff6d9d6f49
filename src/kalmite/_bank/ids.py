"""The general route from any container of ids to an array."""

from collections.abc import Iterator, Set, ValuesView
from typing import Any

import numpy as np

from kalmite._core.containers import unwrap


def whole_numbers(value: Any, name: str) -> Any:
    """Return `value` as a C-contiguous vector of int64. Floats count if they are whole."""
    if isinstance(value, Set | ValuesView | Iterator):
        value = list(value)
    try:
        array = np.asanyarray(value)
    except ValueError:
        raise ValueError(f"{name} must be a flat list of whole numbers") from None
    if array.dtype.kind == "b" and array.size:
        raise TypeError(f"{name} must be whole numbers, got booleans: use bank.ids[mask]")
    if array.ndim > 2 or (array.ndim == 2 and min(array.shape) > 1):
        raise ValueError(f"{name} must be a flat list of whole numbers, got shape {array.shape}")
    if array.dtype.kind != "i" or type(array) is not np.ndarray:
        array = unwrap(array, name)
        bad = (array != np.floor(array)) | (np.abs(array) > 2**53)
        if bad.any():
            raise ValueError(f"{name} must be whole numbers below 2**53, got {array[bad][0]}")
    return np.require(array.ravel(), np.int64, ["C", "A", "E"])
