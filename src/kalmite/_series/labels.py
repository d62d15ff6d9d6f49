"""What a series' rows and components are called, for tables, plots and forecasts."""

import datetime
from typing import Any, NamedTuple

import numpy as np

from kalmite._base.containers import computed
from kalmite._labels.alignment import (
    Table,
    check_alignment,
    check_order,
    check_steps,
    check_times,
    same,
    tables_of,
)
from kalmite._labels.axis import Axis
from kalmite._labels.gaps import skips_only_days_off
from kalmite._labels.times import as_ticks, as_times, plain_index, recast, shifted, since
from kalmite._timing import Timing

_REMEDY = (
    "pass their times in order, as in t=z.index with a unit, or t='rows' if the steps are equal"
)


class Labels(NamedTuple):
    """Pickles hold these fields by position, so a new one goes last and has a default."""

    rows: int
    flat: bool = False  # whether the one component came without an axis of its own
    names: list[Any] | None = None  # of the components
    index: Any = None  # the pandas index of z
    times: Any = None  # t, from `as_times`. A forecast's are led by that of the row before it.
    unit: str | None = None
    dt: float = 1.0  # the model's own time step
    first: int = 0  # the number of the first row
    later: bool = False  # whether these rows are a forecast
    zone: datetime.tzinfo | None = None  # of t
    t_index: Any = None  # t as a pandas index, if it came from pandas
    columns: dict[str, Any] | None = None  # of the arguments that were tables
    data: Labels | None = None  # those of the rows that a forecast continues
    along: Axis | None = None  # a forecast's places on their axis, led like its times

    @classmethod
    def of(cls, z: Any, given: dict[str, Any], t: Any, unit: str | None) -> Labels:
        """The checked labels of a series' arguments. `of_rows` completes them."""
        by_position = isinstance(t, str)
        if by_position and t != "rows":
            raise ValueError(f"t must be the rows' times or 'rows', got {t!r}")
        if unit is not None and (t is None or by_position):
            raise ValueError("unit was given without times: pass them as t, such as t=z.index")
        times, zone = (None, None) if t is None or by_position else as_times(t)
        labels = cls(0, False, None, None, times, unit, zone=zone, t_index=_index_of(t))
        if not (tables := tables_of({"z": z, **given, "t": t})):
            return labels
        table = tables.get("z", Table())
        if times is not None:
            check_times(table, times)
            if "t" in tables and table.index is not None and _holds(Axis.of(table.index), times):
                del tables["t"]  # the column that z's index was made of
        check_alignment(tables)
        if t is None:
            check_steps(table, _REMEDY)
        if table.parts and all(_has_rows(part, table.parts[0].index) for part in table.parts):
            table = table.parts[0]
        name = getattr(z, "name", None)
        names = table.columns if table.columns is not None or name is None else [name]
        return labels._replace(
            names=None if names is None else list(names),
            index=table.index,
            columns={name: tables[name].columns for name in given if name in tables},
        )

    def of_rows(self, rows: int, flat: bool, timing: Timing | None) -> Labels:
        """These labels for a result to keep, with a copy of t, since the user may change it."""
        dt = 1.0 if timing is None else timing.dt
        if self.times is None:  # `_replace` would take as long as filtering ten rows
            return tuple.__new__(Labels, (rows, flat, *self[2:6], dt, *self[7:]))
        t_index = None if self.t_index is None else self.t_index.copy(deep=True)
        return self._replace(rows=rows, flat=flat, dt=dt, times=self.times.copy(), t_index=t_index)

    def axis(self) -> Axis:
        """Where the rows lie: at their labels or their times, or else at their numbers."""
        if self.along is not None:
            return self.along._replace(values=self.along.values[1:])
        own = Axis.of(self.index) if hasattr(self.index, "nlevels") else None
        if self._is_timed():
            if own and (_holds(own, self.times) or _seconds_in_unit(own, self.times)):
                return own
            return Axis(self.times, self.zone, self.t_index)
        if own and own.runs_one_way():
            return own
        return Axis(np.arange(self.first, self.first + self.rows))

    def axis_name(self) -> Any:
        """What a plot calls the axis."""
        data, axis = self.data or self, self.axis()
        numbered = axis.like is None or hasattr(axis.like, "step")
        return axis.name or ("row" if numbered and not data._is_timed() else "time")

    def table_index(self) -> Any:
        """One label for each row, for pandas."""
        return self.axis().to_pandas() if self.index is None else self.index

    def for_components(self, m: int, before: int) -> Labels:
        """These labels, once there are m components in a row where there were `before`."""
        return self if m == before else self._replace(flat=False, names=None)

    def ahead(self, steps: int, t: Any, unit: str | None, given: dict[str, Any]) -> Labels:
        """The checked labels of a forecast, which is `given` these arguments by row."""
        data = self.data or self
        later = self._replace(
            rows=steps, index=None, first=self.first + self.rows, later=True, data=data
        )
        with np.errstate(all="ignore"):  # a bad time needs no label: the pass will refuse it
            if t is not None and not (isinstance(t, str) and t == "rows"):
                later = self._at_times(later._replace(unit=unit or self.unit), t)
            elif unit not in (None, self.unit):
                raise ValueError("unit was given without times: pass the forecast's as t")
            else:
                later = self._at_steps(later)
        if tables := tables_of({**given, "t": t}):
            check_alignment(tables)
            tables.pop("t", None)
            for name, table in tables.items():
                later = later._checked_against(name, table)
        return later

    def _is_timed(self) -> bool:
        """Whether these are data with a t that all series share."""
        return self.times is not None and self.times.ndim == 1 and self.rows > 0

    def _now(self) -> Any:
        """The last row's time as an array of one, or None."""
        return None if self.times is None or not self.times.size else recast(self.times[..., -1:])

    def _end(self, axis: Axis) -> Any:
        """The last row's place on the data's axis, as an array of one."""
        if self.along is not None:
            return self.along.values[-1:]
        return axis.end() if self.rows else np.array([self.first - 1])

    def _at_steps(self, later: Labels) -> Labels:
        """`later`, with rows that are spaced as the data's are."""
        data, now, steps = self.data or self, self._now(), np.arange(later.rows + 1)
        axis = data.axis()
        end = self._end(axis)
        if data._is_timed():
            places = self._onward(axis, end, steps)
            rate = _seconds_in_unit(axis, data.times)
            times = shifted(now, since(end, places) / rate) if rate else places
        elif now is None:
            places, times = _rows_on(axis, end, steps), None
        elif now.ndim == 2:
            pairs = zip(data.times, now, strict=True)
            each = [self._onward(Axis(own, self.zone), last, steps) for own, last in pairs]
            places, times = end + steps, np.array(each)
        else:
            times = shifted(now, self.dt * steps, self.unit)
            places = self._elapsed(axis, end, times, self.unit)
        return later._replace(times=times, along=axis._replace(values=places))

    def _onward(self, axis: Axis, last: Any, steps: Any) -> Any:
        """Times that continue those of an axis. If it shows no spacing, the model's step is it."""
        if axis.shows_spacing():
            return axis.beyond(last, steps)
        return shifted(last, self.dt * steps, self.unit)

    def _at_times(self, later: Labels, t: Any) -> Labels:
        """`later`, with rows at the times that the user gave."""
        data, now = self.data or self, self._now()
        axis = data.axis()
        given, zone = as_times(t)
        if given.ndim > 1 or (now is not None and now.ndim > 1):
            raise ValueError(
                "a forecast's t needs times that all series share, before it and in it"
            )
        if now is None and given.dtype.kind == "M":
            raise ValueError(
                "t holds datetimes, but the last row has no time: give times from now, or give "
                "the series its t"
            )
        now = recast(np.zeros(1, given.dtype)) if now is None else now
        if len({kind if kind in "mM" else "f" for kind in (now.dtype.kind, given.dtype.kind)}) > 1:
            raise TypeError(f"t must hold times like the series' {now.dtype}, got {given.dtype}")
        if given.dtype.kind == "M" and (zone is None) not in (self.zone is None, axis.zone is None):
            raise ValueError(
                "t must have a time zone if the series' times have one, and only then: theirs is "
                f"{self.zone}, and its is {zone}"
            )
        times, end = np.concatenate([now, recast(given)]), self._end(axis)
        as_ticks(times, later.unit)
        if not (self.rows or self.data):  # with no rows before them, these times are the axis
            along = Axis(times, like=_index_of(t))
            return later._replace(times=times, along=along, data=later._replace(times=times[1:]))
        if not data._is_timed():
            places = self._elapsed(axis, end, times, later.unit)
        elif rate := _seconds_in_unit(axis, data.times):
            places = shifted(end, _finite(rate * since(now, times)))
        else:
            places = times
        return later._replace(times=times, along=axis._replace(values=places))

    def _elapsed(self, axis: Axis, end: Any, times: Any, unit: str | None) -> Any:
        """The places of times that count from `end`, after data that had none."""
        if times.dtype.kind == "m" and axis.values.dtype.kind in "mM":
            return end + (times - times[0])
        steps = np.maximum(_finite(since(times[:1], times, unit) / self.dt), 0)
        return _rows_on(axis, end, np.where(steps < 1e9, steps.round(9), steps))

    def _checked_against(self, name: str, table: Table) -> Labels:
        """This forecast's labels, given those of one of its arguments."""
        data: Any = self.data
        wanted = self.names if name == "R" else (self.columns or {}).get(name)
        if table.columns is not None and wanted is not None:
            check_order(name, table.columns, "the series", wanted)
        axis: Any = self.along
        own = None if table.index is None else Axis.of_times(table.index)
        if own is None or len(own.values) != self.rows or _holds(own, axis.values[1:]):
            return self
        if own.values.dtype.kind != axis.values.dtype.kind:
            return self
        if self.times is None and own.values[0] > axis.values[0]:  # they may know of holidays
            places = np.concatenate([axis.values[:1], recast(own.values)])
            whole = Axis(np.concatenate([recast(data.axis().values), places]), axis.zone)
            if skips_only_days_off(whole):
                return self._replace(along=axis._replace(values=places))
        labels = self.table_index()
        raise ValueError(
            f"{name} is labelled {table.index[0]} to {table.index[-1]}, but the forecast's rows "
            f"are {labels[0]} to {labels[-1]}, or differ in between: pass {name}.to_numpy() to "
            f"match them by position, or pass the forecast's t"
        )


