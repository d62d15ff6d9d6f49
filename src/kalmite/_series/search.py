"""The search for the highest peak of a likelihood, from a guess that may be wrong by any factor.

Scans along the axes cross plateaus, and Newton's method finishes. Then longer scans through that
peak show where to start again, until no start leads higher.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from kalmite._series.likelihood import NO_NOISE, Likelihood
from kalmite._series.newton import ITERATIONS, Minimum, Newton
from kalmite._types import Array

_ROUNDS = 6
_FAR_STARTS = 16  # in a round
_FRESH_STARTS = 6
_NEAR = 10.0  # in log-likelihood below a peak
_FACTOR = 5.0  # between the points of a scan
_REACH = 400.0  # in such factors, which span float64
_TURNS = 6  # of the cost, that end a scan: along an angle, nothing else would


class _Sample(NamedTuple):
    cost: float
    point: Array


class _Path(NamedTuple):
    """The point after k factors, and which parameters are left if the others tend to zero."""

    at: Callable[[float], Array]
    left: Array | None = None


def search(likelihood: Likelihood, start: Array, variances: bool = False) -> Minimum:
    """The highest true peak, with a doubt if there is none, or the likelihood is higher elsewhere.

    `variances` says that the parameters are variances, each of its own part of the noise.
    Trials may overflow, so the caller silences NumPy's warnings.
    """
    return _Search(likelihood, start, variances).run()


class _Search:
    def __init__(self, likelihood: Likelihood, start: Array, variances: bool) -> None:
        self.start, size = start, len(start)
        self.likelihood, self.cost, self.variances = likelihood, likelihood.cost, variances
        job, self.count = likelihood.job, max(likelihood.scored, 1)
        self.concentrates = variances and size > 1 and job.Q is None and job.R is None
        self.margin = 10.0 + 2.0 * self.count  # the deepest valley that a scan crosses
        self.axes = list(np.eye(size))
        self.peak: Minimum | None = None  # the best that is beyond doubt
        self.best: Minimum | None = None

    def run(self) -> Minimum:
        start = self.start
        sample = self.sample(start, self.concentrates)
        if not math.isfinite(sample.cost):
            raise ValueError(f"there is no likelihood to start from: {self.likelihood.error}")
        if not self.concentrates and len(start) > 1 and start.any():
            for path in _Path(lambda k: start * _FACTOR**k), _Path(lambda k: start / _FACTOR**k):
                sample = _lowest(self.scan(sample, path, 1.0))
        steps = _first_steps(sample.point)
        if self.concentrates and len(start) == 2:
            self.climb_every_ratio(sample, steps)
        else:
            self.climb(self.sweep(sample, steps, range(len(steps))), steps)
            self.climb_other_peaks()
        assert self.best is not None
        if self.peak is None or self.peak is self.best:
            return self.best
        doubt = f"{self.best.doubt}. The result is the highest peak elsewhere"
        return self.peak._replace(doubt=doubt)

    def climb_every_ratio(self, origin: _Sample, steps: Array) -> None:
        """With the scale concentrated out, one line holds all the peaks of two variances."""
        paths = self.paths(origin.point, 0, steps)
        scans = [self.scan(origin, path, self.margin, concentrate=True) for path in paths]
        starts = [dip for samples in scans for dip in _dips(samples)]
        if all(_lowest(samples[:2]) is origin for samples in scans) or not starts:
            starts.append(origin)
        for start in sorted(starts, key=lambda sample: sample.cost):
            sizes = np.where(start.point == 0, steps, start.point) / math.sqrt(self.count)
            self.climb(start, 0.1 * sizes)

    def climb_other_peaks(self) -> None:
        centre = None
        for _ in range(_ROUNDS):
            previous, centre = centre, self.peak or self.best
            if centre is None or centre is previous or centre.doubt == NO_NOISE:
                break
            for start in self.other_starts(centre):
                self.climb(start, centre.steps)
            self.climb_afresh(centre)

    def climb_afresh(self, centre: Minimum) -> None:
        """Start again from points scattered about the first guess, if parameters have gone idle.

        When a cycle's variance is zero, no scan along one axis shows that another period would pay.
        """
        if self.variances or not centre.point[np.isnan(centre.errors)].any():
            return
        draws, shape = np.random.default_rng(0), (200, len(self.start))
        factors = 10 ** draws.uniform(-2, 1, shape) * draws.choice([1, 1, 1, -1], shape)
        samples = (self.sample(it, False) for it in factors * np.where(self.start, self.start, 1))
        for start in islice((it for it in samples if math.isfinite(it.cost)), _FRESH_STARTS):
            self.climb(start, _first_steps(start.point))

    def climb(self, start: _Sample, steps: Array) -> None:
        found = self.summit(Newton(self.cost, start.point, steps), steps)
        if found is None:
            return
        found = self.likelihood.explained(found, self.start, self.variances)
        if not self.variances:
            found = self.without_drift(found)
        if not found.doubt:
            self.peak = found
        # A doubtful point must win clearly, since it may be a true peak seen through noise.
        slack = 0.01 + (10 * self.peak.noise if self.peak else 0.0)
        if self.best is None or found.cost < self.best.cost + (-slack if found.doubt else slack):
            self.best = found

    def summit(self, newton: Newton, steps: Array) -> Minimum | None:
        """Where a climb ends, or None once it is plain that it will not pass the known peak."""
        for done in range(1, ITERATIONS + 1):
            gain = newton.iterate(0.03 if self.peak is None else 1e-3)
            if self.peak is not None and (gap := newton.value - self.peak.cost) > -1e-4:
                stalled = gain < 1e-3 or gain * (ITERATIONS - done) <= gap + 1e-4
                if stalled or self.on_flank(newton.point, gap, self.peak):
                    return None
            elif gain < 0.03:
                break
            elif (
                done % 8 == 0  # so long a climb may have no end
                and gain < self.margin
                and self.likelihood.rests_on_rounding(newton.point, newton.value)
            ):
                return Minimum(newton.point, newton.value, steps, math.nan * steps)
        return newton.finish()

    def without_drift(self, found: Minimum) -> Minimum:
        """The minimum, with each parameter that makes no difference back at its first guess."""
        for index in np.flatnonzero(np.isnan(found.errors) & (found.point != 0)):
            chosen = self.axes[index] > 0
            point = np.where(chosen, self.start, found.point)
            if abs(self.cost(point) - found.cost) < 1e-9:
                steps = np.where(chosen, _first_steps(point), found.steps)
                found = found._replace(point=point, steps=steps)
        return found

    def on_flank(self, point: Array, gap: float, peak: Minimum) -> bool:
        """Whether the cost rises from a peak to a point near it about as a parabola does."""
        rises = (
            (self.cost(peak.point + share * (point - peak.point)) - peak.cost) / share**2
            for share in (0.8, 0.4)
        )
        return gap < _NEAR and all(0.8 * gap < rise < 1.4 * gap for rise in rises)

    def sweep(self, sample: _Sample, steps: Array, indices: Iterable[int]) -> _Sample:
        """Go downhill along some axes in turn, by whole factors."""
        for index in indices:
            origin = sample
            for path in self.paths(origin.point, index, steps):
                sample = _lowest(self.scan(origin, path, 1.0))
                if sample is not origin:
                    break
        return sample

    def other_starts(self, centre: Minimum) -> Iterator[_Sample]:
        """Every dip in the scans through a peak, and then their far ends."""
        origin, size = _Sample(centre.cost, centre.point), len(centre.point)
        ends = []
        for index in np.argsort(abs(centre.point) / centre.steps).tolist():
            for path in self.paths(centre.point, index, centre.steps):
                samples = self.scan(origin, path, self.margin, self.concentrates)
                yield from _dips(samples)
                end = [it for it in samples if it.cost <= origin.cost + self.margin][-1]
                # To raise one variance far is to drop the others, which have their own turns.
                raised = self.variances and end.point[index] > centre.point[index]
                if abs(end.cost - origin.cost) > 1e-3 and size > 1 and not raised:
                    ends.append((end, index))
        for end, index in ends[:_FAR_STARTS]:
            yield self.sweep(end, centre.steps, (it for it in range(size) if it != index))

    def paths(self, point: Array, index: int, steps: Array) -> Iterator[_Path]:
        """Lines along one axis, on which each step is a factor longer or shorter than the last."""
        axis, value = self.axes[index], point.item(index)
        own = axis * value
        rest = point - own
        if value:
            yield _Path(lambda k: rest + own * _FACTOR**-k, 1 - axis)
        if self.variances:
            base = axis * max(value, steps[index])
            yield _Path(lambda k: rest + base * _FACTOR**k, axis if self.concentrates else None)
        else:
            step = axis * 30 * steps[index]
            yield _Path(lambda k: point + step * (2.0**k - 1))
            yield _Path(lambda k: point - step * (2.0**k - 1))

    def scan(
        self, origin: _Sample, path: _Path, margin: float, concentrate: bool = False
    ) -> list[_Sample]:
        """Follow a path until the cost is a margin above its lowest, or has reached its limit.

        The stride grows while the cost keeps to a straight line, and shrinks to find where it
        leaves it: a plateau that ends in a wall may have a narrow valley at its foot.
        """
        samples, lowest, turns = [origin], origin.cost, 0
        k, stride, slope, scale = 0.0, 1.0, 0.0, 1.0
        while k + stride <= _REACH and turns < _TURNS:
            point = path.at(k + stride)
            sample = self.sample(point * scale if concentrate else point, concentrate)
            change = sample.cost - samples[-1].cost
            surprise = abs(change - slope * stride)
            # Variances have a natural stride. Other parameters must find theirs.
            sudden = not (self.variances or change < (0.05 + 6 * abs(slope) * stride if k else 3))
            if (stride > 1 and not surprise < 0.02) or (stride > 1e-3 and sudden):
                stride /= 2
                continue
            if not math.isfinite(sample.cost):
                break
            samples.append(sample)
            lowest = min(lowest, sample.cost)
            turns += change * slope < 0 and abs(change) > 1e-4
            if sample.cost > lowest + margin:
                break
            if path.left is not None and abs(change) < 0.2:
                limit = self.sample(sample.point * path.left, False)
                if abs(sample.cost - limit.cost) < 0.05:
                    return [*samples, limit]
            if concentrate:
                scale = max(sample.point.tolist()) / max(point.tolist())
            k, slope = k + stride, change / stride
            stride = 2 * stride if surprise < 0.005 and turns < 2 else min(2 * stride, 1.0)
        return samples

    def sample(self, point: Array, concentrate: bool) -> _Sample:
        """The cost at a point or, to `concentrate` the scale out, at its best multiple.

        With no prior, variances times c cost ``(nis / c + count * log c) / 2`` plus a constant,
        so two costs give the best c. A prior or heavy tails make that an approximation.
        """
        cost, count = self.cost(point), self.count
        for _ in range(8 * concentrate):
            slope = (self.cost(1.01 * point) - cost) / count
            scale = max(202.0 * (0.5 * math.log(1.01) - slope), 1e-4)
            if not count * (scale - 1) * (scale - 1) > 0.01:
                break
            scaled = scale * point
            if 0.6 < scale < 1.6:
                return _Sample(cost + count / 2 * (1 - scale + math.log(scale)), scaled)
            if not (lower := self.cost(scaled)) < cost:
                break
            point, cost = scaled, lower
            if 0.2 < scale < 5:
                break
        return _Sample(cost, point)


def _first_steps(point: Array) -> Array:
    return np.array([1e-2 * abs(value) or 1e-3 for value in point.tolist()])


def _dips(samples: list[_Sample]) -> Iterator[_Sample]:
    """The local minima after the first sample, but for ripples."""
    costs = [sample.cost for sample in samples] + [math.inf]
    for k in range(1, len(samples)):
        if costs[k - 1] > costs[k] <= costs[k + 1] and (
            costs[k] < costs[0] - 1e-6 or costs[k] < max(costs[:k]) - 0.02
        ):
            yield _vertex(*samples[k - 1 : k + 2]) if k + 1 < len(samples) else samples[k]


def _vertex(before: _Sample, dip: _Sample, after: _Sample) -> _Sample:
    """The dip moved to the bottom of a parabola in the parameters' logarithms, if they have any."""
    lower = before if before.cost < after.cost else after
    if min(dip.point.tolist() + lower.point.tolist()) <= 0:
        return dip
    share = abs(before.cost - after.cost) / (2 * (before.cost - dip.cost + (after.cost - dip.cost)))
    return _Sample(dip.cost, dip.point * (lower.point / dip.point) ** share)


def _lowest(samples: list[_Sample]) -> _Sample:
    """The first sample that is as good as the lowest."""
    lowest = min(sample.cost for sample in samples)
    return next(sample for sample in samples if sample.cost <= lowest + 1e-6)
