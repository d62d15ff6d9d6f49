"""Random singular models, with their answers in decimal arithmetic of many digits.

A model is drawn in short decimals, so its ranks are exact, and so are the readings that it gives.
kalmite sees both rounded to doubles, as it would from a user.
"""

import decimal
import math
from decimal import Decimal
from typing import NamedTuple

import numpy as np

NOTHING = Decimal("1e-120")  # a variance under this is the decimal arithmetic's own rounding


class Case(NamedTuple):
    matrices: dict
    z: np.ndarray
    units: np.ndarray
    filtered: tuple
    smoothed: tuple
    log_likelihood: float

    def error(self, want, x, P):
        """The worst error: in x beside its size or deviation, and in P as a correlation."""
        std = np.maximum(np.sqrt(np.abs(np.diagonal(want[1], axis1=1, axis2=2))), self.units)
        size = np.maximum.accumulate(np.abs(self.smoothed[0] / self.units).max(1))
        in_x = np.abs(x - want[0]) / np.maximum(std, size[:, None] * self.units)
        in_P = np.abs(P - want[1]) / (std[:, :, None] * std[:, None, :])
        return np.max([in_x.max(), in_P.max()])


def decimals(integers, denominator=1):
    return np.asarray(integers).astype(object) / Decimal(int(denominator))


def solve(F, H, Q, R, P0, z, read):
    """The filter and the Bryson-Frazier smoother. The sensors' noises join the state, so that every
    reading is exact, and one with no variance is skipped."""
    m, n = H.shape
    H = np.hstack([H, decimals(np.eye(m, dtype=int))])
    x, P = decimals(np.zeros(n + m, int)), decimals(np.zeros((n + m, n + m), int))
    P[:n, :n], rows, total = P0, [], 0.0
    for values, mask in zip(z, read, strict=True):
        moved = F @ x[:n], F @ P[:n, :n] @ F.T + Q
        x, P, updates = 0 * x, 0 * P, []
        (x[:n], P[:n, :n]), P[n:, n:] = moved, R
        for h, value in zip(H[mask], values[mask], strict=True):
            Ph, y = P @ h, value - h @ x
            if (s := h @ Ph) > NOTHING:
                gain = Ph / s
                x, P = x + gain * y, P - np.outer(gain, Ph)
                total -= (float(y * y / s) + math.log(2 * math.pi * float(s))) / 2
                updates.append((h, gain, y, s))
        P = (P + P.T) / Decimal(2)
        rows.append((x[:n], P[:n, :n], updates))
    r, N, smoothed = 0 * x, 0 * P, []
    for x, P, updates in rows[::-1]:
        smoothed.insert(0, (x + P @ r[:n], P - P @ N[:n, :n] @ P))
        for h, gain, y, s in updates[::-1]:
            r = r + h * (y / s - gain @ r)
            N = N - np.outer(N @ gain, h)
            N = N - np.outer(h, gain @ N - h / s)
        moved = F.T @ r[:n], F.T @ N[:n, :n] @ F
        r, N = 0 * r, 0 * N
        r[:n], N[:n, :n] = moved
    stacks = [
        tuple(np.array([row[k] for row in each], float) for k in (0, 1))
        for each in (rows, smoothed)
    ]
    return *stacks, total


def draw(seed, rows=10, vague=False, mixed=False, tenths=False, largest=5, sizes=None):
    """F, Q, R and P0 of any rank, with repeated sensors and gaps.

    Entries are halves, which doubles hold exactly, or `tenths`, which they do not.
    """
    rng = np.random.default_rng(seed)
    n, m = sizes or (rng.integers(2, largest + 1), rng.integers(1, 4))
    denominator, density = 10 if tenths else 2, rng.choice([0.4, 0.7, 1])

    def entries(*shape):
        whole = rng.integers(-denominator, denominator + 1, shape) * (rng.random(shape) < density)
        return decimals(whole, denominator)

    def noise(G):
        return G @ decimals(rng.integers(-16, 17, G.shape[1]), 8)

    with decimal.localcontext(decimal.Context(prec=200 + 5 * rows)):
        F, H = entries(n, n), 2 * entries(m, n)
        if rng.random() < 0.3:
            F[rng.integers(n)] = F[rng.integers(n)] * entries(1)
        if rng.random() < 0.15:
            F = decimals(np.eye(n, dtype=int))
        while rows > 20 and np.abs(np.linalg.eigvals(F.astype(float))).max() > 1.01:
            F = F / 2
        if m > 1 and rng.random() < 0.3:
            H[-1] = entries(m - 1) @ H[:-1]
        G, C, L = entries(n, rng.integers(n + 1)), entries(m, rng.integers(m)), entries(n, n)
        if rng.random() < 0.6:
            C = np.diag(decimals((rng.random(m) < 0.3).astype(int)))
        L = 2 * L if rng.random() < 0.5 else np.diag(decimals(rng.integers(1, 4, n)))
        start, z = decimals(rng.integers(-16, 17, n), 8), []
        if vague:
            wide = np.where(rng.random(n) < 0.7, 10 ** rng.integers(3, 7), 1).astype(object)
            L, start = wide[:, None] * L, start / wide.max()
        x = L @ start
        for _ in range(rows):
            x = F @ x + noise(G)
            z.append(H @ x + noise(C))
        read = rng.random((rows, m)) >= rng.choice([0, 0.15, 0.4])
        units = (Decimal(10) ** decimals(mixed * rng.integers(-9, 10, size)) for size in (n, m))
        return solved(F, H, G, C, L, z, read, *units)


