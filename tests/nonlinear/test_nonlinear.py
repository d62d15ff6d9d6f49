"""The extended and unscented filters against the linear filter, FilterPy and exact answers."""

import filterpy.kalman
import numpy as np
import precise
import pytest
import radar
from checks import assert_close, assert_covariance
from hypothesis import given
from nonlinear_models import EKF, UKF, both, disguised, radar_jacobian, stepped, wrap
from problems import CV, HARD, L, W, problems

import kalmite as km

# How a linear model is put to the filters, and the error that each way may make.
WAYS = {
    "EKF on matrices": (EKF, 1e-13),
    "UKF on matrices": (UKF, 1e-13),
    "Jacobians": (EKF, 1e-11),
    "numerical Jacobians": (EKF, 1e-7),
    "sigma points": (UKF, 1e-11),
}
ways = pytest.mark.parametrize("way", WAYS)


def filter_for(model, way, gate=None, **more):
    return WAYS[way][0](disguised(model, way, **more), gate=gate)


def assert_same_update(kf, other, tolerance, names=("x", "P", "K", "y", "S", "nis")):
    for name in names:
        assert_close(getattr(kf, name), getattr(other, name), tolerance)
    assert kf.log_likelihood == pytest.approx(other.log_likelihood, rel=tolerance, abs=tolerance)


@ways
@given(problem=problems(largest=9, controls=False))
def test_linear_models_give_the_linear_filter(way, problem):
    kf, linear = filter_for(problem.model, way), km.KalmanFilter(problem.model)
    for z in problem.z:
        linear.predict()
        linear.update(z)
        assert_close(kf.step(z), linear.x, WAYS[way][1])
        assert_same_update(kf, linear, 100 * WAYS[way][1], ("P", "K", "S"))
        assert_covariance(kf.P)


# At 1e30 a change to the last bit of H leaves the linear filter itself two digits.
@pytest.mark.parametrize("name", [name for name in HARD if name != "vague dense 1e30"])
@ways
def test_hard_linear_models_keep_their_digits(name, way):
    model, z, _ = HARD[name]
    got, want = stepped(filter_for(model, way), z), stepped(km.KalmanFilter(model), z)
    assert precise.digits(*got, *want) > (5 if way == "numerical Jacobians" else 6.5)


@ways
def test_the_small_cases(way):
    tolerance = max(WAYS[way][1] / 1000, 1e-15)
    kf = filter_for(L, way)
    steps = [(kf.step(z)[0], kf.P[0, 0], kf.log_likelihood) for z in (1, 2, 3)]
    x, P, log_likelihood = np.transpose(steps)
    assert_close(x, [2 / 3, 3 / 2, 17 / 7], tolerance)
    assert_close(P, [2 / 3, 5 / 8, 13 / 21], tolerance)
    assert log_likelihood.sum() == pytest.approx(-5.207648247047, abs=1e-9)

    kf = filter_for(L, way)
    x = [kf.step(z)[0] for z in np.array([10, 250, 5], np.uint8)]
    assert_close(x, [20 / 3, 635 / 4, 445 / 7], tolerance)

    kf = filter_for(W.replace(P0=[[1, 0.5], [0.5, 1]]), way)
    assert_close(kf.step([3, None]), [2, 1 / 2], tolerance)
    assert_close(kf.y, [3, np.nan], tolerance)

    kf = filter_for(W.replace(P0=[1, 0], Q=[1, 0], R=[1, 0]), way)
    assert_close(kf.step([3, 0]), [2, 0], tolerance)
    assert_close(kf.P, np.diag([2 / 3, 0]), tolerance)

    kf = filter_for(CV.replace(Q=0, P0=1e10, R=1e-8), way)
    assert_close([kf.step(z) for z in (1, 2, 3)][-1], [3, 1], 1e-9)
    assert_close(kf.P, 1e-8 * np.array([[5 / 6, 1 / 2], [1 / 2, 1 / 2]]), 1e-7)


@ways
def test_an_exact_sensor_may_repeat_but_not_contradict(way):
    model = km.Model(np.eye(2), [0.3, -0.7], 0, 0, x0=[1, 2], P0=[[2, 1], [1, 3]])
    kf, linear = filter_for(model, way), km.KalmanFilter(model)
    linear.step(0.0)
    for _ in range(4):
        assert_close(kf.step(0.0), linear.x, 1e-10)
        assert_close(kf.P, linear.P, 1e-10)
    assert kf.log_likelihood == 0
    with pytest.raises(ValueError, match="contradicts"):
        kf.step(0.1)


