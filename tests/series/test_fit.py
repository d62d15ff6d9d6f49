from pathlib import Path

import numpy as np
import pytest
from checks import assert_close
from scipy.linalg import block_diag, solve_discrete_lyapunov
from scipy.optimize import minimize
from scipy.signal import lfilter

import kalmite as km
from kalmite._series import likelihood

NILE = np.loadtxt(Path(__file__).parents[2] / "examples/nile.csv", delimiter=",", skiprows=1)
FLOW, BEST = NILE[:, 1], [1469.18, 15098.52]


def assert_nile(fitted, scale=1.0):
    assert fitted.converged
    found = [fitted.model.Q[0, 0], fitted.model.R[0, 0]]
    np.testing.assert_allclose(found, np.multiply(BEST, scale**2), rtol=2e-5)
    assert fitted.log_likelihood == pytest.approx(-632.545625 - 99 * np.log(scale), abs=1e-6)


def test_nile_likelihood():
    model = km.Model.random_walk(q=1469.1, r=15099)
    assert km.log_likelihood(model, FLOW) == pytest.approx(-632.545625, abs=5e-7)


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e9])
@pytest.mark.parametrize("guess", [(1, 1), (1e-12, 1e12), (1e12, 1e-12), (1e-30, 1e-30)])
def test_any_units_and_any_guess(guess, scale):
    assert_nile(km.fit(km.Model.random_walk(*guess), FLOW * scale), scale)
    assert_nile(km.fit(km.Model(1, 1, *guess), FLOW * scale), scale)


def test_a_measurement_of_zero_among_tiny_ones():
    assert_nile(km.fit(km.Model(1, 1, 1, 1), 1e-100 * (FLOW - FLOW[0])), 1e-100)


@pytest.mark.parametrize("start", [(1, 1), (0, 1), (1e-6, 1e9), (1e9, 1e-6)])
def test_a_function_of_variances(start):
    assert_nile(km.fit(lambda p: km.Model(1, 1, p[0], p[1]), FLOW, start=start))


@pytest.mark.parametrize("start", [(0, 0), (-30, 20), (30, -20)])
def test_a_function_of_logarithms(start):
    assert_nile(km.fit(lambda p: km.Model(1, 1, *np.exp(p)), FLOW, start=start))


def test_parameters_and_their_errors():
    fitted = km.fit(km.Model.random_walk(q=3.0, r=7.0, dt=0.5), FLOW)
    np.testing.assert_allclose(fitted.parameters, [2 * BEST[0], BEST[1]], rtol=2e-5)
    steps = np.diag(fitted.parameters * 1e-3)

    def at(shift):
        return km.log_likelihood(km.Model.random_walk(*fitted.parameters + shift, dt=0.5), FLOW)

    bends = [[at(a + b) - at(a - b) - at(b - a) + at(-a - b) for a in steps] for b in steps]
    information = -np.array(bends) / np.outer(np.diag(steps), np.diag(steps)) / 4
    want = np.sqrt(np.diag(np.linalg.inv(information)))
    np.testing.assert_allclose(fitted.standard_errors, want, rtol=1e-3)


def test_a_variance_whose_best_value_is_zero():
    z = np.tile([1.0, -1.0], 30)
    fitted = km.fit(km.Model.random_walk(1, 1), z)
    assert fitted.converged
    assert fitted.parameters[0] == 0
    assert fitted.parameters[1] == pytest.approx(z.var(ddof=1), rel=1e-5)
    np.testing.assert_array_equal(np.isnan(fitted.standard_errors), [True, False])
    built = km.fit(lambda p: km.Model(1, 1, *p), z, start=[1, 1])
    assert built.converged
    assert built.log_likelihood == pytest.approx(fitted.log_likelihood, abs=1e-7)


