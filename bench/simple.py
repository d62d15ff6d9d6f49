"""The simple forms beside plain Python classes, scipy.signal.lfilter, pandas and Numba."""

import harness  # first: it sets up NumPy's BLAS

# isort: split
import sys
from functools import partial

import numba
import numpy as np
import pandas as pd
import scipy.signal

import kalmite as km

GAIN, ALPHA, BETA, GAMMA, DT, Q, R = 0.1, 0.4, 0.1, 0.01, 0.1, 0.01, 1.0
# Lets LLVM fuse and reorder, but not assume that there is no NaN.
jit = numba.njit(fastmath={"contract", "reassoc", "arcp", "nsz"}, error_model="numpy")


class Exponential:
    def __init__(self):
        self.gain, self.x = GAIN, 0.0

    def step(self, z):
        self.x += self.gain * (z - self.x)
        return self.x


class Scalar:
    def __init__(self):
        self.q, self.r, self.x, self.P = Q, R, 0.0, 1.0

    def step(self, z):
        P = self.P + self.q
        K = P / (P + self.r)
        self.x += K * (z - self.x)
        self.P = (1.0 - K) * P
        return self.x


class AlphaBeta:
    def __init__(self):
        self.alpha, self.beta, self.dt, self.x, self.v = ALPHA, BETA, DT, 0.0, 0.0

    def step(self, z):
        x = self.x + self.v * self.dt
        y = z - x
        self.x = x + self.alpha * y
        self.v += self.beta * y / self.dt
        return self.x


class AlphaBetaGamma(AlphaBeta):
    def __init__(self):
        super().__init__()
        self.gamma, self.a = GAMMA, 0.0

    def step(self, z):
        dt = self.dt
        x = self.x + (self.v + 0.5 * self.a * dt) * dt
        y = z - x
        self.x = x + self.alpha * y
        self.v += self.a * dt + self.beta * y / dt
        self.a += self.gamma * y / (dt * dt)
        return self.x


class Steady:
    def __init__(self, model, K):
        self.F, self.H, self.K, self.x = model.F, model.H, K, model.x0

    def step(self, z):
        x = self.F @ self.x
        self.x = x + self.K @ (z - self.H @ x)
        return self.x


@jit
def exponential_loop(z, gain):
    out, x = np.empty(len(z)), 0.0
    for k in range(len(z)):
        if z[k] == z[k]:
            x = (1 - gain) * x + gain * z[k]
        out[k] = x
    return out


@jit
def scalar_loop(z, q, r):
    out, x, P = np.empty(len(z)), 0.0, 1.0
    for k in range(len(z)):
        P += q
        if z[k] == z[k]:
            K = P / (P + r)
            x, P = x + K * (z[k] - x), K * r
        out[k] = x
    return out


@jit
def alpha_beta_loop(z, alpha, beta, dt):
    out, x, v = np.empty(len(z)), 0.0, 0.0
    for k in range(len(z)):
        x += dt * v
        if z[k] == z[k]:
            y = z[k] - x
            x, v = x + alpha * y, v + beta / dt * y
        out[k] = x
    return out


@jit
def alpha_beta_gamma_loop(z, alpha, beta, gamma, dt):
    out, x, v, a = np.empty(len(z)), 0.0, 0.0, 0.0
    for k in range(len(z)):
        x, v = x + dt * v + dt * dt / 2 * a, v + dt * a
        if z[k] == z[k]:
            y = z[k] - x
            x, v, a = x + alpha * y, v + beta / dt * y, a + gamma / dt**2 * y
        out[k] = x
    return out


@jit
def steady_loop(z, F, H, K):
    m, n = H.shape
    out, x, prior = np.empty((len(z), n)), np.zeros(n), np.zeros(n)
    for k in range(len(z)):
        for i in range(n):
            total = 0.0
            for j in range(n):
                total += F[i, j] * x[j]
            prior[i] = total
        for i in range(n):
            x[i] = prior[i]
        for j in range(m):
            y = z[k, j]
            if y == y:
                for i in range(n):
                    y -= H[j, i] * prior[i]
                for i in range(n):
                    x[i] += K[i, j] * y
        for i in range(n):
            out[k, i] = x[i]
    return out


def transfer(*gains):
    """lfilter's coefficients for a tracker's position."""
    n = len(gains)
    F = np.array([[1, 1, 0.5], [0, 1, 1], [0, 0, 1]])[:n, :n]
    A = F - np.outer(gains, F[0])
    b, a = scipy.signal.ss2tf(A, np.array(gains)[:, None], A[:1], gains[0])
    return b[0, :n], a


