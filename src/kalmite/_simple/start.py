"""How a filter with a fixed gain starts.

A steady gain takes x0 to be as good as a settled estimate, and would only crawl away from one that
is not. So states with no prior, or a vague one, are set outright by their first measurements.
"""

from typing import NamedTuple

import numpy as np

from kalmite._model import Model
from kalmite._online.linear import KalmanFilter
from kalmite._steady import SteadyState
from kalmite._types import Array, Mask

# A prior is vague if it adds more than this many times its steady variance to an innovation.
# A gain of 1 forgets x0 at once, so the limit rises with the gain to the second number.
_VAGUE = 10.0, 100.0
# A level, which stays where it is put, counts as so much vaguer than a rate or a cycle.
_LEVEL_FIRST = 1e4


def unknown_states(model: Model, steady: SteadyState | None) -> Mask:
    """The states that first measurements set. `steady` is None for a gain that is exact at once."""
    if model.P0 is None:
        return np.full(len(model.F), not model._has_x0)
    unknown: Mask = np.isinf(model.P0.diagonal())
    if steady is None:
        return unknown
    F = model.F
    limits = steady.S.diagonal() * np.interp((model.H * steady.K.T).sum(1), (0, 1), _VAGUE)
    with np.errstate(all="ignore"):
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


def first_gain(model: Model, unknown: Mask, read: "Mask | bool" = True) -> Array:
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
    def of(cls, model: Model, unknown: Mask, heard: Mask | None = None) -> "Waiting | None":
        """None if no component could tell more of the unknown states."""
        heard = np.full(len(model.H), False) if heard is None else heard
        seen = unheard = model.H * unknown
        if heard.any():
            unheard = seen - model.H @ first_gain(model, unknown, heard) @ seen
        awaited = ~heard & (np.abs(unheard).max(1) > 1e-9 * np.abs(seen).max(1))
        return cls(unknown, heard, awaited) if awaited.any() else None

    def take(self, model: Model, K: Array, x: Array, z: Array) -> "tuple[Array, Waiting | None]":
        """Correct x to fit the awaited components of z, and leave what the others have set."""
        H, read = model.H, ~np.isnan(z)
        new, knows = read & self.awaited, self.heard.any() or not self.unknown.all()
        with np.errstate(all="ignore"):
            x = x * knows
            x += first_gain(model, self.unknown, new | self.heard) @ np.where(new, z - H @ x, 0.0)
            if knows:  # the gain takes what is left
                x += K @ np.where(read, z - H @ x, 0.0)
            return x, self.of(model, self.unknown, self.heard | new)
