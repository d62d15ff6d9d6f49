"""What a series' rows and readings are called, for tables, plots and forecasts."""

from typing import Any, NamedTuple

import numpy as np

from kalmite._series.times import as_times


class Labels(NamedTuple):
    rows: int
    flat: bool = False  # whether the one reading came without an axis of its own
    names: list[Any] | None = None  # of the readings
    index: Any = None  # a pandas index, or the user's t
    times: Any = None  # t, from `as_times`
    unit: str | None = None
    dt: float = 1.0  # the model's own time step
    first: int = 0  # the number of the first row
    later: bool = False  # whether these rows are a forecast

    @classmethod
    def of(cls, z: Any, rows: int, flat: bool, t: Any, times: Any, unit: str | None) -> "Labels":
        """The labels of the readings and times as the user gave them."""
        times = None if times is None else times.copy()
        if times is not None and times.ndim == 2:  # each series has its own, so rows are numbered
            return cls(rows, flat, None, None, times, unit)
        if not hasattr(z, "iloc"):
            return cls(rows, flat, None, _index_of(t, times), times, unit)
        names = list(z.columns) if z.ndim == 2 else None if z.name is None else [z.name]
        return cls(rows, flat, names, z.index, times, unit)

    def axis(self) -> Any:
        """One label for each row."""
        return range(self.first, self.first + self.rows) if self.index is None else self.index

    def ahead(self, steps: int, t: Any, unit: str | None) -> "tuple[Labels, Any]":
        """The labels of a forecast, and its times, if any, led by that of the last row."""
        later = self._replace(rows=steps, first=self.first + self.rows, times=None, later=True)
        if t is None:
            return (self._timed(later, steps) or later._replace(index=self._more(steps))), None
        times = as_times(t).copy()
        if times.ndim > 1 or (self.times is not None and self.times.ndim > 1):
            raise ValueError(
                "a forecast's t needs times that all series share, before it and in it"
            )
        if self.times is not None and self.rows:
            now = self.times[-1:]
        elif times.dtype.kind == "M":
            raise ValueError("t holds datetimes, but the last row has no time: give times from now")
        else:
            now = np.zeros(1, times.dtype)
        if len({kind if kind in "mM" else "f" for kind in (now.dtype.kind, times.dtype.kind)}) > 1:
            raise TypeError(f"t must hold times like the series' {now.dtype}, got {times.dtype}")
        later = later._replace(index=_index_of(t, times), times=times, unit=unit or self.unit)
        return later, np.concatenate([now, times])

    def for_readings(self, m: int, before: int) -> "Labels":
        """These labels, once there are m readings in a row where there were `before`."""
        return self if m == before else self._replace(flat=False, names=None)

    def _timed(self, later: "Labels", steps: int) -> "Labels | None":
        """`later`, at times `dt` apart, if these rows have times."""
        if self.times is None or self.times.ndim > 1 or not self.rows:
            return None
        ahead: Any = self.dt * np.arange(1, steps + 1)
        if self.times.dtype.kind in "mM":
            one: Any = np.timedelta64
            ahead = (ahead * (one(1, self.unit) / one(1, "ns"))).round().astype("m8[ns]")
        elif self.times.dtype.kind == "i" and self.dt.is_integer():
            ahead = ahead.astype(np.int64)
        index = times = self.times[-1] + ahead
        if hasattr(self.index, "tz_convert") and times.dtype.kind == "M":
            import pandas as pd

            index = pd.DatetimeIndex(times, name=self.index.name, tz="UTC").tz_convert(
                self.index.tz
            )
        return later._replace(index=index, times=times)

    def _more(self, steps: int) -> Any:
        """The next entries of an evenly spaced index, or None."""
        if not hasattr(self.index, "name") or self.rows == 0:
            return None
        import pandas as pd

        index, name = self.index, self.index.name
        if isinstance(index, pd.PeriodIndex):
            return pd.period_range(index[-1] + 1, periods=steps, name=name)
        if isinstance(index, pd.DatetimeIndex) and (
            freq := index.freq or pd.DatetimeIndex(index, "infer").freq
        ):
            return pd.date_range(index[-1], periods=steps + 1, freq=freq, name=name)[1:]
        if index.dtype.kind in "iufmM" and self.rows > 1:
            gaps = np.diff(as_times(index))
            if np.allclose(gaps / gaps[-1], 1) if gaps[-1] else False:
                step = index[-1] - index[-2]
                return pd.Index([index[-1] + step * k for k in range(1, steps + 1)], name=name)
        return None


def _index_of(t: Any, times: Any) -> Any:
    """Times as labels. Those from pandas keep their zone and name."""
    if hasattr(t, "isna") and getattr(t, "ndim", 0) == 1:
        import pandas as pd

        return pd.Index(t, copy=True)
    return times
