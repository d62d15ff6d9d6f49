"""The line that a series' rows lie along, from a pandas index and back to one."""

import datetime
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from kalmite._labels.spacing import Move, in_zone, spacing_of
from kalmite._labels.times import holds_times, plain_index, read_times, recast, shifted, since

_RECENT = 100_000  # labels, which are enough to tell their spacing
_REACH = 6e12  # seconds, of the 9e12 that 64 bits of microseconds hold


class Axis(NamedTuple):
    """A place for each row."""

    values: Any  # as `read_times` gives them, with NaN or NaT for a missing label
    zone: datetime.tzinfo | None = None
    like: Any = None  # the pandas index that they came from, if any
    level: int | None = None  # of that index, if it has several

    @classmethod
    def of(cls, index: Any) -> Axis | None:
        """A pandas index of times or numbers, or one whose only level that varies is such."""
        if index.nlevels > 1:
            varying = [k for k, codes in enumerate(index.codes) if (codes != codes[:1]).any()]
            inner = cls.of(index.get_level_values(varying[0])) if len(varying) == 1 else None
            return inner and inner._replace(like=index, level=varying[0])
        if index.dtype.kind in "iuf":
            return cls(*read_times(index), index)
        return cls.of_times(index)

    @classmethod
    def of_times(cls, index: Any) -> Axis | None:
        """A pandas index of dates, datetimes, periods or timedeltas, or of ISO dates as text."""
        plain = plain_index(index)
        try:
            return cls(*read_times(plain), plain) if holds_times(plain) else None
        except ValueError, TypeError:  # among the labels are some that are no times
            return None

    @property
    def name(self) -> Any:
        return None if self.like is None else self.like.names[self.level or 0]

    def known(self) -> Any:
        """The numbers of the rows that have a label."""
        return np.flatnonzero(np.isfinite(self.values))

    def runs_one_way(self) -> bool:
        """Whether there are labels, and they do not both rise and fall."""
        values = self.values[self.known()]
        rises, falls = (values[1:] > values[:-1]).any(), (values[1:] < values[:-1]).any()
        return len(values) > 0 and not (rises and falls)

    def shows_spacing(self) -> bool:
        """Whether labels that run one way tell how far apart they are."""
        first, last = self.values[self.known()[[0, -1]]]
        return bool(first != last or self.declared())

    def end(self) -> Any:
        """The last row's place, as an array of one, even if its label is missing."""
        row = self.known()[-1]
        last, missing = recast(self.values[row : row + 1]), len(self.values) - 1 - row
        return self.beyond(last, np.array([missing])) if missing else last

    def beyond(self, start: Any, steps: Any) -> Any:
        """The places so many rows after `start`, an array of one. They may lie between rows."""
        move, direction = self.declared(), 1
        if move is None:
            values = self.values[self.known()]
            values = recast(values[np.append(True, values[1:] != values[:-1])][-_RECENT:])
            direction = 1 if values[-1] >= values[0] else -1
            move = spacing_of(values[::direction], self.zone)

        def whole(steps: Any) -> Any:
            return np.where(steps == 0, start, move(start, direction * steps.astype(np.int64)))

        reach = _REACH if start.dtype.kind in "mM" else 2**62 if start.dtype.kind == "i" else np.inf
        if steps.max() > min(2**62, reach / abs(since(start, whole(np.ones(1)))[0])):
            raise ValueError(f"{steps.max():g} rows after {start[0]} is past the range of times")
        below = whole(np.floor(steps))
        if not (steps % 1).any():
            return below
        return shifted(below, steps % 1 * since(below, whole(np.ceil(steps))))

    def to_pandas(self) -> Any:
        """The values as a pandas index, of the kind that they came from."""
        like = self.like if self.level is None else self.like.get_level_values(self.level)
        index: Any = pd.Index(recast(self.values, getattr(like, "unit", "us")), name=self.name)
        if self.zone is not None:
            index = index.tz_localize("UTC").tz_convert(self.zone)
        if isinstance(like, pd.PeriodIndex):
            periods = index.to_period(like.freq)
            index = periods if (periods.to_timestamp() == index).all() else index
        elif like is not None and like.inferred_type == "date" and index.is_normalized:
            index = pd.Index(index.date, name=self.name)
        if self.level is None:
            return index
        levels = [self.like.get_level_values(k)[[0] * len(index)] for k in range(self.like.nlevels)]
        levels[self.level] = index
        return pd.MultiIndex.from_arrays(levels)

    def declared(self) -> Move | None:
        """The spacing that a pandas index states itself, which may know of holidays."""
        if hasattr(self.like, "step"):
            return lambda start, steps: start + self.like.step * steps
        offset = getattr(self.like, "freq", None)
        periods = hasattr(self.like, "to_timestamp")
        # The freq of periods is their length, which is their spacing only for want of another.
        if offset is None or offset.n <= 0 or (periods and len(self.like) > 1):
            return None
        if isinstance(offset, pd.offsets.Day):
            days = np.timedelta64(offset.n, "D")
            return in_zone(lambda start, steps: start + days * steps, self.zone)
        if isinstance(offset, pd.offsets.Tick):
            gap = recast(np.array([offset.nanos], "m8[ns]"))
            return lambda start, steps: start + gap * steps

        def move(start: Any, steps: Any) -> Any:
            time = pd.Timestamp(start[0])
            origin: Any = time.to_period(offset) if periods else time
            later = list(accumulate([offset] * steps.max(), initial=origin))
            return recast(read_times([later[step] for step in steps])[0])

        return in_zone(move, self.zone)