@pytest.mark.parametrize("seed", range(8))
def test_no_other_optimiser_does_better(seed):
    def trend(variances):
        return km.Model([[1, 1], [0, 1]], [1, 0], variances[:2], variances[2])

    rng = np.random.default_rng(seed)
    truth = 10 ** rng.uniform(-4, 1, 3)
    z = trend(truth).simulate(80, rng)[1]
    other = minimize(lambda s: -km.log_likelihood(trend(s * s), z), truth**0.5, method="Powell")
    fitted = km.fit(trend(10 ** rng.uniform(-8, 8, 3)), z)
    assert fitted.converged
    assert fitted.log_likelihood > -other.fun - 1e-6


def test_blocks_keep_their_shape_and_zeros_stay_zero():
    Q = np.array([[2.0, 1, 0, 0], [1, 2, 0, 0], [0, 0, 0, 0], [0, 0, 0, 5]])
    model = km.Model(0.7 * np.eye(4), [[1, 0, 1, 0], [0, 1, 0, 0]], Q, [1, 2], P0=1)
    fitted = km.fit(model, model.replace(Q=9 * Q).simulate(500, 0)[1])
    scale, unread = fitted.parameters[0] / 2, fitted.parameters[1]
    assert 7 < scale < 11
    assert unread == 5
    assert_close(fitted.model.Q[:3, :3], scale * Q[:3, :3])
    assert_close(fitted.model.R, np.diag(fitted.parameters[2:]))


def test_uneven_times_and_a_model_that_still_knows_them():
    rng = np.random.default_rng(0)
    truth = km.Model.constant_velocity(q=0.5, r=4.0, axes=2, dt=0.1, P0=10)
    rows = np.sort(rng.choice(20_000, 3000, replace=False))
    z, t = truth.simulate(20_000, rng)[1][rows], rows * 0.1
    fitted = km.fit(km.Model.constant_velocity(q=100, r=0.01, axes=2), z, t=t)
    assert (np.abs(fitted.parameters - [0.5, 4.0]) < 4 * fitted.standard_errors).all()
    assert km.log_likelihood(fitted.model, z, t=t) == pytest.approx(fitted.log_likelihood)
    assert len(km.fit(km.Model.constant_velocity([1, 1], 1, axes=2), z, t=t).parameters) == 3


def test_a_gate_is_refused():
    with pytest.raises(ValueError, match="cannot take a gate"):
        km.fit(km.Model(1, 1, 1, 1), FLOW, gate=0.99)


def test_many_series_share_one_model():
    fitted = km.fit(km.Model(1, 1, 1, 1), np.stack([FLOW, FLOW + 50])[..., None])
    np.testing.assert_allclose(fitted.parameters, BEST, rtol=2e-5)


def swings(seed, rows=150):
    """A fast and a slow wave in noise. A trend may follow both, one or neither."""
    rng = np.random.default_rng(seed)
    phases = 2 * np.pi * np.arange(rows)[:, None] / [rng.uniform(6, 14), rng.uniform(80, 300)]
    return np.sin(phases) @ rng.uniform([1.5, 3], [4, 9]) + rng.normal(size=rows)


def smooth_trend(variances):
    return km.Model([[1, 1], [0, 1]], [1, 0], [0, variances[0]], variances[1])


def highest_peak(z):
    """Of `smooth_trend`, whose second differences have the covariance q I + r D D'."""
    D = np.diff(np.eye(len(z)), 2, axis=0)
    values, vectors = np.linalg.eigh(D @ D.T)
    variances = np.geomspace(1e-10, 1e6, 8000)[:, None] + values
    r = np.mean((D @ z @ vectors) ** 2 / variances, axis=1, keepdims=True)
    return -0.5 * (np.log(2 * np.pi * r * variances) + 1).sum(1).min()


@pytest.mark.parametrize("seed", range(6))
def test_the_highest_of_several_peaks(seed):
    z = swings(seed)
    fits = [
        km.fit(smooth_trend([1, 1]), z),
        km.fit(smooth_trend, z, [1e-5, 1]),
        km.fit(smooth_trend, z, [10, 1e-3]),
        km.fit(lambda p: smooth_trend(np.exp(p)), z, [-20, 3]),
    ]
    assert all(fitted.converged for fitted in fits)
    np.testing.assert_allclose([it.log_likelihood for it in fits], highest_peak(z), atol=1e-3)


