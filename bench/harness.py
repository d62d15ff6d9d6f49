"""What every benchmark shares: the models, the measurements, the clock and the table."""

import os

# Peers get the BLAS kernels of this processor, and one thread like kalmite.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import gc
import time

import numpy as np

import kalmite as km


def model(kind, n, m):
    """A "dense" random model, or a kinematic one ("RW", "CV", "CA") with m axes."""
    if kind != "dense":
        make = {
            "RW": km.Model.random_walk,
            "CV": km.Model.constant_velocity,
            "CA": km.Model.constant_acceleration,
        }[kind]
        return make(q=1.0, r=0.5, axes=m, dt=0.1, P0=1.0)
    rng = np.random.default_rng([n, m])
    F, G = 0.98 * np.linalg.qr(rng.normal(size=(n, n)))[0], rng.normal(size=(n, n))
    return km.Model(F, rng.normal(size=(m, n)), 0.1 * G @ G.T / n, rng.uniform(0.5, 2, m), P0=1.0)


def readings(model, steps, missing=0.05, seed=0):
    """Simulated measurements, with a share of whole rows missing: every peer can skip those."""
    z = model.simulate(steps, seed)[1]
    z[np.random.default_rng(seed + 1).random(steps) < missing] = np.nan
    return z


def seconds(jobs, budget=0.15, rounds=5):
    """The best time of each job in a dictionary. They take turns, so noise hits them alike."""
    best = dict.fromkeys(jobs, np.inf)
    gc.disable()
    for _ in range(rounds):
        for name, job in jobs.items():
            stop = time.perf_counter() + budget / rounds
            while True:
                began = time.perf_counter()
                job()
                ended = time.perf_counter()
                best[name] = min(best[name], ended - began)
                if ended > stop:
                    break
    gc.enable()
    return best


def figure(value):
    """A number to about three digits, or text as it is."""
    if value is None or isinstance(value, str):
        return value or "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 3 else f"{value:.2f}"


def table(title, columns, rows):
    """Print Markdown, a row at a time as `rows` yields them."""
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n|---{'|--:' * (len(columns) - 1)}|")
    for row in rows:
        print(f"| {' | '.join(map(figure, row))} |", flush=True)
