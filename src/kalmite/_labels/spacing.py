"""How times go on: by the calendar that they follow, or else by their usual gap.

Each candidate calendar is scored by how many of the gaps between the times it explains.
"""

import datetime
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kalmite._labels.times import from_local, to_local

# From times, and whole numbers of steps, to the times that many steps later. The two broadcast.
type Move = Callable[[Any, Any], Any]

_DAY = np.timedelta64(1, "D")
_JITTER = np.timedelta64(2, "h")  # of measurements that are taken at about the same time each day
_HABIT = 60  # days or weeks: a time that most of so many lack is not missing by chance


def spacing_of(times: Any, zone: datetime.tzinfo | None) -> Move:
    """The spacing of times, which ascend and all differ."""
    if len(times) == 1:
        return _last_digit(times, zone)
    gaps = np.diff(times)
    gap = _usual(gaps)
    best, misses = _evenly(gap), np.count_nonzero(gaps != gap)
    if times.dtype.kind != "M" or not (misses or gap > _DAY - _JITTER):
        return best
    local, daily = to_local(times, zone), best

    def errors(move: Move) -> Any:
        return np.minimum(abs(move(local[:-1], 1) - local[1:]) / _DAY, 3)

    if len(slots := _slots(local, gap, "D")):
        move = _timetable(slots, _calendar(np.unique(local.astype("M8[D]"))), "D")
        # In a tie, daily rows keep their hour when clocks change, and others their gap.
        if np.count_nonzero(errors(move)) - (len(slots) == 1) < misses:
            best, daily = in_zone(move, zone), move
    if gap < _DAY - _JITTER and len(slots := _slots(local, gap, "W")):
        move = _timetable(slots, _evenly(np.timedelta64(1, "W")), "W")
        # A week's hours can fit chance gaps too, so they have to do much better.
        if 2 * errors(move).sum() < errors(daily).sum():
            best = in_zone(move, zone)
    return best


def in_zone(move: Move, zone: datetime.tzinfo | None) -> Move:
    """A move by the local clock, as one in UTC."""
    return lambda start, steps: from_local(move(to_local(start, zone), steps), zone)


def _evenly(gap: Any) -> Move:
    return lambda start, steps: start + gap * steps


def _last_digit(time: Any, zone: datetime.tzinfo | None) -> Move:
    """A lone number goes on by 1, and a lone time by the largest unit that it is whole in."""
    if time.dtype.kind not in "mM":
        return _evenly(1)
    local = to_local(time, zone)
    units = "D", "h", "m", "s", "ms", "us", "ns"
    whole = (unit for unit in units if local.astype(f"{time.dtype.kind}8[{unit}]") == local)
    unit: Any = next(whole, "ns")
    move = _evenly(np.timedelta64(1, unit))
    return in_zone(move, zone) if unit == "D" else move


def _usual(values: Any) -> Any:
    """The median, or the lower of the middle two, so that it is one of the values."""
    middle = (len(values) - 1) // 2
    return np.partition(values, middle)[middle]


def _weekday(days: Any) -> Any:
    """0 for a Monday."""
    return (days.astype(np.int64) + 3) % 7


def _slots(local: Any, gap: Any, unit: str) -> Any:
    """The times into a day, or a week, at which most have a row, if most rows keep to them."""
    periods = local.astype(f"M8[{unit}]")
    clock, count = local - periods, len(np.unique(periods))
    if count == len(local) and clock.max() - clock.min() <= _JITTER:
        return np.array([_usual(clock)])
    slots, counts = np.unique(clock, return_counts=True)
    kept = 2 * counts >= count
    if 2 * counts[kept & (counts > 1)].sum() <= len(local):
        return slots[:0]
    slots, period = slots[kept], np.ones(1, f"m8[{unit}]")[0]
    if count < _HABIT and not (period % gap or (np.diff(slots) % gap).any()):
        # If the slots lack as many rows as the other times do, those lack them by chance.
        inside = np.searchsorted(slots, clock[-1], "right") - np.searchsorted(slots, clock[0])
        lacking = (count - 1) * len(slots) + inside - counts[kept].sum()
        in_all = ((count - 1) * period + clock[-1] - clock[0]) // gap + 1 - len(local)
        # So does a short pause that has not recurred.
        closed = period // gap - len(slots)
        rare = 2 * closed < len(slots) and in_all - lacking < 2 * max(closed, 2)
        if 2 * lacking >= in_all or rare:
            return np.arange(slots[0] % gap, period, gap)
    return slots


