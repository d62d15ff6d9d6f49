"""The input of a pass over a series, as clean arrays."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kalmite._core.inputs import as_floats, clean
from kalmite._model import Model
from kalmite._types import Array, Numbers

# A belief as `Engine.save` gives it, and whether nothing at all is known yet.
Start: TypeAlias = tuple[dict[str, Array], bool]


class Job(NamedTuple):
    """Shapes are checked when a `Log` is made of it. `u` to `R` are None, a float or by row."""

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

    def frozen(self) -> "Job":
        """This job with copies of its arrays, which the user may go on to change."""
        return Job._make([item.copy() if type(item) is np.ndarray else item for item in self])


def as_readings(z: Numbers, m: int) -> tuple[Array, bool]:
    """Return z as (rows, m) or (series, rows, m), and whether it came as (rows,)."""
    z = as_floats(z, "z")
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


def readings_in(H: "Array | float | None", model: Model) -> int:
    """The m of a series, whose own H may have another than the model's."""
    if not isinstance(H, np.ndarray) or H.ndim == 0 or H.size == 0:
        return model._sensor.m
    return max(1, H[0].size // len(model.F))


def by_row(**arguments: Numbers) -> dict[str, Any]:
    """Those of the arguments that were given, cleaned."""
    return {name: clean(value, name) for name, value in arguments.items() if value is not None}
