"""Maximum-likelihood noise levels, or any other parameters of a model."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kalmite._blocks import lowest_linked
from kalmite._core.inputs import as_floats
from kalmite._core.threads import checked_threads
from kalmite._model import Model, require_model
from kalmite._series.calls import prepare
from kalmite._series.forward import Forward
from kalmite._series.job import Job, passed
from kalmite._series.passes import Passes
from kalmite._series.search import Minimum, minimise
from kalmite._types import Array, Numbers

MAX_PARAMETERS = 100


class Fit(NamedTuple):
    """What `fit` found.

    Fitting a Model, the `parameters` are its q and then its r, or else the first variance of each
    block of Q and then of R; those that were zero are left out. `standard_errors` come from the
    curvature of the likelihood, and are NaN on an edge, such as a variance of zero.
    """

    model: Model
    log_likelihood: float
    converged: bool
    parameters: Array
    standard_errors: Array


def fit(
    model: Model | Callable[[Array], Model],
    z: Numbers,
    start: Numbers = None,
    *,
    u: Numbers = None,
    t: Any = None,
    unit: str | None = None,
    F: Numbers = None,
    Q: Numbers = None,
    B: Numbers = None,
    H: Numbers = None,
    R: Numbers = None,
    predict_first: bool = True,
    gate: None = None,
    noise: Any = None,
    threads: int | None = None,
) -> Fit:
    """Find the parameters that make the readings most likely. Warns if it does not converge.

    Parameters
    ----------
    model : Model, or a function from parameters to a Model
        A Model has its q and r fitted if it was made from them, and otherwise one scale for each
        diagonal block of Q and R. Zeros stay zero. A function may raise ValueError, as Model does
        for a negative variance, to mark parameters as out of bounds.
    z, and the keywords
        As for `filter`. Many series share the one model.
    start : (parameters,)
        The first guess, for a function.

    Examples
    --------
    >>> import kalmite as km
    >>> _, z = km.Model.random_walk(q=4.0, r=100.0).simulate(100_000, seed=1)
    >>> km.fit(km.Model.random_walk(q=1.0, r=1.0), z).parameters.round()
    array([  4., 100.])
    """
    given = passed(u=u, F=F, Q=Q, B=B, H=H, R=R)
    threads = checked_threads(threads)
    if gate is not None:
        raise ValueError(
            "fit cannot take a gate, since rejecting readings would raise the likelihood: "
            "fit with noise=StudentT(4), which outliers do not mislead"
        )
    if isinstance(model, Model):
        if start is not None:
            raise ValueError("start is for a function: a Model's own noise is the first guess")
        job = prepare(model, z, given, t, unit, predict_first, None, noise)[0]
        found = _fit_noise(job, threads)
    else:
        first = _first_guess(model, start)
        guess = require_model(model(first.copy()))
        job = prepare(guess, z, given, t, unit, predict_first, None, noise)[0]
        best = minimise(_cost(job, lambda point: model(point.copy()), first, threads), first)
        found = Fit(model(best.point.copy()), -best.cost, best.converged, best.point, best.errors)
    if _has_collapsed(job, found.model):
        found = found._replace(converged=False)
    if np.isnan(found.standard_errors).all() and found.parameters.all():
        found = found._replace(converged=False)  # the readings do not depend on any of them
    if not found.converged:
        warnings.warn(
            f"fit did not converge; it stopped at {found.parameters}. The likelihood may have no "
            "maximum, as when the readings are too few, or the model explains them exactly.",
            RuntimeWarning,
            stacklevel=2,
        )
    found.parameters.flags.writeable = found.standard_errors.flags.writeable = False
    return found


def _has_collapsed(job: Job, fitted: Model) -> bool:
    """Whether a reading's noise fell to its rounding error, which alone then stopped the search."""
    if job.H is not None or job.R is not None or job.Q is not None:
        return False
    before, after = (np.diag(it.H @ it.Q @ it.H.T + it.R) for it in (job.model, fitted))
    sizes = np.fmax.reduce(np.abs(job.z).reshape(-1, len(after)))
    return bool(((before > 0) & (np.sqrt(after) < 1e-14 * sizes + 1e-145)).any())


def _first_guess(build: object, start: Numbers) -> Array:
    if not callable(build):
        raise TypeError(
            f"model must be a Model or a function that builds one, got {type(build).__name__}"
        )
    if start is None:
        raise ValueError("start is required with a function: it is the first guess")
    first = as_floats(start, "start").flatten()
    if not (first.size and np.isfinite(first).all()):
        raise ValueError(f"start must hold at least one number, and all finite, got {first}")
    return first


