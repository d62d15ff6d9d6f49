"""A pass over many series of one model."""

import numpy as np

from kalmite._core.forward import Forward
from kalmite._core.smoother import Smoother
from kalmite._job import Job
from kalmite._types import Array


def one_series(job: Job, index: int) -> Job:
    """The job of one of the series."""
    return job._replace(z=job.z[index])


def run_many(job: Job, smooth: bool, arrays: dict[str, Array], threads: int | None) -> Array:
    """Fill `arrays`, whose first axis is the series, and return each series' log-likelihood."""
    log_likelihoods = np.empty(len(job.z))
    for index in range(len(job.z)):
        own = {name: array[index] for name, array in arrays.items()}
        try:
            log_likelihoods[index] = (Smoother if smooth else Forward)(
                one_series(job, index), own
            ).finish()
        except ValueError as error:
            raise ValueError(f"series {index}, {error}") from None
    return log_likelihoods
