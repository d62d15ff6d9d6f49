"""Banks beside stacked NumPy and a Numba loop, and many series beside simdkalman and JAX.

Name the tables that you want (step, frame, series, smooth, threads, memory), or get them all.
"""

import harness  # isort: skip

import os
import sys
import tracemalloc
from functools import partial
from operator import attrgetter

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"

import numpy as np

import kalmite as km

CASES = [("CV", 2, 1), ("CV", 4, 2), ("dense", 4, 2), ("CA", 6, 2), ("CV", 8, 4), ("dense", 8, 4)]


def fleet(model, series, steps):
    """Measurements of shape (series, steps, m). Their values do not affect anyone's speed."""
    rng = np.random.default_rng(series)
    z = rng.normal(size=(series, steps, len(model.H)))
    z[rng.random((series, steps)) < 0.05] = np.nan
    return z


def agree(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-7 * np.abs(want).max())


class Stacked:
    """A bank in NumPy, as trackers write it, with the short form of P's update."""

    def __init__(self, model):
        n = len(model.F)
        self.model, self.last = model, 0
        self.ids, self.x, self.P = np.empty(0, int), np.empty((0, n)), np.empty((0, n, n))

    def add(self, x0):
        ids = self.last + 1 + np.arange(len(x0))
        self.last += len(x0)
        self.ids, self.x = np.concatenate([self.ids, ids]), np.concatenate([self.x, x0])
        self.P = np.concatenate(
            [self.P, np.broadcast_to(self.model.P0, (len(x0), *self.P.shape[1:]))]
        )
        return ids

    def remove(self, ids):
        keep = np.ones(len(self.ids), bool)
        keep[np.searchsorted(self.ids, ids)] = False
        self.ids, self.x, self.P = self.ids[keep], self.x[keep], self.P[keep]

    def predict(self):
        F = self.model.F
        self.x, self.P = self.x @ F.T, F @ self.P @ F.T.copy() + self.model.Q

    def correct(self, z, rows):
        H, x, P = self.model.H, self.x[rows], self.P[rows]
        HP = H @ P
        S = HP @ H.T.copy() + self.model.R
        K = (HP / S if len(H) == 1 else np.linalg.solve(S, HP)).transpose(0, 2, 1)
        self.x[rows], self.P[rows] = x + np.einsum("tij,tj->ti", K, z - x @ H.T), P - K @ HP

    def update(self, z, ids):
        self.correct(z, np.searchsorted(self.ids, ids))

    def step(self, z):
        self.predict()
        read = ~np.isnan(z[:, 0])
        self.correct(z[read], read)

    def distance(self, z):
        H = self.model.H
        whiten = np.linalg.inv(np.linalg.cholesky(H @ self.P @ H.T.copy() + self.model.R))
        y = whiten @ (z.T - (self.x @ H.T)[:, :, None])
        return np.einsum("tid,tid->td", y, y)


def numba_loop():
    import numba

    @numba.njit(fastmath={"contract", "reassoc"}, error_model="numpy")
    def step(x, P, z, F, Q, H, r):
        """Explicit loops, with one component at a time and the short form of the update."""
        n, m = F.shape[0], H.shape[0]
        moved, FP, Ph = np.empty(n), np.empty((n, n)), np.empty(n)
        for t in range(len(x)):
            for i in range(n):
                total = 0.0
                for k in range(n):
                    total += F[i, k] * x[t, k]
                moved[i] = total
                for j in range(n):
                    total = 0.0
                    for k in range(n):
                        total += F[i, k] * P[t, j, k]
                    FP[i, j] = total
            for i in range(n):
                x[t, i] = moved[i]
                for j in range(i + 1):
                    total = Q[i, j]
                    for k in range(n):
                        total += FP[i, k] * F[j, k]
                    P[t, i, j] = P[t, j, i] = total
            for a in range(m):
                if np.isnan(z[t, a]):
                    continue
                y, s = z[t, a], r[a]
                for i in range(n):
                    total = 0.0
                    for k in range(n):
                        total += P[t, i, k] * H[a, k]
                    Ph[i] = total
                    y -= H[a, i] * x[t, i]
                    s += H[a, i] * total
                for i in range(n):
                    gain = Ph[i] / s
                    x[t, i] += gain * y
                    for j in range(n):
                        P[t, i, j] -= gain * Ph[j]

    return step


