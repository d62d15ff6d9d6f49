"""The filter and the smoother from a prior so wide that it stands for none, in 300 digits."""

from decimal import Decimal, localcontext
from typing import NamedTuple

import numpy as np

HUGE = 1e100


class Answer(NamedTuple):
    """Each is (filtered, smoothed), by row. What the prior still dominates reads inf."""

    x: np.ndarray
    P: np.ndarray
    z_mean: np.ndarray
    z_std: np.ndarray
    log_likelihood: float


def exact(array):
    return np.vectorize(Decimal, otypes=[object])(np.asarray(array, float))


def solve(model, z, H=None):
    """For a diagonal R. H is (rows, m, n), or None for the model's."""
    n, z = len(model.F), np.reshape(z, (len(z), -1))
    H = np.broadcast_to(model.H if H is None else H, (*z.shape, n))
    P0 = np.diag(np.full(n, np.inf)) if model.P0 is None else model.P0
    with localcontext() as context:
        context.prec = 300
        F, Q, x, P = map(exact, (model.F, model.Q, model.x0, np.minimum(P0, HUGE)))
        total, beliefs, updates = 0.0, [], []
        for row, readings in enumerate(z):
            if row or model.P0 is not None:
                x, P = F @ x, F @ P @ F.T + Q
            updates.append([])
            for i in np.flatnonzero(~np.isnan(readings)):
                h = exact(H[row, i])
                y, Ph = Decimal(readings[i]) - h @ x, P @ h
                s = h @ Ph + Decimal(model.R[i, i])
                if s > 1e-150:
                    x, P = x + Ph * (y / s), P - np.outer(Ph, Ph / s)
                    updates[-1].append((h, Ph / s, y, s))
                    total -= (np.log(2 * np.pi * float(s)) + float(y * y / s)) / 2
            beliefs.append((x, P))

        smoothed, r, N = [], exact(np.zeros(n)), exact(np.zeros((n, n)))
        for (x, P), taken in zip(beliefs[::-1], updates[::-1], strict=True):
            smoothed.append((x + P @ r, P - P @ N @ P))
            for h, gain, y, s in taken[::-1]:
                Nk = N @ gain
                r = r + h * (y / s - gain @ r)
                N = N - np.outer(h, Nk) - np.outer(Nk, h) + np.outer(h, h * (gain @ Nk + 1 / s))
            first = N
            r, N = F.T @ r, F.T @ N @ F
        shrunk = np.diag(first if model.P0 is None else N)[np.isinf(np.diag(P0))]
        total += round(HUGE * float(shrunk.sum())) * np.log(2 * np.pi * HUGE) / 2

        passes = [
            [(x, P, h @ x, (h @ P * h).sum(1)) for (x, P), h in zip(each, exact(H), strict=True)]
            for each in (beliefs, smoothed[::-1])
        ]
    x, P, z_mean, spread = (
        np.array([[row[k] for row in each] for each in passes], float) for k in range(4)
    )
    z_std = np.sqrt(np.abs(spread) + np.diag(model.R))
    P[np.abs(P) > HUGE**0.5] *= np.inf
    z_std[z_std > HUGE**0.25] = np.inf
    return Answer(x, P, z_mean, z_std, total)