# Ours, the plain class, the Numba loop and its arguments, and the gains for lfilter.
FORMS = {
    "exponential": (
        partial(km.ExponentialFilter, GAIN, 0.0), Exponential, exponential_loop, (GAIN,), (GAIN,)
    ),
    "scalar Kalman": (
        partial(km.ScalarKalmanFilter, Q, R, 0.0, 1.0), Scalar, scalar_loop, (Q, R), None
    ),
    "alpha-beta": (
        partial(km.AlphaBetaFilter, ALPHA, BETA, DT, 0.0),
        AlphaBeta, alpha_beta_loop, (ALPHA, BETA, DT), (ALPHA, BETA),
    ),
    "alpha-beta-gamma": (
        partial(km.AlphaBetaGammaFilter, ALPHA, BETA, GAMMA, DT, 0.0),
        AlphaBetaGamma, alpha_beta_gamma_loop, (ALPHA, BETA, GAMMA, DT), (ALPHA, BETA, GAMMA),
    ),
}  # fmt: skip
MODELS = [("CV", 2, 1), ("CV", 4, 2), ("dense", 6, 3), ("CA", 9, 3), ("dense", 15, 6),
          ("dense", 40, 10)]  # fmt: skip


def compare(jobs, peers, rows):
    """Check that the first call of each job agrees; then ns a row, and the lead over the best."""
    answers = {name: job() for name, job in jobs.items()}
    for answer in answers.values():
        np.testing.assert_allclose(answer, answers["kalmite"], rtol=1e-7, atol=1e-7)
    times = harness.seconds(jobs, budget=0.03, rounds=3)
    ours = times.pop("kalmite")
    shown = [times[peer] * 1e9 / rows if peer in times else None for peer in peers]
    return ours * 1e9 / rows, *shown, min(times.values()) / ours


def stepper(kf, rows):
    def job():
        for z in rows:
            x = kf.step(z)
        return x

    return job


def steps():
    z = np.random.default_rng(0).normal(size=2000).tolist()
    for name, (ours, plain, *_) in FORMS.items():
        jobs = {"kalmite": stepper(ours(), z), "Python": stepper(plain(), z)}
        yield name, *compare(jobs, ["Python"], len(z))
    for case in MODELS:
        model = harness.model(*case)
        z, ours = list(harness.readings(model, 500, 0)), km.SteadyStateFilter(model)
        jobs = {"kalmite": stepper(ours, z), "Python": stepper(Steady(model, ours.K), z)}
        yield "steady state, {} {},{}".format(*case), *compare(jobs, ["Python"], len(z))


def runs():
    for name, (ours, _, loop, arguments, gains) in FORMS.items():
        for rows in (100, 1000, 30_000, 1_000_000):
            for missing in (0, 0.05):
                z = harness.readings(harness.model("RW", 1, 1), rows, missing)[:, 0].copy()
                z[0] = 0.0  # pandas starts from the first measurement
                jobs = {"kalmite": partial(ours().run, z), "Numba": partial(loop, z, *arguments)}
                if gains and not missing:
                    jobs["lfilter"] = partial(scipy.signal.lfilter, *transfer(*gains), z)
                if name == "exponential":
                    jobs["pandas"] = pd.Series(z).ewm(alpha=GAIN, adjust=False, ignore_na=True).mean
                times = compare(jobs, ["Numba", "lfilter", "pandas"], rows)
                yield name, f"{rows:,}", f"{missing:.0%}", *times


def steady_runs():
    for case in MODELS:
        model = harness.model(*case)
        for missing in (0, 0.05):
            z, ours = harness.readings(model, 5000, missing), km.SteadyStateFilter(model)
            peer = partial(steady_loop, z, model.F, model.H, ours.K)
            times = compare({"kalmite": partial(ours.run, z), "Numba": peer}, ["Numba"], len(z))
            yield "{} {},{}".format(*case), f"{missing:.0%}", *times


TABLES = {
    "step": ("`step`, ns a call, loop included", ["Form", "kalmite", "Python", "Lead"], steps),
    "run": (
        "`run`, ns a row",
        ["Form", "Rows", "Missing", "kalmite", "Numba", "lfilter", "pandas", "Lead"],
        runs,
    ),
    "steady": (
        "`SteadyStateFilter.run`, ns a row",
        ["Model", "Missing", "kalmite", "Numba", "Lead"],
        steady_runs,
    ),
}

if __name__ == "__main__":
    for key in sys.argv[1:] or TABLES:
        title, columns, rows = TABLES[key]
        harness.table(title, columns, rows())
