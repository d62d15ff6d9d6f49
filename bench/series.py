"""filter, smooth, log_likelihood and fit on one series, beside statsmodels, JAX and Numba."""

import harness  # first: it sets up NumPy's BLAS

# isort: split
import sys
from functools import partial
from pathlib import Path

import numpy as np
import series_peers as peers
import statsmodels.api as sm

import kalmite as km

CASES = [
    ("RW", 1, 1), ("CV", 2, 1), ("CA", 3, 1), ("CV", 4, 2), ("dense", 4, 2), ("CV", 6, 3),
    ("dense", 6, 3), ("dense", 7, 2), ("CV", 8, 4), ("dense", 8, 4), ("CA", 9, 3),
    ("dense", 15, 6), ("dense", 40, 10),
]  # fmt: skip


def ours(run, model, z):
    result = run(model, z, threads=1)
    return result.x, result.P


def problems(rows):
    for kind, n, m in CASES:
        model = harness.model(kind, n, m)
        for missing in 0, 0.05:
            z = harness.readings(model, rows if n < 10 else rows // 10, missing)
            yield f"{kind} {n},{m}{', gaps' * bool(missing)}", model, z


def nanoseconds(jobs, z):
    """The time for a row of each job, once they are seen to agree."""
    first, *others = (job() for job in jobs.values())
    for other in others:
        for got, want in zip(other, first, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)
    times = harness.seconds(jobs, budget=0.05, rounds=3)
    return [1e9 * time / len(z) for time in times.values()]


def filters(rows):
    makers = peers.statsmodels_filter, peers.jax_filter, peers.numba_filter
    for name, model, z in problems(rows):
        jobs = {"": partial(ours, km.filter, model, z)} | {make: make(model, z) for make in makers}
        own, statsmodels, jax, numba = nanoseconds(jobs, z)
        yield name, own, statsmodels, jax, numba, min(statsmodels, jax) / own, numba / own


def smoothers(rows):
    for name, model, z in problems(rows):
        jobs = {"": partial(ours, km.smooth, model, z), "peer": peers.statsmodels_smooth(model, z)}
        own, peer = nanoseconds(jobs, z)
        ours_ll = partial(km.log_likelihood, model, z, threads=1)
        totals = ours_ll, peers.statsmodels_system(model, z).loglike
        own_ll, peer_ll = nanoseconds({job: lambda job=job: [job()] for job in totals}, z)
        yield name, own, peer, peer / own, own_ll, peer_ll, peer_ll / own_ll


def lengths():
    model = harness.model("CV", 2, 1)
    for rows in 10, 1000, 100_000, 10_000_000:
        z = harness.readings(model, rows)
        jobs = {run: partial(run, model, z) for run in (km.filter, km.smooth, km.log_likelihood)}
        yield f"{rows:,}", *(1e6 * time for time in harness.seconds(jobs, 0.05, 2).values())


def fits():
    nile = Path(__file__).parent.parent / "examples/nile.csv"
    flow = np.loadtxt(nile, delimiter=",", skiprows=1)[:, 1]
    jobs = {
        "kalmite": lambda: km.fit(km.Model.random_walk(1.0, 1.0), flow).parameters,
        "statsmodels": lambda: sm.tsa.UnobservedComponents(flow, "llevel").fit(disp=0).params[::-1],
    }
    np.testing.assert_allclose(*(job() for job in jobs.values()), rtol=0.01)
    own, peer = (1e3 * time for time in harness.seconds(jobs).values())
    yield "Nile", own, peer, peer / own


if __name__ == "__main__":
    rows = next((int(word) for word in sys.argv if word.isdigit()), 50_000)
    parts = {"filter", "smooth", "rest"} & set(sys.argv) or {"filter", "smooth", "rest"}
    if "filter" in parts:
        heads = ["kalmite", "statsmodels", "JAX", "Numba", "times the libraries", "times Numba"]
        harness.table("filter, ns a row", ["n,m", *heads], filters(rows))
    heads = ["statsmodels", "times faster"]
    if "smooth" in parts:
        columns = ["n,m", "smooth", *heads, "log_likelihood", *heads]
        harness.table("smooth and log_likelihood, ns a row", columns, smoothers(rows))
    if "rest" in parts:
        columns = ["rows", "filter", "smooth", "log_likelihood"]
        harness.table("CV 2,1 with gaps, µs a call", columns, lengths())
        harness.table("fit, ms", ["", "kalmite", *heads], fits())
