"""The simple forms equal the full filter under their conditions, and `run` equals `step`."""

import json

import numpy as np
import pandas as pd
import pytest
from checks import assert_close
from hypothesis import given
from hypothesis import strategies as st
from precise import mp
from problems import CV, problems, seeds, with_gaps
from riccati import precise_gain
from trackers import TRACKERS, factors, powers

import kalmite as km


def settled(model):
    """The full filter, started in its steady state."""
    return km.KalmanFilter(model, model.x0, model.steady_state().P)


@given(seeds, powers | st.just(0), powers | st.just(0), st.sampled_from([None, 0.5, 1e9, np.inf]),
       factors | st.just(0), factors)  # fmt: skip
def test_scalar_is_the_full_filter(seed, q, r, P0, f, h):
    rng = np.random.default_rng(seed)
    q, x0 = q if q or r else 1.0, None if P0 is None else 3.0
    ours = km.ScalarKalmanFilter(q, r, x0, P0, f, h, b=0.7)
    halves, full = ours.copy(), km.KalmanFilter(km.Model(f, h, q, r, 0.7, x0, P0))
    for z, u in zip(with_gaps(rng, rng.normal(size=12), 0.3), rng.normal(size=12), strict=True):
        own = {"q": 0.3, "r": 2.0} if u > 1 else {"q": None, "r": None}
        want = full.step(z, u, Q=own["q"], R=own["r"])
        assert ours.step(z, u, **own) == pytest.approx(want.item(), rel=1e-9)
        for name in "PKy":
            want = getattr(full, name).item()
            assert getattr(ours, name) == pytest.approx(want, rel=1e-9, nan_ok=True)
        assert halves.predict(u, q=own["q"]) == ours.x_prior
        assert ours.P_prior == halves.P
        assert halves.update(z, r=own["r"]) == ours.x


@given(seeds, powers, powers, factors, factors)
def test_exponential_is_the_settled_filter(seed, q, r, f, h):
    z, u = np.random.default_rng(seed).normal(size=(2, 20))
    full = settled(km.Model(f, h, q, r, 0.7, 3.0))
    ours = km.ExponentialFilter.from_noise(q, r, 3.0, f, h, 0.7)
    assert_close(ours.run(z, u), [full.step(*row)[0] for row in zip(z, u, strict=True)], 1e-10)


@given(seeds, st.sampled_from([2, 3]), powers, powers, st.floats(0.05, 3), st.booleans())
def test_trackers_are_the_settled_filter(seed, n, q, r, dt, discrete):
    tracker, make = TRACKERS[n]
    z, x0 = np.random.default_rng(seed).normal(size=20), [1.0, -2.0, 0.5][:n]
    full = settled(make(q, r, dt=dt, discrete=discrete, x0=x0))
    ours = tracker.from_noise(q, r, dt, discrete, *x0)
    assert_close(ours.run(z), [full.step(row)[0] for row in z], 1e-9)
    assert_close([getattr(ours, name) for name in "xva"[:n]], full.x, 1e-9)


def test_a_trackers_control_is_the_next_derivative():
    t = 0.5 * np.arange(1, 9)
    falling = km.AlphaBetaFilter(0.5, 0.1, 0.5, x0=0)
    assert_close(falling.run([None] * 8, u=-9.8), -9.8 * t**2 / 2)
    jerked = km.AlphaBetaGammaFilter(0.5, 0.1, 0.01, 0.5, x0=0)
    assert_close(jerked.run([None] * 8, u=2), t**3 / 3)


@given(problems())
def test_steady_state_filter(problem):
    model, z, u = problem
    ours, x, want = km.SteadyStateFilter(model, model.x0), model.x0, []
    stepper = ours.copy()
    for row in range(len(z)):
        x = model.F @ x + (0 if u is None else model.B @ u[row])
        x = x + ours.K @ np.nan_to_num(z[row] - model.H @ x)
        want.append(x)
    got = ours.run(z, u)
    assert_close(got, want, 1e-11)
    steps = [stepper.step(z[row], None if u is None else u[row]) for row in range(len(z))]
    np.testing.assert_array_equal(steps, got)


@given(problems(largest=8, controls=False))
def test_steady_state_filter_is_the_settled_filter(problem):
    z, full = np.nan_to_num(problem.z), settled(problem.model)
    ours = km.SteadyStateFilter(problem.model, problem.model.x0)
    assert_close(ours.run(z), [full.step(row) for row in z], 1e-8)


