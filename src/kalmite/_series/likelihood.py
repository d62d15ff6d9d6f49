"""The likelihood of a series as a function of a model's parameters, and why it may have no peak."""

import math
from collections.abc import Callable

import numpy as np

from kalmite._model import Model
from kalmite._series.forward import Forward
from kalmite._series.job import Job
from kalmite._series.newton import Minimum
from kalmite._series.passes import Passes
from kalmite._types import Array

_EXACT = "the model explains some measurements exactly, as when they are constant or repeated"


def log_likelihood(job: Job, threads: int | None) -> float:
    """Of all the job's series together."""
    if job.z.ndim == 2:
        return Forward(job, {}).finish()
    return float(Passes(job, False, threads).compute(())["log_likelihood"].sum())


class Likelihood:
    """`build` makes the job's model from parameters. Rounding is relative to `magnitudes`, as z."""

    def __init__(
        self, job: Job, build: Callable[[Array], Model], threads: int | None, magnitudes: Array
    ) -> None:
        self.job, self.build, self.threads, self.magnitudes = job, build, threads, magnitudes
        P0 = job.model.P0
        unknown = len(job.model.F) if P0 is None else np.count_nonzero(P0.diagonal() == math.inf)
        # How many measurements are left, at least, when they have fixed the unknown states.
        self.scored = int(np.maximum((job.z == job.z).sum((-2, -1)) - unknown, 0).sum())
        self.arguments = job[1:]
        self.error = ""  # the last

    def cost(self, point: Array) -> float:
        """Minus the log-likelihood: infinite out of bounds, but NaN if the filter fails."""
        try:
            model = self.build(point)
        except (ValueError, ArithmeticError) as error:
            self.error = f"the model raised {error!r}"
            return math.inf
        try:
            value = log_likelihood(tuple.__new__(Job, (model, *self.arguments)), self.threads)
        except ValueError as error:
            self.error = f"the filter raised {error!r}"
            return math.nan
        if math.isfinite(value):
            return -value
        self.error = "it overflows"
        return math.nan

    def explained(self, found: Minimum, variances: bool) -> Minimum:
        """The minimum, with the root cause of any doubt about it."""
        pole = self.pole(found) if found.doubt else None
        if self.rests_on_rounding(found.point, found.cost) or (variances and pole is not None):
            doubt = f"the likelihood grows without bound as the noise goes to zero: {_EXACT}"
        elif self.scored < len(found.point) and np.isnan(found.errors).any():
            doubt = (
                f"there are too few measurements: {self.scored} beyond those that fix the unknown "
                f"start, for {len(found.point)} parameters"
            )
        elif found.obstacle is not None and not math.isfinite(self.cost(found.obstacle)):
            doubt = f"{found.doubt}, where {self.error}"
        elif pole is not None:
            doubt = (
                f"the likelihood grows without bound as parameter {pole} nears "
                f"{found.point[pole]:.3g}. Either F is singular there and needs a P0, or {_EXACT}"
            )
        else:
            return found
        return found._replace(doubt=doubt, errors=np.full_like(found.errors, math.nan))

    def rests_on_rounding(self, point: Array, cost: float) -> bool:
        """Whether the likelihood collapses when the last few bits of z change."""
        z = self.job.z
        pattern = np.sin(np.arange(z.size, dtype=float) ** 2).reshape(z.shape)
        sizes = abs(self.magnitudes)
        least = 1e-46 * (np.fmax.reduce(sizes, axis=None) or 1.0)  # for measurements of zero
        shaken = z + 1e-14 * pattern * np.maximum(sizes, least)
        try:
            value = log_likelihood(
                Job(self.build(point), shaken, *self.arguments[1:]), self.threads
            )
        except ValueError:
            return False  # they contradict an exact sensor, which the fit did not make so
        return not -value < cost + 1 + 0.1 * self.scored

    def pole(self, found: Minimum) -> int | None:
        """A parameter in which the cost is the logarithm of the distance from the point."""
        for index, axis in enumerate(np.eye(len(found.point))):
            step = axis * max(abs(found.point[index]), 1.0)
            far, middle, near = (
                self.cost(found.point + size * step) for size in (1e-4, 1e-5, 1e-6)
            )
            if far - middle > 0.5 and abs(far - 2 * middle + near) < 0.1 * (far - middle):
                return index
        return None
