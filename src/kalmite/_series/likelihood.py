"""The likelihood of a series as a function of a model's parameters, and why it may have no peak."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from kalmite._model import Model
from kalmite._series.job import Job
from kalmite._series.loops import Forward
from kalmite._series.newton import Minimum
from kalmite._series.passes import Passes
from kalmite._types import Array

_EXACT = "the model explains some measurements exactly, as when they are constant or repeated"
NO_NOISE = f"the likelihood grows without bound as the noise goes to zero: {_EXACT}"


def log_likelihood(job: Job, threads: int | None) -> float:
    """Of all the job's series together."""
    if job.z.ndim == 2:
        return Forward(job, {}).finish()
    return float(Passes(job, False, threads).compute(())["log_likelihood"].sum())


def unknown(model: Model) -> NDArray[np.bool_]:
    """Which states have no prior."""
    P0 = model.P0
    return np.ones(len(model.F), bool) if P0 is None else np.isinf(P0.diagonal())


class Likelihood:
    """`build` makes the job's model from parameters."""

    def __init__(self, job: Job, build: Callable[[Array], Model], threads: int | None) -> None:
        self.job, self.build, self.threads = job, build, threads
        starts = np.count_nonzero(unknown(job.model))
        # How many components are left, at least, when others have fixed the unknown states.
        self.scored = int(np.maximum((job.z == job.z).sum((-2, -1)) - starts, 0).sum())
        self.arguments = job[2:]
        self.error = ""  # the last
        rows = job.z.reshape(-1, job.z.shape[-1])
        self.low, high = np.fmin.reduce(rows), np.fmax.reduce(rows)
        far = (abs(self.low) > 100 * (high - self.low)).any()
        self.constant = bool(((self.low == high) & ((rows == rows).sum(0) > 2)).any())
        self.centres = bool(far) and job.F is None and job.H is None

    def value(self, model: Model, z: Array) -> float:
        """The log-likelihood, with the origin moved to the measurements if they are far from it.

        A level is a state that stays as it is and drives no other. Moving it changes nothing in
        the likelihood but the rounding errors.
        """
        if self.centres:
            dynamics = model.F - np.eye(len(model.F)) if model._timing is None else model._timing.A
            levels, read = ~dynamics.any(0), np.isfinite(self.low)
            origin = np.zeros(len(dynamics))
            origin[levels] = np.linalg.lstsq(model.H[read][:, levels], self.low[read], None)[0]
            z = z - model.H @ origin
            if model.P0 is not None:
                model = model.replace(x0=np.where(unknown(model), 0.0, model.x0 - origin))
        return log_likelihood(tuple.__new__(Job, (model, z, *self.arguments)), self.threads)

    def cost(self, point: Array) -> float:
        """Minus the log-likelihood: infinite out of bounds, but NaN if the filter fails."""
        try:
            model = self.build(point)
        except (ValueError, ArithmeticError) as error:
            self.error = f"the model raised {error!r}"
            return math.inf
        try:
            value = self.value(model, self.job.z)
        except ValueError as error:
            self.error = f"the filter raised {error!r}"
            return math.nan
        if math.isfinite(value):
            return -value
        self.error = "it overflows"
        return math.nan

    def explained(self, found: Minimum, start: Array, variances: bool) -> Minimum:
        """The minimum, with the root cause of any doubt about it."""
        pole = self.pole(found, start) if found.doubt else None
        exact = found.doubt and (self.constant or (variances and pole is not None))
        if exact or self.rests_on_rounding(found.point, found.cost):
            doubt = NO_NOISE
        elif self.scored < len(found.point) and np.isnan(found.errors).any():
            doubt = (
                f"there are too few measurements: fixing the unknown start leaves {self.scored} "
                f"of their components, for {len(found.point)} parameters"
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
        least = 1e-46 * (np.fmax.reduce(abs(z), axis=None) or 1.0)  # for measurements of zero
        # Sums lose several bits of what the filter sees, but an origin loses only its last.
        sizes = np.maximum(abs(z - self.centres * self.low), least) + abs(z) / 20
        shaken = z + 1e-14 * pattern * sizes
        try:
            value = self.value(self.build(point), shaken)
        except ValueError:
            return False  # they contradict an exact sensor, which the fit did not make so
        return not -value < cost + 1 + 0.1 * self.scored

    def pole(self, found: Minimum, start: Array) -> int | None:
        """A parameter in which the cost is the logarithm of the distance to zero or the point."""
        for index, value in enumerate(found.point.tolist()):
            chosen = np.arange(len(found.point)) == index
            value = value or 1e-16 * start[index] or 1e-100  # any less might be lost in rounding
            for shares in (99, 9, 0), (1e-4, 1e-5, 1e-6), (-1e-4, -1e-5, -1e-6):
                moved = (value * (1 + share) for share in shares)
                far, middle, near = (self.cost(np.where(chosen, it, found.point)) for it in moved)
                if far - middle > 0.5 and abs(far - 2 * middle + near) < 0.1 * (far - middle):
                    return index
        return None
