"""Runs of the filter or the smoother over a linear model's series, for a `Result` to draw on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kalmite._labels.times import as_ticks
from kalmite._model import Model
from kalmite._series.forward import Forward
from kalmite._series.job import Job, Start, by_row, readings_in
from kalmite._series.many import one_series, run_many
from kalmite._series.smoother import Smoother
from kalmite._types import Array, Numbers

# The axes of one row of each array that a pass can fill. The smoother changes the first four.
AXES = {
    "x": "n", "P": "nn", "z_mean": "m", "z_variance": "m",
    "x_prior": "n", "P_prior": "nn", "K": "nm", "y": "m", "S": "mm", "nis": "", "rejected": "",
}  # fmt: skip
SMOOTHED = ("x", "P", "z_mean", "z_variance")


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
        lead = job.z.shape[:-1]
        arrays: dict[str, Any] = {}
        for name in names:
            sizes = [
                job.model._dynamics.n if axis == "n" else job.z.shape[-1] for axis in AXES[name]
            ]
            arrays[name] = np.empty((*lead, *sizes), bool if name == "rejected" else float)
        smooth = self.smooth and names[0] in SMOOTHED
        if smooth and not (job.gate is None and job.noise is None):
            from kalmite._series.robust import smooth_robustly

            return arrays | {"log_likelihood": smooth_robustly(job, arrays)}
        if len(lead) == 2:
            return arrays | {"log_likelihood": run_many(job, smooth, arrays, self.threads)}
        return arrays | {"log_likelihood": (Smoother if smooth else Forward)(job, arrays).finish()}

    def ahead(self, steps: int, times: Any, unit: str | None, **rows: Numbers) -> "Passes | Stack":
        """The passes over `steps` rows with no readings, after the last of these."""
        job = self.job
        jobs = [job] if job.z.ndim == 2 else [one_series(job, k) for k in range(len(job.z))]
        futures = []
        for index, past in enumerate(jobs):
            forward = Forward(past, {})
            forward.finish()
            own = _times_of(times, index)
            futures.append(future(job.model, forward.state(), steps, own, unit, rows, job.noise))
        return futures[0] if job.z.ndim == 2 else Stack(futures)


class Stack(NamedTuple):
    """Forecasts of many series, each from its own start."""

    parts: list[Passes]

    @property
    def z(self) -> Array:
        return np.array([part.z for part in self.parts])

    def compute(self, names: Sequence[str]) -> dict[str, Any]:
        found = [part.compute(names) for part in self.parts]
        return {name: np.array([one[name] for one in found]) for name in found[0]}

    def ahead(self, steps: int, times: Any, unit: str | None, **rows: Numbers) -> "Stack":
        futures: list[Any] = [
            part.ahead(steps, _times_of(times, index), unit, **rows)
            for index, part in enumerate(self.parts)
        ]
        return Stack(futures)


def _times_of(times: Any, series: int) -> Any:
    return times[series] if np.ndim(times) == 2 else times


def future(
    model: Model,
    start: Start,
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