@pytest.mark.parametrize("way", [way for way in WAYS if way != "sigma points"])
def test_unknown_states(way):
    model = CV.replace(P0=[1, np.inf])
    kf, linear = filter_for(model, way), km.KalmanFilter(model)
    for z in (1013, 1015, 1016):
        assert_close(kf.step(z), linear.step(z), 1e-8)
        assert_close(kf.P, linear.P, 1e-8)


def test_sigma_points_refuse_unknown_states():
    with pytest.raises(ValueError, match="finite P"):
        filter_for(CV.replace(P0=[1, np.inf]), "sigma points").step(1.0)


def radar_residual(a, b):
    return np.array([a[0] - b[0], wrap(a[1] - b[1])])


@pytest.mark.parametrize(("H", "tolerance"), [(radar_jacobian, 1e-11), (None, 1e-7)])
def test_extended_radar_equals_filterpy(H, tolerance):
    model = radar.MODEL.replace(H=H)
    kf, peer = EKF(model), filterpy.kalman.ExtendedKalmanFilter(4, 2)
    peer.x, peer.P, peer.F, peer.Q, peer.R = model.x0, model.P0, model.f, model.Q, model.R
    readings = radar.simulate()[1]
    assert np.ptp(readings[:, 1]) > 6  # the bearing crosses the cut
    for z in readings:
        kf.step(z)
        peer.predict()
        peer.update(z, radar_jacobian, model.h, residual=radar_residual)
        assert_same_update(kf, peer, tolerance, "xPKyS")


@pytest.mark.parametrize("drag", [0, 1e-4])
@pytest.mark.parametrize("points", [{}, {"alpha": 0.1, "kappa": -1}, {"beta": 0, "kappa": 1}])
def test_unscented_radar_equals_filterpy(points, drag):
    def f(x, dt=None):
        return radar.MODEL.f @ x - drag * np.hypot(x[2], x[3]) * x * [0, 0, 1, 1]

    def mean(sigmas, weights):
        return sigmas[0] + weights @ [radar_residual(row, sigmas[0]) for row in sigmas]

    model = radar.MODEL.replace(f=f) if drag else radar.MODEL
    settings = {"alpha": 1, "beta": 2, "kappa": 0} | points
    peer = filterpy.kalman.UnscentedKalmanFilter(
        4, 2, 1.0, model.h, f, filterpy.kalman.MerweScaledSigmaPoints(4, **settings),
        z_mean_fn=mean, residual_z=radar_residual,
    )  # fmt: skip
    peer.x, peer.P, peer.Q, peer.R = model.x0, model.P0, model.Q, model.R
    kf = UKF(model, **points)
    for z in radar.simulate()[1]:
        kf.step(z)
        peer.predict()
        peer.update(z)
        assert_same_update(kf, peer, 1e-8, "xPKyS")


def test_sigma_points_give_the_moments_of_a_square():
    kf = UKF(km.NonlinearModel(np.square, 1, Q=0, R=1, x0=3, P0=4))
    kf.predict()
    assert_close(kf.x, [9 + 4])
    assert_close(kf.P, [[4 * 9 * 4 + 2 * 4**2]])


@both
def test_results_do_not_depend_on_units(kind):
    states, ranges = np.array([1e-9, 1e12, 1e-30, 3.0]), np.array([1e-20, 1.0])
    model = radar.MODEL
    scaled = model.replace(
        f=lambda x: model.f @ (x / states) * states,
        h=lambda x: model.h(x / states) * ranges,
        Q=model.Q * np.outer(states, states),
        R=model.R * np.outer(ranges, ranges),
        x0=model.x0 * states,
        P0=model.P0 * np.outer(states, states),
    )
    kf, other = kind(model), kind(scaled)
    for z in radar.simulate(20)[1]:
        assert_close(other.step(z * ranges) / states, kf.step(z), 1e-8)
        assert_close(other.P / np.outer(states, states), kf.P, 1e-7)


SLOPES = {  # f, its derivative, x and the deviation of x
    "far origin": (lambda x: np.hypot(x - 6e6, 3), lambda x: 4 / 5, 6e6 + 4, 0.01),
    "far origin, inflection": (lambda x: np.arctan(x - 6e6), lambda x: 1, 6e6, 0.01),
    "vague": (lambda x: np.hypot(x, 3), lambda x: 4 / 5, 4, 1e10),
    "vague, inflection": (np.arctan, lambda x: 1, 0, 1e8),
    "vague, near the end of the domain": (np.log, lambda x: 1 / x, 1e-3, 1e5),
    "vague, in a short domain": (np.arcsin, lambda x: 1 / 0.6, 0.8, 1e8),
    "vague, steep": (np.exp, np.exp, 0, 1e10),
    "precise": (np.exp, np.exp, 2, 1e-14),
    "large offset": (lambda x: 2e7 + x, lambda x: 1, 0.1, 1),
    "as good as zero": (lambda x: np.exp(x) - 1, np.exp, 1e-17, 1),
    "fast": (lambda x: np.sin(1e4 * x), lambda x: 1e4 * np.cos(1e4 * x), 1, 1e-5),
}


