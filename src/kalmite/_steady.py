"""The gain and covariances that a filter settles to: the Riccati equation's stabilising solution.

Doubling finds a gain that is stable, if need be with more noise than the model has.
Newton's method (Hewer, 1971) then makes it optimal. Its steps only add variances up, so they keep
their digits where R is singular or the gain is tiny.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kalmite._blocks import Indices, find_blocks
from kalmite._model import Model
from kalmite._types import Array, Mask

_DOUBLINGS = 45  # an error that outlives 2^45 steps counts as one that never fades
_FADED = 1e-12
_SLOW = 1e-2  # a margin below this may still be shrinking towards zero
_NEWTON_STEPS = 200
_OVERFLOW = "overflow: the steady state lies past the range of float64"


class SteadyState(NamedTuple):
    """What a filter settles to, when no component is missing.

    Attributes
    ----------
    K : (n, m)
        The gain.
    P, P_prior : (n, n)
        The covariance after an update, and after a predict.
    S : (m, m)
        The covariance of the innovation.
    radius : float
        The spectral radius of ``F (I - K H)``: the share of an old error that outlives a step.
    """

    K: Array
    P: Array
    P_prior: Array
    S: Array
    radius: float


class NoSteadyState(ValueError):
    """The filter of a model never settles to a gain that corrects its errors."""


def steady_state(model: Model) -> SteadyState:
    """Solve each independent block of a model, or raise a ValueError that says why not."""
    m, n = model.H.shape
    K, P, P_prior, radius = np.zeros((n, m)), np.zeros((n, n)), np.zeros((n, n)), 0.0
    solved = {}  # the axes of a tracker are often alike
    with np.errstate(all="ignore"):
        for states, components in find_blocks(model, start=False):
            rows, columns = states[:, None], components[:, None]
            F, Q = model.F[rows, states], model.Q[rows, states]
            H, R = model.H[columns, states], model.R[columns, components]
            key = F.tobytes(), H.tobytes(), Q.tobytes(), R.tobytes()
            if key not in solved:
                solved[key] = _solve(F, H, Q, R, states)
            K[rows, components], P[rows, states], P_prior[rows, states], slowest = solved[key]
            radius = max(radius, slowest)
        S = _symmetric(model.H @ P_prior @ model.H.T + model.R)
    for matrix in (K, P, P_prior, S):
        if not np.isfinite(matrix).all():
            raise ValueError(_OVERFLOW)
        matrix.flags.writeable = False
    return SteadyState(K, P, P_prior, S, radius)


def _solve(
    F: Array, H: Array, Q: Array, R: Array, states: Indices
) -> tuple[Array, Array, Array, float]:
    """K, P, P_prior and the radius of one block, worked in units of its own."""
    x, z = natural_units(F, H, Q, R)
    F, H = F / x[:, None] * x, H / z[:, None] * x
    Q, R = Q / x[:, None] / x, R / z[:, None] / z

    K, rough = _stable_gain(F, H, Q, R, states)
    known = _known_in_the_end(F, Q, R, states)
    K, P_prior, radius = _newton(F, H, Q, R, K, rough.diagonal(), states)
    K[known] = P_prior[known] = P_prior[:, known] = 0.0
    L = np.eye(len(F)) - K @ H
    P = _symmetric(L @ P_prior @ L.T + K @ R @ K.T)
    return K * x[:, None] / z, P * x[:, None] * x, P_prior * x[:, None] * x, radius


def natural_units(F: Array, H: Array, Q: Array, R: Array) -> tuple[Array, Array]:
    """Powers of two for each state and component, in which the model's entries are nearest to 1."""
    n, size = len(F), len(F) + len(H)
    entries = np.zeros((size + 1, size + 1))  # the last column is the noise, whose unit is 1
    entries[:n, :n], entries[n:size, :n] = F, H
    entries[:n, size], entries[n:size, size] = np.sqrt(Q.diagonal()), np.sqrt(R.diagonal())
    present = entries != 0
    logs = np.log2(np.abs(entries), out=np.zeros_like(entries), where=present)
    # Least squares on log |entry[i, j]| = unit[i] - unit[j]. With no noise, a tiny pull anchors it.
    links = 1.0 * present + present.T
    normal = np.diag(links.sum(1) + 1e-9) - links
    powers = np.linalg.solve(normal[:size, :size], (logs.sum(1) - logs.sum(0))[:size])
    units = np.exp2(powers.round().clip(-1000, 1000))
    return units[:n], units[n:]


def _stable_gain(F: Array, H: Array, Q: Array, R: Array, states: Indices) -> tuple[Array, Array]:
    """A gain under which every error fades, and the predicted covariance that it came from."""
    for noise, sensor in _stand_ins(Q, R):
        P, growing = _double(F, H, noise, sensor)
        if not growing.any() and (P.diagonal() > 0).all():
            K = best_gain(H, sensor, P, np.zeros(H.T.shape))
            if _margin(F, H, K) > _FADED:
                return K, P
    raise NoSteadyState(
        f"no steady state: the measurements never reveal an error in {_names(states, growing)} "
        "that F does not shrink, so the filter cannot correct it. Add a sensor that sees it"
    )


def _stand_ins(Q: Array, R: Array) -> Iterator[tuple[Array, Array]]:
    """Noises to try, from the nearest to the true ones to the safest."""
    if Q.diagonal().all() and R.diagonal().all():
        yield Q, R
    yield _padded(Q), _padded(R)
    yield np.eye(len(Q)), np.eye(len(R))


def _padded(C: Array) -> Array:
    """A covariance with a little more noise on every component."""
    return C + np.diag(1e-6 * np.where(C.diagonal() > 0, C.diagonal(), 1.0))


