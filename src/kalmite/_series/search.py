"""Minimise a smooth cost from a first guess that may be wrong by any factor.

The cost is a negative log-likelihood, so its differences have no units, and it is infinite
where the parameters are invalid. Parameters may have any size, so every step is scaled by the
cost itself. Scans along the axes cross plateaus, and Newton's method finishes.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kalmite._types import Array, Mask

Cost = Callable[[Array], float]

_ROUNDS = 12
_NEWTON_STEPS = 60
_SCAN_STEPS = 130


class Minimum(NamedTuple):
    point: Array
    cost: float
    converged: bool
    errors: Array  # standard errors; NaN on an edge, or where the cost is flat


class _Local(NamedTuple):
    """The slope and curvature in the coordinates that are free, in units of their `steps`."""

    free: list[int]
    steps: Array
    slope: Array
    curvature: Array


def minimise(cost: Cost, start: Array) -> Minimum:
    """Search from `start`, where the cost must be finite."""
    with np.errstate(all="ignore"):
        return _Search(cost, start).run()


class _Search:
    def __init__(self, cost: Cost, start: Array) -> None:
        self.cost = cost
        self.point, self.value = start, cost(start)
        self.steps = np.where(start == 0, 1e-3, 1e-3 * np.abs(start))

    @property
    def noise(self) -> float:
        """A change in the cost that rounding could make."""
        return 1e-10 + 1e-13 * abs(self.value)

    def run(self) -> Minimum:
        size = len(self.point)
        converged, errors = False, np.full(size, np.nan)
        if size > 1:
            self.scan_by_factors(np.ones(size, bool))
        for attempt in range(_ROUNDS):
            before = self.value
            for chosen in np.eye(size, dtype=bool):
                self.scan_by_factors(chosen)
                if attempt and np.isnan(errors[chosen]):
                    self.scan_by_steps(chosen)
            if converged and self.value > before - 100 * self.noise:
                return Minimum(self.point, self.value, True, errors)
            converged, errors = self.newton()
        return Minimum(self.point, self.value, False, errors)

    def visit(self, point: Array, margin: float = 0.0) -> float:
        """The cost at a point, which becomes the best if it wins by the margin."""
        value = self.cost(point)
        if value < self.value - margin:
            self.point, self.value = point, value
        return value

    def scan_by_factors(self, chosen: Mask) -> None:
        origin = self.point
        if not origin[chosen].any():
            return
        self.scan(lambda k: origin * np.where(chosen, 3.0**k, 1.0), math.nan)
        if self.point is origin:
            floor = self.cost(np.where(chosen, 0.0, origin))
            self.scan(lambda k: origin * np.where(chosen, 3.0**-k, 1.0), floor)

    def scan_by_steps(self, chosen: Mask) -> None:
        """For a parameter, such as a logarithm, that must cross zero to leave its plateau."""
        origin = self.point
        step = np.where(chosen, 0.1 * np.where(origin == 0, 1.0, np.abs(origin)), 0.0)
        self.scan(lambda k: origin + step * (3.0**k - 1), math.nan, 12)
        self.scan(lambda k: origin - step * (3.0**k - 1), math.nan, 12)

    def scan(self, path: Callable[[float], Array], floor: float, reach: int = _SCAN_STEPS) -> None:
        """Follow a path until the cost rises, or comes as near as it can to `floor`."""
        previous = self.value
        flat = False
        for k in range(1, reach + 1):
            value = self.visit(path(k), self.noise)
            if abs(value - floor) <= self.noise:
                return
            if value > self.value + 1:
                break
            flat = abs(value - previous) < 1e-3
            previous = value
        else:
            return
        # A plateau that ends in a wall may hide a narrow valley at its foot.
        low, high = k - 1.0, float(k)
        for _ in range(8 * flat):
            middle = (low + high) / 2
            if self.visit(path(middle), self.noise) > self.value + 1:
                high = middle
            else:
                low = middle

    def newton(self) -> tuple[bool, Array]:
        """Descend. Returns whether that converged, and the standard errors."""
        errors = np.full(len(self.point), np.nan)
        for _ in range(_NEWTON_STEPS):
            origin, before = self.point, self.value
            local = self.differences()
            if not local.free:
                return True, errors
            values, vectors = np.linalg.eigh(local.curvature)
            along = vectors.T @ local.slope
            moves = along / np.maximum(np.abs(values), self.noise)
            step = np.zeros(len(origin))
            step[local.free] = vectors @ -moves * local.steps
            promised = 0.5 * along @ moves
            self.line_search(origin, step, promised)
            if promised < 100 * self.noise and values[0] > -self.noise:
                flat = np.abs(values) < self.noise
                variances = np.square(vectors[:, ~flat]) @ (1 / values[~flat])
                variances[np.square(vectors[:, flat]).sum(1) > 1e-4] = np.nan
                errors[local.free] = np.sqrt(variances) * local.steps
                return True, errors
            if self.value >= before:
                break
        return False, errors

    def line_search(self, origin: Array, step: Array, promised: float) -> None:
        before = self.value
        for _ in range(40 if promised > 100 * self.noise else 1):
            if self.visit(origin + step) < before:
                break
            step = step / 3
        # Far from the minimum, a variance's cost falls further than a parabola says.
        if before - self.value > 1.2 * promised > 1e-3:
            for _ in range(40):
                step, before = 2 * step, self.value
                if not self.visit(origin + step) < before:
                    break

    def differences(self) -> _Local:
        origin, centre = self.point, self.value
        sides = [self.bracket(index) for index in range(len(origin))]
        free = [index for index, side in enumerate(sides) if side]
        pairs = [side for side in sides if side]
        steps = self.steps[free]
        shifts = np.zeros((len(free), len(origin)))
        curvature = np.empty((len(free), len(free)))
        for i, (up, down) in enumerate(pairs):
            shifts[i, free[i]], curvature[i, i] = steps[i], up + down - 2 * centre
            for j in range(i):
                both = shifts[i] + shifts[j]
                total = self.cost(origin + both) + self.cost(origin - both) - 2 * centre
                cross = (total - curvature[i, i] - curvature[j, j]) / 2
                curvature[i, j] = curvature[j, i] = cross if math.isfinite(cross) else 0.0
        return _Local(free, steps, np.array([(up - down) / 2 for up, down in pairs]), curvature)

    def bracket(self, index: int) -> tuple[float, float] | None:
        """The costs a step up and down an axis, with the step sized to stand well above noise.

        None if the parameter is on an edge of the valid region, or makes no difference.
        """
        wanted = 1e4 * self.noise
        ceiling = math.inf
        for _ in range(24):
            shift = np.zeros(len(self.point))
            shift[index] = step = self.steps.item(index)
            up, down = self.cost(self.point + shift), self.cost(self.point - shift)
            bend = abs(up + down - 2 * self.value)
            if wanted / 30 < bend < 30 * wanted:
                return up, down
            if bend > wanted:
                ceiling = step
                self.steps[index] *= max(1e-2, math.sqrt(wanted / bend))
            elif step > ceiling / 3:  # the edge comes before any curvature shows
                return (up, down) if abs(up - down) > 100 * self.noise else None
            else:
                grown = step * math.sqrt(wanted / max(bend, 1e-4 * wanted))
                self.steps[index] = min(grown, math.sqrt(step * ceiling))
        self.steps[index] = 1e-3 * (abs(self.point[index]) or 1.0)
        return None