@pytest.mark.parametrize("unit", [1 / 12, 86_400])
def test_the_unit_of_time_changes_only_the_unit_of_q(unit):
    z, trend = swings(1), km.Model.constant_velocity
    want = np.array(km.fit(trend(1, 1), z)[3:]) / [unit**3, 1]
    np.testing.assert_allclose(km.fit(trend(1, 1, dt=unit), z)[3:], want, rtol=1e-3)
    np.testing.assert_allclose(km.fit(trend(1, 1), z, t=unit * np.arange(150))[3:], want, rtol=1e-3)


@pytest.mark.parametrize("dt", [1e-12, 1e12])
def test_a_variance_of_zero_in_any_unit_of_time(dt):
    assert km.fit(km.Model.constant_acceleration(1, 1, dt=dt), FLOW).parameters[0] == 0


def test_far_from_the_origin():
    z = 1e-5 * FLOW
    want = km.fit(km.Model(1, 1, 1, 1), z)[3:]
    for fitted, rtol in [
        (km.fit(km.Model.random_walk(1, 1), z + 1.7e9), 1e-3),
        (km.fit(km.Model(1, 1, 1, 1), z + 6e6, H=np.ones(100)), 0.01),
        (km.fit(lambda p: km.Model(1, 1, *p), z + 6e6, [1, 1]), 0.01),
        (km.fit(lambda p: km.Model(1, 1, *p), z + 1.7e9, [1, 1]), 1e-3),
    ]:
        assert fitted.converged
        np.testing.assert_allclose(fitted[3:], want, rtol=rtol)


def level_and_echo(parameters):
    f, q, r = parameters
    return km.Model(np.diag([1, f]), [1, 1], [0, q], r, P0=[np.inf, q / (1 - f**2)])


def test_a_function_with_a_partial_prior_far_from_the_origin():
    want, fitted = (km.fit(level_and_echo, FLOW + origin, [0, 1, 1]) for origin in (0, 1e12))
    assert fitted.converged
    np.testing.assert_allclose(fitted[3:], want[3:], rtol=1e-3)


def test_microseconds_of_jitter_on_a_clock_are_noise_and_not_rounding():
    trend = km.Model.constant_velocity
    z = 1.7e9 + np.arange(300) + trend(1e-14, 1e-10, P0=1e-12).simulate(300, 0)[1].ravel()
    want = km.fit(trend(1, 1), z - 1.7e9 - np.arange(300))
    for fitted in km.fit(trend(1, 1), z), km.fit(lambda p: trend(*p), z, [1, 1]):
        assert fitted.converged
        np.testing.assert_allclose(fitted[3:], want[3:], rtol=1e-2)


@pytest.fixture
def trials(monkeypatch):
    """A list that grows with each likelihood that the search computes."""
    calls, real = [], likelihood.log_likelihood
    monkeypatch.setattr(likelihood, "log_likelihood", lambda *it: calls.append(0) or real(*it))
    return calls


@pytest.mark.parametrize("unit", [1, 1e15])
def test_the_unit_of_time_does_not_lengthen_the_search(unit, trials):
    km.fit(km.Model.constant_acceleration(1, 1), swings(1), t=unit * np.arange(150))
    assert len(trials) < 200


def test_the_search_ends_once_the_noise_has_gone(trials):
    model = km.Model(block_diag(1, [[0, 1], [-1, 0]]), [1, 1, 0], 1, 1)
    with pytest.warns(RuntimeWarning, match="without bound as the noise"):
        km.fit(model, np.sin(np.pi * np.arange(40) / 2 + 1))
    assert len(trials) < 2000


def test_a_doubt_about_tiny_variances_is_not_taken_for_a_pole():
    with pytest.warns(RuntimeWarning, match="not smooth"):
        km.fit(lambda p: km.Model(1, 1, p[0], 1e-14 * (3 - (p[0] < 1e-16))), 1e-9 * FLOW, [1e-17])


