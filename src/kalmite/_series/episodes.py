"""What a gate should have done, as a job for the plain smoother.

A gate decides as the measurements come in, and a smoother sees what came after. So each episode,
a stretch of rows in which the gate gave way, is smoothed both with its jumps and without them. The
jumps stay only if they make the measurements fit much better. Either way, a rejected row is taken
after all if it fits the other rows.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kalmite._engine.core import limit
from kalmite._engine.robust import Gate
from kalmite._series.job import Job
from kalmite._series.loops import Backward
from kalmite._types import Array, Mask

_MEDIAN_STEP = 0.91  # of the squared difference of two standard normal numbers
_TRUST_IN_R = 8  # steps as R predicts them, so that a few outliers are not taken for more noise
_RESOLUTION = 1e-9  # the least share of R in which a residual's variance is more than rounding


class Verdicts(NamedTuple):
    """What a gate made of each row of a series."""

    rejected: Mask
    waited: Array  # where it gave way, the length of the run in rows, with that row
    jump: Array  # the variances that it added to P there


class _Jump(NamedTuple):
    """Variances that join the noise which leads into each of the rows from `start` to `stop`."""

    start: int
    stop: int
    variances: Array


class _Episode(NamedTuple):
    """Rows in which the gate was busy, with the runs at whose ends it gave way."""

    runs: list[slice]
    rows: slice
    surroundings: slice  # the rows with a margin on both sides


class _Account(NamedTuple):
    """One explanation of a series."""

    jumps: list[_Jump]
    outliers: Mask
    residuals: Array


def needs_hindsight(verdicts: Verdicts, gate: float | Gate) -> Any:
    """For each series, whether there is more to do than to leave its rejected rows out."""
    rejected = verdicts.rejected
    if isinstance(gate, Gate) and gate.patience == math.inf:
        return np.zeros(rejected.shape[:-1], bool)
    return verdicts.waited.any(axis=-1) | (rejected[..., 1:] & rejected[..., :-1]).any(axis=-1)


def in_hindsight(job: Job, verdicts: Verdicts, gate: float | Gate) -> Job:
    """The job to smooth. Q must be by row if there are jumps."""
    rejected = verdicts.rejected
    patience = gate.patience if isinstance(gate, Gate) else None
    if not needs_hindsight(verdicts, gate):
        return _amended(job, [], rejected)

    episodes = _episodes(verdicts.waited, rejected, margin=2)
    runs = [run for episode in episodes for run in episode.runs]
    glitches = _glitches(verdicts.waited, job.z) if patience is None else np.zeros_like(rejected)
    jumps = [_Jump(run.start, run.start + 1, verdicts.jump[run.stop - 1]) for run in runs]
    steady = _account(job, [], rejected | glitches)
    jumping = _account(job, jumps, rejected) if verdicts.jump.any() else steady
    fit = _Fit(job.z, gate, episodes, _lone(rejected), [steady, jumping])

    outliers = fit.misfits(steady)
    for run in runs:  # the sensor stood by these, so only the odd one out is an outlier
        outliers[run] &= glitches[run] | fit.stand_out(steady, run)
    if jumping is steady:
        if runs or (outliers != _lone(outliers)).any():  # more may fit, now that some are back
            outliers = fit.misfits(_account(job, [], outliers))
        return _amended(job, [], outliers)
    steady = _account(job, [], outliers)

    outliers = fit.misfits(jumping)
    for index, run in enumerate(runs):  # if most of a run does not fit, each row needs the room
        if 2 * outliers[run].sum() > rejected[run].sum():
            jumps[index] = jumps[index]._replace(stop=run.stop)
    jumps = [jump for jump in jumps if jump.variances.any()]
    jumping = _account(job, jumps, outliers)

    saving = fit.costs(steady, glitches) - fit.costs(jumping, np.zeros_like(glitches))
    # An exact component leaves no residual, so it can never show that a jump is needless.
    blind = (np.isnan(steady.residuals) & ~np.isnan(job.z)).any(axis=1)
    saving[rejected & blind] = np.inf
    needless = np.zeros_like(rejected)
    for episode in episodes:
        needless[episode.surroundings] = saving[episode.surroundings].sum() < 0
    outliers = np.where(needless, fit.misfits(steady), fit.misfits(jumping))
    return _amended(job, [jump for jump in jumps if not needless[jump.start]], outliers)


class _Fit:
    """The gate in hindsight. In an episode, it is as much wider as the noise has grown."""

    def __init__(
        self,
        z: Array,
        gate: float | Gate,
        episodes: list[_Episode],
        lone: Mask,
        accounts: list[_Account],
    ) -> None:
        self.counts = (~np.isnan(z)).sum(axis=1)
        self.jump_cost = limit(gate, 1)
        self.limits = np.array([0, *(limit(gate, k + 1) for k in range(z.shape[1]))])[self.counts]
        self.scales, self.lone = np.ones_like(z), lone.copy()
        for _, rows, _ in episodes:
            self.scales[rows] = np.min([_scatter(each.residuals[rows]) for each in accounts], 0)
            self.lone[rows] = False

    def distances(self, account: _Account, rows: slice = slice(None)) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(np.nansum(account.residuals[rows] ** 2 / self.scales[rows], axis=1))

    def misfits(self, account: _Account) -> Mask:
        """The outliers that must stay out. A lone rejection is never taken back."""
        return np.asarray(account.outliers & (self.lone | (self.distances(account) > self.limits)))

    def stand_out(self, account: _Account, run: slice) -> Mask:
        """The rows of a run that are outliers even by its standard."""
        distances = self.distances(account, run)
        usual = distances[self.counts[run] > 0] / self.counts[run][self.counts[run] > 0]
        return np.asarray(distances > self.limits[run] * _lower_median(usual))

    def costs(self, account: _Account, excused: Mask) -> Array:
        """By row. A jump costs the gate's limit, and so does an outlier that is not excused."""
        penalties = np.where(excused, self.counts, self.limits)
        costs = np.where(self.misfits(account), penalties, self.distances(account))
        for start, stop, _ in account.jumps:
            costs[start:stop] += self.jump_cost
        return costs


