"""The input of a pass over a series, as clean arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kalmite._base.inputs import as_floats, clean
from kalmite._model import Model
from kalmite._types import Array, Numbers

# A belief as `save_belief` gives it, and whether nothing at all is known yet.
type Start = tuple[dict[str, Array], bool]


class Starts(NamedTuple):
    """The beliefs of many series."""

    plain: Array  # (series, n + 2, n): x, P and the lowest variances
    factored: dict[int, Start]  # those that this cannot hold, by series

    def of(self, index: int) -> Start:
        if index in self.factored:
            return self.factored[index]
        rows = self.plain[index]
        return {"x": rows[0], "P": rows[1:-1], "low": rows[-1]}, False


class Job(NamedTuple):
    """`SeriesRows` checks the shapes. `u` to `R` are None, a float or by row."""

    model: Model
    z: Array  # (rows, m), or (series, rows, m)
    u: Any = None
    F: Any = None
    Q: Any = None
    B: Any = None
    H: Any = None
    R: Any = None
    t: Any = None  # float64 or int64. With a `start` it begins with the start's own time.
    ticks: float = 1.0  # of t in one unit of the model's time
    predict_first: bool = True
    start: Start | None = None  # in place of the model's x0 and P0
    gate: Any = None
    noise: Any = None
    starts: Starts | None = None  # in place of `start`, one for each of many series
    # A nonlinear model's job is about the error from a nominal state, (rows, n).
    nominal: Any = None
    sensor: int = 0  # what a gate knows the sensor by, as in a `Measurement`

    def frozen(self) -> Job:
        """This job with copies of its arrays, which the user may go on to change."""
        array = np.ndarray
        return tuple.__new__(Job, [item.copy() if type(item) is array else item for item in self])


def as_series(z: Numbers, m: int) -> tuple[Array, bool]:
    """Return z as (rows, m) or (series, rows, m), and whether it came as (rows,)."""
    given, z = z, as_floats(z, "z")
    if z.shape[1:] == (1, 1) and isinstance(given, list | tuple) and len(z) > 1:
        _refuse_columns(given)
    if z.ndim == 1 and m == 1:
        return z[:, None], True
    if z.ndim == 1 and np.isnan(z).all():
        return np.full((len(z), m), np.nan), False
    if z.ndim == 3 and m > 1 and z.shape[1:] == (m, 1):
        return z[:, :, 0], False
    if z.ndim not in (2, 3) or z.shape[-1] != m:
        flat = "(rows,), " if m == 1 else ""
        raise ValueError(
            f"z must have shape {flat}(rows, {m}) or (series, rows, {m}), got {z.shape}"
        )
    return z, False


def _refuse_columns(z: Sequence[Any]) -> None:
    """A loop over ``H @ x`` collects 1 by 1 arrays, which have the shape of a series of one row."""
    if any(isinstance(item, np.ndarray) for item in z):
        raise ValueError(
            f"z is a list of 1 by 1 arrays, so it could be one series or {len(z)}: pass "
            f"np.ravel(z) for one series, or np.array(z) for {len(z)} series of one row"
        )


def component_count(H: Array | float | None, model: Model) -> int:
    """The m of a series, whose own H may have another than the model's."""
    if H is None or not isinstance(H, np.ndarray) or H.ndim == 0 or H.size == 0:
        return model._sensor.m
    return max(1, H[0].size // len(model.F))


def carried(before: dict[str, Any], given: dict[str, Any], rows: int) -> dict[str, Any]:
    """What a forecast inherits from the cleaned arguments of the rows before it.

    A matrix that all the rows shared goes on. None marks an argument whose future only the user
    knows. Q and R do not move a forecast, so after rows with their own, the model's serve.
    """
    after = dict(before)
    for name, value in given.items():
        if name != "u" and (np.ndim(value) == 0 or len(value) == 1 != rows):
            after[name] = np.array(value)
        elif name not in ("Q", "R"):
            after[name] = None
    return after


def with_carried(given: dict[str, Any], inherited: dict[str, Any]) -> dict[str, Any]:
    """A forecast's cleaned arguments, with those that it inherits."""
    if missing := [name for name, value in (inherited | given).items() if value is None]:
        raise ValueError(
            f"{missing[0]} is required, because the rows before the forecast had their own: pass "
            f"one for each step, or a scalar or {missing[0]}[None] for all"
        )
    return inherited | given


def passed(**arguments: Numbers) -> dict[str, Numbers]:
    """Those of the arguments that were given, as they came, with any labels."""
    return {name: value for name, value in arguments.items() if value is not None}


def by_row(**arguments: Numbers) -> dict[str, Any]:
    """Those of the arguments that were given, cleaned."""
    return {name: clean(value, name) for name, value in arguments.items() if value is not None}
