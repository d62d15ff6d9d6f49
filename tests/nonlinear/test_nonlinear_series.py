"""filter, smooth, log_likelihood and forecast with a NonlinearModel."""

import pickle

import numpy as np
import pandas as pd
import pytest
import radar
from checks import assert_close
from hypothesis import given, settings
from nonlinear_models import EKF, UKF, both, disguised, radar_jacobian, stepped, wrap
from problems import CV, HARD, L, problems

import kalmite as km

NAMES = ("x", "P", "z_mean", "z_std", "x_prior", "P_prior", "K", "y", "S", "nis", "log_likelihood")
runs = pytest.mark.parametrize("run", [km.filter, km.smooth])
Z = radar.simulate()[1]


def assert_same(result, other, tolerance=1e-9, names=NAMES):
    for name in names:
        assert_close(getattr(result, name), getattr(other, name), tolerance)


@runs
@pytest.mark.parametrize("way", ["EKF on matrices", "Jacobians"])
@settings(max_examples=25)
@given(problem=problems(largest=7, controls=False))
def test_linear_models_give_the_linear_result(run, way, problem):
    model, z, _ = problem
    rows = {"Q": np.linspace(1, 2, len(z)), "R": np.linspace(2, 1, len(z)), "predict_first": False}
    for keywords in ({}, rows):
        result, linear = run(disguised(model, way), z, **keywords), run(model, z, **keywords)
        assert_same(result, linear)
        assert_same(result.forecast(3), linear.forecast(3))
        got = km.log_likelihood(disguised(model, way), z, **keywords)
        assert got == result.log_likelihood


@pytest.mark.parametrize("name", ["vague velocity 1e18", "vague dense 1e16", "precise sensor"])
def test_the_smoother_keeps_its_digits(name):
    model, z, _ = HARD[name]
    assert_same(km.smooth(disguised(model), z), km.smooth(model, z), 1e-7, "xP")


@pytest.mark.parametrize("gate", [None, 0.999])
def test_filter_equals_the_stepped_filter(gate):
    z = Z.copy()
    z[5], z[7, 0], z[10, 1] = np.nan, np.nan, 0.0
    z[30:, 0] += 1000
    result, kf = km.filter(radar.MODEL, z, gate=gate), EKF(radar.MODEL, gate=gate)
    total = 0.0
    for row, reading in enumerate(z):
        kf.step(reading)
        total += kf.log_likelihood
        for name in ("x", "P", "K", "y", "S", "nis", "rejected"):
            assert_close(getattr(result, name)[row], getattr(kf, name), 1e-8)
        assert_close(result.z_mean[row], radar.radar(kf.x))
    assert result.rejected[[10, 30]].all() == (gate is not None)
    assert result.log_likelihood == pytest.approx(total)
    assert km.log_likelihood(radar.MODEL, z, gate=gate) == result.log_likelihood


def test_a_gated_smoother_equals_the_linear_one():
    model = km.Model.constant_velocity(0.01, 1, P0=100)
    z = model.simulate(60, 2)[1]
    z[10] += 50
    z[30:] += 30
    result = km.smooth(disguised(model, "Jacobians"), z, gate=0.999)
    assert np.flatnonzero(result.rejected).tolist() == [10, 30, 31]
    assert_same(result, km.smooth(model, z, gate=0.999))


def swing(x):
    return np.array([wrap(x[0] + 0.1 * x[1]), x[1] - 0.1 * np.sin(x[0])])


def swing_jacobian(x):
    return np.array([[1, 0.1], [-0.1 * np.cos(x[0]), 1]])


def test_smooth_equals_the_extended_smoother_of_rauch_tung_and_striebel():
    """A pendulum that goes over the top, again and again."""
    model = km.NonlinearModel(
        swing, [1, 0], 1e-3, 0.05, [0, 4], 0.1, swing_jacobian, state_angles=0, reading_angles=0
    )
    rng, truth = np.random.default_rng(0), [model.x0]
    for _ in range(300):
        truth.append(swing(truth[-1]))
    z = wrap(np.array(truth)[1:, 0] + 0.2 * rng.normal(size=300))
    x, P = stepped(EKF(model), z)
    for k in range(len(z) - 2, -1, -1):
        F = swing_jacobian(x[k])
        prior = F @ P[k] @ F.T + model.Q
        C = P[k] @ F.T @ np.linalg.inv(prior)
        x[k] += C @ wrap(x[k + 1] - swing(x[k]))
        P[k] += C @ (P[k + 1] - prior) @ C.T
    result = km.smooth(model, z)
    assert np.abs(wrap(result.x - x)).max() < 1e-10
    assert np.abs(result.x[:, 0]).max() <= np.pi
    assert_close(result.P, P, 1e-10)
    assert_close(result.y, wrap(z - result.x_prior[:, 0]))


def test_smoothing_the_radar_beats_filtering_it():
    x, z = radar.simulate()
    model = radar.MODEL.replace(H=radar_jacobian)
    filtered, smoothed = (
        np.std(run(model, z).x[:, :2] - x[:, :2]) for run in (km.filter, km.smooth)
    )
    assert smoothed < 0.7 * filtered


def test_u_reaches_f():
    model = km.NonlinearModel(lambda x, u: x + u, lambda x: x, 1, 1, 0, 1)
    for u in (10, [10, 10, 10], [[10]] * 3):
        result = km.smooth(model, [11, 22, 33], u=u)
        assert_close(result.x[:, 0], [78 / 7, 153 / 7, 227 / 7], 1e-9)
    assert_close(result.forecast(2, u=[1, 2]).z_mean, [234 / 7, 248 / 7], 1e-9)