def ornstein_uhlenbeck(parameters):
    rate, volatility, deviation = parameters
    f, settled = np.exp(-rate), volatility**2 / (2 * rate)
    return km.Model(f, 1, settled * (1 - f**2), deviation**2, P0=settled)


@pytest.mark.parametrize("start", [(1, 1, 1), (100, 100, 100), (100, 10, 0.01)])
def test_white_noise_is_a_plateau_and_not_the_peak(start):
    truth = [0.05, 1, 0.3]
    z = ornstein_uhlenbeck(truth).simulate(200, 0)[1]
    want = minimize(lambda p: -km.log_likelihood(ornstein_uhlenbeck(np.exp(p)), z), np.log(truth))
    fitted = km.fit(ornstein_uhlenbeck, z, start)
    assert fitted.converged
    assert fitted.log_likelihood == pytest.approx(-want.fun, abs=1e-4)


def signal_in_noise(parameters):
    f, q, r = parameters
    return km.Model(f, 1, q, r, P0=q / (1 - f**2))


def test_a_prior_that_rounds_to_infinity_is_no_peak():
    want = km.fit(signal_in_noise, FLOW, [0, 1, 1])
    fitted = km.fit(lambda p: signal_in_noise([np.tanh(p[0]), *p[1:]]), FLOW, [0, 1, 1])
    assert fitted.converged
    assert fitted.log_likelihood == pytest.approx(want.log_likelihood, abs=1e-6)


def test_a_function_s_variance_is_exactly_zero_in_large_units():
    fitted = km.fit(lambda p: km.Model(1, 1, *p), np.tile([1e9, -1e9], 30), [1, 1])
    assert fitted.parameters[0] == 0


def test_independent_axes_in_different_units():
    columns = [1e-9 * swings(0), swings(1), 1e9 * swings(2)]
    alone = [km.fit(km.Model.constant_velocity(1, 1), z) for z in columns]
    model = km.Model.constant_velocity([1, 1, 1], [1, 1, 1], axes=3)
    fitted = km.fit(model, np.column_stack(columns))
    assert fitted.log_likelihood == pytest.approx(sum(it.log_likelihood for it in alone))
    np.testing.assert_allclose(fitted.parameters, np.ravel([it[3] for it in alone], "F"), rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "start"),
    [
        (km.Model(np.eye(2), [1, 1], 1, 1), None),
        (lambda p: km.Model(np.eye(2), [1, 1], p[:2], p[2]), [1, 0, 1]),
        (lambda p: km.Model(1, 1, p[0] + p[1], p[2]), [1, 1, 1]),
        (lambda p: km.Model(1, 1, p[0] * p[1], p[2]), [1, 2, 1]),
    ],
)
def test_parameters_that_count_only_together_have_no_errors(model, start):
    fitted, level = km.fit(model, FLOW, start), km.fit(km.Model(1, 1, 1, 1), FLOW)
    assert fitted.converged
    assert fitted.model.Q.trace() == pytest.approx(BEST[0], rel=1e-4)
    want = [np.nan, np.nan, level.standard_errors[1]]
    np.testing.assert_allclose(fitted.standard_errors, want, rtol=1e-3)


def test_a_seasonal_model_beats_a_search_from_many_starts():
    F = block_diag([[1, 1], [0, 1]], [[-1, -1, -1], [1, 0, 0], [0, 1, 0]])

    def model(variances):
        return km.Model(F, [1, 0, 1, 0, 0], [*variances[:3], 0, 0], variances[3])

    z = swings(3, 80)
    others = [
        minimize(lambda s: -km.log_likelihood(model(s * s), z), start).fun
        for start in 10 ** np.random.default_rng(0).uniform(-3, 0.5, (6, 4))
    ]
    assert km.fit(model(np.ones(4)), z).log_likelihood > -min(others) - 1e-6


def level_and_cycle(parameters):
    q, r, variance, damping, angle = parameters
    if not 0 <= damping < 1:
        raise ValueError("the cycle must die away")
    cos, sin = damping * np.cos(angle), damping * np.sin(angle)
    F, settled = [[1, 0, 0], [0, cos, sin], [0, -sin, cos]], variance / (1 - damping**2)
    return km.Model(F, [1, 1, 0], [q, variance, variance], r, P0=[np.inf, settled, settled])


