"""Fixed gains: which are stable, which are best for a given noise, and how a filter starts on one.

A steady gain takes x0 to be as good as a settled estimate, and would only crawl away from one that
is not. So states with no prior, or a vague one, are set outright by their first measurements.
"""

from math import hypot, inf, sqrt
from typing import NamedTuple

import numpy as np

from kalmite._base.inputs import number
from kalmite._model import Model
from kalmite._online.linear import KalmanFilter
from kalmite._steady import SteadyState
from kalmite._types import Array, Mask, Numbers

# A prior is vague if it adds more than this many times its steady variance to an innovation.
# A gain of 1 forgets x0 at once, so the limit rises with the gain to the second number.
_VAGUE = 10.0, 100.0
# A level, which stays where it is put, counts as so much vaguer than a rate or a cycle.
_LEVEL_FIRST = 1e4


def variance(value: Numbers, name: str) -> float:
    """`value` as a float that is not negative."""
    checked = number(value, name)
    if checked < 0:
        raise ValueError(f"{name} is a variance and must not be negative, got {checked}")
    return checked


def time_step(value: Numbers) -> float:
    """`value` as a positive dt."""
    dt = number(value, "dt")
    if dt <= 0:
        raise ValueError(f"dt must be positive, got {dt}")
    return dt


def check_gain(gain: float, f: float, h: float) -> None:
    """Require |f (1 - gain h)| < 1. A gain of zero is dead reckoning, which is always allowed."""
    if gain and f and h:
        low, high = sorted([(1 - 1 / abs(f)) / h, (1 + 1 / abs(f)) / h])
        if low < high or gain != low:  # a huge f leaves room for one float
            _require(low, gain, high, "gain", "", ", or 0 for dead reckoning")


def check_tracker(alpha: float, beta: float, gamma: float | None = None) -> None:
    """Require gains under which a tracker's errors fade."""
    _require(0, alpha, 2, "alpha", "")
    _require(0, beta, 4 - 2 * alpha, "beta", "4 - 2 alpha = ")
    if gamma is not None:
        _require(0, gamma, 2 * alpha * beta / (2 - alpha), "gamma", "2 alpha beta / (2 - alpha) = ")


def _require(low: float, gain: float, high: float, name: str, rule: str, rest: str = "") -> None:
    if not low < gain < high:
        raise ValueError(
            f"{name}={gain} makes the filter unstable: the stable range is "
            f"{low + 0:.12g} < {name} < {rule}{high:.12g}{rest}"
        )


def scalar_gain(q: float, r: float, f: float, h: float) -> float:
    """The steady gain for one state. Each root is taken in the form that does not cancel."""
    if not h:
        return 0.0
    if not (q or r):
        raise ValueError("q and r are both 0, so no gain is better than another")
    # Deviations of the process and measurement noise, as shares of the larger.
    moved, read = sqrt(q) * abs(h), sqrt(r)
    moved, read = (1.0, read / moved) if moved > read else (moved / read, 1.0)
    b = read * read * (1 - f) * (1 + f) - moved * moved
    d = hypot(b, 2 * moved * read)
    p = 2 * (moved * read) ** 2 / (b + d) if b > 0 else (d - b) / 2
    return (1.0 if p == inf else p / (p + read * read)) / h


def tracker_gains(n: int, q: float, r: float, dt: float, discrete: bool) -> tuple[float, ...]:
    """Alpha, beta and, if n is 3, gamma, for the q of `Model.constant_velocity` and its kin."""
    if not q:
        raise ValueError(
            "q must be positive: with no process noise the best gains fall towards zero for "
            "ever. Use KalmanFilter"
        )
    # The tracking index: how far the noise moves the target in a step, over the sensor's deviation.
    moved = sqrt(q) * dt * (dt if discrete else sqrt(dt) * (dt if n == 3 else 1))
    index = moved / sqrt(r) if r else inf
    if discrete and index > 1e15:
        raise ValueError(
            f"r={r} is too small beside q for discrete=True: the best gains lie on the edge of "
            "stability. Use discrete=False"
        )
    if index < 1e-30:
        raise ValueError(
            f"q={q} over dt={dt} is too small beside r={r}: the best gains are all but zero"
        )
    index = min(index, 1e30)  # the gains have long reached their limits
    if n == 2:
        return _alpha_beta(index, discrete)
    if discrete:
        return _alpha_beta_gamma(index)
    # White jerk has no closed form short of a cubic's complex roots.
    return tuple(Model.constant_acceleration(index, 1 / index).steady_state().K[:, 0].tolist())


