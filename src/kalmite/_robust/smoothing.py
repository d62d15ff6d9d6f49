"""Smoothing with a gate or with heavy tails, reduced to plain smoothing of another series."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kalmite._robust.gate import limit
from kalmite._robust.gating import Gate
from kalmite._robust.stand_ins import reweigh
from kalmite._series.forward import Forward
from kalmite._series.job import Job
from kalmite._series.many import run_one
from kalmite._series.smoother import Smoother
from kalmite._types import Array

_PASSES = 500
_UNDAMPED = 10  # most series settle in these, and sooner than with damping


def smooth_robustly(job: Job, arrays: dict[str, Array]) -> float | Array:
    """Smooth into `arrays`, and return the filter's log-likelihood of each series."""
    smooth = _gated if job.noise is None else _heavy_tailed
    if job.z.ndim == 2:
        return smooth(job, arrays)
    return np.array([run_one(smooth, job, arrays, index) for index in range(len(job.z))])


class Verdicts(NamedTuple):
    """What a gate made of each row of a series."""

    rejected: NDArray[np.bool_]
    waited: Array  # where it gave way, how many rows back the run began
    jump: Array  # the variances that it added to P there


def _gated(job: Job, arrays: dict[str, Array]) -> float:
    rows, n = len(job.z), len(job.model.F)
    verdicts = Verdicts(np.empty(rows, bool), np.zeros(rows), np.zeros((rows, n)))
    log_likelihood = Forward(job, verdicts._asdict()).finish()
    plain = job._replace(gate=None)
    if verdicts.jump.any():
        plain = plain._replace(Q=np.empty((rows, n, n)))
        Forward(job, {"Q": plain.Q}).finish()
    Smoother(in_hindsight(plain, verdicts, job.gate), arrays).finish()
    return log_likelihood


def as_filtered(job: Job, verdicts: Verdicts) -> Job:
    """The job with which a filter with no gate takes the gated one's steps. Q must be by row."""
    rows = np.flatnonzero(verdicts.jump.any(axis=1))
    return _without(_with_jumps(job, rows, verdicts.jump[rows]), verdicts.rejected)


def in_hindsight(job: Job, verdicts: Verdicts, gate: float | Gate) -> Job:
    """The job to smooth: where the gate gave way, it should have done so when the run began.

    So the run's measurements are taken after all, and a jump moves to the first of them. Outliers
    stay out: those that do not fit what the other rows say, given the jump. But if most of a run
    does not fit, the change was no single jump, and each of its rows gets the same room.
    """
    if not (verdicts.waited.any() or verdicts.jump.any()):
        return _without(job, verdicts.rejected)
    ends = np.union1d(np.flatnonzero(verdicts.waited), np.nonzero(verdicts.jump)[0])
    starts = ends - verdicts.waited[ends].astype(int)
    jumps = verdicts.jump[ends]
    jumped = jumps.any(axis=1)
    rejected = misfits = verdicts.rejected
    if jumped.any():
        misfits = _misfits(_with_jumps(job, starts[jumped], jumps[jumped]), rejected, gate)
    kept_out = rejected.copy()
    rows: list[int] = []
    spread: list[Array] = []
    for start, end, jump in zip(starts, ends, jumps, strict=True):
        single = jump.any() and 2 * misfits[start:end].sum() <= rejected[start:end].sum()
        kept_out[start:end] &= misfits[start:end] & single
        if jump.any():
            rows += [start] if single else range(start, end + 1)
            spread += [jump] * (len(rows) - len(spread))
    return _without(_with_jumps(job, rows, spread), kept_out)


def _misfits(job: Job, rejected: NDArray[np.bool_], gate: float | Gate) -> NDArray[np.bool_]:
    """The rejected rows that lie outside the gate of a smoother on the other rows."""
    mean, variance = np.empty((2, *job.z.shape))
    Smoother(_without(job, rejected), {"z_mean": mean, "z_variance": variance}).finish()
    with np.errstate(all="ignore"):
        outside = (job.z - mean) ** 2 > limit(gate, job.z.shape[1]) * variance
    return np.asarray(rejected & outside.any(axis=1))


def _without(job: Job, rejected: NDArray[np.bool_]) -> Job:
    return job._replace(z=np.where(rejected[:, None], np.nan, job.z))


def _with_jumps(job: Job, rows: Collection[int], jumps: Iterable[Array]) -> Job:
    """Add variances to the noise that leads into some rows, or to P0 if nothing leads into one."""
    if not len(rows):
        return job
    model, Q = job.model, job.Q.copy()
    for row, jump in zip(rows, jumps, strict=True):
        if row or (job.predict_first and job.t is None):
            Q[row] += np.diag(jump)
        elif model.P0 is not None:
            model = model.replace(P0=model.P0 + np.diag(jump))
    return job._replace(model=model, Q=Q)


def _heavy_tailed(job: Job, arrays: dict[str, Array]) -> float:
    """Stand a Gaussian reading in for each real one, and revise it in the light of all the others.

    This is expectation propagation, with the stand-ins that `reweigh` describes.
    """
    scales, R, mean, spread = np.empty((4, *job.z.shape))
    forward = Forward(job, arrays | {"scales": scales, "R": R})
    if job.noise.log_scale is not None:
        raise ValueError(
            "smooth needs StudentT noise of a fixed scale: with log_scale, use filter instead"
        )
    log_likelihood = forward.finish()
    # From the last reading on, the filter has seen everything. Its forecasts go on from there too.
    read = np.flatnonzero(~np.isnan(job.z).all(axis=1))
    last = read[-1] if len(read) else 0
    ends = {name: array[last:].copy() for name, array in arrays.items()}

    plain = job._replace(z=job.z.copy(), R=R[..., None], noise=None)
    steps = np.zeros_like(R)
    for count in range(_PASSES):
        if count < _UNDAMPED:
            steps[:] = 0
        Smoother(plain, {"z_mean": mean, "z_spread": spread}).finish()
        change = reweigh(job.noise.dof, job.z, scales, mean, spread, plain.z, R, steps)
        if change < 0.01:
            break
    else:
        warnings.warn(
            f"smooth with StudentT noise has not converged in {_PASSES} passes: an estimate is "
            f"still moving by {change:.2g} deviations. If the state jumps, use gate= or a larger Q",
            RuntimeWarning,
            stacklevel=2,
        )
    Smoother(plain, arrays | {"z_spread": spread}).finish()
    if "z_variance" in arrays:
        np.add(spread, scales, out=arrays["z_variance"])
    for name, end in ends.items():
        arrays[name][last:] = end
    return log_likelihood