def test_each_axis_starts_from_its_own_first_reading():
    ours = km.SteadyStateFilter(km.Model.constant_velocity(1, 1, axes=2, discrete=True))
    z = [None, [1013, None], [1017, None], [1018, -500], [1020, -504]]
    want = [[0, 0, 0, 0], [1013, 0, 0, 0], [1016, 0, 2, 0], [1018, -500, 2, 0], [1020, -503, 2, -2]]
    assert_close(ours.copy().run(z), want)
    for row, x in zip(z, want, strict=True):
        ours = ours.copy()
        assert_close(ours.step(row), x)
    assert km.SteadyStateFilter(CV.replace(H=[[2, 0], [2, 0]], R=1, P0=None)).step([4, 8])[0] == 3
    assert km.SteadyStateFilter(CV.replace(P0=None), x0=[5, 1]).step(None).tolist() == [6, 1]


@pytest.mark.parametrize("P0", [None, 1e9])
@pytest.mark.parametrize("H", [[[1, 1], [1, -1]], [[1, 1e3], [0, 1]], [[1, 2], [2, 4], [3, 1]]])
def test_sensors_that_share_states_may_start_in_different_rows(H, P0):
    model, x = km.Model(np.eye(2), H, 1e-6, 1, P0=P0), [1013, -40]
    z = np.where(np.eye(len(H)), model.H @ x, np.nan)
    ours = km.SteadyStateFilter(model)
    assert_close(ours.copy().run(z)[-1], x, 1e-9)
    for row in z:
        ours = ours.copy()
        ours.step(row)
    assert_close(ours.x, x, 1e-9)
    assert_close(ours.step(model.H @ x + 1), x + ours.K.sum(1), 1e-9)


@pytest.mark.parametrize("power", range(-12, 13, 2))
def test_gains_to_twelve_digits(power):
    q, r, dt = 3 * 10.0**power, 3.0, 0.7
    one, T = mp.matrix([[1]]), mp.mpf(dt)
    for f, h in [(1, 1), (0.9, -2), (1.5, 0.1), (1 - 1e-9, 1)]:
        want = precise_gain(f * one, h * one, q * one, r * one).item()
        got = km.ExponentialFilter.from_noise(q, r, f=f, h=h).gain
        assert got == pytest.approx(want, rel=1e-12, abs=0)
    for n, (tracker, make) in TRACKERS.items():
        F = mp.matrix([[1, T, T**2 / 2], [0, 1, T], [0, 0, 1]])[:n, :n]
        G, white = mp.matrix([T**2 / 2, T, 1][:n]), mp.matrix(n)
        for i, j in np.ndindex(n, n):
            order = 2 * n - 1 - i - j
            white[i, j] = T**order / order / mp.factorial(n - 1 - i) / mp.factorial(n - 1 - j)
        for discrete, Q in [(True, G * G.T), (False, white)]:
            want = precise_gain(F, mp.eye(n)[0, :], q * Q, r * one)[:, 0] * dt ** np.arange(n)
            found = km.simplify(make(q, r, dt=dt, discrete=discrete)).filter()
            for ours in (tracker.from_noise(q, r, dt, discrete), found):
                got = [getattr(ours, name) for name in ("alpha", "beta", "gamma")[:n]]
                np.testing.assert_allclose(got, want, rtol=1e-12)


LONG = {
    "average": lambda: km.ExponentialFilter(0.2),
    "slow average": lambda: km.ExponentialFilter(1e-6),
    "pass-through": lambda: km.ExponentialFilter(1),
    "dead reckoning": lambda: km.ExponentialFilter(0, 1),
    "scaled": lambda: km.ExponentialFilter(-0.3, 1, f=-1.01, h=-2, b=3),
    "kalman": lambda: km.ScalarKalmanFilter(0.01, 2, f=0.98, h=3, b=2),
    "running mean": lambda: km.ScalarKalmanFilter(0, 2, 0, 1e12),
    "exact sensor": lambda: km.ScalarKalmanFilter(1, 0),
    "growing": lambda: km.ScalarKalmanFilter(1e-20, 1, f=2),
    "alpha-beta": lambda: km.AlphaBetaFilter(0.01, 0.0001, 0.1),
    "alpha-beta-gamma": lambda: km.AlphaBetaGammaFilter(0.5, 0.1, 0.01, 0.1, h=2),
}


@pytest.mark.parametrize("name", LONG)
@given(seeds, st.integers(0, 300) | st.integers(0, 2500), st.sampled_from([0, 0.05, 0.6]),
       st.sampled_from([0.0, 0.5, None]))  # fmt: skip
