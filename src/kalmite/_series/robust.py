"""Smoothing with a gate or with heavy tails, reduced to plain smoothing of another series."""

import warnings
from typing import Any

import numpy as np

from kalmite._series.episodes import Verdicts, in_hindsight, needs_hindsight
from kalmite._series.job import Job
from kalmite._series.loops import Backward, Forward, reweigh
from kalmite._series.passes import one_series, run_one, run_pass
from kalmite._types import Array

_PASSES = 500
_UNDAMPED = 10  # most series settle in these, and sooner than with damping


def smooth_robustly(job: Job, arrays: dict[str, Array], threads: int | None) -> Any:
    """Smooth into `arrays`, and return the filter's log-likelihood of each series."""
    if job.noise is None:
        return _gated(job, arrays, threads)
    if job.z.ndim == 2:
        return _heavy_tailed(job, arrays)
    return np.array([run_one(_heavy_tailed, job, arrays, index) for index in range(len(job.z))])


def _gated(job: Job, arrays: dict[str, Array], threads: int | None) -> Any:
    lead, n = job.z.shape[:-1], len(job.model.F)
    verdicts = Verdicts(np.empty(lead, bool), np.zeros(lead), np.zeros((*lead, n)))
    log_likelihood = run_pass(job, False, verdicts._asdict(), threads)
    if job.z.ndim == 2:
        Backward(_in_hindsight(job, verdicts), arrays).finish()
        return log_likelihood

    # Series with no jump differ only in their gaps, so they are smoothed together.
    z, jumping = np.where(verdicts.rejected[..., None], np.nan, job.z), {}
    for index in np.flatnonzero(needs_hindsight(verdicts, job.gate)).tolist():
        own = Verdicts._make(verdict[index] for verdict in verdicts)
        amended = _in_hindsight(one_series(job, index), own)
        if own.jump.any():
            jumping[index] = amended
        else:
            z[index] = amended.z
    run_pass(job._replace(z=z, gate=None), True, arrays, threads)
    for index, amended in jumping.items():
        Backward(amended, {name: array[index] for name, array in arrays.items()}).finish()
    return log_likelihood


def _in_hindsight(job: Job, verdicts: Verdicts) -> Job:
    plain = job._replace(gate=None)
    if verdicts.jump.any():
        plain = plain._replace(Q=np.empty((len(job.z), *job.model.F.shape)))
        Forward(job, {"Q": plain.Q}).finish()
    return in_hindsight(plain, verdicts, job.gate)


def _heavy_tailed(job: Job, arrays: dict[str, Array]) -> float:
    """Stand a Gaussian component in for each real one, and revise it in the light of the others.

    This is expectation propagation, with the pseudo-measurements that `reweigh` describes.
    """
    scales, R, mean, Hx_variance = np.empty((4, *job.z.shape))
    forward = Forward(job, arrays | {"scales": scales, "R": R})
    if job.noise.log_scale is not None:
        raise ValueError(
            "smooth needs StudentT noise of a fixed scale: with log_scale, use filter instead"
        )
    log_likelihood = forward.finish()
    # From the last measurement on, the filter has seen everything. Forecasts go on from there too.
    read = np.flatnonzero(~np.isnan(job.z).all(axis=1))
    last = read[-1] if len(read) else 0
    ends = {name: array[last:].copy() for name, array in arrays.items()}

    plain = job._replace(z=job.z.copy(), R=R[..., None], noise=None)
    steps = np.zeros_like(R)
    for count in range(_PASSES):
        if count < _UNDAMPED:
            steps[:] = 0
        Backward(plain, {"z_mean": mean, "Hx_variance": Hx_variance}).finish()
        change = reweigh(job.noise.dof, job.z, scales, mean, Hx_variance, plain.z, R, steps)
        if change < 0.01:
            break
    else:
        warnings.warn(
            f"smooth with StudentT noise has not converged in {_PASSES} passes: an estimate is "
            f"still moving by {change:.2g} deviations. If the state jumps, use gate= or a larger Q",
            RuntimeWarning,
            stacklevel=2,
        )
    Backward(plain, arrays | {"Hx_variance": Hx_variance}).finish()
    if "z_variance" in arrays:
        np.add(Hx_variance, scales, out=arrays["z_variance"])
    for name, end in ends.items():
        arrays[name][last:] = end
    return log_likelihood
