"""The exact Student-t update, by brute force on the density itself. It shares nothing with the
filter, which sums Gaussians."""

import numpy as np
from scipy.special import betaln, logsumexp


def log_student(error, log_scale, dof):
    with np.errstate(divide="ignore"):
        tails = np.logaddexp(0, 2 * (np.log(np.abs(error)) - log_scale) - np.log(dof))
    return -betaln(dof / 2, 0.5) - 0.5 * np.log(dof) - log_scale - (dof + 1) / 2 * tails


def _nodes(edges):
    """Gauss-Legendre nodes between the edges, and the logarithms of their weights."""
    edges = np.unique(edges)
    places, weights = np.polynomial.legendre.leggauss(6)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + places)).ravel(), np.log(half * weights).ravel()


def update(x, P, z, h, r, dof, index=None):
    """x, P and the log-likelihood after one reading."""
    G = np.array([h] if index is None else [h, np.eye(len(x))[index]], dtype=float)
    mean, C = G @ x, G @ P @ G.T
    std = np.sqrt(np.diag(C))
    near = np.geomspace(1e-9 * min(std[0], np.sqrt(r)), 14 * std[0] + abs(z - mean[0]), 100)
    around = mean[0] + std[0] * np.linspace(-14, 14, 57)
    s, log_weight = _nodes(np.r_[around, z - near, z + near, np.linspace(mean[0], z, 60)])
    points, log_scale = s[None], 0.5 * np.log(r)
    if index is not None:
        wide = mean[1] + std[1] * np.linspace(-9, 60, 93)
        logs, more = _nodes(np.r_[wide, np.clip(np.arange(-12, 20, 0.5), wide[0], wide[-1])])
        points = np.array([np.repeat(s, len(logs)), np.tile(logs, len(s))])
        log_weight, log_scale = np.add.outer(log_weight, more).ravel(), log_scale + points[1]
    offsets = points - mean[:, None]
    log_weight += log_student(z - points[0], log_scale, dof)
    log_weight -= 0.5 * (offsets * (np.linalg.inv(C) @ offsets)).sum(0)
    total = logsumexp(log_weight)
    weights = np.exp(log_weight - total)
    shift = offsets @ weights
    centred = offsets - shift[:, None]
    K = P @ G.T @ np.linalg.inv(C)
    rest = np.eye(len(x)) - K @ G
    P = rest @ P @ rest.T + K @ (weights * centred @ centred.T) @ K.T
    return x + K @ shift, P, total - 0.5 * np.linalg.slogdet(2 * np.pi * C)[1]
