"""Newton's method by finite differences, and the test of whether it ended at a minimum.

The cost is a negative log-likelihood: infinite out of bounds, and NaN where the filter fails. Its
differences have no units, so each step is sized by how much it bends the cost, and parameters may
have any size.
"""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kalmite._types import Array

Cost = Callable[[Array], float]

ITERATIONS = 60
_COARSE_BEND = 1e-3  # a step of a thirtieth of a standard error
_RISING = "the likelihood was still rising where the search stopped"
_FLAT = "the likelihood does not depend on the parameters"
_ROUGH = "the likelihood is not smooth where the search stopped"
_BLOCKED = "the likelihood rises towards parameters that it cannot be computed for"


class Minimum(NamedTuple):
    point: Array
    cost: float
    steps: Array  # along each axis, that raise the cost by about a thousandth
    errors: Array  # standard errors; NaN on a bound, or where the cost is flat
    doubt: str = ""  # why this is no minimum
    obstacle: Array | None = None  # a point whose error belongs to the doubt
    noise: float = 0.0  # the cost's rounding error


class _Probe(NamedTuple):
    """How much the cost rises a step up and a step down a line.

    Unless it is `sized`, no step bends the cost as wanted: it is flat, or it jumps.
    """

    step: Array
    up: float
    down: float
    sized: bool

    @property
    def bend(self) -> float:
        return self.up + self.down

    @property
    def free(self) -> bool:
        return self.sized and math.isfinite(self.up + self.down)

    @property
    def bounded(self) -> bool:
        return self.sized and not math.isfinite(self.up + self.down)

    def inward(self) -> _Probe:
        """Turned so that the step up is the one that stays in bounds."""
        return self if math.isfinite(self.up) else _Probe(-self.step, self.down, self.up, True)