def _double(F: Array, H: Array, Q: Array, R: Array) -> tuple[Array, Mask]:
    """The predicted covariance after 1, 2, 4, ... steps, and the states where it still grows."""
    n = len(F)
    identity, A, P, growth = np.eye(n), F.T, Q, Q
    try:
        G = H.T @ np.linalg.solve(R, H)
        for _ in range(_DOUBLINGS):
            W = np.linalg.inv(identity + G @ P)
            AW, step = A @ W, A.T @ P @ W @ A
            if not np.isfinite(step).all():
                break
            A, G, P, growth = AW @ A, G + AW @ G @ A.T, P + step, step
            if np.abs(A).max() < 1e-6:
                return _symmetric(P), np.zeros(n, bool)
    except np.linalg.LinAlgError:
        pass
    shares = growth.diagonal() / P.diagonal()
    return P, ~(shares < 1e-3 * shares.max())


def _known_in_the_end(F: Array, Q: Array, R: Array, states: Indices) -> Mask:
    """The states that no noise reaches, if they fade. If they persist, there is no steady state."""
    quiet: Mask = (Q.diagonal() == 0) & R.diagonal().all()
    while (reached := quiet & F[:, ~quiet].any(1)).any():
        quiet &= ~reached
    if quiet.any():
        sizes = np.abs(np.linalg.eigvals(F[quiet][:, quiet]))
        if (np.abs(sizes - 1) < _FADED).any():
            raise NoSteadyState(
                f"no steady state: no noise drives {_names(states, quiet)}, and F does not shrink "
                "an error there, so the gain goes on falling towards zero. Add some variance to Q"
            )
        quiet &= sizes.max() < 1
    return quiet


def _newton(
    F: Array, H: Array, Q: Array, R: Array, K: Array, rough: Array, states: Indices
) -> tuple[Array, Array, float]:
    """Find the covariance that a gain leads to, then the best gain for that, until both rest."""
    before, last_change = rough, np.inf
    for _ in range(_NEWTON_STEPS):
        FK = F @ K
        P = _accumulate(F - np.eye(len(F)) - FK @ H, FK @ R @ FK.T + Q)
        if P is None:
            break
        used, K = K, best_gain(H, R, P, K)
        # A variance that is truly zero comes out as rounding noise, and never rests.
        change = (np.abs(P.diagonal() - before) / (P.diagonal() + 1e-16 * rough)).max()
        if change < 1e-9 or last_change <= change < 1e-3:
            margin = _margin(F, H, K)
            if margin < _SLOW and _rests_on_rounding(F, H, Q, K):
                break
            if margin >= _SLOW or abs(margin - _margin(F, H, used)) < 0.01 * margin:
                return K, P, max(1 - margin, 0.0)
        before, last_change = P.diagonal(), change
    raise NoSteadyState(
        f"no steady state: the gain for {_names(states, np.ones(len(F), bool))} creeps towards one "
        "under which errors never fade, because Q and R leave some combination without noise. Add "
        "some variance to their diagonals"
    )


def _rests_on_rounding(F: Array, H: Array, Q: Array, K: Array) -> bool:
    """Whether the slowest error is a mode of F whose only noise is the rounding of a singular Q."""
    values, vectors = np.linalg.eig((F - F @ K @ H).T)
    slowest = np.abs(values).argmax()
    w = vectors[:, slowest]
    cancels = abs(w.conj() @ Q @ w) < 1e-14 * (np.abs(w) @ np.abs(Q) @ np.abs(w))
    return bool(cancels and np.abs(np.linalg.eigvals(F) - values[slowest]).min() < 1e-5)


def _accumulate(E: Array, C: Array) -> Array | None:
    """C + A C A' + A^2 C A'^2 + ... for A = I + E, or None if A's powers do not fade.

    Carrying E keeps the digits of slow modes, which 1 + E would round away.
    """
    identity = np.eye(len(E))
    for _ in range(_DOUBLINGS):
        A = identity + E
        if np.abs(A).max() < _FADED:
            return _symmetric(C)
        C, E = C + A @ C @ A.T, E + E + E @ E
    return None


def best_gain(H: Array, R: Array, P: Array, K: Array) -> Array:
    """P H' S^-1. Where S is singular every gain is as good, so K's is kept."""
    if not len(H):
        return K
    PH = P @ H.T
    S = H @ PH + R
    V = whitener(S)
    if V.shape == S.shape:
        K = PH @ V @ V.T
    refined: Array = K + (PH - K @ S) @ V @ V.T
    return refined


def whitener(S: Array) -> Array:
    """V with V' S V = I, and as many columns as the covariance S has rank."""
    if not np.isfinite(S).all():
        raise ValueError(_OVERFLOW)
    std = np.sqrt(np.where(S.diagonal() > 0, S.diagonal(), np.inf))
    values, vectors = np.linalg.eigh(S / std / std[:, None])
    kept = values > 1e-15 * len(S)
    V: Array = vectors[:, kept] / std[:, None] / np.sqrt(values[kept])
    return V


def _margin(F: Array, H: Array, K: Array) -> float:
    """One less the spectral radius of F (I - K H)."""
    return float(1 - np.abs(np.linalg.eigvals(F - F @ K @ H)).max())


def _symmetric(C: Array) -> Array:
    mean: Array = 0.5 * C + 0.5 * C.T
    return mean


def _names(states: Indices, chosen: Mask) -> str:
    indices = states[chosen] if chosen.any() else states
    return ", ".join([f"x[{i}]" for i in indices[:6]] + ["..."] * (len(indices) > 6))
