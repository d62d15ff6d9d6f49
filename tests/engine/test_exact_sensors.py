"""Exact sensors and singular models, where rounding noise must never pass for information."""

import functools
import pickle

import no_prior
import numpy as np
import pytest
import singular
from c_driver import Status, answers, steps
from checks import assert_close

import kalmite as km

FAMILIES = {
    "halves": (singular.draw, 30),
    "tenths in mixed units": (functools.partial(singular.draw, tenths=True, mixed=True), 30),
    "vague": (functools.partial(singular.draw, vague=True), 30),
    "long": (functools.partial(singular.draw, tenths=True, rows=60), 16),
    "kinematic": (singular.kinematic, 20),
    "ARMA": (singular.arma, 3),
    "mixed sensors": (singular.mixed_sensors, 30),
}
families = pytest.mark.parametrize("family", FAMILIES)


@functools.cache
def cases(family):
    draw, count = FAMILIES[family]
    return [(km.Model(**case.matrices), case) for case in map(draw, range(count))]


def in_halves(kf, z, between=lambda kf: kf):
    """x and P after each row, by separate predicts and updates."""
    rows = []
    for reading in z:
        kf.predict()
        kf = between(kf)
        kf.update(reading)
        rows.append((kf.x, kf.P))
    return map(np.array, zip(*rows, strict=True))


def restored(kf):
    return pickle.loads(pickle.dumps(kf))


def unscented(model):
    f, h = (lambda x: model.F @ x), (lambda x: model.H @ x)
    return km.UnscentedKalmanFilter(km.NonlinearModel(f, h, model.Q, model.R, model.x0, model.P0))


@families
def test_a_series_matches_high_precision(family):
    for model, case in cases(family):
        filtered, smoothed = km.filter(model, case.z), km.smooth(model, case.z)
        assert case.error(case.filtered, filtered.x, filtered.P) < 1e-7
        assert case.error(case.smoothed, smoothed.x, smoothed.P) < 1e-6
        assert km.log_likelihood(model, case.z) == pytest.approx(case.log_likelihood, 1e-6, 1e-6)


@families
def test_steps_and_separate_calls_match_high_precision(family):
    for model, case in cases(family):
        kf = km.KalmanFilter(model)
        x, P = zip(*((kf.step(z), kf.P) for z in case.z), strict=True)
        assert case.error(case.filtered, np.array(x), np.array(P)) < 1e-7
        separate = in_halves(km.KalmanFilter(model), case.z, restored)
        assert case.error(case.filtered, *separate) < 1e-7


@pytest.mark.parametrize("family", ["halves", "tenths in mixed units", "long", "mixed sensors"])
def test_the_unscented_filter_matches_high_precision(family):
    for model, case in cases(family):
        assert case.error(case.filtered, *in_halves(unscented(model), case.z)) < 1e-6


@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("kind", [{}, {"vague": True}, {"tenths": True, "mixed": True, "rows": 40}])
def test_the_header_matches_high_precision(kind, separate):
    for seed in range(15):
        case = singular.draw(seed, sizes=(3, 2), **kind)
        got = answers(km.Model(**case.matrices), steps(case.z, separate=separate))
        rows = slice(separate, None, 1 + separate)
        assert not got.status.any()
        assert case.error(case.filtered, got.x[rows], got.P[rows]) < 1e-7


@pytest.mark.parametrize("real", ["float", "double"])
def test_a_variance_may_decay_to_nothing(real):
    shocks = np.array([[1, 0.4, 0.15]])
    model = km.Model(np.eye(3, k=1), np.eye(3)[[0, 0]], shocks.T @ shocks, 0, P0=1)
    z = np.ones((1500, 1)) * [1, np.nan]
    got = answers(model, [("step", {"z": z[0], "repeat": len(z)})], real)
    assert not got.status.any()
    for x in (got.x[-1], km.filter(model, z).x[-1]):
        assert_close(x, np.array([1.55, 0.55, 0.15]) / 1.55, 1e-6)


@pytest.mark.parametrize("dt", [1e-2, 1e-3, 1e-4])
def test_a_tiny_variance_after_a_vague_prior_is_real(dt):
    model = km.Model.constant_acceleration(q=2.0, r=0.0, dt=dt, P0=1.0)
    for z in (model.simulate(60, 5)[1], np.zeros(60)):
        vague, sure = (km.filter(m, z) for m in (model.replace(P0=1e12), model))
        deviations = np.sqrt(np.diag(sure.P[-1]))[1:]
        assert np.all(np.abs(vague.x[-1] - sure.x[-1])[1:] < 1e-4 * deviations)
        assert_close(np.sqrt(np.diag(vague.P[-1]))[1:] / deviations, [1, 1], 1e-7)