class Newton:
    """`descend` to a minimum roughly, and then `finish` if it is worth it."""

    def __init__(self, cost: Cost, point: Array, steps: Array) -> None:
        self.cost, self.point, self.value = cost, point, cost(point)
        self.steps = list(np.diag(steps))
        self.bend, self.noise = _COARSE_BEND, 1e-13
        # From the last iteration: a probe of each axis, and the free ones' second differences.
        self.probes: list[_Probe] = []
        self.curvature = np.empty((0, 0))

    def descend(self, tolerance: float) -> None:
        """Iterate until the cost falls, or promises to fall, by less than the tolerance."""
        for _ in range(ITERATIONS):
            if self.iterate(tolerance) < tolerance:
                return

    def iterate(self, tolerance: float) -> float:
        """Take one step. Return how far the cost fell, or promised to fall if that is less."""
        before = self.value
        self.probe_axes()
        if self.follow_bounds():
            self.probe_axes()
        free, centre = [probe for probe in self.probes if probe.free], self.value
        self.curvature = self.second_differences(free)
        promised = 0.0
        if free:
            values, vectors = np.linalg.eigh(self.curvature)
            falls = vectors.T.dot([(probe.down - probe.up) / 2 for probe in free]).tolist()
            moves = [
                fall / (abs(value) + 1e-4 * abs(fall) + self.noise)
                for fall, value in zip(falls, values.tolist(), strict=True)
            ]
            promised = 0.5 * sum(map(operator.mul, falls, moves, strict=True))
            step = vectors.dot(moves).dot([probe.step for probe in free])
            self.line_search(step, promised, tries=20 if promised > tolerance else 1)
        return before - centre + min(promised, centre - self.value)

    def finish(self) -> Minimum:
        """Descend as far as rounding allows, and judge the point."""
        for _ in range(2):  # steps that were sized amid much noise understate it
            self.measure_noise()
            self.descend(1e-7 + self.noise)
            if self.bend < _COARSE_BEND:
                break
        if self.leave_level_bounds():
            self.descend(1e-7 + self.noise)
        steps = abs(np.add.reduce(self.steps)) * math.sqrt(_COARSE_BEND / self.bend)
        errors, doubt = self.standard_errors()
        obstacle = self.obstacle()
        doubt = doubt if obstacle is None else _BLOCKED
        return Minimum(self.point, self.value, steps, errors, doubt, obstacle, self.noise)

    def rise(self, step: Array) -> float:
        return self.cost(self.point + step) - self.value

    def move(self, point: Array, slack: float = 0.0) -> bool:
        """Go to a point if it is lower."""
        value = self.cost(point)
        if lower := value < self.value + slack:
            self.point, self.value = point, value
        return lower

    def line_search(self, step: Array, promised: float, tries: int) -> None:
        origin, before = self.point, self.value
        for _ in range(tries):
            point = origin + step
            if self.move(point):
                break
            crossed = point * origin < 0  # zero is the commonest bound
            if crossed.any() and self.move(np.where(crossed, 0.0, point)):
                return
            step = step / 3
        # Far from the minimum, a variance's cost falls further than a parabola says.
        if before - self.value > 1.1 * promised:
            for _ in range(60):
                step = 2 * step
                if not self.move(origin + step):
                    break

    def probe(self, step: Array) -> _Probe:
        """Resize a step until it bends the cost as wanted or, beside a bound, raises it so."""
        wanted = max(self.bend, 1e-9 * abs(self.value))
        size, short, long, jump = 1.0, 0.0, math.inf, 0.0
        trial = step
        for _ in range(30):
            up = self.cost(self.point + trial) - self.value
            down = self.cost(self.point - trial) - self.value
            change = abs(up + down)
            # A slope will do in place of a bend if it is large, or the step cannot grow.
            steep = (1e3 if long == math.inf else 4) * wanted < abs(up - down) < math.inf
            if not change < math.inf:
                change = next((abs(it) for it in (up, down) if math.isfinite(it)), math.inf)
            if change < 4 * wanted and (change > wanted / 4 or steep):
                return _Probe(trial, up, down, True)
            if change < wanted:
                short = size
            else:
                # A wall on one side of a plateau is no jump.
                long, jump = size, 0.0 if min(abs(up), abs(down)) < wanted / 1e3 else change
            if long < 1.001 * short:
                break
            size *= min(max(math.sqrt(wanted / (change + 1e-300)), 1e-4), 1e4)
            size = size if short < size < long else math.sqrt(short * long)
            trial = size * step
        return _Probe(step, jump if long <= 1 or jump < math.inf else 0.0, 0.0, False)

    def probe_axes(self) -> None:
        self.probes = [self.probe(step) for step in self.steps]
        self.steps = [probe.step for probe in self.probes]

    def second_differences(self, probes: list[_Probe]) -> Array:
        curvature = np.empty((len(probes), len(probes)))
        for i, one in enumerate(probes):
            curvature[i, i] = one.bend
            for j, other in enumerate(probes[:i]):
                both = one.step + other.step
                if self.bend == _COARSE_BEND:  # a one-sided difference will do
                    cross = self.rise(both) - one.up - other.up
                else:
                    cross = (self.rise(both) + self.rise(-both) - one.bend - other.bend) / 2
                curvature[i, j] = curvature[j, i] = cross if math.isfinite(cross) else 0.0
        return curvature

    def follow_bounds(self) -> bool:
        """Take each parameter that is beside a bound downhill: away from it, or onto it."""
        origin = self.point
        for probe in (probe.inward() for probe in self.probes if probe.bounded):
            step = probe.step
            if probe.up < 0:
                self.line_search(step, 0.0, tries=1)
            elif math.isfinite(self.rise(-1e-9 * step)):
                near_zero = abs(self.point) <= abs(step)
                if not (
                    self.point[near_zero].any()
                    and self.move(np.where(near_zero, 0.0, self.point), self.noise)
                ):
                    for halvings in range(1, 31):
                        self.move(self.point - step / 2**halvings)
        return self.point is not origin

    def measure_noise(self) -> None:
        """Find the cost's rounding error, and the steps that balance it against truncation.

        Over so short a line the fourth differences are all rounding (Moré and Wild, 2011).
        """
        step = sum((probe.step for probe in self.probes if probe.free), 0 * self.point) / 80
        a, b, c, d, e = (self.rise(k * step) for k in range(1, 6))
        noise = (abs(6 * b - 4 * (a + c) + d) + abs(a + 6 * c - 4 * (b + d) + e)) / 12
        self.noise = 1e-13 + 1e-15 * abs(self.value) + (noise if math.isfinite(noise) else 0.0)
        bend = min(70 * self.noise ** (2 / 3), 0.3)
        self.steps = [step * math.sqrt(bend / self.bend) for step in self.steps]
        self.bend = bend

    def leave_level_bounds(self) -> bool:
        """Step in from bounds that the cost meets with no slope: a ridge may end there."""
        origin = self.point
        for probe in (probe.inward() for probe in self.probes if probe.bounded):
            if self.rise(2 * probe.step) > 3.5 * probe.up > 0:
                self.move(self.point + 4 * probe.step, 100 * self.bend)
        return self.point is not origin

    def order(self, probe: _Probe) -> float:
        """The power of the step that the cost rises by: 0 at a jump, 1 at a kink, 2 if smooth."""
        if not probe.free:
            return 0.0 if probe.up and not probe.sized else math.inf
        share = (self.rise(probe.step / 2) + self.rise(-probe.step / 2)) / probe.bend
        return -math.log2(share) if share > 0 else math.inf if share <= 0 else 0.0

    def standard_errors(self) -> tuple[Array, str]:
        """The errors of the parameters that the curvature determines, and any doubt."""
        errors = np.full(len(self.point), math.nan)
        tolerance = 1e-5 + 10 * self.noise + self.bend**2
        orders = [self.order(probe) for probe in self.probes]
        jumps = [it.bend for it, order in zip(self.probes, orders, strict=True) if order < 0.5]
        if any(abs(jump) > _COARSE_BEND for jump in jumps) or self.noise > 0.05:
            return errors, _ROUGH
        if any(min(probe.up, probe.down) < -tolerance for probe in self.probes):
            return errors, _RISING
        if not any(probe.sized for probe in self.probes):
            return errors, _FLAT
        free = [index for index, probe in enumerate(self.probes) if probe.free]
        kept = [k for k, i in enumerate(free) if 1.5 < orders[i] < 2.5 and self.probes[i].bend > 0]
        if not kept:
            return errors, ""
        probes = [self.probes[free[k]] for k in kept]
        units = np.array([probe.bend**-0.5 for probe in probes])
        values, vectors = np.linalg.eigh(
            self.curvature.take(kept, 0).take(kept, 1) * units * units[:, None]
        )
        slopes = (units * [(probe.up - probe.down) / 2 for probe in probes]).dot(vectors)
        directions = (vectors.T * units).dot([probe.step for probe in probes])
        deviations, gain, flat = np.zeros(len(errors)), 0.0, 0.0 * units
        for value, slope, vector, direction in zip(
            values, slopes, vectors.T, directions, strict=True
        ):
            if value < 0.02:  # lost among the errors of the larger ones, so measure it directly
                probe = self.probe(direction * math.sqrt(self.bend / max(abs(value), 1e-6)))
                if min(probe.up, probe.down) < -tolerance:
                    return errors, _RISING
                length = abs(probe.step).max() / abs(direction).max()
                value, slope = probe.bend / length**2, (probe.up - probe.down) / (2 * length)
                if not (1.5 < self.order(probe) < 2.5 and value > 1e-9 + self.noise):
                    flat += vector * vector
                    continue
            deviations = np.hypot(deviations, direction / math.sqrt(value))
            gain += slope * slope / (2 * value)
        if gain > tolerance:
            return errors, _RISING
        known = [free[k] for k, share in zip(kept, flat, strict=True) if share < 1e-4]
        errors[known] = deviations[known]
        return errors, ""

    def obstacle(self) -> Array | None:
        """A point past a bound that proves nothing: the filter failed there, or it is slanted.

        Along a slanted bound the cost may go on falling, though it falls along no axis.
        """
        for probe in self.probes:
            if not probe.sized and not math.isfinite(probe.up):
                return self.point + probe.step
            if probe.bounded:
                beyond = self.point - probe.inward().step
                others = (it.step for it in self.probes if it is not probe and it.sized)
                if math.isnan(probe.bend) or any(
                    math.isfinite(self.cost(beyond + size * step))
                    for step in others
                    for size in (-1e3, -30, 30, 1e3)
                ):
                    return beyond
        return None