def _cost(
    job: Job, build: Callable[[Array], Model], first: Array, threads: int | None
) -> Callable[[Array], float]:
    """The negative log-likelihood. Bad input is raised here, and not taken for a bad parameter."""
    if len(first) > MAX_PARAMETERS:
        raise ValueError(f"there are {len(first)} parameters, but the limit is {MAX_PARAMETERS}")
    if np.count_nonzero(job.z == job.z) < 2:
        raise ValueError("z must hold at least two readings to fit anything")

    rest, single = job[1:], job.z.ndim == 2

    def log_likelihood(point: Array) -> float:
        trial = Job(require_model(build(point)), *rest)
        if single:
            return Forward(trial, {}).finish()
        return float(Passes(trial, False, threads).compute(())["log_likelihood"].sum())

    def cost(point: Array) -> float:
        try:
            value = -log_likelihood(point)
        except (ValueError, ArithmeticError):
            return math.inf
        return value if math.isfinite(value) else math.inf

    if not math.isfinite(log_likelihood(first)):
        raise ValueError("the first guess is so far off that its likelihood overflows")
    return cost


def _fit_noise(job: Job, threads: int | None) -> Fit:
    """Search over deviations, whose squares scale the blocks, so that zero is no edge."""
    model, timing = job.model, job.model._timing
    Q, R, x0 = model.Q, model.R, model._arguments()["x0"]
    W = Q if timing is None else timing.W
    Q_blocks = _blocks(W * (job.Q is None), timing is not None and timing.one_q)
    R_blocks = _blocks(R * (job.R is None), timing is not None and timing.one_r)
    count = Q_blocks.shape[2]
    diagonals = (*Q_blocks.diagonal(), *R_blocks.diagonal())
    leading = np.array([diagonal[diagonal > 0][0] for diagonal in diagonals])
    if not len(leading):
        raise ValueError("there is nothing to fit: Q and R are zero, or given for each row")

    def scaled(C: Array, blocks: Array, variances: Array) -> Array:
        return blocks.dot(variances) if len(variances) else C

    def whole(point: Array) -> Model:
        variances = point * point
        new_W, new_R = (
            scaled(W, Q_blocks, variances[:count]),
            scaled(R, R_blocks, variances[count:]),
        )
        if timing is None:
            return model.replace(Q=new_W, R=new_R)
        return Model._timed(timing._replace(W=new_W), model.H, new_R, x0, model.P0)

    # At the model's own time step, Q is linear in W, which spares each trial the dynamics in time.
    step_blocks = Q[..., None] if count == 1 else Q_blocks
    if timing is not None and job.t is None and count > 1:
        step_blocks = np.dstack([whole(point).Q for point in np.eye(len(leading))[:count]])

    def trial(point: Array) -> Model:
        variances = point * point
        return model.replace(
            Q=scaled(Q, step_blocks, variances[:count]), R=scaled(R, R_blocks, variances[count:])
        )

    first = np.ones(len(leading))
    cost = _cost(job, trial if job.t is None else whole, first, threads)
    best = _tidied(cost, minimise(cost, first))
    for index in np.flatnonzero(best.point == 0):  # a variance of zero may be only a local maximum
        other = _tidied(cost, minimise(cost, _raised(cost, best, int(index))))
        best = other if other.cost < best.cost - 1e-6 else best
    errors = np.where(best.point == 0, np.nan, 2 * np.abs(best.point) * best.errors * leading)
    return Fit(whole(best.point), -best.cost, best.converged, best.point**2 * leading, errors)


def _blocks(C: Array, one: bool) -> Array:
    """Matrices that sum to C, along a last axis: one for each diagonal block, or just `one`."""
    labels = np.zeros(len(C), int) if one or len(C) == 1 else lowest_linked(C != 0)
    chosen = labels[:, None] == sorted(set(labels[C.diagonal() > 0].tolist()))
    blocks: Array = C[..., None] * (chosen & chosen[:, None])
    return blocks


def _tidied(cost: Callable[[Array], float], best: Minimum) -> Minimum:
    """Zero the deviations that are as good as zero, and put back those that never matter."""
    for chosen in np.eye(len(best.point), dtype=bool):
        point = np.where(chosen, 0.0, best.point)
        tolerance = 1e-7 + 1e-12 * abs(best.cost)
        if abs(cost(point) - best.cost) < tolerance:
            point[chosen] = abs(cost(np.where(chosen, 1e100, point)) - best.cost) < tolerance
            best = best._replace(point=point, cost=cost(point))
    return best


def _raised(cost: Callable[[Array], float], best: Minimum, index: int) -> Array:
    """The best point with a zero deviation raised until it dominates its part of the noise."""
    point = best.point.copy()
    low, high = -150.0, 150.0
    for _ in range(12):
        point[index] = 10 ** ((low + high) / 2)
        if cost(point) > best.cost + 10:
            high = (low + high) / 2
        else:
            low = (low + high) / 2
    point[index] = 10**low
    return point
