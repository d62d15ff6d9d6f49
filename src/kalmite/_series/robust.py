"""Smoothing with a gate or with heavy tails, reduced to plain smoothing of another series."""

from __future__ import annotations

import warnings

import numpy as np

from kalmite._series.episodes import Verdicts, in_hindsight
from kalmite._series.forward import Forward
from kalmite._series.job import Job
from kalmite._series.many import run_one
from kalmite._series.pseudo_measurements import reweigh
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


def _heavy_tailed(job: Job, arrays: dict[str, Array]) -> float:
    """Stand a Gaussian reading in for each real one, and revise it in the light of all the others.

    This is expectation propagation, with the pseudo-measurements that `reweigh` describes.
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
