"""Times as users hold them: numbers, datetimes and timedeltas, from Python, NumPy or pandas."""

import datetime
from contextlib import suppress
from typing import Any

import numpy as np
lazy import pandas as pd

from kalmite._base.containers import computed, first_masked
from kalmite._base.inputs import as_floats

_UNITS = ("W", "D", "h", "m", "s", "ms", "us", "ns")
_TIMES = ("date", "datetime", "datetime64", "period", "timedelta", "timedelta64")
_DAY = np.timedelta64(1, "D")
_QUARTER_HOUR = "M8[15m]"  # clocks change on one
_PYTHON_DATES = np.array(["0001-01-03", "9999-12-29"], _QUARTER_HOUR)


def as_times(t: Any) -> tuple[Any, datetime.tzinfo | None]:
    """`read_times`, for the argument `t`, of which none may be missing."""
    t = computed(t)
    if (row := first_masked(t)) is not None:
        raise ValueError(f"row {row}: t must be a time, got a masked entry")
    times, zone = read_times(t)
    if times.dtype.kind in "mM" and times.size and np.isnat(times.min()):
        raise ValueError(f"row {np.isnat(times).nonzero()[-1][0]}: t must be a time, got NaT")
    return times, zone


def read_times(t: Any) -> tuple[Any, datetime.tzinfo | None]:
    """Return `t` as float64, int64, datetime64 or timedelta64, and its zone, if it has one.

    Datetimes with a zone come in UTC, and periods as their starts. Whole numbers stay whole, since
    a float64 cannot tell today's nanoseconds apart.
    """
    zone = None
    if hasattr(t, "isna") and hasattr(t, "ndim"):
        t, zone = _from_pandas(t)
    try:
        times = np.asarray(t)
    except ValueError:
        raise ValueError("t must be a regular array, but its rows differ in length") from None
    if times.dtype.kind == "O" and any(map(_is_time, times.flat)):
        times, zone = _from_objects(times)
    elif times.dtype.kind in "mM":
        times = times.astype(times.dtype.newbyteorder("="), copy=False)
    elif times.dtype.kind in "iu" or (times.dtype.kind == "O" and all(map(_is_whole, times.flat))):
        times = times.astype(np.int64, copy=False)
    else:
        times = as_floats(t, "t")
    column = times.ndim == 2 and times.shape[1] == 1
    return np.require(np.atleast_1d(times[:, 0] if column else times), None, ["C", "A"]), zone


def plain_index(labels: Any) -> Any:
    """pandas labels as an index, with any times taken out of their level, categories or text."""
    index = labels if isinstance(labels, pd.Index) else pd.Index(labels)
    if isinstance(index, pd.MultiIndex):
        levels = [k for k, level in enumerate(index.levels) if holds_times(plain_index(level))]
        index = index.get_level_values(levels[0]) if len(levels) == 1 else index
    if isinstance(index, pd.CategoricalIndex):
        index = pd.Index(np.asarray(index), name=index.name)
    if pd.api.types.infer_dtype(index) == "string":
        text = index.dropna()
        if text[:1].str.match(r"\d{4}-\d\d(-\d\d|$)").any():
            with suppress(ValueError):  # among the labels are some that are no times
                # Text has only offsets, which summer time changes. The last stands for the zone.
                zone = pd.to_datetime(text[-1:], format="ISO8601").tz
                if zone is None:
                    return pd.to_datetime(index, format="ISO8601")
                if text.str.contains(r":.*[Z+-]").all():
                    return pd.to_datetime(index, format="ISO8601", utc=True).tz_convert(zone)
    return index


def holds_times(index: Any) -> bool:
    """Whether a plain index is of dates, datetimes, periods or timedeltas."""
    return index.dtype.kind in "mM" or pd.api.types.infer_dtype(index) in _TIMES


def as_ticks(times: np.ndarray[Any, Any], unit: str | None) -> tuple[Any, float]:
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