def test_exact_sensors_leave_the_rest_of_a_vague_prior_alone():
    model = km.Model(np.eye(4), [[1, 0, 1, -1], [0, -1, 0, 1]], [0, 0, 0, 1], 0, P0=1e12)
    z = np.zeros((5, 2))
    assert_close(km.filter(model, z).P, no_prior.solve(model, z).P[0], 1e-9)


def test_a_state_that_is_known_exactly_accepts_its_own_readings():
    model = km.Model([[0, 1, 0.5], [0.5, -0.5, -0.5], [-0.5, 0, 0]], [0, -2, 0], 0, 0, P0=16)
    z = [np.nan, -4, 0, -1, 0]
    x, _ = in_halves(km.KalmanFilter(model), z, restored)
    assert_close(x, no_prior.solve(model, z).x[0])


def test_smoothing_with_two_exact_sensors_and_one_shock():
    F = np.array([[0, 2, 2, 2], [-1, 0, 2, 1], [0, 0, 0, 0], [-1, 2, 0, 0]]) / 2
    H, shock = np.array([[-2, 0, -2, 0], [0, -2, 0, 1], [1, 1, 0, 1]]), np.array([2, -2, -1, -2])
    P0 = [[10, -4, 0, 10], [-4, 4, 0, -4], [0, 0, 8, 0], [10, -4, 0, 13]]
    model, rng = km.Model(F, H, np.outer(shock, shock), [0, 0, 1], P0=P0), np.random.default_rng(0)
    x, z = np.array([1, -2, 3, 0.5]), np.empty((9, 3))
    for row in range(9):
        x = F @ x + rng.integers(-8, 9) / 4 * shock
        z[row] = H @ x + [0, 0, rng.integers(-8, 9) / 4]
    z[[0, 0, 3, 8], [0, 1, 0, 2]] = np.nan
    assert_close(km.smooth(model, z).x, no_prior.solve(model, z).x[1], 1e-9)


def test_the_header_takes_no_trace_of_variance_for_a_view():
    F = [[0, 1, -0.5], [0.5, 1, 0], [0, 1, 0.5]]
    model = km.Model(F, [[1, 0, -2], [-1, 0, 0]], 0, [1, 0], P0=4)
    z = np.array([[8, -2], [2, -1], [2.5, -1.5], [-0.25, np.nan]])
    assert_close(answers(model, steps(z)).x, no_prior.solve(model, z).x[0], 1e-9)


def test_the_unscented_filter_on_a_factor_model_with_gaps():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        factors, m = rng.integers(1, 3), rng.integers(2, 5)
        H = np.c_[rng.normal(size=(m, factors)).round(1), np.eye(m)]
        model = km.Model(np.diag(rng.uniform(-0.5, 0.99, factors + m).round(1)), H, 1, 0, P0=1)
        z = model.simulate(60, seed)[1]
        z[rng.random(z.shape) < 0.3] = np.nan
        kf = unscented(model)
        assert_close([kf.step(row) for row in z], km.filter(model, z).x, 1e-7)


def test_a_repeating_sensor_keeps_rounding_errors_from_growing():
    # The first sensor alone fixes the state, but triples its error at every step.
    F, shock = np.array([[0, 1], [0, 0]]), np.array([1, 3])
    model = km.Model(F, np.eye(2), np.outer(shock, shock), 0, P0=0)
    x = [np.zeros(2)]
    for size in np.random.default_rng(3).normal(size=2000):
        x.append(F @ x[-1] + size * shock)
    for run in (km.filter, km.smooth):
        assert_close(run(model, x[1:]).x, x[1:], 1e-10)
    x[-1][1] += 1e-5
    with pytest.raises(ValueError, match="row 1999: z contradicts"):
        km.filter(model, x[1:])


def test_a_state_that_cancels_to_rounding_agrees_with_zero():
    F = np.vstack([np.eye(3, 4), [1, 1, -1, 0]])
    model = km.Model(F, [0, 0, 0, 1], 0, 0, x0=[0.1, 0.2, 0.3, 0], P0=0)
    assert_close(km.filter(model, np.zeros(5)).x[-1], model.x0)


