"""Runs of the filter or the smoother over a linear model's series, for a `Result` to draw on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kalmite._labels.times import as_ticks
from kalmite._model import Model
from kalmite._series.job import Job, Start, Starts, by_row, readings_in
from kalmite._series.loops import Forward
from kalmite._series.many import one_series, run_pass
from kalmite._types import Array, Numbers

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
            from kalmite._series.robust import smooth_robustly

            return arrays | {"log_likelihood": smooth_robustly(job, arrays, self.threads)}
        if lead[-1] > _SHORT and "x" in names:
            arrays["end"] = np.empty((*lead[:-1], n + 2, n))
        return arrays | {"log_likelihood": run_pass(job, smooth, arrays, self.threads)}

    def ahead(self, end: Any, steps: int, times: Any, unit: str | None, **rows: Numbers) -> "Passes":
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
        return {name: np.array([one[name] for one in found]) for name in (*names, "log_likelihood")}

    def ahead(self, end: Any, steps: int, times: Any, unit: str | None, **rows: Numbers) -> "Stack":
        futures: list[Any] = [
            part.ahead(None, steps, _times_of(times, index), unit, **rows)
            for index, part in enumerate(self.parts)
        ]
        return Stack(futures)


def _end_of(job: Job) -> Start:
    forward = Forward(job, {})
    forward.finish()
    return forward.state()


def _times_of(times: Any, series: int) -> Any:
    return times[series] if np.ndim(times) == 2 else times


def future(
    model: Model,
    start: Start | None,
    steps: int,
    times: Any,
    unit: str | None,
    rows: dict[str, Numbers],
    noise: Any = None,
) -> Passes:
    """The passes over rows with no readings. `times`, if any, begin with the start's own."""
    given = by_row(**rows)
    z = np.full((steps, readings_in(given.get("H"), model)), np.nan)
    t, ticks = (None, 1.0) if times is None else as_ticks(times, unit)
    return Passes(Job(model, z, **given, t=t, ticks=ticks, start=start, noise=noise).frozen())
