"""The textbook Kalman filter in plain NumPy. It shares nothing with the kernels."""

from typing import NamedTuple

import numpy as np


class Update(NamedTuple):
    x: np.ndarray
    P: np.ndarray
    K: np.ndarray
    y: np.ndarray
    S: np.ndarray
    nis: float
    log_likelihood: float


def predict(x, P, F, Q, B=None, u=None):
    return F @ x + (0 if B is None else B @ u), F @ P @ F.T + Q


def update(x, P, z, H, R):
    """The block Joseph form on the components of z that are not NaN."""
    read = ~np.isnan(z)
    both = np.ix_(read, read)
    h, r = H[read], R[both]
    y, S = z[read] - h @ x, h @ P @ h.T + r
    K = np.linalg.solve(S, h @ P).T
    L = np.eye(len(x)) - K @ h
    nis = y @ np.linalg.solve(S, y)
    log_likelihood = -0.5 * (nis + np.linalg.slogdet(2 * np.pi * S)[1])
    full_K, full_y, full_S = np.zeros(H.T.shape), np.full(len(z), np.nan), np.full(R.shape, np.nan)
    full_K[:, read], full_y[read], full_S[both] = K, y, S
    return Update(x + K @ y, L @ P @ L.T + K @ r @ K.T, full_K, full_y, full_S, nis, log_likelihood)


def run(model, readings, controls=None):
    """Every update of a model that has a P0."""
    x, P, updates = model.x0, model.P0, []
    for row, z in enumerate(readings):
        x, P = predict(x, P, model.F, model.Q, model.B, None if controls is None else controls[row])
        updates.append(update(x, P, z, model.H, model.R))
        x, P = updates[-1][:2]
    return updates


def conditioned(model, readings, controls=None):
    """Smoothed x and P and the log-likelihood, by conditioning the joint Gaussian of all rows."""
    (rows, _), n = readings.shape, len(model.F)
    x, P = model.x0, model.P0
    mean, joint = np.zeros((rows, n)), np.zeros((rows, n, rows, n))
    for row in range(rows):
        x, P = predict(x, P, model.F, model.Q, model.B, None if controls is None else controls[row])
        mean[row], joint[row, :, row] = x, P
        for earlier in range(row):
            joint[row, :, earlier] = model.F @ joint[row - 1, :, earlier]
            joint[earlier, :, row] = joint[row, :, earlier].T
    H, R = np.kron(np.eye(rows), model.H), np.kron(np.eye(rows), model.R)
    found = update(mean.ravel(), joint.reshape(rows * n, -1), readings.ravel(), H, R)
    P = found.P.reshape(rows, n, rows, n)[range(rows), :, range(rows)]
    return found.x.reshape(rows, n), P, found.log_likelihood
