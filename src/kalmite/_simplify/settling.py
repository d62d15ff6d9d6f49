"""How long the full filter takes to reach its steady gain."""

from typing import Any, NamedTuple

import numpy as np

from kalmite._model import Model
from kalmite._online.linear import KalmanFilter
from kalmite._steady import best_gain, whitener
from kalmite._types import Array

_CLOSE = 0.01
_SINGLE_STEPS = 64  # later, each leap is at most this small a share of the steps so far


class _Leap(NamedTuple):
    """Some steps of the Riccati equation, acting on the excess of P_prior over its steady value."""

    steps: int
    A: Array
    G: Array

    def apply(self, excess: Array) -> Array:
        updated = np.linalg.solve(np.eye(len(excess)) + excess @ self.G, excess)
        predicted: Array = self.A @ updated @ self.A.T
        return predicted

    def doubled(self) -> _Leap:
        return _Leap(2 * self.steps, self.A @ self.A, self.G + self.A.T @ self.G @ self.A)


def settling_steps(model: Model) -> int | None:
    """The step, counted from 1, from which each entry of the gain stays within 1% of its limit.

    An entry whose limit is zero has to fall to 1% of its peak. None if that never happens.
    A slow filter may need a billion steps, so the later ones are taken in leaps.
    """
    H, R = model.H, model.R
    K, _, P, S, radius = model.steady_state()
    memory = 1 / (1 - radius)

    # The first steps may start from a vague prior, so they are left to the real filter.
    kf = KalmanFilter(model.replace(B=None, x0=None))
    gains: list[Any] = []
    arrived = 1e-6 * np.outer(np.sqrt(P.diagonal()), np.sqrt(P.diagonal()))
    while len(gains) < len(K) + min(_SINGLE_STEPS, 10 * memory):
        kf.predict()
        prior = kf.P
        kf.update(np.zeros(len(H)))
        gains.append(best_gain(H, R, prior, K) if np.isfinite(prior).all() else kf.K)
        if (np.abs(prior - P) < arrived).all():
            break
    if (P.diagonal()[prior.diagonal() == 0] > 0).any() and whitener(R).shape == R.shape:
        return None  # P0 is sure of a state that grows, and no noise will ever shake that
    peak = np.abs(gains).max(0)
    slack = _CLOSE * np.where(np.abs(K) > 1e-14 * peak, np.abs(K), peak)
    std = np.sqrt(np.where(S.diagonal() > 0, S.diagonal(), np.inf))
    slack += 1e-12 * np.sqrt(P.diagonal())[:, None] / std  # rounding, in an entry that is zero

    def is_far(excess: Array) -> bool:
        return not (np.abs(best_gain(H, R, P + excess, K) - K) <= slack).all()

    far = (np.abs(np.array(gains) - K) > slack).any((1, 2)).nonzero()[0]
    step, last_far = len(gains), int(far[-1]) + 1 if len(far) else 0
    # A state that is still unknown is one that no component sees, so it has no say in the gain.
    excess = np.where(np.isfinite(prior), prior - P, 0.0)
    seen = H.T @ whitener(S)
    leaps = [_Leap(1, model.F - model.F @ K @ H, seen @ seen.T)]
    while step < last_far + len(K) + 5 * memory and not (np.abs(excess) < arrived).all():
        if step > len(K) + 1000 * memory:
            return None
        if 2 * leaps[-1].steps * _SINGLE_STEPS <= step:
            leaps.append(leaps[-1].doubled())
        after = leaps[-1].apply(excess)
        if is_far(after):
            last_far = step + leaps[-1].steps
        elif last_far == step:  # it came close within this leap: bisect
            for leap in leaps[-2::-1]:
                if is_far(middle := leap.apply(excess)):
                    excess, last_far = middle, last_far + leap.steps
        step, excess = step + leaps[-1].steps, after
    return last_far + 1