def solved(F, H, G, C, L, z, read, a, b):
    """The case with Q = G G', R = C C' and P0 = L L', in units a for states and b for sensors."""
    G, L, C, z = a[:, None] * G, a[:, None] * L, b[:, None] * C, b * np.array(z)
    matrices = {"F": a[:, None] * F / a, "H": b[:, None] * H / a}
    matrices |= {"Q": G @ G.T, "R": C @ C.T, "P0": L @ L.T}
    answers = solve(**matrices, z=z, read=read)
    rounded = {name: matrix.astype(float) for name, matrix in matrices.items()}
    return Case(rounded, np.where(read, z.astype(float), np.nan), a.astype(float), *answers)


def read_exactly(rng, F, G, L, start, units, rows, gaps):
    """The case in which one exact sensor reads the first state."""
    H, x, z = decimals(np.eye(1, len(F), dtype=int)), start, []
    for _ in range(rows):
        x = F @ x + G @ decimals(rng.integers(-2000, 2001, G.shape[1]), 1000)
        z.append(H @ x)
    one, read = decimals([1]), rng.random((rows, 1)) >= gaps
    case = solved(F, H, G, 0 * one[None], L, z, read, one.repeat(len(F)), one)
    return case._replace(units=np.array(units, float))


def arma(seed, rows=2000):
    """ARMA(p, q) with p and q up to 3, and with the moving average's roots on either side of 1."""
    rng = np.random.default_rng(seed)
    p, q = rng.integers(0, 4), rng.integers(1, 4)
    n = max(p, q + 1)
    with decimal.localcontext(decimal.Context(prec=150)):
        F, G = decimals(np.eye(n, k=1, dtype=int)), decimals(np.zeros((n, 1), int))
        F[:p, 0] = -decimals(np.atleast_1d(np.poly(rng.integers(-9, 10, p)))[1:].astype(int))
        G[: q + 1, 0] = decimals(np.poly(rng.integers(-13, 14, q)).astype(int))
        tens = Decimal(10) ** decimals(np.arange(n))
        F[:, 0], G[:, 0] = F[:, 0] / tens / 10, G[:, 0] / tens
        L = decimals(np.eye(n, dtype=int) * rng.choice([1, 1000]))
        return read_exactly(rng, F, G, L, G[:, 0], np.ones(n), rows, rng.choice([0, 0, 0.01]))


def kinematic(seed, rows=30):
    """A position and up to three of its rates, over short steps, after a prior of up to 1e12."""
    rng = np.random.default_rng(seed)
    n, dt = int(rng.integers(2, 5)), Decimal(10) ** -int(rng.integers(4))
    with decimal.localcontext(decimal.Context(prec=250)):
        terms = np.array([dt**k / math.factorial(k) for k in range(n)])
        F = np.array([[terms[j - i] * (j >= i) for j in range(n)] for i in range(n)])
        size = Decimal(10) ** -int(rng.integers(4))
        shapes = [terms[::-1, None], decimals(np.eye(n, dtype=int))[:, -1:], F * terms[::-1, None]]
        G = size * shapes[rng.integers(3)]
        L = decimals(np.eye(n, dtype=int) * 10 ** rng.choice([0, 3, 6]))
        start = size * decimals(rng.integers(-9, 10, n), 10)
        return read_exactly(rng, F, G, L, start, size * terms[::-1], rows, rng.choice([0, 0.2]))


def mixed_sensors(seed, rows=8):
    """Random walks near 1000, and sensors that are mixtures of others, noise and all. The noises
    differ a thousandfold, and the readings of some mixtures cancel to zero."""
    rng = np.random.default_rng(seed)
    n, count = rng.integers(2, 5), rng.integers(1, 4)
    with decimal.localcontext(decimal.Context(prec=200)):
        one = decimals(np.eye(n, dtype=int))
        H = rng.permutation(np.vstack([one, decimals(rng.integers(-1, 2, (count, n)))]))
        sizes = decimals(rng.integers(10, 100, n)) / 10 ** rng.integers(4, size=n).astype(object)
        z = decimals(10_000 + rng.integers(-1, 2, (rows, n)).cumsum(0), 10) @ H.T
        read = rng.random(z.shape) >= rng.choice([0, 0.2])
        units = decimals(np.ones(n, int)), decimals(np.ones(len(H), int))
        return solved(one, H, one, H * sizes, 1000 * one, z, read, *units)


def arima(seed, rows=14):
    """ARIMA in levels, with the last row's differences among the states, and a prior of 1e60."""
    rng = np.random.default_rng(seed)
    d, q = rng.integers(1, 3), rng.integers(1, 3)
    n = d + q + 1
    F = np.eye(n, k=1)
    F[:d, : d + 1], F[d, d] = np.triu(np.ones((d, d + 1))), 0
    with decimal.localcontext(decimal.Context(prec=250)):
        F, one = decimals(F.astype(int)), decimals(np.eye(n, dtype=int))
        F[d, d] = Decimal(int(rng.integers(-9, 10))) / 10
        G = decimals([0] * d + [100, *rng.integers(20, 90, q)], 100)[:, None] * Decimal("1.7")
        z = decimals(rng.integers(-99, 100, (rows, 1)).cumsum(0), 10)
        read = rng.random(z.shape) >= rng.choice([0, 0.15])
        H, unit = F[:1], decimals([1])
        return solved(F, H, G, 0 * unit[None], 10**30 * one, z, read, unit.repeat(n), unit)
