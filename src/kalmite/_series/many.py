"""A pass over many series of one model: in lanes where it can be, and on threads."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kalmite._base.threads import LONGEST_PIECE, plan, share
from kalmite._series.job import Job
from kalmite._series.loops import Backward, Forward, SeriesBatch, lane_row_size, lanes_of
from kalmite._types import Array

# Smoothing in lanes keeps every row. Past this many numbers, the result must dwarf it.
_SMALL_HISTORY = 1 << 22
_IN_LANES = {"x", "P", "y", "S", "nis", "rejected", "waited", "jump", "end"}
_LONG = 1000  # rows
# In nanoseconds. A series that takes less holds the GIL for most of it, so threads cannot help.
_MOSTLY_PYTHON = 4e4


def one_series(job: Job, index: int) -> Job:
    """The job of one of the series."""
    u, t = _own_controls(job), _own_times(job)
    return job._replace(
        z=job.z[index],
        u=job.u if u is None else u[index],
        t=job.t if t is None else t[index],
        start=job.starts.of(index) if job.starts else job.start,
        starts=None,
    )


def run_one(
    run: Callable[[Job, dict[str, Array]], float], job: Job, arrays: dict[str, Array], index: int
) -> float:
    """`run` one of the series into its part of `arrays`, and name it in any error."""
    own = {name: array[index] for name, array in arrays.items()}
    try:
        return run(one_series(job, index), own)
    except ValueError as error:
        raise ValueError(f"series {index}, {error}") from None


def run_pass(job: Job, smooth: bool, arrays: dict[str, Array], threads: int | None) -> Any:
    """Filter or smooth into `arrays`, and return the log-likelihood of each series."""
    if job.z.ndim == 2:
        return (Backward if smooth else Forward)(job, arrays).finish()
    return _run_many(job, smooth, arrays, threads)


def _run_many(job: Job, smooth: bool, arrays: dict[str, Array], threads: int | None) -> Array:
    """Which way a series goes never depends on the threads, so neither does its result."""
    series, rows, m = job.z.shape
    n = len(job.model.F)
    log_likelihoods = np.empty(series)
    width, row_cost = lanes_of(n, m)
    batches: dict[int, SeriesBatch] = {}

    def alone(one: Job, own: dict[str, Array]) -> float:
        return (Backward if smooth else Forward)(one, own).finish()

    def singly(thread: int, first: int, last: int) -> Iterator[None]:
        for index in range(first, last):
            log_likelihoods[index] = run_one(alone, job, arrays, index)
            yield

    def in_lanes(thread: int, first_pack: int, last_pack: int) -> Iterator[None]:
        if thread not in batches:
            starts = job.starts.plain if job.starts else None
            batches[thread] = SeriesBatch(
                one_series(job, 0), job.z, _own_controls(job), starts, arrays, smooth
            )
        first, last = first_pack * width, min(last_pack * width, series)
        stretch = rows if last - first > width else 1 + int(LONGEST_PIECE / (row_cost * width))
        for begin in range(0, rows, stretch):
            end = min(begin + stretch, rows)
            done = batches[thread].run(first, last, begin, end, log_likelihoods)
            if done < last:
                yield from singly(thread, done, last)
                return
            yield

    if smooth:
        row_cost *= 3
    if _suits_lanes(job, smooth, arrays, width):
        packs = -(-series // width)
        share(in_lanes, packs, *plan(packs, packs * width * rows * row_cost, threads))
    else:
        cost = rows * row_cost * max(width / 2, 1)
        if threads is None and cost < _MOSTLY_PYTHON:
            threads = 1
        share(singly, series, *plan(series, series * cost, threads))
    return log_likelihoods


def _suits_lanes(job: Job, smooth: bool, arrays: dict[str, Array], width: int) -> bool:
    series, rows, m = job.z.shape
    if not (width and rows and series > 1 and arrays.keys() <= _IN_LANES):
        return False
    if job.noise is not None or _own_times(job) is not None or (job.starts and job.starts.factored):
        return False
    if job.gate is not None and job.H is not None:  # it must see each row to tell the sensors apart
        return False
    if 2 * series <= width and rows > _LONG:  # most lanes would idle, while threads could help
        return False
    room = max(_SMALL_HISTORY, sum(array.size for array in arrays.values()) // 4)
    return not smooth or width * rows * lane_row_size(len(job.model.F), m) <= room


def _own_controls(job: Job) -> Any:
    """u as (series, rows, k) if each series has its own, or else None."""
    if not isinstance(job.u, np.ndarray) or job.u.shape[:2] != job.z.shape[:2]:
        return None
    B: Any = job.model.B if job.B is None else job.B[:1] if np.ndim(job.B) else job.B
    controls = np.size(B) // len(job.model.F)
    shape = (*job.z.shape[:2], controls)
    return job.u.reshape(shape) if job.u.shape in (shape, shape[: 2 + (controls != 1)]) else None


def _own_times(job: Job) -> Any:
    """t as (series, rows) if each series has its own, or else None."""
    shape = len(job.z), job.z.shape[1] + (job.starts is not None)
    return job.t if job.t is not None and job.t.shape == shape else None
