"""Outliers: the ship against Bayes, the gate's accuracy, and what both cost."""

import harness  # first: it sets up NumPy's BLAS

# isort: split
import runpy
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import kalmite as km

# The example has this file's name, so it cannot be imported.
example = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples/ship.py")))
FLASHES, MODEL = example.FLASHES, example.MODEL
STEPS = 1000
KALATA = km.Model.constant_velocity(q=0.01, r=1.0, discrete=True, P0=100.0)
# The share of outliers, the jump at step 500, and the steps that are scored.
GATE_CASES = {
    "clean": (0, 0, slice(20, None)),
    "5% outliers": (0.05, 0, slice(20, None)),
    "jump of 5": (0, 5, slice(500, 550)),
    "jump of 20": (0, 20, slice(500, 550)),
    "after that jump": (0, 20, slice(510, 550)),
}


def last_moments(firsts, weights):
    """The mean and covariance of the last state, from weighted first states."""
    lasts = firsts @ np.linalg.matrix_power(MODEL.F, FLASHES - 1).T
    return np.average(lasts, 0, weights), np.cov(lasts.T, aweights=weights, ddof=0)


def bayes(states, flashes, nodes=17):
    """The exact posterior, on a grid that spans 8 Cramer-Rao deviations each way from the truth."""
    distance, times = np.exp(states[0, 1]), np.arange(FLASHES)
    std = np.sqrt(2 / FLASHES) * np.array([distance, 1, distance / times.std()])
    firsts = (np.indices([nodes] * 3).reshape(3, -1).T / (nodes - 1) * 16 - 8) * std
    firsts[:, 0] -= times.mean() * firsts[:, 2]  # the position half way is independent of the speed
    firsts += states[0]
    misses = flashes - firsts[:, :1] - firsts[:, 2:] * times
    logs = FLASHES * firsts[:, 1] - np.log(misses**2 + np.exp(2 * firsts[:, 1:2])).sum(1)
    logs -= 0.5 * ((firsts - MODEL.x0) ** 2 / np.diag(MODEL.P0)).sum(1)
    return last_moments(firsts, np.exp(logs - logs.max()))


def student(states, flashes):
    result = example.track(flashes)
    return result.x[-1], result.P[-1]


def plain(states, flashes):
    result = km.filter(MODEL, flashes, predict_first=False, R=np.exp(2 * states[0, 1]))
    return result.x[-1], result.P[-1]


def ship_scores(seeds, **methods):
    """For each method, how its last estimates compare with the truth and with Bayes's."""
    voyages = [example.voyage(seed) for seed in seeds]
    truth = np.array([states[-1] for states, _ in voyages])
    bound = np.exp(truth[:, 1]) * np.sqrt(4 * (2 * FLASHES - 1) / (FLASHES * (FLASHES + 1)))
    found = {
        name: [np.array(part) for part in zip(*(method(*v) for v in voyages), strict=True)]
        for name, method in ({"Bayes": bayes} | methods).items()
    }
    exact_x, exact_P = found["Bayes"]
    least = np.linalg.norm((exact_x - truth)[:, 0] / bound)
    scores = {}
    for name, (x, P) in found.items():
        error, apart = np.abs(x - truth)[:, 0], x - exact_x
        squares = np.einsum("si,sij,sj->s", apart, np.linalg.inv(exact_P), apart)
        scores[name] = {
            "RMS error over Bayes's": np.linalg.norm(error / bound) / least,
            "median distance from Bayes": np.sqrt(np.median(squares)),
            "coverage, %": 100 * np.mean(error <= 1.96 * np.sqrt(P[:, 0, 0])),
            "diverged, %": 100 * np.mean(~(error <= 5 * bound)),
            "median error over the bound": np.median(error / bound),
        }
    return scores


def gate_errors(case, runs, **defence):
    """The RMS error of position."""
    share, jump, scored = GATE_CASES[case]
    rng = np.random.default_rng(0)
    kicks = 0.1 * rng.normal(size=(runs, STEPS))
    positions = np.cumsum(np.cumsum(kicks, 1) - kicks / 2, 1)
    positions[:, 500:] += jump
    z = positions + rng.normal(size=kicks.shape) * np.where(rng.random(kicks.shape) < share, 30, 1)
    x = km.filter(KALATA, z[..., None], predict_first=False, covariance=False, **defence).x
    return np.sqrt(np.mean((x[..., 0] - positions)[:, scored] ** 2))