def _index_of(t: Any) -> Any:
    """Times from pandas as an index, which keeps their name and their calendar."""
    if hasattr(t, "isna") and getattr(t, "ndim", 0) == 1:
        return plain_index(computed(t))
    return None


def _finite(amounts: Any) -> Any:
    return np.where(np.isfinite(amounts), amounts, 0.0)


def _has_rows(table: Table, index: Any) -> bool:
    return table.columns is not None and table.index.equals(index)


def _holds(axis: Axis | None, times: Any) -> bool:
    return axis is not None and same(axis.values, times)


def _rows_on(axis: Axis, end: Any, steps: Any) -> Any:
    return shifted(end, steps) if axis.like is None else axis.beyond(end, steps)


def _seconds_in_unit(axis: Axis, times: Any) -> float | None:
    """If t only counts the time since some date on an axis, the seconds in one of its units."""
    if axis.values.dtype.kind not in "mM" or times.dtype.kind in ("M", axis.values.dtype.kind):
        return None
    seconds, counted = since(axis.values[0], axis.values), since(times[0], times)
    if not (seconds[-1] > 0 and counted[-1] > 0):
        return None
    rate = float(seconds[-1] / counted[-1])
    close = np.abs(seconds - rate * counted).max() < 1e-3 * seconds[-1] / len(seconds)
    return rate if close else None
