"""KalmanFilter against the NumPy reference and against high-precision arithmetic."""

import numpy as np
import precise
import pytest
import reference
from checks import assert_close, assert_covariance
from hypothesis import given
from hypothesis import strategies as st
from problems import HARD, in_units, problems, random_problem, seeds

import kalmite as km


def assert_matches(kf, want, tolerance=1e-9):
    for name in want._fields:
        assert_close(getattr(kf, name), getattr(want, name), tolerance)
    assert_covariance(kf.P)


def check_problem(model, z, u=None, separate=False):
    kf = km.KalmanFilter(model)
    for row, want in enumerate(reference.run(model, z, u)):
        control = None if u is None else u[row]
        if separate:
            kf.predict(control)
            assert_covariance(kf.P)
            kf.update(z[row])
        else:
            np.testing.assert_array_equal(kf.step(z[row], control), kf.x)
        assert_matches(kf, want)


@given(problems(), st.booleans())
def test_random_models(problem, separate):
    check_problem(*problem, separate)


@pytest.mark.parametrize("n", [*range(1, 35), 40, 57, 256])
def test_every_size(n):
    check_problem(*random_problem(n, n, 1 + n // 3, correlated=n % 2, steps=4))


def test_more_readings_than_states():
    check_problem(*random_problem(0, 3, 256, correlated=True, steps=3))


@given(problems())
def test_an_exact_sensor(problem):
    model, z, u = problem
    n = len(model.F)
    R = model.R.copy()
    R[0], R[:, 0] = 0, 0
    model = model.replace(R=R, Q=model.Q + 0.1 * np.eye(n))
    kf = km.KalmanFilter(model)
    for row, want in enumerate(reference.run(model, z, u)):
        kf.step(z[row], None if u is None else u[row])
        for name in ("x", "K", "y", "S", "log_likelihood"):
            assert_close(getattr(kf, name), getattr(want, name), 1e-9)
        np.testing.assert_allclose(kf.P, want.P, atol=1e-9)
        assert_covariance(kf.P)


@given(problems(largest=10), seeds)
def test_arguments_hold_for_one_call(problem, seed):
    model, z, u = problem
    rng = np.random.default_rng(seed)
    kf, x, P = km.KalmanFilter(model), model.x0, model.P0
    for row in range(len(z)):
        m = int(rng.choice([len(model.H), rng.integers(1, 6)]))
        other, others_z, others_u = random_problem(seed + row, len(x), m, rng.random() < 0.5, 2)
        names = [name for name in "FQBHR" if rng.random() < 0.4]
        names += ["H", "R"] if m != len(model.H) else []
        now = {name: getattr(other if name in names else model, name) for name in "FQBHR"}
        control = others_u[0] if "B" in names else None if u is None else u[row]
        kf.step(others_z[0], control, **{name: now[name] for name in names})
        x, P = reference.predict(x, P, now["F"], now["Q"], now["B"], control)
        want = reference.update(x, P, others_z[0], now["H"], now["R"])
        assert_matches(kf, want)
        x, P = want.x, want.P


@given(problems(largest=8), seeds, st.sampled_from([1.0, 1e14]))
def test_units_do_not_matter(problem, seed, vagueness):
    model, z, u = problem
    model = model.replace(P0=model.P0 * vagueness)
    rng = np.random.default_rng(seed)
    states, readings = (2.0 ** rng.integers(-200, 200, size) for size in model.H.T.shape)
    plain, scaled = km.KalmanFilter(model), km.KalmanFilter(in_units(model, states, readings))
    for row in range(len(z)):
        control = None if u is None else u[row]
        assert_close(scaled.step(z[row] * readings, control) / states, plain.step(z[row], control))
        assert_close(scaled.P / np.outer(states, states), plain.P)


def stepped(model, z, separate):
    kf, x, P = km.KalmanFilter(model), [], []
    for reading in z:
        if separate:
            kf.predict()
            if not np.isnan(reading).all():
                kf.update(reading)
        else:
            kf.step(reading)
        x.append(kf.x)
        P.append(kf.P)
    return np.array(x), np.array(P)


@pytest.mark.parametrize("name", HARD)
def test_hard_cases_keep_seven_digits(name):
    model, z, _ = HARD[name]
    truth = precise.filtered(model, z)
    for separate in (False, True):
        x, P = stepped(model, z, separate)
        assert precise.digits(x, P, *truth) >= 7
        for covariance in P:
            assert_covariance(covariance)


@given(problems(largest=5, controls=False), st.floats(0, 18))
def test_any_vague_prior_keeps_seven_digits(problem, power):
    model = problem.model.replace(P0=10.0**power)
    z = problem.z[:7]
    assert precise.digits(*stepped(model, z, False), *precise.filtered(model, z)) >= 7


@given(problems(largest=5, controls=False), st.booleans(), seeds)
def test_diffuse_start_is_the_limit_of_a_vague_prior(problem, partly, seed):
    n = len(problem.model.F)
    P0 = np.where(np.random.default_rng(seed).random(n) < 0.5, np.inf, 2.0) if partly else None
    model = problem.model.replace(x0=None, P0=P0)
    x, P = stepped(model, problem.z, False)
    true_x, true_P = precise.filtered(model, problem.z)
    unknown = np.abs(true_P) > 1e25
    np.testing.assert_array_equal(np.isinf(P), unknown)
    known = ~unknown.any(axis=(1, 2))
    if known.any():
        assert precise.digits(x[known], P[known], true_x[known], true_P[known]) >= 8


def test_one_long_predict_keeps_its_digits():
    model = km.Model.constant_acceleration(q=0, r=1e-6, P0=1e-6)
    kf = km.KalmanFilter(model)
    kf.predict(dt=1e4)
    kf.update(3.0)
    long = km.Model.constant_acceleration(q=0, r=1e-6, dt=1e4, P0=1e-6)
    assert precise.digits(kf.x[None], kf.P[None], *precise.filtered(long, np.array([[3.0]]))) >= 7
