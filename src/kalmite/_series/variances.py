"""Fit a Model's noise: one variance for each diagonal block of Q and of R."""

from collections.abc import Iterator

import numpy as np

from kalmite._blocks import Indices, block_model, find_blocks, lowest_linked
from kalmite._model import Model
from kalmite._series.job import Job
from kalmite._series.likelihood import Likelihood
from kalmite._series.search import search
from kalmite._types import Array


class Variances:
    """A job's model as a function of the first variance of each block, Q's before R's."""

    def __init__(self, job: Job) -> None:
        self.job, self.model, self.Q, self.R = job, job.model, job.model.Q, job.model.R
        timing = job.model._timing
        self.W = self.Q if timing is None else timing.W
        one_q, one_r = (False, False) if timing is None else (timing.one_q, timing.one_r)
        self.Q_blocks, q = _blocks(self.W * (job.Q is None), one_q)
        self.R_blocks, r = _blocks(self.R * (job.R is None), one_r)
        self.guess, self.q_count = np.array(q + r), len(q)
        # At the model's own time step Q is linear in W, which spares trials the dynamics in time.
        self.step_blocks = self.Q_blocks
        if timing is not None and len(q) == 1:
            self.step_blocks = self.Q[None] / q[0]
        elif timing is not None and q:
            units = np.eye(len(self.guess))[: len(q)]
            self.step_blocks = np.array([self.whole(unit).Q for unit in units])

    def whole(self, variances: Array) -> Model:
        """The model, which knows its dynamics in time if the job's does."""
        model, timing = self.model, self.model._timing
        if timing is None:
            return self.at_own_step(variances)
        values, count = variances.tolist(), self.q_count
        timing = timing._replace(W=_scaled(self.W, self.Q_blocks, values[:count]))
        R = _scaled(self.R, self.R_blocks, values[count:])
        return Model._timed(timing, model.H, R, model.x0 if model._has_x0 else None, model.P0)

    def at_own_step(self, variances: Array) -> Model:
        values, count = variances.tolist(), self.q_count
        return self.model._with_noise(
            _scaled(self.Q, self.step_blocks, values[:count]),
            _scaled(self.R, self.R_blocks, values[count:]),
        )

    def fit(self, threads: int | None) -> tuple[Array, Array, str]:
        """The variances, their standard errors, and any doubt that they are the maximum."""
        variances, errors, doubt = self.guess.copy(), np.full(len(self.guess), np.nan), ""
        for chosen, job in self.independent_parts():
            part = self if job is self.job else Variances(job)
            build = part.at_own_step if job.t is None else part.whole
            likelihood = Likelihood(job, build, threads)
            start = part.start()
            found = search(likelihood, start, variances=True)
            variances[chosen], errors[chosen] = found.point, found.errors
            for index in np.isnan(found.errors).nonzero()[0]:
                raised = found.point.copy()
                raised[index] = 1e30 * start[index]
                if abs(likelihood.cost(raised) - found.cost) < 1e-6:  # no measurement shows it
                    variances[chosen[index]] = part.guess[index]
            doubt = doubt or found.doubt
        return variances, errors, doubt

    def start(self) -> Array:
        """Variances that each add about as much in a step as z varies. The guess plays no part."""
        job, z, timing, usual = self.job, self.job.z, self.model._timing, self
        if timing is not None and job.t is not None and (gaps := np.diff(job.t)).any():
            timing = timing._replace(dt=float(np.median(gaps[gaps > 0])) / job.ticks)
            model = Model._timed(timing, self.model.H, self.R, None, None)
            usual = Variances(job._replace(model=model))
        added = [
            next((variance for variance in diagonal if variance > 0), 1.0)
            for diagonal in usual.step_blocks.diagonal(0, 1, 2).tolist()
        ]
        values = z.swapaxes(-1, -2)[(z == z).swapaxes(-1, -2)]
        changes = values[1:] - values[:-1]
        variance = np.vdot(changes, changes) / (2 * len(values)) or 1.0
        if not variance < np.inf:
            raise ValueError("z varies so widely that its variance overflows: use a larger unit")
        start: Array = variance / np.array(added + [1.0] * (len(self.guess) - self.q_count))
        return start

    def independent_parts(self) -> Iterator[tuple[Indices, Job]]:
        """Jobs whose likelihoods add up to this one's, each with the variances that it holds."""
        job = self.job
        own = (job.F, job.Q, job.B, job.H, job.R, job.noise)
        if job.z.shape[-1] > 1 and all(argument is None for argument in own):
            blocks = find_blocks(self.model, any_dt=True)
            in_Q, in_R = self.Q_blocks.diagonal(0, 1, 2), self.R_blocks.diagonal(0, 1, 2)
            holds = np.array(
                [np.r_[in_Q[:, it.states].any(1), in_R[:, it.components].any(1)] for it in blocks]
            )
            if (holds.sum(0) == 1).all():
                for block, held in zip(blocks, holds, strict=True):
                    z = np.ascontiguousarray(job.z[..., block.components])
                    if held.any() and not np.isnan(z).all():
                        model = block_model(self.model, block)
                        yield np.flatnonzero(held), job._replace(model=model, z=z)
                return
        yield np.arange(len(self.guess)), job


def _scaled(C: Array, blocks: Array, variances: list[float]) -> Array:
    """The sum of the blocks times their variances, or C if it has none to fit."""
    if not variances:
        return C
    if min(variances) < 0:  # the sum could hide it
        raise ValueError("a variance must not be negative")
    total: Array = blocks[0] * variances[0] if len(variances) == 1 else blocks.T.dot(variances)
    return total


def _blocks(C: Array, one: bool) -> tuple[Array, list[float]]:
    """C's diagonal blocks, or just `one`, along a first axis, and the first variance of each.

    Each block is divided by that variance.
    """
    labels = [0] * len(C) if one or len(C) == 1 else lowest_linked(C != 0).tolist()
    firsts: dict[int, float] = {}
    for label, variance in zip(labels, C.diagonal().tolist(), strict=True):
        if variance > 0:
            firsts.setdefault(label, variance)
    blocks = np.zeros((len(firsts), *C.shape))
    for block, (first, variance) in zip(blocks, firsts.items(), strict=True):
        rows = [row for row, label in enumerate(labels) if label == first]
        block[rows] = C[rows] / variance
    return blocks, list(firsts.values())
