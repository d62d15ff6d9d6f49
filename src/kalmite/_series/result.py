"""What filtering, smoothing or forecasting a series gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from kalmite._base.containers import step_count
from kalmite._series.job import by_row, carried, passed, with_carried
from kalmite._series.labels import Labels
from kalmite._types import Array, Numbers
lazy from kalmite._series.show import plot, table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


class Computation(Protocol):
    """A pass over a series that can be run again, for the arrays that nobody asked for at first."""

    @property
    def z(self) -> Array:
        """The measurements, (rows, m) or (series, rows, m)."""

    def compute(self, names: Sequence[str]) -> dict[str, Any]:
        """At least the named arrays, each with its axis of m, and the "log_likelihood"."""

    def ahead(
        self, end: Any, steps: int, times: Any, unit: str | None, **rows: Numbers
    ) -> Computation:
        """The pass over rows with no measurements. `times`, if any, begin with the last row's.

        `end` is what `compute` gave under that name, or None.
        """


class Result:
    """The estimates for each row of a series. With many series, every array has one more axis.

    `x`, `P` and `log_likelihood` are there at once, and the rest is worked out when first read.
    `x_prior` to `rejected` describe the filter's updates, even in a smoothed result.
    """

    _carried: dict[str, Any] | None = None  # what a forecast inherits

    def __init__(
        self,
        computation: Computation,
        labels: Labels,
        covariance: bool = True,
        carried: dict[str, Any] | None = None,
    ) -> None:
        self._carried = carried
        self._source, self._labels, self._covariance = computation, labels, bool(covariance)
        self._known: dict[str, Any] = {}
        self._compute("x", "P") if covariance else self._compute("x")

    @property
    def x(self) -> Array:
        """The estimates, (rows, n)."""
        return self._get("x")

    @property
    def P(self) -> Array | Any:
        """Their covariances, (rows, n, n). None if ``covariance=False``."""
        return self._get("P") if self._covariance else None

    @property
    def std(self) -> Array | Any:
        """Their standard deviations, (rows, n). None if ``covariance=False``."""
        if self._covariance and "std" not in self._known:
            self._keep("std", np.sqrt(self.P.diagonal(0, -2, -1)))
        return self._known.get("std")

    @property
    def log_likelihood(self) -> float | Any:
        """The log of the density of all the measurements; with many series, one for each."""
        return self._known["log_likelihood"]

    @property
    def z_mean(self) -> Array:
        """The measurement that each estimate implies, ``H x``."""
        return self._flat(self._get("z_mean", "z_variance"))

    @property
    def z_std(self) -> Array:
        """The standard deviation of such a measurement, R included."""
        if "z_std" not in self._known:
            self._keep("z_std", np.sqrt(self._get("z_variance", "z_mean")))
        return self._flat(self._known["z_std"])

    @property
    def x_prior(self) -> Array:
        """The prediction that each measurement met, (rows, n)."""
        return self._get("x_prior")

    @property
    def P_prior(self) -> Array:
        """Its covariance, (rows, n, n)."""
        return self._get("P_prior")

    @property
    def K(self) -> Array:
        """The gains, (rows, n, m), with zeros for missing components."""
        return self._get("K")

    @property
    def y(self) -> Array:
        """The innovations, shaped like z, with NaN for missing components."""
        return self._flat(self._get("y"))

    @property
    def S(self) -> Array:
        """Their covariances, (rows, m, m), or (rows,) if z was."""
        return self._flat(self._flat(self._get("S")))

    @property
    def nis(self) -> Array:
        """The normalised innovations squared, ``y' S^-1 y``, (rows,)."""
        return self._get("nis")

    @property
    def rejected(self) -> np.ndarray[Any, np.dtype[np.bool_]]:
        """Whether the gate rejected each row's measurement."""
        rejected: Any = self._get("rejected")
        return rejected  # type: ignore[no-any-return]

    def forecast(
        self,
        steps: int,
        *,
        u: Numbers = None,
        t: Any = None,
        unit: str | None = None,
        F: Numbers = None,
        Q: Numbers = None,
        B: Numbers = None,
        H: Numbers = None,
        R: Numbers = None,
    ) -> Result:
        """The next `steps` rows, with no measurements. The keywords are those of `filter`.

        The rows continue the series' calendar, or else its usual spacing. `t` places them at other
        times: it continues the series' own, or counts from the last row if the series had none.
        A u, F, B or H that the series had by row must be given for these rows too.
        """
        steps = step_count(steps)
        given = passed(u=u, F=F, Q=Q, B=B, H=H, R=R)
        labels = self._labels.ahead(steps, t, unit, given)
        rows, inherited = by_row(**given), self._carried or {}
        arguments = with_carried(rows, inherited)
        computation = self._source.ahead(
            self._known.get("end"), steps, labels.times, labels.unit, **arguments
        )
        labels = labels.for_components(computation.z.shape[-1], self._source.z.shape[-1])
        return Result(computation, labels, True, carried(inherited, rows, steps))

    def to_pandas(self) -> DataFrame:
        """A table of x, std, z_mean and z_std, on the index that z came with."""
        return table(self, self._labels)

    def plot(
        self, state: int | None = None, *, ax: Axes | None = None, series: int | None = None
    ) -> Any:
        """Draw the measurements, the estimate and its 95% band, and return the Matplotlib axes.

        Each component gets a panel, and several panels are returned as an array. `state` draws
        that entry of x instead. Pass the axes back as `ax` to add a forecast to them.
        `series` chooses among many series.
        """
        return plot(self, self._source.z, self._labels, state, ax, series)

    def __len__(self) -> int:
        return len(self.x)

    def __repr__(self) -> str:
        total = float(np.sum(self.log_likelihood))
        return f"<Result with x of shape {self.x.shape}, log_likelihood={total:.6f}>"

    def _keep(self, name: str, value: Any) -> None:
        if type(value) is np.ndarray:
            value.setflags(write=False)
        self._known.setdefault(name, value)

    def _compute(self, *names: str) -> None:
        for name, value in self._source.compute(names).items():
            self._keep(name, value)

    def _get(self, name: str, *along: str) -> Array:
        if name not in self._known:
            self._compute(name, *along)
        found: Array = self._known[name]
        return found

    def _flat(self, array: Array) -> Array:
        return array[..., 0] if self._labels.flat else array