def grid(coarseness):
    """Starts, log-distances and speeds that just cover the range that ships are drawn from."""
    spans = (130, 2.0), (1.6, 0.07), (21, 0.017)
    starts, logs, speeds = (np.arange(-half, half, coarseness * step) for half, step in spans)
    return starts, logs + np.log(32), speeds


def on_grid(axes):
    cells = np.stack(np.meshgrid(*axes), -1).reshape(-1, 3)
    return lambda states, flashes: last_moments(cells, example.grid_bayes(flashes, *axes).ravel())


def ship_times(ships=15):
    """The grids bracket the filter's accuracy."""
    seeds, grids = range(ships), {"coarse": grid(5), "fine": grid(3)}
    scores = ship_scores(seeds, kalmite=student, **{k: on_grid(axes) for k, axes in grids.items()})
    series = [example.voyage(seed)[1] for seed in seeds]

    def by_steps():
        for flashes in series:
            kf = km.KalmanFilter(MODEL, noise=km.StudentT(1, log_scale=1))
            kf.update(flashes[0])
            for flash in flashes[1:].tolist():
                kf.step(flash)

    def row(name, method, seconds):
        return name, scores[method]["median distance from Bayes"], 1e3 * seconds, seconds / own

    times = harness.seconds({"filter": lambda: list(map(example.track, series)), "steps": by_steps})
    own = times["filter"] / ships
    yield row("km.filter", "kalmite", own)
    yield row("kf.step", "kalmite", times["steps"] / ships)
    for name, axes in grids.items():
        began = time.perf_counter()
        cells = example.grid_bayes(series[0], *axes).size
        seconds = time.perf_counter() - began
        yield row(f"{name} grid over the ships' range, {cells:,} cells", name, seconds)
        wider = np.prod(4 * np.sqrt(np.diag(MODEL.P0)) / [np.ptp(axis) for axis in axes])
        yield row(
            "the same over the filter's prior (2 deviations), by scaling", name, seconds * wider
        )


def step_times():
    def loop(model, z, **defence):
        def job():
            kf = km.KalmanFilter(model, **defence)
            for row in z:
                kf.step(row)

        return job

    for kind, n, m in ("CV", 2, 1), ("CV", 4, 2), ("CA", 9, 3), ("dense", 15, 6), ("dense", 40, 10):
        model = harness.model(kind, n, m)
        z = harness.readings(model, STEPS)
        spoiled = z + 100 * (np.arange(STEPS)[:, None] % 20 == 19)
        jobs = [
            loop(model, list(z)),
            loop(model, list(z), gate=0.999),
            loop(model, list(spoiled), gate=0.999),
            loop(model, list(spoiled), noise=km.StudentT(4)),
            lambda model=model, z=spoiled: km.smooth(model, z, gate=0.999),
            lambda model=model, z=spoiled: km.smooth(model, z, noise=km.StudentT(4)),
        ]
        times = harness.seconds(dict(enumerate(jobs)), rounds=3)
        yield f"{kind} {n},{m}", *(1e9 * seconds / STEPS for seconds in times.values())


if __name__ == "__main__":
    parts = sys.argv[1:] or ["accuracy", "speed"]
    if "accuracy" in parts:
        scores = ship_scores(range(1000), **{"Student-t": student, "Gaussian": plain})
        rows = ([key, *(f"{s[key]:,.3f}" for s in scores.values())] for key in scores["Bayes"])
        harness.table("1,000 ships", ["", *scores], rows)
        defences = {
            "plain": {},
            "gate=0.999": {"gate": 0.999},
            "StudentT(4)": {"noise": km.StudentT(4)},
        }
        rows = (
            [case, *(gate_errors(case, 1000, **d) for d in defences.values())]
            for case in GATE_CASES
        )
        harness.table("RMS error of position, 1,000 runs", ["", *defences], rows)
    if "speed" in parts:
        heads = ["", "median distance from Bayes", "ms", "times km.filter's"]
        harness.table(f"A ship of {FLASHES} flashes", heads, ship_times())
        heads = [
            "n,m",
            "plain",
            "gate",
            "gate, 5% outliers",
            "StudentT(4)",
            "smooth, gate",
            "smooth, StudentT(4)",
        ]
        harness.table("`kf.step(z)`, and a row of `km.smooth`, ns", heads, step_times())