def started(kind, model, tracks):
    bank = kind(model)
    bank.add(np.zeros((tracks, len(model.F))))
    return bank


def each(call, frames):
    for frame in frames:
        call(frame)


def step_rows():
    loop = numba_loop()
    for tracks, steps in (30, 100), (10_000, 4):
        for kind, n, m in CASES:
            model = harness.model(kind, n, m)
            frames = list(fleet(model, steps, tracks))
            bank = started(partial(km.Bank, threads=1), model, tracks)
            stacked, own = started(Stacked, model, tracks), started(Stacked, model, tracks)
            matrices = [np.array(a) for a in (model.F, model.Q, model.H, model.R.diagonal())]

            def looped(x=own.x, P=own.P, frames=frames, matrices=matrices):
                F, Q, H, r = matrices
                for z in frames:
                    loop(x, P, z, F, Q, H, r)

            jobs = {
                "kalmite": partial(each, bank.step, frames),
                "NumPy": partial(each, stacked.step, frames),
                "Numba": looped,
            }
            for job in jobs.values():
                job()
            agree(bank.x, stacked.x)
            agree(bank.x, own.x)
            yield row(f"{kind} {n},{m}, {tracks:,} tracks", jobs, 1e9 / (tracks * steps))


def row(label, jobs, scale):
    ours, *theirs = (time * scale for time in harness.seconds(jobs, rounds=3).values())
    return label, ours, *theirs, min(theirs) / ours


