"""Whether time labels pass for equal steps. Weekends and holidays do not count against them."""

from typing import Any

import numpy as np

from kalmite._labels.axis import Axis
from kalmite._labels.times import since, to_local

_WIDEST_GAP = 10  # times the median
_BLOCK = 8192  # rows at a time, so that even labels are checked in constant memory
_HOUR, _DAY = 3600, 86400
_SATURDAY_NOON = np.timedelta64(60, "h")  # into NumPy's week, which starts on a Thursday


def uneven_step(axis: Axis) -> tuple[int, int, str] | None:
    """The first two rows whose times cannot be one step apart, and why."""
    ticks = axis.values.view(np.int64)
    if len(ticks) < 2 or axis.declared():
        return None
    blocks = (np.diff(ticks[k : k + _BLOCK + 1]) for k in range(0, len(ticks) - 1, _BLOCK))
    least, most = zip(*((int(gaps.min()), int(gaps.max())) for gaps in blocks), strict=True)
    if max(most) <= _WIDEST_GAP * min(least) and min(least) > 0:
        return None
    rows = axis.known()
    times = axis.values[rows]
    if (back := times[1:] < times[:-1]).any():
        return rows[back.argmax()], rows[back.argmax() + 1], "run backwards"
    gaps = since(times[:-1], times[1:]) / np.diff(rows)
    if not gaps.any():
        return None
    median = np.median(gaps[gaps > 0])
    widest = _WIDEST_GAP * median * (1 + 1e-12)
    if gaps.max() > widest and times.dtype.kind == "M":
        gaps = np.minimum(gaps, _working_gaps(to_local(times, axis.zone), median))
    if not (wide := gaps > widest).any():
        return None
    why = f"have a gap of over {_WIDEST_GAP} times their median"
    return rows[wide.argmax()], rows[wide.argmax() + 1], why


def skips_only_days_off(axis: Axis) -> bool:
    """Whether these are the equal steps of a working week."""
    if axis.values.dtype.kind != "M":
        return False
    days = to_local(axis.values[axis.known()], axis.zone).astype("M8[D]")
    return _keeps_working_week(days) and not uneven_step(axis)


def _keeps_working_week(days: Any) -> bool:
    """Whether ascending dates step over a weekend, perhaps a long one, and never fall in one."""
    gaps = np.diff(days).astype(np.int64)
    weekends = (gaps <= 5) & (gaps - np.busday_count(days[:-1], days[1:]) == 2)
    return bool(weekends.any() and np.is_busday(days).all())


def _working_gaps(local: Any, step: float) -> Any:
    """The seconds between local times, if a weekend takes none and a holiday takes one step."""
    days = local.astype("M8[D]")
    working = gaps = since(local[:-1], local[1:])
    if _keeps_working_week(days):
        skipped = np.maximum(np.diff(days).astype(np.int64) - 1, 0)
        holidays = np.maximum(np.busday_count(days[:-1], days[1:]) - 1, 0)
        working = gaps + holidays * step - skipped * _DAY
    # A weekend with other hours, such as from Friday night to Sunday night, shows by recurring.
    # Summer time may move either of its ends by an hour.
    weekends = np.flatnonzero(np.diff((local - _SATURDAY_NOON).astype("M8[W]")))
    lengths = gaps[weekends]
    shortest = max(_DAY - _HOUR, _WIDEST_GAP * step)
    if len(lengths) > 1 and lengths.min() >= shortest and np.median(lengths) < 4 * _DAY:
        extra = lengths - np.quantile(lengths, 0.5, method="lower")
        extra -= _DAY * np.round(extra / _DAY).clip(0, 2)  # holidays beside it
        working[weekends] = np.minimum(working[weekends], extra - _HOUR)
    return working