def _alpha_beta(index: float, discrete: bool) -> tuple[float, float]:
    """Kalata's gains, or those for a white acceleration."""
    e = index / 2 + (0 if discrete else index**2 / (24 + sqrt(576 + 12 * index**2)))
    w = sqrt(e * (e + 4))
    s = 1 / (1 + (e + w) / 2)
    return w * s if s > 0.5 else 1 - s * s, index * s


def _alpha_beta_gamma(index: float) -> tuple[float, float, float]:
    """Newton's method on 2 g^3 = index (1 + g) (2 + g), where 1 - alpha = 1 / (1 + g)^2."""
    g = index ** (1 / 3) + index / 2
    for _ in range(8):
        g -= (2 * g**3 - index * (1 + g) * (2 + g)) / (6 * g * g - index * (3 + 2 * g))
    s, t = 1 / (1 + g), g * (2 + g)
    return t / (1 + t), 2 * (g * s) ** 2, index * s


def unknown_states(model: Model, steady: SteadyState | None) -> Mask:
    """The states that first measurements set. `steady` is None for a gain that is exact at once."""
    if model.P0 is None:
        return np.full(len(model.F), not model._has_x0)
    unknown: Mask = np.isinf(model.P0.diagonal())
    if steady is None:
        return unknown
    F = model.F
    with np.errstate(all="ignore"):
        limits = steady.S.diagonal() * np.interp((model.H * steady.K.T).sum(1), (0, 1), _VAGUE)
        predicted = (F @ np.nan_to_num(model.P0, posinf=1e150) * F).sum(1) + model.Q.diagonal()
        excess = np.nan_to_num(predicted - steady.P_prior.diagonal())
        seen = model.H / np.sqrt(np.where(limits > 0, limits, np.inf))[:, None]
        weights = np.where((np.eye(len(F)) == F).all(0), _LEVEL_FIRST, 1.0)
        # Of states that the measurements cannot tell apart, only the vaguest is set (pivoted QR).
        rounding = 1e-20 * (seen**2).sum(0)
        while True:
            left = (seen**2).sum(0)
            vagueness = np.where(unknown, np.inf, excess * left) * (left > rounding)
            if not (vague := vagueness > 1).any():
                return unknown
            i = np.where(vague, vagueness * weights, 0.0).argmax()
            unknown[i], direction = True, seen[:, i] / np.sqrt(left[i])
            seen -= np.outer(direction, direction @ seen)


def first_gain(model: Model, unknown: Mask, read: Mask | bool = True) -> Array:
    """The gain by which the components that are `read` set the unknown states, and no others."""
    kf = KalmanFilter(model, 0.0, np.where(unknown, np.inf, 0.0))
    used = model.H[:, unknown].any(1) & read
    kf.update(np.where(used, np.zeros(len(model.H)), np.nan))
    return np.where(used, np.asarray(kf.K), 0.0)


class Waiting(NamedTuple):
    """A start that is under way, since each component may first be read in a different row."""

    unknown: Mask  # the states that first measurements set
    heard: Mask  # the sensors that have been read
    awaited: Mask  # those that see more of the unknown states than these have

    @classmethod
    def of(cls, model: Model, unknown: Mask, heard: Mask | None = None) -> Waiting | None:
        """None if no component could tell more of the unknown states."""
        heard = np.full(len(model.H), False) if heard is None else heard
        seen = unheard = model.H * unknown
        if heard.any():
            unheard = seen - model.H @ first_gain(model, unknown, heard) @ seen
        awaited = ~heard & (np.abs(unheard).max(1) > 1e-9 * np.abs(seen).max(1))
        return cls(unknown, heard, awaited) if awaited.any() else None

    def take(self, model: Model, K: Array, x: Array, z: Array) -> tuple[Array, Waiting | None]:
        """Correct x to fit the awaited components of z, and leave what the others have set."""
        H, read = model.H, ~np.isnan(z)
        new, knows = read & self.awaited, self.heard.any() or not self.unknown.all()
        with np.errstate(all="ignore"):
            x = x * knows
            x += first_gain(model, self.unknown, new | self.heard) @ np.where(new, z - H @ x, 0.0)
            if knows:  # the gain takes what is left
                x += K @ np.where(read, z - H @ x, 0.0)
            return x, self.of(model, self.unknown, self.heard | new)