@pytest.mark.parametrize("seed", [0, 5])
def test_a_cycle_from_the_wrong_period(seed):
    truth, trials = [0.1, 1, 1, 0.85, 1.2], []
    z = level_and_cycle(truth).replace(P0=1).simulate(120, seed)[1]
    fitted = km.fit(lambda p: trials.append(p) or level_and_cycle(p), z, [1, 1, 1, 0.5, 2.5])
    assert fitted.converged
    assert fitted.log_likelihood > km.log_likelihood(level_and_cycle(truth), z)
    assert len(trials) < 15_000


def test_a_parameter_that_makes_no_difference_keeps_its_first_guess():
    fitted = km.fit(lambda p: km.Model(1, 1, p[0], p[1]), FLOW, [1, 1, 7])
    assert_nile(fitted)
    assert fitted.parameters[2] == 7
    assert np.isnan(fitted.standard_errors[2])


def level_within(allowed):
    def build(variances):
        if not allowed(*variances):
            raise ValueError("not allowed")
        return km.Model(1, 1, *variances)

    return build


def test_a_maximum_on_a_bound_of_the_function():
    fitted = km.fit(level_within(lambda q, r: q <= 500), FLOW, [1, 1])
    held = km.fit(km.Model(1, 1, 1, 1), FLOW, Q=np.full(100, 500))
    assert fitted.converged
    np.testing.assert_allclose(fitted.parameters, [500, *held.parameters], rtol=1e-5)
    np.testing.assert_allclose(fitted.standard_errors, [np.nan, *held.standard_errors], rtol=1e-3)


def overflows_past_500(variances):
    """The second state is never measured, and only makes the filter fail."""
    growth = 1e100 if variances[0] > 500 else 1
    return km.Model(np.diag([1, growth]), [1, 0], [variances[0], 1], variances[1], P0=1e7)


def autoregression(p):
    return km.Model([p[:2], [1, 0]], [1, 0], [p[2], 0], 0)


def arma(parameters):
    f, *averages, q = parameters
    F, shock = np.eye(3, k=1), np.array([1, *averages])
    F[0, 0], Q = f, q * np.outer(shock, shock)
    return km.Model(F, [1, 0, 0], Q, 0, P0=solve_discrete_lyapunov(F, Q))


def test_a_long_arma_series_with_no_sensor_noise():
    z = lfilter([1, 0.3, 0.1], [1, -0.7], np.random.default_rng(2).normal(size=1000))
    fitted = km.fit(arma, z, start=[0.1, 0, 0, 1])
    truth = [0.7, 0.3, 0.1, 1]
    climbed = minimize(lambda p: -km.log_likelihood(arma(p), z), truth, method="Nelder-Mead")
    assert fitted.converged
    assert fitted.log_likelihood == pytest.approx(-climbed.fun, abs=1e-4)


def test_fixed_slow_harmonics_give_the_residual_variance():
    angles = 2 * np.pi * np.arange(1, 5) / 365.25
    F = block_diag(1, *([[np.cos(a), np.sin(a)], [-np.sin(a), np.cos(a)]] for a in angles))
    phases = np.outer(np.arange(730), angles)
    X = np.c_[np.ones(730), np.cos(phases), np.sin(phases)]
    z = 10 + 5 * X[:, 5] + 2 * np.random.default_rng(0).normal(size=730)
    fitted = km.fit(km.Model(F, [1] + [1, 0] * 4, 0, 1), z)
    assert fitted.converged
    assert_close(fitted.parameters, np.linalg.lstsq(X, z, rcond=None)[1] / (730 - 9), 1e-5)


TREND = km.Model.constant_velocity(1, 1)
TWO_TRENDS = km.Model.constant_velocity(1, [1, 1], axes=2)
TWICE = np.repeat(np.arange(100), np.tile([2, 1], 50))
ECHO = lfilter([1], [1, -0.3], np.random.default_rng(0).normal(size=100))