@pytest.mark.parametrize(
    ("seed", "kind"),
    [(216, {}), (205, {"vague": True}), (10889, {"vague": True})]
    + [(seed, {"vague": True, "tenths": True}) for seed in (130, 152, 378, 513, 10747)]
    + [(509, {"vague": True, "tenths": True, "mixed": True})]
    + [(seed, {"tenths": True, "rows": 60}) for seed in (10137, 10288)],
)
def test_repeated_exact_readings_tell_the_smoother_nothing_new(seed, kind):
    case = singular.draw(seed, **kind)
    smoothed = km.smooth(km.Model(**case.matrices), case.z)
    assert case.error(case.smoothed, smoothed.x, smoothed.P) < 1e-6


@pytest.mark.parametrize("P0", [1.0, 1e6, 1e12])
def test_a_constraint_on_constants_smooths_to_the_last_estimate(P0):
    model = km.Model(np.eye(3), [[0, 0.6, -1.7], [0.3, 0.9, 1.1]], 0, [0, 1], P0=P0)
    z = np.column_stack([np.full(20, 0.7), np.random.default_rng(4).normal(size=20)])
    last, smoothed = km.filter(model, z), km.smooth(model, z)
    assert np.all(np.abs(smoothed.x - last.x[-1]) < 1e-6 * last.std[-1])
    assert_close(smoothed.P / last.P[-1], np.ones((20, 3, 3)), 1e-6)


@pytest.mark.parametrize(
    ("seed", "kind"), [(508, {"vague": True}), (10551, {}), (11015, {}), (10480, {"mixed": True})]
)
def test_rounding_noise_spoils_no_slope_of_the_sigma_points(seed, kind):
    case = singular.draw(seed, tenths=True, **kind)
    kf = unscented(km.Model(**case.matrices))
    assert case.error(case.filtered, *in_halves(kf, case.z)) < 1e-6


@pytest.mark.parametrize("family", ["halves", "tenths in mixed units", "vague", "mixed sensors"])
def test_many_series_match_high_precision(family):
    for model, case in cases(family):
        z = np.array([case.z] * 3)
        filtered, smoothed = km.filter(model, z), km.smooth(model, z)
        assert case.error(case.filtered, filtered.x[1], filtered.P[1]) < 1e-7
        assert case.error(case.smoothed, smoothed.x[1], smoothed.P[1]) < 1e-6
        assert filtered.log_likelihood[1] == pytest.approx(case.log_likelihood, 1e-6, 1e-6)


def test_a_mixture_of_sensors_must_agree_with_them():
    H = np.array([[1, 0], [0, 1], [1, -1]])
    noises = H @ [[0.3, 0], [0.1, 0.7]]
    model = km.Model(np.eye(2), H, 1, noises @ noises.T, P0=1e4)
    z = np.array([[2710.3, 2710.3, 0], [2711.4, 2711.3, 0.1], [2711.4, 2711.3, 0.1001]])
    kf = km.KalmanFilter(model)
    for reading in z[:2]:
        x = kf.step(reading)
    assert_close(x, km.filter(model, z[:2] * [1, 1, np.nan]).x[-1])
    with pytest.raises(ValueError, match="contradicts"):
        kf.step(z[2])
    assert np.array_equal(kf.x, x)
    assert list(answers(model, steps(z)).status) == [0, 0, Status.CONTRADICTION]
    z[2, 2] = 2
    assert list(answers(model, steps(z), "float").status) == [0, 0, Status.CONTRADICTION]


def test_a_state_that_exact_readings_have_pinned_may_pass_through_zero():
    F = [[1, 0, 0], [0, 1, 0.1], [0, 0, 1]]
    model = km.Model(F, [1, 0, 0], [1, 0, 0], 1, P0=1)
    kf, calls, exact = km.KalmanFilter(model), [], {"H": [0, 1, 0], "R": 0}
    for row in range(31):
        kf.step(0)
        calls.append(("step", {}))
        if row in (0, 1, 30):
            kf.update(3 - row / 10, **exact)
            calls.append(("one", {"z": 3 - row / 10} | exact))
    assert not answers(model, calls).status.any()
    with pytest.raises(ValueError, match="contradicts"):
        kf.update(1e-6, **exact)


@pytest.mark.parametrize("seed", range(20))
def test_arima_in_levels_needs_no_prior(seed):
    case = singular.arima(seed)
    model = km.Model(**case.matrices | {"P0": np.inf})
    for run, (x, P) in ((km.filter, case.filtered), (km.smooth, case.smoothed)):
        got, std = run(model, case.z), np.sqrt(np.abs(np.diagonal(P, axis1=1, axis2=2)))
        known = std < 1e15
        assert np.array_equal(np.isfinite(got.std), known)
        assert_close(got.std[known], std[known], 1e-7)
        assert_close(got.x[known], x[known], 1e-7)
