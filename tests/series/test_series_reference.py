"""filter, smooth and log_likelihood against NumPy, high precision and the class."""

import numpy as np
import precise
import pytest
import reference
from checks import assert_close, assert_covariance
from hypothesis import given
from hypothesis import strategies as st
from problems import HARD, in_units, problems, random_problem, seeds, with_gaps

import kalmite as km


@given(problems())
def test_filter(problem):
    model, z, u = problem
    result, want = km.filter(model, z, u=u), reference.run(model, z, u)
    for name in ("x", "P", "K", "y", "S", "nis"):
        assert_close(getattr(result, name), [getattr(row, name) for row in want], 1e-9)
    total = sum(row.log_likelihood for row in want)
    assert_close(result.log_likelihood, total, 1e-10)
    assert_close(km.log_likelihood(model, z, u=u), total, 1e-10)
    assert_close(result.z_mean, result.x @ model.H.T)
    variances = np.diagonal(model.H @ result.P @ model.H.T + model.R, axis1=1, axis2=2)
    assert_close(result.z_std, np.sqrt(variances))
    pushes = 0 if u is None else u[1:] @ model.B.T
    assert_close(result.x_prior[1:], result.x[:-1] @ model.F.T + pushes)
    assert_close(result.P_prior[1:], model.F @ result.P[:-1] @ model.F.T + model.Q)


def check_smoother(model, z, u=None):
    result = km.smooth(model, z, u=u)
    x, P, log_likelihood = reference.conditioned(model, z, u)
    assert_close(result.x, x, 1e-8)
    np.testing.assert_allclose(result.P, P, atol=1e-8 * (1 + np.abs(P).max()))
    assert_close(result.log_likelihood, log_likelihood, 1e-9)
    for covariance in result.P:
        assert_covariance(covariance)


@given(problems())
def test_smoother(problem):
    check_smoother(*problem)


