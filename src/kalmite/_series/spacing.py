"""How times go on: by the calendar that they follow, or else by their usual gap.

Each candidate calendar is scored by how many of the gaps between the times it explains.
"""

import datetime
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from kalmite._series.times import from_local, to_local

# From times, and whole numbers of steps, to the times that many steps later. The two broadcast.
Move: TypeAlias = Callable[[Any, Any], Any]

_DAY = np.timedelta64(1, "D")
_JITTER = np.timedelta64(2, "h")  # of readings that are taken at about the same time each day


def spacing_of(times: Any, zone: datetime.tzinfo | None) -> Move:
    """The spacing of two or more times, which ascend and all differ."""
    gaps = np.diff(times)
    gap = _usual(gaps)
    explained = np.count_nonzero(gaps == gap)
    if times.dtype.kind == "M" and (explained < len(gaps) or gap > _DAY - _JITTER):
        local = to_local(times, zone)
        if len(slots := _times_of_day(local)):
            move = _timetable(slots, _calendar(np.unique(local.astype("M8[D]"))))
            # In a tie, daily readings keep their hour when clocks change, and others their gap.
            if np.count_nonzero(move(local[:-1], 1) == local[1:]) + (len(slots) == 1) > explained:
                return in_zone(move, zone)
    return lambda start, steps: start + gap * steps


def in_zone(move: Move, zone: datetime.tzinfo | None) -> Move:
    """A move by the local clock, as one in UTC."""
    return lambda start, steps: from_local(move(to_local(start, zone), steps), zone)


def keeps_working_week(days: Any) -> bool:
    """Whether ascending dates go from a Friday to the next Monday, and never fall in between."""
    weekends = (np.diff(days) == 3 * _DAY) & (_weekday(days[1:]) == 0)
    return bool(weekends.any() and np.is_busday(days).all())


def _usual(values: Any) -> Any:
    """The median, or the lower of the middle two, so that it is one of the values."""
    middle = (len(values) - 1) // 2
    return np.partition(values, middle)[middle]


def _weekday(days: Any) -> Any:
    """0 for a Monday."""
    return (days.astype(np.int64) + 3) % 7


def _times_of_day(local: Any) -> Any:
    """Those that most days have a reading at. There are none unless most readings keep to them."""
    days = local.astype("M8[D]")
    clock, day_count = local - days, len(np.unique(days))
    if day_count == len(local) and clock.max() - clock.min() <= _JITTER:
        return np.array([_usual(clock)])
    slots, counts = np.unique(clock, return_counts=True)
    kept = 2 * counts >= day_count
    return slots[kept & (2 * counts[kept & (counts > 1)].sum() > len(local))]


def _timetable(slots: Any, calendar: Move) -> Move:
    """The same times of day, on each day of a calendar."""

    def move(start: Any, steps: Any) -> Any:
        day = start.astype("M8[D]")
        slot = np.maximum(np.searchsorted(slots, start - day, "right") - 1, 0)
        days, slot = np.divmod(slot + steps, len(slots))
        return np.where(days == 0, day, calendar(day, days)) + slots[slot]

    return move


def _calendar(days: Any) -> Move:
    """The first of the calendars that explain the most gaps between these dates."""
    gaps = np.diff(days)
    gap = _usual(gaps) if len(gaps) else _DAY
    even = max(np.count_nonzero(gaps == gap), len(gaps) / 2)  # no calendar counts below a half
    candidates = [
        *_monthly(days, _fixed_dates),
        (even, lambda start, steps: start + gap * steps),
        *_monthly(days, _fixed_weekdays),
        *_weekly(days),
    ]
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _monthly(days: Any, rules: Callable[[Any], list[Any]]) -> Iterator[tuple[float, Move]]:
    """Calendars with one date in every so many months. A rule gives a month's date."""
    months = days.astype("M8[M]")
    gaps = np.diff(months)
    if len(gaps) and gaps.all():
        for rule in rules(days):
            kept = rule(months) == days
            yield int((kept[:-1] & kept[1:]).sum()), _by_months(rule, _usual(gaps))


def _by_months(rule: Callable[[Any], Any], gap: Any) -> Move:
    return lambda start, steps: rule(start.astype("M8[M]") + gap * steps)


def _first(months: Any) -> Any:
    return months.astype("M8[D]")


def _last(months: Any) -> Any:
    return _first(months + np.timedelta64(1, "M")) - _DAY


def _fixed_dates(days: Any) -> list[Any]:
    """The month's last day, one of its dates, and its last and its first working day."""
    date = _usual(days - _first(days.astype("M8[M]")))
    return [
        _last,
        lambda months: np.minimum(_first(months) + date, _last(months)),
        lambda months: np.busday_offset(_last(months), 0, "backward"),
        lambda months: np.busday_offset(_first(months), 0, "forward"),
    ]


def _fixed_weekdays(days: Any) -> list[Any]:
    """Such as the month's last Friday, and its third."""
    mask = np.arange(7) == _usual(_weekday(days))
    week = _usual(days - _first(days.astype("M8[M]"))) // (7 * _DAY)
    return [
        lambda months: np.busday_offset(_last(months), 0, "backward", mask),
        lambda months: np.busday_offset(_first(months), week, "forward", mask),
    ]


def _weekly(days: Any) -> Iterator[tuple[float, Move]]:
    """Monday to Friday, and whichever days of the week keep recurring."""
    counts = np.bincount(_weekday(days), minlength=7)
    for mask in np.arange(7) < 5, (counts > 1) & (2 * counts >= counts.max()):
        if mask.any():
            move = _by_weekdays(mask)
            explained = np.count_nonzero(move(days[:-1], 1) == days[1:])
            # Against every day, it wins a tie if its days off have come and gone with no reading.
            off = np.busday_count(days[0], days[-1], ~mask) if not mask.all() else 0
            seen = off and np.is_busday(days, mask).all() and (np.diff(days) == _DAY).any()
            yield explained + 0.5 * seen, move


def _by_weekdays(mask: Any) -> Move:
    return lambda start, steps: np.busday_offset(start, steps, "backward", mask)
