"""Runs of the filter or the smoother over a linear model's series, for a `Result` to draw on."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kalmite._base.threads import LONGEST_PIECE, plan, share
from kalmite._labels.times import as_ticks
from kalmite._model import Model
from kalmite._series.job import Job, Start, Starts, by_row, component_count
from kalmite._series.loops import Backward, Forward, SeriesBatch, lane_row_size, lanes_of
from kalmite._types import Array, Numbers
lazy from kalmite._series.robust import smooth_robustly

# Smoothing in lanes keeps every row. Past this many numbers, the result must dwarf it.
_SMALL_HISTORY = 1 << 22
_IN_LANES = {"x", "P", "y", "S", "nis", "rejected", "waited", "jump", "end"}
_LONG = 1000  # rows
# In nanoseconds. A series that takes less holds the GIL for most of it, so threads cannot help.
_MOSTLY_PYTHON = 4e4
# The axes of one row of each array that a pass can fill. The smoother changes the first four.
AXES = {
    "x": "n", "P": "nn", "z_mean": "m", "z_variance": "m",
    "x_prior": "n", "P_prior": "nn", "K": "nm", "y": "m", "S": "mm", "nis": "", "rejected": "",
}  # fmt: skip
SMOOTHED = ("x", "P", "z_mean", "z_variance")
_INNOVATIONS = ("y", "S", "nis")  # whoever reads one tends to read the others
_SHORT = 64  # rows. To keep the last belief of so few would slow every call, for a rare forecast


class Passes(NamedTuple):
    """A job, and how to run it."""

    job: Job
    smooth: bool = False
    threads: int | None = None

    @property
    def z(self) -> Array:
        return self.job.z

    def compute(self, names: Sequence[str]) -> dict[str, Any]:
        """Run once, for the named arrays and the log-likelihood."""
        job = self.job
        if "rejected" in names and job.gate is None:
            return {"rejected": np.zeros(job.z.shape[:-1], bool)}
        n, m, lead = job.model._dynamics.n, job.z.shape[-1], job.z.shape[:-1]
        smooth = self.smooth and names[0] in SMOOTHED
        if job.gate is not None and "x" in names and not smooth:
            names = (*names, "rejected")
        elif names and names[0] in _INNOVATIONS and m <= n:  # then S is no larger than P
            names = _INNOVATIONS
        arrays: dict[str, Any] = {}
        for name in names:
            sizes = [n if axis == "n" else m for axis in AXES[name]]
            arrays[name] = np.empty((*lead, *sizes), bool if name == "rejected" else float)
        if smooth and not (job.gate is None and job.noise is None):
            return arrays | {"log_likelihood": smooth_robustly(job, arrays, self.threads)}
        if lead[-1] > _SHORT and "x" in names:
            arrays["end"] = np.empty((*lead[:-1], n + 2, n))
        return arrays | {"log_likelihood": run_pass(job, smooth, arrays, self.threads)}

    def ahead(self, end: Any, steps: int, times: Any, unit: str | None, **rows: Numbers) -> Passes:
        """The passes over `steps` rows with no measurements, after the last of these."""
        job, n = self.job, self.job.model._dynamics.n
        if job.z.ndim == 2:
            plain = end is not None and not np.isnan(end[0, 0])
            start = Starts(end[None], {}).of(0) if plain else _end_of(job)
            return future(job.model, start, steps, times, unit, rows, job.noise)
        if end is None:
            end = np.empty((len(job.z), n + 2, n))
            run_pass(job, False, {"end": end}, self.threads)
        factored = np.flatnonzero(np.isnan(end[:, 0, 0])).tolist()
        starts = Starts(end, {index: _end_of(one_series(job, index)) for index in factored})
        one = future(job.model, None, steps, times, unit, rows, job.noise).job
        z = np.full((len(end), *one.z.shape), np.nan)
        return Passes(one._replace(z=z, starts=starts), False, self.threads)


class Stack(NamedTuple):
    """Many series that each have passes of their own."""

    parts: list[Any]

    @property
    def z(self) -> Array:
        return np.array([part.z for part in self.parts])

    def compute(self, names: Sequence[str]) -> dict[str, Any]:
        found = [part.compute(names) for part in self.parts]
        return {name: np.array([one[name] for one in found]) for name in found[0]}

    def ahead(self, end: Any, steps: int, times: Any, unit: str | None, **rows: Numbers) -> Stack:
        futures: list[Any] = [
            part.ahead(None, steps, times[index] if np.ndim(times) == 2 else times, unit, **rows)
            for index, part in enumerate(self.parts)
        ]
        return Stack(futures)


def _end_of(job: Job) -> Start:
    forward = Forward(job, {})
    forward.finish()
    return forward.state()


def future(
    model: Model,
    start: Start | None,
    steps: int,
    times: Any,
    unit: str | None,
    rows: dict[str, Numbers],
    noise: Any = None,
) -> Passes:
    """The passes over rows with no measurements. `times`, if any, begin with the start's own."""
    given = by_row(**rows)
    z = np.full((steps, component_count(given.get("H"), model)), np.nan)
    t, ticks = (None, 1.0) if times is None else as_ticks(times, unit)
    return Passes(Job(model, z, **given, t=t, ticks=ticks, start=start, noise=noise).frozen())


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