@pytest.mark.parametrize("n", [*range(1, 19), 25, 40])
def test_smoother_at_every_size(n):
    check_smoother(*random_problem(n, n, 1 + n // 3, steps=5))


@given(problems(largest=8), seeds)
def test_smoother_with_an_exact_sensor_and_a_singular_F(problem, seed):
    model, z, u = problem
    F, R = model.F.copy(), model.R.copy()
    R[0], R[:, 0] = 0, 0
    F[:, seed % len(F)] *= seed % 2
    check_smoother(model.replace(F=F, R=R, Q=model.Q + 0.1 * np.eye(len(F))), z, u)


def test_smoother_with_an_exact_sensor_that_the_noise_does_not_reach():
    model = km.Model([[1, 1, 0], [0, 1, 1], [0, 0, 0.5]], [1, 0, 0], [0, 0, 1], 0, P0=1)
    z = model.simulate(12, 0)[1]
    z[[3, 7]] = np.nan
    check_smoother(model, z)


SMOOTHER_CASES = {
    "fading mode": km.Model([[0.5, 0.3], [0.3, 0.5]], [1, 0], 0, 1, P0=1),
    "ARMA": km.Model([[0.8, 1], [0, 0]], [1, 0], [[1, 0.5], [0.5, 0.25]], 0, P0=1),
}


@pytest.mark.parametrize("name", SMOOTHER_CASES)
def test_smoother_where_rts_loses_every_digit(name):
    model = SMOOTHER_CASES[name]
    z = model.simulate(40, 0)[1]
    result, (x, P) = km.smooth(model, z), precise.smoothed(model, z)
    assert_close(result.x, x, 1e-11)
    np.testing.assert_allclose(result.P, P, rtol=1e-10, atol=1e-60)


@pytest.mark.parametrize("name", HARD)
def test_hard_cases_keep_their_digits(name):
    model, z, _ = HARD[name]
    filtered, smoothed = km.filter(model, z), km.smooth(model, z)
    assert precise.digits(filtered.x, filtered.P, *precise.filtered(model, z)) >= 7
    assert precise.digits(smoothed.x, smoothed.P, *precise.smoothed(model, z)) >= 6


@given(problems(largest=4, controls=False))
def test_smoother_with_no_prior(problem):
    model, z = problem.model.replace(x0=None, P0=None), problem.z[:8]
    result, (x, P) = km.smooth(model, z), precise.smoothed(model, z)
    unknown = np.abs(P) > 1e25
    np.testing.assert_array_equal(np.isinf(result.P), unknown)
    if not unknown.any():
        assert precise.digits(result.x, result.P, x, P) >= 7


def test_a_state_that_no_reading_determines_stays_unknown():
    two_walks = km.Model(np.eye(2), [1, 3], [0.3, 0.1], 1.0)
    z = np.random.default_rng(0).normal(size=300)
    for run in (km.filter, km.smooth):
        result, want = run(two_walks, z), run(km.Model(1, 1, 1.2, 1.0), z)
        assert np.isinf(result.std).all()
        assert_close(result.z_mean, want.z_mean, 1e-11)
        assert_close(result.z_std, want.z_std, 1e-11)


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("spread", [0, 9])
def test_a_seasonal_model_with_gaps_and_no_prior(seed, spread):
    """The seeds are fixed, since in mixed units a rare one meets the limit in docs/numerics.md."""
    F, rng = np.zeros((13, 13)), np.random.default_rng(seed)
    F[:2, :2], F[2, 2:], F[3:, 2:-1] = [[1, 1], [0, 1]], -1, np.eye(10)
    model = km.Model(F, np.eye(13)[0] + np.eye(13)[2], [1, 0.1, 0.1] + [0] * 10, 1)
    z, units = (
        with_gaps(rng, model.simulate(120, rng)[1], 0.2),
        10 ** rng.uniform(-spread, spread, 13),
    )
    vague = km.smooth(model.replace(P0=1e14), z, predict_first=False)
    result = km.smooth(in_units(model, units, np.ones(1)), z)
    assert_close(result.x / units, vague.x, 1e-6)
    limit = vague.log_likelihood + 6.5 * np.log(2 * np.pi * 1e14) + np.log(units).sum()
    assert result.log_likelihood == pytest.approx(limit, abs=1e-6)


@given(problems(largest=6), seeds)
def test_units_do_not_matter(problem, seed):
    model, z, u = problem
    rng = np.random.default_rng(seed)
    states, readings = (2.0 ** rng.integers(-100, 100, size) for size in model.H.T.shape)
    plain = km.smooth(model, z, u=u)
    scaled = km.smooth(in_units(model, states, readings), z * readings, u=u)
    assert_close(scaled.x / states, plain.x)
    assert_close(scaled.P / np.outer(states, states), plain.P)


def stepped(model, z, **rows):
    kf, x, P, total = km.KalmanFilter(model), [], [], 0.0
    for row, reading in enumerate(z):
        x.append(kf.step(reading, **{name: values[row] for name, values in rows.items()}))
        P.append(kf.P)
        total += kf.log_likelihood
    return np.array(x), np.array(P), total


def assert_equals_the_class(model, z, tolerance=1e-12, **rows):
    result, (x, P, total) = km.filter(model, z, **rows), stepped(model, z, **rows)
    assert_close(result.x, x, tolerance)
    assert_close(result.log_likelihood, total, tolerance)
    std = np.sqrt(np.diagonal(P, axis1=1, axis2=2))
    assert (np.abs(result.P - P) <= tolerance * std[:, None] * std[..., None]).all()


@given(seeds, st.integers(1, 12), st.integers(1, 4), st.sampled_from([0, 0.001, 0.05]))
def test_long_series_stay_with_the_class(seed, n, m, gaps):
    model, _, u = random_problem(seed, n, m, seed % 2, int(seed % 3 == 0), 0, steps=1)
    model = model.replace(F=0.9 * model.F)
    rng = np.random.default_rng(seed)
    rows = {} if u is None else {"u": rng.normal(size=3000)}
    assert_equals_the_class(model, with_gaps(rng, model.simulate(3000, rng)[1], gaps), **rows)


@pytest.mark.parametrize(
    "model",
    [
        km.Model(np.eye(2), np.eye(2), [1, 0], 1, P0=[1, 1e-15]),
        km.Model(1, 1, 1e-12, 1, P0=1.0000000005e-6),
        km.Model([[0, 1, 0], [1, 0, 0], [0, 0, 1]], [0, 0, 1], [0, 0, 1], 1, P0=[1, 2, 3]),
        km.Model([[0.5, 0.3], [1, 0]], [1, 0], [1, 0], 0, P0=1),
    ],
    ids=["hidden slow mode", "nearly at its limit", "periodic", "exact sensor"],
)
def test_slow_convergence_is_not_convergence(model):
    assert_equals_the_class(model, model.simulate(30_000, 0)[1])


LONG = {
    "wandering": km.Model.constant_velocity(1, 0.5, axes=2, dt=0.1, P0=1),
    "slow to forget": km.Model.random_walk(1e-5, 1, P0=1),
    "never forgets": km.Model.constant_velocity(0, 1, P0=1),
    "half never forgets": km.Model(np.eye(2), np.eye(2), [1, 0], 1, P0=1),
    "unread constant": km.Model([[0.9, 1], [0, 1]], [1, 0], [1, 0], 1, x0=[0, 5], P0=[1, 0]),
    "pushed and correlated": random_problem(3, 7, 3, correlated=True, controls=2).model,
}


@pytest.mark.parametrize("name", LONG)
def test_a_series_long_enough_to_be_cut_into_lanes(name):
    model, rng = LONG[name], np.random.default_rng(0)
    rows = {} if model.B is None else {"u": rng.normal(size=(40_003, 2))}
    z = with_gaps(rng, model.simulate(40_003, rng, **rows)[1], 0.05)
    z[9000:9300] = np.nan  # long enough for the careful path
    result, (x, P, total) = km.filter(model, z, **rows), stepped(model, z, **rows)
    assert_close(result.x, x)
    assert_close(result.P, P)
    assert_close([result.log_likelihood, km.log_likelihood(model, z, **rows)], [total] * 2, 1e-11)
    z[31_000, 0] = np.inf
    with pytest.raises(ValueError, match="row 31000: z must be finite"):
        km.filter(model, z, **rows)


@given(problems(largest=6), seeds)
def test_matrices_for_each_row(problem, seed):
    model, z, _ = problem
    n, m = model.H.T.shape
    others = [random_problem(seed + row, n, m, True, 2, steps=1) for row in range(len(z))]
    rows = {name: np.array([getattr(other.model, name) for other in others]) for name in "FQBHR"}
    rows["u"] = np.array([other.u[0] for other in others])
    rows["H"][np.isnan(z)] = rows["R"][np.isnan(z)] = np.nan
    assert_equals_the_class(model, z, **rows)

    smoothed, filtered = km.smooth(model, z, **rows), km.filter(model, z, **rows)
    x, P = filtered.x[-1], filtered.P[-1]
    for row in range(len(z) - 2, -1, -1):
        C = np.linalg.solve(filtered.P_prior[row + 1], rows["F"][row + 1] @ filtered.P[row]).T
        x = filtered.x[row] + C @ (x - filtered.x_prior[row + 1])
        P = filtered.P[row] + C @ (P - filtered.P_prior[row + 1]) @ C.T
        assert_close(smoothed.x[row], x, 1e-8)
        assert_close(smoothed.P[row], P, 1e-8)


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_smoothing_across_many_blocks(gaps):
    model = km.Model.constant_velocity(q=0.5, r=2.0, axes=3)
    rng = np.random.default_rng(1)
    z = with_gaps(rng, model.simulate(3000, rng)[1], gaps)
    whole = km.smooth(model, z)
    assert_close(whole.log_likelihood, km.log_likelihood(model, z))
    for start in range(0, 2800, 100):
        window = km.smooth(model, z[start : start + 300])
        middle = slice(100 if start else 0, 200)
        assert_close(window.x[middle], whole.x[start:][middle], 1e-11)
        assert_close(window.P[middle], whole.P[start:][middle], 1e-11)
