"""Name the cheapest form of one independent block, from its matrices alone."""

import re
from typing import Literal, NamedTuple

import numpy as np

from kalmite._blocks import Indices
from kalmite._model import Model
from kalmite._simple.gains import scalar_gain, tracker_gains
from kalmite._steady import NoSteadyState, natural_units
from kalmite._types import Array

Kind = Literal[
    "pass-through",
    "dead-reckoning",
    "running-mean",
    "moving-average",
    "complementary",
    "scalar-steady-state",
    "alpha-beta",
    "alpha-beta-gamma",
    "constant-gain",
    "decoupled",
    "general",
]


class Chain(NamedTuple):
    """A position that one sensor reads, and its rates."""

    order: list[int]  # the states that are position, velocity and maybe acceleration
    dt: float
    h: float
    rates: Array  # turns the model's x into the position and its derivatives in time

    def gains(self, K: Array) -> list[float]:
        """Alpha, beta and maybe gamma."""
        return list(map(float, self.rates @ K[:, 0] * self.h * self.dt ** np.arange(len(K))))


class Form(NamedTuple):
    kind: Kind
    reason: str
    K: Array | None = None  # if the gain is fixed
    chain: Chain | None = None  # for the alpha-beta kinds

    @property
    def is_exact(self) -> bool:
        """Whether it is the full filter, from the first step."""
        return self.kind in ("pass-through", "dead-reckoning", "running-mean", "general")


_SETTLES = "The noise never changes, so the gain settles to"


def recognise(model: Model, states: Indices) -> Form:
    """The form of a model that does not split. `states` is where it lies in its user's model."""
    m, n = model.H.shape
    if not model.H.any():
        reason = "No sensor sees the state, so all that is left is to predict."
        return Form("dead-reckoning", reason, np.zeros((n, m)))
    if not model.R.any() and (inverse := _inverse(model)) is not None:
        reason = (
            "The measurements have no noise (R = 0) and fix the whole state, so a prediction has "
            "nothing to add."
        )
        return Form("pass-through", reason, inverse)
    if not model.Q.any() and model.P0 is not None and not model.P0.any():
        reason = (
            "The start is known exactly (P0 = 0) and there is no process noise (Q = 0), so a "
            "measurement has nothing to add."
        )
        return Form("dead-reckoning", reason, np.zeros((n, m)))
    if m == n == 1 and model.F.item() == 1 and not model.Q.any():
        reason = (
            "One state never drifts (F = 1, Q = 0), so every measurement counts alike, and the "
            "gain is one over their number."
        )
        if model.P0 is not None and np.isfinite(model.P0.item()):
            reason += " The start counts as so many earlier measurements."
        return Form("running-mean", reason)

    chain = _chain(model)
    try:
        K = _steady_gain(model, chain)
    except NoSteadyState as error:
        why = re.sub(r"(?<=x\[)\d+", lambda index: str(states[int(index[0])]), str(error))
        return Form("general", f"There is {why}.{_consolation(model, chain)}")
    if chain is not None:
        return _tracker(chain, K)
    if m == n == 1:
        return _scalar(model, K)
    reason = f"{_SETTLES} one matrix, and there is no need to carry P."
    return Form("constant-gain", reason, K)


def _steady_gain(model: Model, chain: Chain | None) -> Array:
    K = model.steady_state().K
    if K.size == 1:
        return np.array([[scalar_gain(*(M.item() for M in (model.Q, model.R, model.F, model.H)))]])
    exact = None if chain is None else _kalata_gain(model, chain)
    return K if exact is None else exact


def _scalar(model: Model, K: Array) -> Form:
    if model.F.item() != 1:
        reason = f"There is one state and one sensor. {_SETTLES} one number."
        return Form("scalar-steady-state", reason, K)
    if model.B is not None and model.B.any():
        reason = (
            f"One state follows a control, and drifts (F = 1, Q > 0). {_SETTLES} one number: the "
            "control gives the quick changes, and the measurements take out the drift."
        )
        return Form("complementary", reason, K)
    reason = (
        f"One state drifts at random (F = 1, Q > 0). {_SETTLES} one number, and old measurements "
        "fade by the same share at every step."
    )
    return Form("moving-average", reason, K)


def _tracker(chain: Chain, K: Array) -> Form:
    if len(K) == 2:
        reason = f"One sensor reads a position, which a velocity moves. {_SETTLES} two numbers."
        return Form("alpha-beta", reason, K, chain)
    reason = (
        "One sensor reads a position, which a velocity and an acceleration move. "
        f"{_SETTLES} three numbers."
    )
    return Form("alpha-beta-gamma", reason, K, chain)


def _kalata_gain(model: Model, chain: Chain) -> Array | None:
    """K in closed form if Q is one acceleration a step.

    That Q is singular, and with a precise sensor its rounding alone would cost the gain digits.
    """
    n, dt = len(chain.order), chain.dt
    Q, G = chain.rates @ model.Q @ chain.rates.T, np.array([dt * dt / 2, dt, 1.0])[:n]
    q, r = Q[1, 1] / dt / dt, model.R.item() / chain.h / chain.h
    if not np.allclose(Q, q * np.outer(G, G), rtol=1e-14, atol=0):
        return None
    try:
        gains = tracker_gains(n, q, r, dt, discrete=True)
    except ValueError:
        return None
    return np.linalg.solve(chain.rates, gains / dt ** np.arange(n) / chain.h)[:, None].astype(float)


def _chain(model: Model) -> Chain | None:
    """The model as a chain of two or three states, in whatever order, sign and units it has."""
    m, n = model.H.shape
    if m != 1 or n not in (2, 3) or np.count_nonzero(model.H) != 1:
        return None
    N = model.F - np.eye(n)
    order = np.argsort(np.count_nonzero(N, axis=0) - np.count_nonzero(N, axis=1)).tolist()
    ordered = N[np.ix_(order, order)]
    if np.tril(ordered).any() or not ordered.diagonal(1).all() or not model.H[0, order[0]]:
        return None
    # A step adds v dt + a dt^2 / 2 to the position, and a dt^2 more than the step before it did.
    dt, first, second = abs(ordered[0, 1]), N[order[0]], N[order[0]] @ N
    rates = np.array([np.eye(n)[order[0]], (first - second / 2) / dt, second / dt / dt])[:n]
    rates[1, np.abs(first - second / 2) < 1e-15 * np.abs(first)] = 0.0
    return Chain(order, float(dt), float(model.H[0, order[0]]), rates)


def _inverse(model: Model) -> Array | None:
    m, n = model.H.shape
    if m != n:
        return None
    zeros = np.zeros((n, n))
    x, z = natural_units(zeros, model.H, zeros, zeros)
    H = model.H / z[:, None] * x
    return np.linalg.inv(H) * x[:, None] / z if np.linalg.matrix_rank(H) == n else None


def _consolation(model: Model, chain: Chain | None) -> str:
    """What a filter with no process noise is better known as."""
    if model.Q.any():
        return ""
    if chain is not None:
        curve = "line" if len(chain.order) == 2 else "parabola"
        return (
            f" As it stands, it fits one {curve} to all the measurements: the growing-memory "
            "filter."
        )
    if (np.eye(len(model.F)) == model.F).all():
        return " As it stands, it is recursive least squares."
    return ""