def _timetable(slots: Any, calendar: Move, unit: str) -> Move:
    """The same times into each day, or week, of a calendar."""

    def move(start: Any, steps: Any) -> Any:
        period = start.astype(f"M8[{unit}]")
        slot = np.maximum(np.searchsorted(slots, start - period, "right") - 1, 0)
        periods, slot = np.divmod(slot + steps, len(slots))
        return np.where(periods == 0, period, calendar(period, periods)) + slots[slot]

    return move


def _calendar(days: Any) -> Move:
    """The first of the calendars that explain the most gaps between these dates."""
    gaps = np.diff(days)
    gap = _usual(gaps) if len(gaps) else _DAY
    even = max(np.count_nonzero(gaps == gap), len(gaps) / 2)  # no calendar counts below a half
    candidates = [
        *_monthly(days, _fixed_dates),
        (even, _evenly(gap)),
        *_monthly(days, _fixed_weekdays),
        *_weekly(days),
        *_within_months(days),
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


def _within_months(days: Any) -> Iterator[tuple[float, Move]]:
    """Two or three dates in each month, such as the 15th and the last."""

    def dates_of(days: Any) -> Any:
        months = days.astype("M8[M]")
        return np.where(days == _last(months), 30 * _DAY, days - _first(months))

    def move(start: Any, steps: Any) -> Any:
        date = np.searchsorted(dates, dates_of(start), "right") - 1
        later, date = np.divmod(date + steps, len(dates))
        months = start.astype("M8[M]") + later.astype("m8[M]")
        return np.minimum(_first(months) + dates[date], _last(months))

    dates, counts = np.unique(dates_of(days), return_counts=True)
    dates = dates[(counts > 1) & (2 * counts >= counts.max())]
    if len(dates) in (2, 3):
        yield int(np.count_nonzero(move(days[:-1], 1) == days[1:])), move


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
    mask = (np.arange(7) == _usual(_weekday(days))).tolist()
    week = _usual(days - _first(days.astype("M8[M]"))) // (7 * _DAY)
    return [
        lambda months: np.busday_offset(_last(months), 0, "backward", mask),
        lambda months: np.busday_offset(_first(months), week, "forward", mask),
    ]


def _weekly(days: Any) -> Iterator[tuple[float, Move]]:
    """Monday to Friday, and the week without whichever days keep being left out."""
    counts = np.bincount(_weekday(days), minlength=7)
    chances = np.bincount(_weekday(np.arange(days[0], days[-1] + _DAY)), minlength=7)
    usual = (4 * counts > counts.max()) | (chances < 2)
    for mask in [True] * 5 + [False] * 2, usual.tolist():  # old NumPy takes no array for these
        if any(mask):
            move = _by_weekdays(mask)
            explained = np.count_nonzero(move(days[:-1], 1) == days[1:])
            # Against every day, it wins a tie if its days off have come and gone with no row.
            off = (days[-1] - days[0]) // _DAY - np.busday_count(days[0], days[-1], mask)
            seen = off and np.is_busday(days, mask).all() and (np.diff(days) == _DAY).any()
            yield explained + 0.5 * seen, move


def _by_weekdays(mask: Any) -> Move:
    return lambda start, steps: np.busday_offset(start, steps, "backward", mask)