@pytest.mark.parametrize(
    ("model", "z", "keywords", "cause"),
    [
        (TREND, np.full(50, 3.0), {}, "without bound as the noise"),
        (TREND, np.zeros(50), {}, "without bound as the noise"),
        (TREND, 0.1 * np.arange(50), {}, "without bound as the noise"),
        (smooth_trend, np.full(50, 3.0), {"start": [1, 1]}, "without bound as the noise"),
        (signal_in_noise, np.full(50, 5.0), {"start": [0, 1, 1]}, "without bound as the noise"),
        (km.Model.random_walk(1, [1, 1], axes=2), np.c_[FLOW, 0 * FLOW + 5], {}, "as the noise"),
        (TWO_TRENDS, 7.3 * np.c_[FLOW, np.arange(100)], {}, "without bound as the noise"),
        (TWO_TRENDS, 1e9 * np.c_[FLOW, np.arange(100)], {}, "without bound as the noise"),
        (km.Model.random_walk(1, 1), FLOW[TWICE], {"t": TWICE}, "without bound as the noise"),
        (km.Model(1, [[1], [1]], 1, 1), np.c_[FLOW, FLOW], {}, "without bound as the noise"),
        (km.Model(1, 1, 1, 1), np.round(ECHO[:15] / 3), {"noise": km.StudentT(1)}, "without bound"),
        (autoregression, ECHO, {"start": [0.3, 0.1, 1]}, "without bound as parameter 1"),
        (TREND, [1, 2], {}, "too few measurements: .* leaves 0 of"),
        (TREND, [1, 2, 4], {}, "too few measurements: .* leaves 1 of"),
        (lambda p: TREND, FLOW, {"start": [1]}, "does not depend"),
        (level_within(lambda q, r: q + r < 9000), FLOW, {"start": [1, 1]}, "model raised.*allowed"),
        (level_within(lambda q, r: q == 1), FLOW, {"start": [1, 1]}, "model raised.*allowed"),
        (overflows_past_500, FLOW, {"start": [1, 1]}, "filter raised.*overflow"),
    ],
)
def test_a_warning_names_why_there_is_no_maximum(model, z, keywords, cause):
    with pytest.warns(RuntimeWarning, match=f"did not converge.*{cause}"):
        assert not km.fit(model, z, **keywords).converged


def test_a_proper_peak_is_returned_beside_an_unbounded_one():
    rows = np.sort([*range(100), 7])
    with pytest.warns(RuntimeWarning, match="without bound.*highest peak elsewhere"):
        fitted = km.fit(km.Model.random_walk(1, 1), FLOW[rows], t=rows)
    np.testing.assert_allclose(fitted.parameters, BEST, rtol=0.2)


@pytest.mark.parametrize(
    ("model", "z", "start", "message"),
    [
        (km.Model(1, 1, 0, 0), FLOW, None, "nothing to fit"),
        (km.Model(1, 1, 1, 1), [None, 1], None, "at least two values"),
        (km.Model(1, 1, 1, 1), [1, np.inf, 2], None, "row 1: z must be finite"),
        (km.Model(1, 1, 1, 1), 1e200 * FLOW, None, "overflow"),
        (km.Model(1, 1, 1, 1), FLOW, [1], "start is for a function"),
        (lambda p: km.Model(1, 1, *p), FLOW, None, "start is required"),
        (lambda p: km.Model(1, 1, *p), FLOW, [1, np.nan], "start must hold"),
        (lambda p: km.Model(1, 1, *p), FLOW, [1, -1], "R must be positive"),
        (lambda p: km.Model(1, 1, 1, 1), FLOW, np.ones(101), "limit is 100"),
        (lambda p: None, FLOW, [1], "model must be a kalmite.Model"),
        ("level", FLOW, None, "or a function that builds one"),
    ],
)
def test_bad_input(model, z, start, message):
    with pytest.raises((ValueError, TypeError), match=message):
        km.fit(model, z, start=start)