def test_run_equals_step(name, seed, rows, gaps, push):
    rng = np.random.default_rng(seed)
    z = with_gaps(rng, 100 + rng.normal(size=rows), gaps)
    u = rng.normal(size=rows) if push is None else push
    runner, stepper = LONG[name](), LONG[name]()
    want = list(map(stepper.step, z.tolist(), np.broadcast_to(u, rows).tolist(), strict=True))
    assert_close(runner.run(z, u), want, 1e-11)
    for attribute in ("x", "y", "v", "a", "P", "K", "x_prior", "P_prior"):
        want = pytest.approx(getattr(stepper, attribute, None), abs=1e-8, nan_ok=True)
        assert getattr(runner, attribute, None) == want


def test_run_with_a_variance_for_each_row():
    weighted = km.ScalarKalmanFilter(0, 1).run([1, None, 4], r=[1, None, 0.5])
    assert_close(weighted, [1, 1, 3])
    drifting = km.ScalarKalmanFilter(1, 1, 0, 1).run([1, 2, 3], q=[1, 10, 100])
    assert_close(drifting, [2 / 3, 66 / 35, 3554 / 1189])


@given(seeds, st.integers(0, 1500))
def test_run_equals_step_with_a_variance_for_each_row(seed, rows):
    rng = np.random.default_rng(seed)
    z, (q, r) = with_gaps(rng, rng.normal(size=rows), 0.2), 10 ** rng.uniform(-6, 6, (2, rows))
    r[np.isnan(z)] = np.nan
    runner, stepper = km.ScalarKalmanFilter(1, 1), km.ScalarKalmanFilter(1, 1)
    want = [stepper.step(z[k], q=q[k], r=r[k]) for k in range(rows)]
    assert_close(runner.run(z, q=q, r=r), want, 1e-11)
    assert pytest.approx(stepper.P, rel=1e-12) == runner.P


def test_the_ends_of_the_ladder_are_exact():
    z = np.random.default_rng(0).normal(size=3000) * 10.0 ** np.tile([30, 0, -30], 1000)
    np.testing.assert_array_equal(km.ExponentialFilter(1).run(z), z)
    np.testing.assert_array_equal(km.ScalarKalmanFilter(1, 0).run(z), z)
    np.testing.assert_array_equal(km.ExponentialFilter(0, 0).run(z, 2), 2 * np.arange(1, 3001))


def test_matches_pandas():
    z = pd.Series(with_gaps(np.random.default_rng(1), np.sin(np.arange(30000.0)), 0.5))
    z[:3] = np.nan
    want = z.ewm(alpha=0.1, adjust=False, ignore_na=True).mean()
    assert_close(km.ExponentialFilter(0.1).run(z), want)


def test_reported_cases():
    assert_close(km.ScalarKalmanFilter(1, 1).run([1013, 1015]), [1013, 3043 / 3])
    assert_close(km.ScalarKalmanFilter(1, 1, 0, 1).run([1, None, 3]), [2 / 3, 2 / 3, 26 / 11])
    for c in (1e-100, 1e100):
        got = km.ScalarKalmanFilter(c * c, c * c, 0, c * c).run(c * np.array([1, 2, 3]))
        assert_close(got / c, [2 / 3, 3 / 2, 17 / 7])
    tracker = km.AlphaBetaGammaFilter(1 / 2, 1 / 4, 1 / 8, x0=0)
    tracker.run([1, 4])
    assert (tracker.x, tracker.v, tracker.a) == (77 / 32, 75 / 64, 67 / 128)


@pytest.mark.parametrize("name", ["alphabeta_steady", "alphabeta_accelerating"])
def test_radar_tutorial(data, name):
    about = json.loads((data / name / "model.json").read_text())
    table, (x, v), dt = pd.read_csv(data / name / "data.csv"), about["x0"], about["dt"]
    tracker = km.AlphaBetaFilter(about["alpha"], about["beta"], dt, x - v * dt, v)
    tolerance = about["expected"]["filtered_state"]["atol"]
    np.testing.assert_allclose(tracker.run(table.range_m), table.xf0, rtol=0, atol=tolerance)


def test_building_tutorial(data):
    kf = km.ScalarKalmanFilter(q=0, r=25, x0=60, P0=225)
    for z, x, P in pd.read_csv(data / "building_height" / "data.csv").to_numpy():
        assert kf.step(z) == pytest.approx(x, abs=0.01)
        assert pytest.approx(P, abs=0.005) == kf.P