def frames_of(bank, z, order, n):
    """Of every 30 tracks, 27 get a detection in each frame, one is lost and one is born."""
    tracks = len(z)
    born, matched = np.zeros((tracks // 30, n)), z[: len(order)]
    for _ in range(8):
        bank.predict()
        distances = bank.distance(z)
        ids = bank.ids
        bank.update(matched, ids[order])
        bank.add(born)
        bank.remove(ids[5::30])
        x = bank.x
    return distances, x


def frame_rows():
    for tracks in 30, 300:
        for kind, n, m in CASES:
            model, rng = harness.model(kind, n, m), np.random.default_rng(0)
            z, order = rng.normal(size=(tracks, m)), rng.permutation(tracks)[: tracks * 9 // 10]
            banks = {"kalmite": partial(km.Bank, threads=1), "NumPy": Stacked}
            jobs = {
                name: partial(frames_of, started(make, model, tracks), z, order, n)
                for name, make in banks.items()
            }
            for got, want in zip(jobs["kalmite"](), jobs["NumPy"](), strict=True):
                agree(got, want)
            yield row(f"{kind} {n},{m}, {tracks} tracks", jobs, 1e6 / 8)


def jax_pass(model, smooth):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    F, Q, H, r = model.F, model.Q, model.H, model.R.diagonal()

    def forward(belief, z):
        """One component at a time, which JAX runs several times faster than a solve."""
        x, P = F @ belief[0], F @ belief[1] @ F.T + Q
        for a in range(len(H)):
            Ph, read = P @ H[a], ~jnp.isnan(z[a])
            gain = jnp.where(read, Ph / (H[a] @ Ph + r[a]), 0.0)
            x, P = x + gain * jnp.where(read, z[a] - H[a] @ x, 0.0), P - jnp.outer(gain, Ph)
        return (x, P), (x, P)

    def backward(later, belief):
        x, P = belief
        prior = F @ P @ F.T + Q
        G = jnp.linalg.solve(prior, F @ P).T
        smoothed = x + G @ (later[0] - F @ x), P + G @ (later[1] - prior) @ G.T
        return smoothed, smoothed

    def run(z):
        last, (x, P) = jax.lax.scan(forward, (jnp.array(model.x0), jnp.array(model.P0)), z)
        if smooth:
            x, P = jax.lax.scan(backward, last, (x[:-1], P[:-1]), reverse=True)[1]
        return x, P

    compiled = jax.jit(jax.vmap(run))
    return lambda z: jax.block_until_ready(compiled(z))


def simdkalman_pass(model, z, smooth):
    import simdkalman

    F = model.F
    return simdkalman.KalmanFilter(F, model.Q, model.H, model.R).compute(
        z, 0, (F @ model.x0)[:, None], F @ model.P0 @ F.T + model.Q,
        smoothed=smooth, filtered=not smooth, observations=False,
    )  # fmt: skip


def series_rows(smooth, shapes):
    ours = km.smooth if smooth else km.filter
    for kind, n, m in CASES[:3] + CASES[-1:]:
        model = harness.model(kind, n, m)
        peer = jax_pass(model, smooth)
        for series, steps in shapes:
            z = fleet(model, series, steps)
            jobs = {
                "kalmite": partial(ours, model, z, threads=1),
                "simdkalman": partial(simdkalman_pass, model, z, smooth),
                "JAX": partial(peer, z),
            }
            x, theirs = jobs["kalmite"]().x, jobs["simdkalman"]()
            agree(x, (theirs.smoothed if smooth else theirs.filtered).states.mean)
            agree(x[:, : steps - smooth], jobs["JAX"]()[0])
            yield row(f"{kind} {n},{m}, {series:,} by {steps}", jobs, 1e9 / (series * steps))


def thread_rows():
    model = harness.model("dense", 8, 4)
    z = fleet(model, 1024, 500)
    frames = list(fleet(model, 4, 100_000))
    banks = {k: started(partial(km.Bank, threads=k), model, 100_000) for k in (1, 2)}
    calls = {
        "log_likelihood, 1,024 by 500": lambda k: km.log_likelihood(model, z, threads=k),
        "filter, 512 by 500": lambda k: km.filter(model, z[:512], threads=k),
        "smooth, 128 by 500": lambda k: km.smooth(model, z[:128], threads=k),
        "4 steps of 100,000 tracks": lambda k: each(banks[k].step, frames),
    }
    for label, call in calls.items():
        one, two = harness.seconds({k: partial(call, k) for k in (1, 2)}).values()
        yield label, one * 1e3, two * 1e3, one / two


def memory_rows():
    model, x0, z = harness.model("CV", 4, 2), np.zeros((10**6, 4)), np.zeros((10**6, 2))
    for calls in 1, 1000:
        tracemalloc.start()
        bank = km.Bank(model)
        each(bank.add, np.split(x0, calls))
        bank.step(z)
        yield f"in {calls:,} calls of add", tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()


def extra_rows():
    """What a gate, the innovations and a forecast cost, as multiples of the plain call."""
    model = harness.model("CV", 4, 2)
    for rows in 100, 1000:
        z = np.array([harness.readings(model, rows, seed=seed) for seed in range(256)])
        spoiled = z + 100 * (np.random.default_rng(0).random((256, rows, 1)) < 0.05)
        run = partial(km.filter, model, threads=1)
        jobs = {
            "plain": partial(run, z),
            "gate": partial(run, z, gate=0.999),
            "outliers": partial(run, spoiled, gate=0.999),
            "innovations": lambda run=run, z=z: attrgetter("y", "S", "nis")(run(z)),
            "forecast": lambda run=run, z=z: run(z).forecast(1),
        }
        plain, *others = harness.seconds(jobs).values()
        yield f"256 by {rows:,}", 1e9 * plain / (256 * rows), *(each / plain for each in others)


PEERS = ["kalmite", "simdkalman", "JAX vmap", "Speed-up"]
TABLES = {
    "threads": ("Dense 8,4, ms", ["Job", "1 thread", "2 threads", "Speed-up"], thread_rows),
    "memory": ("A million tracks of 4,2", ["Added", "Peak MB"], memory_rows),
    "step": (
        "bank.step, ns a track",
        ["Model", "kalmite", "NumPy", "Numba", "Speed-up"],
        step_rows,
    ),
    "frame": ("A tracker's frame, µs", ["Model", "kalmite", "NumPy", "Speed-up"], frame_rows),
    "series": (
        "filter on many series, x and P, ns a row",
        ["Model", *PEERS],
        partial(series_rows, False, [(100, 500), (2000, 50)]),
    ),
    "extras": (
        "filter on many series of CV 4,2: ns a row, and then multiples of that",
        ["Series", "plain", "gate", "gate, 5% outliers", "and y, S, nis", "and forecast(1)"],
        extra_rows,
    ),
    "smooth": (
        "smooth on many series, x and P, ns a row",
        ["Model", *PEERS],
        partial(series_rows, True, [(100, 300), (1000, 30)]),
    ),
}

if __name__ == "__main__":
    for name in sorted(sys.argv[1:] or TABLES, key=list(TABLES).index):
        if name != "threads" and hasattr(os, "sched_setaffinity"):  # JAX has no other such switch
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        title, columns, rows = TABLES[name]
        harness.table(title, columns, rows())
