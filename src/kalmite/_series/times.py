"""Times as users hold them: numbers, datetimes and timedeltas, from Python, NumPy or pandas."""

import datetime
from typing import Any

import numpy as np

from kalmite._core.inputs import as_floats

_UNITS = ("W", "D", "h", "m", "s", "ms", "us", "ns")


def as_times(t: Any) -> "np.ndarray[Any, Any]":
    """Return `t` as float64, int64, datetime64 in UTC, or timedelta64.

    Whole numbers stay whole, since a float64 cannot tell today's nanoseconds apart.
    """
    if hasattr(t, "isna") and hasattr(t, "ndim"):
        t = _from_pandas(t)
    times = np.asanyarray(t)
    first = times.flat[0] if times.size else None
    if isinstance(first, datetime.date):
        times = np.array([_in_utc(time) for time in times.flat], "datetime64").reshape(times.shape)
    elif isinstance(first, datetime.timedelta):
        times = times.astype("timedelta64")
    if times.dtype.kind in "mM":
        if times.size and np.isnat(times.min()):
            raise ValueError(f"row {np.isnat(times).argmax()}: t must be a time, got NaT")
    elif times.dtype.kind in "iu" and type(times) is np.ndarray:
        times = times.astype(np.int64, copy=False)
    else:
        times = as_floats(t, "t")
    return np.ascontiguousarray(times[:, 0] if times.ndim == 2 and times.shape[1] == 1 else times)


def as_ticks(times: "np.ndarray[Any, Any]", unit: str | None) -> "tuple[Any, float]":
    """Return the result of `as_times` as float64 or int64, and how many of those make a unit."""
    if times.dtype.kind not in "mM":
        if unit is not None:
            raise ValueError("unit is for datetimes and timedeltas, but t holds plain numbers")
        return times, 1.0
    if unit not in _UNITS:
        raise ValueError(
            f"t holds {times.dtype}, so unit must name the unit of the model's time: one of "
            f"{', '.join(map(repr, _UNITS))}; got {unit!r}"
        )
    if np.datetime_data(times.dtype)[0] in ("Y", "M", "generic"):
        times = times.astype(f"{times.dtype.kind}8[D]")
    tick, multiple = np.datetime_data(times.dtype)
    one: Any = np.timedelta64
    return times.view(np.int64), float(one(1, unit) / one(multiple, tick))


def _from_pandas(t: Any) -> Any:
    import pandas as pd

    index = pd.Index(t.iloc[:, 0] if t.ndim == 2 and t.shape[1] == 1 else t)
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        return index.tz_convert(None)
    return index


def _in_utc(time: Any) -> Any:
    if time is None or time != time:
        return None
    if getattr(time, "tzinfo", None) is not None:
        time = time.astimezone(datetime.timezone.utc).replace(tzinfo=None)
    return time.to_datetime64() if hasattr(time, "to_datetime64") else time