def recast(times: Any, unit: str = "us") -> Any:
    """Datetimes or timedeltas in another unit, if it holds them all exactly.

    Microseconds suit arithmetic: they divide a day finely, and reach far beyond 1678 and 2262.
    """
    if times.dtype.kind in "mM":
        with suppress(OverflowError):
            other = times.astype(f"{times.dtype.kind}8[{unit}]", copy=False)
            if np.array_equal(other.astype(times.dtype, copy=False), times, equal_nan=True):
                return other
    return times


def since(origin: Any, times: Any, unit: str | None = "s") -> Any:
    """How long after `origin` the times are, as floats. Plain numbers have no unit."""
    one: Any = np.timedelta64
    return (times - origin) / (one(1, unit) if times.dtype.kind in "mM" else 1)


def shifted(origin: Any, amounts: Any, unit: str | None = "s") -> Any:
    """The inverse of `since`, to the microsecond if that is no coarser than the unit."""
    if origin.dtype.kind in "mM":
        one: Any = np.timedelta64
        tick = "ns" if unit in ("us", "ns") else "us"
        return origin + (amounts * (one(1, unit) / one(1, tick))).round().astype(f"m8[{tick}]")
    rounded = amounts.round().clip(-(2**62), 2**62)
    whole = origin.dtype.kind == "i" and np.allclose(amounts, rounded, 1e-14, 0)
    return origin + (rounded.astype(np.int64) if whole else amounts)


def to_local(times: Any, zone: datetime.tzinfo | None) -> Any:
    """What the clocks in a zone show at these times in UTC."""
    return times if zone is None else times + _offsets(times, zone)


def from_local(local: Any, zone: datetime.tzinfo | None) -> Any:
    """The inverse of `to_local`. A time that the clocks skip or repeat is taken late."""
    if zone is None:
        return local
    before, after = _offsets(local - _DAY, zone), _offsets(local + _DAY, zone)
    return local - np.where(_offsets(local - after, zone) == after, after, before)


def _offsets(times: Any, zone: datetime.tzinfo) -> Any:
    distinct, places = np.unique(times.astype(_QUARTER_HOUR), return_inverse=True)
    offsets = [
        time.replace(tzinfo=datetime.UTC).astimezone(zone).utcoffset()
        for time in distinct.clip(*_PYTHON_DATES).tolist()
    ]
    return np.array(offsets, "m8[s]")[places]


def _from_pandas(t: Any) -> tuple[Any, datetime.tzinfo | None]:
    if t.ndim == 2 and t.shape[1] != 1:
        return t.to_numpy(), None
    index = plain_index(t.iloc[:, 0] if t.ndim == 2 else t)
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp(), None
    if isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        return index.tz_convert(None), index.tz
    return index, None


def _is_whole(item: Any) -> bool:
    return isinstance(item, int | np.integer) and -(2**63) <= int(item) < 2**63


def _is_time(item: Any) -> bool:
    kinds = datetime.date, datetime.timedelta, np.datetime64, np.timedelta64
    return isinstance(item, kinds) or hasattr(item, "start_time")


def _from_objects(objects: Any) -> tuple[Any, datetime.tzinfo | None]:
    known = np.array([_is_time(item) and item == item for item in objects.flat])
    items = [getattr(item, "start_time", item) for item in objects.ravel()[known]]
    zones = [getattr(item, "tzinfo", None) for item in items] or [None]
    if 0 < zones.count(None) < len(zones):
        raise ValueError("t must not mix times that have a zone with times that have none")
    items = [_to_numpy(item) for item in items]
    if len(set(map(type, items))) > 1:
        raise TypeError("t must not mix datetimes with timedeltas")
    values = np.array(items or np.empty(0, "M8[s]"))
    times = np.full(objects.size, "NaT", values.dtype)
    times[known] = values
    return times.reshape(objects.shape), zones[-1]


def _to_numpy(time: Any) -> Any:
    if hasattr(time, "to_numpy"):  # pandas keeps nanoseconds, and gives UTC
        return time.to_numpy()
    if isinstance(time, datetime.timedelta | np.timedelta64):
        return np.timedelta64(time)
    if getattr(time, "tzinfo", None) is not None:
        return np.datetime64(time.replace(tzinfo=None)) - np.timedelta64(time.utcoffset())
    return np.datetime64(time)