@pytest.mark.parametrize("name", SLOPES)
def test_numerical_jacobians(name):
    f, derivative, x, std = SLOPES[name]
    kf = EKF(km.NonlinearModel(f, 1, Q=0, R=1, x0=x, P0=std**2))
    kf.predict()
    assert kf.x[0] == f(x)
    assert np.sqrt(kf.P[0, 0]) / std == pytest.approx(abs(derivative(x)), rel=1e-6)


@both
@pytest.mark.parametrize("R", [0, 1e-20, 1e-6])
def test_a_function_need_only_be_defined_near_x(kind, R):
    def table(x):
        if not 0.99 < x[0] < 1.01:
            raise LookupError
        return 3 * x

    for h, x in [(table, 1.0), (np.arcsin, 0.995), (lambda x: x + 0 * np.sqrt(1.01 - x), 1.0)]:
        kf = kind(km.NonlinearModel(1, h, Q=0, R=R, x0=x, P0=1e-8))
        assert kf.step(h(np.array([x])))[0] == pytest.approx(x, abs=1e-5)


def compass(way, x0, Q, gate=None):
    degree = np.radians(1)
    model = km.Model(1, 1, Q * degree**2, degree**2, x0=x0 * degree, P0=degree**2)
    return filter_for(model, way, gate, state_angles=[0], reading_angles=[0])


@ways
def test_angles_are_averaged_the_short_way(way):
    kf = compass(way, x0=359, Q=0)
    assert np.degrees(kf.step(np.radians(1))[0]) == pytest.approx(0, abs=1e-9)
    assert kf.P[0, 0] / np.radians(1) ** 2 == pytest.approx(1 / 2)
    assert np.degrees(kf.y[0]) == pytest.approx(2)


@ways
def test_the_gate_sees_the_wrapped_innovation(way):
    kf = compass(way, x0=179, Q=1, gate=0.99)
    assert np.degrees(kf.step(np.radians(-179))[0]) == pytest.approx(-539 / 3)
    assert kf.nis == pytest.approx(4 / 3)
    assert kf.rejected is False


@both
@pytest.mark.parametrize("own_wrap", [wrap, np.positive, lambda angle: angle % (2 * np.pi)])
@pytest.mark.parametrize("P0", [1e-2, np.pi**2, 1e4])
def test_a_spinning_wheel_is_a_linear_filter_on_the_circle(kind, own_wrap, P0):
    linear = km.Model([[1, 1], [0, 1]], [1, 0], 1e-4, 1e-2, x0=[np.pi - 1, 1], P0=[P0, 1e-2])
    model = disguised(linear, state_angles=0, reading_angles=0).replace(
        f=lambda x: [own_wrap(x[0] + x[1]), x[1]], h=lambda x: own_wrap(x[0])
    )
    kf, unwrapped = kind(model), km.KalmanFilter(linear)
    for z in linear.replace(P0=1e-2).simulate(30, 0)[1]:
        error = kf.step(wrap(z)) - unwrapped.step(z)
        assert abs(kf.x[0]) <= np.pi
        assert np.abs(wrap(error)).max() < 1e-8
        assert_close(kf.P, unwrapped.P, 1e-6)


@both
def test_predict_wraps(kind):
    kf = kind(km.NonlinearModel(lambda x: x + 1, 1, 0, 1, x0=3, P0=0.1, state_angles=[0]))
    kf.predict()
    assert_close(kf.x, [4 - 2 * np.pi])


@ways
def test_the_gate_acts_as_the_linear_filters(way):
    model = km.Model.constant_velocity(0.01, 1, axes=2, P0=100)
    z = model.simulate(60, 1)[1]
    z[10] += 50
    z[30:] += 30
    kf, linear = filter_for(model, way, 0.999), km.KalmanFilter(model, gate=0.999)
    rejected = []
    for row in z:
        assert_close(kf.step(row), linear.step(row), 1e-7)
        assert_same_update(kf, linear, 1e-6)
        assert kf.rejected is linear.rejected
        rejected.append(kf.rejected)
    assert np.flatnonzero(rejected).tolist() == [10, 30, 31]


@both
def test_the_gate_recovers_though_the_jacobian_changes(kind):
    z = radar.simulate()[1]
    z[30:, 0] += 2000
    kf = kind(radar.MODEL, gate=0.999)
    rejected = [(kf.step(row), kf.rejected)[1] for row in z]
    assert rejected[30]
    assert not any(rejected[45:])