def _lone(rejected: Mask) -> Mask:
    """The rejected rows that have no rejected neighbour."""
    lone = rejected.copy()
    lone[1:] &= ~rejected[:-1]
    lone[:-1] &= ~rejected[1:]
    return lone


def _episodes(waited: Array, rejected: Mask, margin: int) -> list[_Episode]:
    """Group the runs and nearby rejections. Each has `margin` times its length around it."""
    if not waited.any():
        return []
    groups: list[_Episode] = []
    for stop in (np.flatnonzero((waited > 0) | rejected) + 1).tolist():
        length = int(waited[stop - 1]) or 1
        start = stop - length
        runs = [slice(start, stop)] if waited[stop - 1] else []
        first, last = max(start - margin * length, 0), stop + margin * length
        while groups and groups[-1].surroundings.stop >= first:
            earlier, rows, around = groups.pop()
            earlier += runs
            runs, start = earlier, min(start, rows.start)
            first, last = min(first, around.start), max(last, around.stop)
        groups.append(_Episode(runs, slice(start, stop), slice(first, last)))
    return [group for group in groups if group.runs]


def _glitches(waited: Array, z: Array) -> Mask:
    """The rows between a jump and what may be the way back, if that came within twice the wait.

    One jump needs a wait's worth of measurements to be believed, so two need twice as many.
    Nor are the first measurements of all believed, if a jump follows fewer than a wait's worth.
    """
    glitches, read = np.zeros(len(waited), bool), np.isfinite(z).sum(axis=1)
    for (first, *others), _, _ in _episodes(waited, glitches, margin=1):
        if others and others[-1].start - first.start <= 2 * (first.stop - first.start):
            glitches[first.start : others[-1].start] = True
        if np.count_nonzero(read[: first.start]) < np.count_nonzero(read[first]):
            glitches[: first.start] = True
    return glitches


def _account(job: Job, jumps: list[_Jump], outliers: Mask) -> _Account:
    """Smooth, and find how far each component is from what all the others say, in deviations.

    A residual has the variance R + H P H' if its row was left out, and R - H P H' if it was taken
    (de Jong 1989). It is NaN where that variance is zero.
    """
    mean, Hx_variance, variance = np.empty((3, *job.z.shape))
    arrays = {"z_mean": mean, "Hx_variance": Hx_variance, "z_variance": variance}
    Backward(_amended(job, jumps, outliers), arrays).finish()
    with np.errstate(all="ignore"):
        taken = variance - 2 * Hx_variance
        taken[~(taken > _RESOLUTION * variance)] = np.nan
        residuals = (job.z - mean) / np.sqrt(np.where(outliers[:, None], variance, taken))
    return _Account(jumps, outliers, residuals)


def _scatter(residuals: Array) -> list[float]:
    """By how much each component's noise exceeds R. Differences are blind to a smooth misfit."""
    scales = []
    for column in residuals.T:
        with np.errstate(all="ignore"):
            steps = np.diff(column[np.isfinite(column)]) ** 2 / _MEDIAN_STEP
        scales.append(max(1.0, _lower_median(np.append(steps, [1.0] * _TRUST_IN_R))))
    return scales


def _lower_median(values: Array) -> float:
    return float(np.sort(values)[(len(values) - 1) // 2])


def _amended(job: Job, jumps: Sequence[_Jump], outliers: Mask) -> Job:
    """The job with these jumps and no outliers. A jump joins P0 if nothing leads into its row."""
    job = job._replace(z=np.where(outliers[:, None], np.nan, job.z))
    if not jumps:
        return job
    model, Q = job.model, job.Q.copy()
    for start, stop, variances in jumps:
        if start == 0 and not (job.predict_first and job.t is None):
            start = 1
            if model.P0 is not None:
                model = model.replace(P0=model.P0 + np.diag(variances))
        Q[start:stop] += np.diag(variances)
    return job._replace(model=model, Q=Q)
