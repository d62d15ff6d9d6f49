"""The filter and the smoother in 150-digit arithmetic, for cases where float64 formulas fail."""

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.dps = 150

# Stands for an infinite variance, and its reciprocal for a zero one that has to be inverted.
HUGE = mp.mpf(10) ** 45


def matrix(array):
    return mp.matrix(np.asarray(array, dtype=float).tolist())


def floats(value):
    return np.array(value.tolist(), dtype=float)


def _forward(model, readings):
    """Each row's prior and posterior. Without P0, the first predict is skipped."""
    F, Q, x = matrix(model.F), matrix(model.Q), matrix(model.x0)
    P0 = np.diag(np.full(len(model.F), np.inf)) if model.P0 is None else model.P0
    P = matrix(np.nan_to_num(P0, posinf=0)) + HUGE * matrix(np.isinf(P0))
    for row, z in enumerate(readings):
        if row or model.P0 is not None:
            x, P = F * x, F * P * F.T + Q
        prior, read = (x, P), ~np.isnan(z)
        if read.any():
            H, R = matrix(model.H[read]), matrix(model.R[np.ix_(read, read)])
            K = P * H.T * (H * P * H.T + R) ** -1
            x, P = x + K * (matrix(z[read]) - H * x), P - K * H * P
            P = (P + P.T) / 2
        yield prior, (x, P)


def _stacked(beliefs):
    return np.array([floats(x)[:, 0] for x, _ in beliefs]), np.array(
        [floats(P) for _, P in beliefs]
    )


def filtered(model, readings):
    """x and P after each row."""
    return _stacked([posterior for _, posterior in _forward(model, readings)])


def smoothed(model, readings):
    """x and P at each row given all rows, by Rauch, Tung and Striebel."""
    rows, F = list(_forward(model, readings)), matrix(model.F)
    beliefs = [rows[-1][1]]
    for (_, (x, P)), ((x_prior, P_prior), _) in zip(rows[-2::-1], rows[:0:-1], strict=True):
        C = P * F.T * (P_prior + mp.eye(F.rows) / HUGE**1.5) ** -1
        x_next, P_next = beliefs[-1]
        beliefs.append((x + C * (x_next - x_prior), P + C * (P_next - P_prior) * C.T))
    return _stacked(beliefs[::-1])


def digits(x, P, true_x, true_P):
    """Correct digits of the worst entry: P as a correlation, x beside its size or deviation."""
    std = np.sqrt(np.abs(np.diagonal(true_P, axis1=-2, axis2=-1)))
    errors = (
        np.abs(P - true_P) / (std[..., None] * std[..., None, :]),
        np.abs(x - true_x) / np.maximum(std, np.abs(true_x)),
    )
    return -np.log10(np.max([errors[0].max(), errors[1].max(), 1e-17]))
