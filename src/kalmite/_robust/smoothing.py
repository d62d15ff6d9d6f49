"""Smoothing with a gate or with heavy tails, reduced to plain smoothing of another series."""

from __future__ import annotations

import numpy as np

from kalmite._robust.stand_ins import reweigh
from kalmite._series.forward import Forward
from kalmite._series.job import Job
from kalmite._series.many import run_one
from kalmite._series.smoother import Smoother
from kalmite._types import Array

_PASSES = 30


def smooth_robustly(job: Job, arrays: dict[str, Array]) -> float | Array:
    """Smooth into `arrays`, and return the filter's log-likelihood of each series."""
    smooth = _gated if job.noise is None else _heavy_tailed
    if job.z.ndim == 2:
        return smooth(job, arrays)
    return np.array([run_one(smooth, job, arrays, index) for index in range(len(job.z))])


def _gated(job: Job, arrays: dict[str, Array]) -> float:
    """A rejected reading is a missing one, and a recovery is a step with more process noise."""
    rows, n = len(job.z), len(job.model.F)
    rejected, widened = np.empty(rows, bool), np.empty(rows)
    log_likelihood = Forward(job, {"rejected": rejected, "widened": widened}).finish()
    plain = job._replace(z=np.where(rejected[:, None], np.nan, job.z), gate=None)
    if (widened != 1).any():
        plain = plain._replace(Q=np.empty((rows, n, n)))
        Forward(job, {"Q": plain.Q}).finish()
    Smoother(plain, arrays).finish()
    return log_likelihood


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
    for _ in range(_PASSES):
        Smoother(plain, {"z_mean": mean, "z_spread": spread}).finish()
        if reweigh(job.noise.dof, job.z, scales, mean, spread, plain.z, R) < 0.01:
            break
    Smoother(plain, arrays | {"z_spread": spread}).finish()
    if "z_variance" in arrays:
        np.add(spread, scales, out=arrays["z_variance"])
    for name, end in ends.items():
        arrays[name][last:] = end
    return log_likelihood