@runs
def test_many_series(run):
    z = np.array([Z, radar.simulate(seed=1)[1]])
    result = run(radar.MODEL, z)
    for index in range(2):
        alone = run(radar.MODEL, z[index])
        for name in NAMES:
            assert_close(getattr(result, name)[index], getattr(alone, name), 0)
        assert_close(result.forecast(2).x[index], alone.forecast(2).x, 0)
    assert_close(km.log_likelihood(radar.MODEL, z), result.log_likelihood, 0)


@runs
def test_a_scalar_R_leaves_m_to_the_readings(run):
    model = radar.MODEL.replace(R=1.0)
    want = run(model.replace(R=[1, 1]), Z[:2])
    for z in (Z[:2], Z[:2, :, None], pd.DataFrame(Z[:2])):
        assert_same(run(model, z), want, 0)
    assert run(model, [None, None]).y.shape == (2, 2)
    assert run(model, np.empty((0, 2))).x.shape == (0, 4)


def test_a_result_stands_alone():
    z, R = Z.copy(), np.tile([900, 1e-3], (len(Z), 1))
    result, want = km.smooth(radar.MODEL, z, R=R), km.smooth(radar.MODEL, Z, R=R.copy())
    z[:], R[:] = 0, 0
    assert_same(pickle.loads(pickle.dumps(result)), want, 0)
    assert len(result.to_pandas()) == len(Z)


@both
def test_a_filters_forecast(kind):
    model = km.NonlinearModel(lambda x, a: a * np.sin(x), lambda x, b: [x[0], b], 0.1, 1, 1, 0.2)
    kf = kind(model)
    result = kf.forecast(3, a=2, b=5)
    assert_close(kf.x, [1], 0)
    for row in range(3):
        kf.predict(a=2)
        assert_close(result.x[row], kf.x, 0)
        assert_close(result.P_prior[row], kf.P)
        assert_close(result.z_mean[row], [kf.x[0], 5])
    kf = UKF(disguised(CV))
    kf.step(1)
    assert_close(kf.forecast(3).P[-1], [[26, 17 / 2], [17 / 2, 19 / 4]])


@pytest.mark.parametrize("run", [km.filter, km.smooth, km.log_likelihood])
@pytest.mark.parametrize(
    ("z", "keywords", "error", "message"),
    [
        ([1, 2], {"t": [0, 1]}, ValueError, "t and unit need"),
        ([1, 2], {"F": 1}, ValueError, "F by row is not supported"),
        ([1, 2], {"H": 1}, ValueError, "H by row is not supported"),
        ([1, 2], {"u": [1, 2]}, TypeError, "f takes no keyword 'u'"),
        ([1, 2], {"u": [1, 2, 3]}, ValueError, "u must have one entry for each of the 2 rows"),
        ([1, 2], {"R": [1, -1]}, ValueError, "row 1: R must be positive"),
        ([1, 2], {"Q": [1, 1, 1]}, ValueError, "Q must have shape"),
        ([1, np.inf], {}, ValueError, "row 1: z must be finite"),
        ([[[1], [2]], [[1], [np.inf]]], {}, ValueError, "series 1, row 1: z must be finite"),
        ([[1, 2]], {}, ValueError, "z must have shape"),
    ],
)
def test_bad_series(run, z, keywords, error, message):
    with pytest.raises(error, match=message):
        run(disguised(L), z, **keywords)


def test_a_failed_function_is_named_with_its_row():
    model = km.NonlinearModel(lambda x: x + 1, lambda x: np.where(x < 2.5, x, np.nan), 0, 1, 0, 0)
    with pytest.raises(ValueError, match=r"row 2: h\(x\) must be finite"):
        km.filter(model, [1, 2, 3])
    with pytest.raises(IndexError) as caught:
        km.filter(model.replace(h=lambda x: [1, 2][int(x[0]) - 1]), [1, 2, 3])
    assert caught.value.__notes__ == ["raised by h(x) at x = [3.0]", "in row 2"]


@pytest.mark.parametrize("placeholder", [1.0, *10.0 ** np.arange(-20, 0, 3)])
@pytest.mark.parametrize("F", [[[0.0, 3.0], [3.0, 3.0]], [[1.0, 1.0], [0.0, 1.0]]])
def test_a_tiny_placeholder_does_not_set_the_step_of_a_jacobian(F, placeholder):
    F, H, z = np.array(F), np.array([[1.0, 2.0]]), [2.0, 3.0, 5.0]
    model = km.NonlinearModel(lambda x: F @ x, lambda x: H @ x, 1, 1, [1, placeholder], np.inf)
    exact = km.filter(km.Model(F=F, Q=1, H=H, R=1), z)
    np.testing.assert_allclose(km.filter(model, z).x[1:], exact.x[1:], rtol=1e-6)


@pytest.mark.parametrize("h", [np.log, np.sqrt, np.reciprocal])
@pytest.mark.parametrize("x0", 10.0 ** np.arange(-12, 1, 2))
def test_an_unknown_state_may_truly_be_tiny(h, x0):
    slope = h(complex(x0, 1e-20 * x0)).imag / (1e-20 * x0)
    model = km.NonlinearModel([[1.0]], h, 0, 1, [x0], np.inf)
    np.testing.assert_allclose(km.filter(model, [h(x0)]).P[0], slope**-2, rtol=1e-5)
