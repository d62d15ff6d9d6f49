"""The extended filter's numerical Jacobians, on functions that are not all smooth or precise."""

import math

import numpy as np
import pytest
import radar
from checks import assert_close
from scipy.integrate import solve_ivp
from scipy.spatial.transform import Rotation

import kalmite as km

single = np.float32


def jacobian(f, x, std):
    """The slope that a predict uses, read from the covariance of f(x) with x."""
    x = np.atleast_1d(np.array(x, float))
    n, m = len(x), np.size(f(x))
    variances = np.broadcast_to(np.square(std, dtype=float), n)

    def joined(state):
        return np.append(state[:n], f(state[:n]))

    model = km.NonlinearModel(
        joined, np.eye(1, n + m), 0, 1, [*x, *[0] * m], [*variances, *[0] * m]
    )
    kf = km.ExtendedKalmanFilter(model)
    kf.predict()
    return kf.P[n:, :n] / variances


def complex_step(f, x):
    return np.transpose(
        [np.atleast_1d(f(x + 1e-60j * axis)).imag * 1e60 for axis in np.eye(len(x))]
    )


def assert_slopes(got, want, std, tolerance):
    """Each row is right beside the largest of its terms over one deviation."""
    for row, true in zip(got, np.atleast_2d(want), strict=True):
        assert_close(row * std, true * std, tolerance)


SMOOTH = {  # each takes two states
    "polar": lambda x: np.array(
        [np.sqrt((x[0] - 7) ** 2 + x[1] ** 2), np.arctan(x[1] / (x[0] - 7))]
    ),
    "pendulum": lambda x: np.array([x[0] + 0.1 * x[1], x[1] - 0.98 * np.sin(x[0])]),
    "van der Pol": lambda x: x + 0.1 * np.array([x[1], 2 * (1 - x[0] ** 2) * x[1] - x[0]]),
    "predators": lambda x: x * np.exp(0.1 * np.array([1 - x[1], x[0] - 1])),
    "growth": lambda x: x[0] / 2 + 25 * x[0] / (1 + x[0] ** 2) + 8 * np.cos(1.2 * x[1]),
    "logistic": lambda x: 1 / (1 + np.exp(-x[0] - 2 * x[1])),
    "softplus": lambda x: np.log(1 + np.exp(x)),
    "ripple": lambda x: x + 0.3 * np.sin(x),
    "versine": lambda x: x[0] + (1 - np.cos(x[1])),
    "cubic": lambda x: 1 + x[0] + x[1] ** 3,
    "thermistor": lambda x: 1e4 * np.exp(3950 * (1 / (x[0] + 273.15) - 1 / 298.15)) + 300 * x[1],
    "camera": lambda x: 320 + 500 * x[0] / (x[1] + 9),
    "volatility": lambda x: np.exp(x / 2),
}


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("std", [1e-4, 0.03, 1, 30, 1e4, 1e8])
def test_smooth_functions_keep_seven_digits_in_any_units(name, std):
    f, rng = SMOOTH[name], np.random.default_rng(0)
    for x in np.array([[0, 0], [1e-17, -1e-9], [1, 0], *rng.normal(size=(5, 2))]):
        for unit in np.array([[1, 1], [1e-12 if std < 1e6 else 1e3, 1e12]]):
            got = jacobian(lambda y, unit=unit: f(y / unit), x * unit, std * unit) * unit
            assert_slopes(got, complex_step(f, x), 1, 1e-7)


IN_SINGLE = {
    "throughout": lambda f: lambda x: f(single(x)),
    "the result": lambda f: lambda x: single(f(x)),
    "the argument": lambda f: lambda x: f(single(x).astype(float)),
    "then scaled in float64": lambda f: lambda x: (np.float64(f(single(x))) * 0.3 + 0.1) / 0.3,
}


@pytest.mark.parametrize("way", IN_SINGLE)
@pytest.mark.parametrize("name", ["polar", "pendulum", "van der Pol", "logistic", "camera"])
@pytest.mark.parametrize("std", [1e-3, 0.1, 1, 1e4])
def test_functions_in_float32(way, name, std):
    f = SMOOTH[name]
    for x in [np.zeros(2), *np.random.default_rng(1).normal(size=(8, 2))]:
        assert_slopes(jacobian(IN_SINGLE[way](f), x, std), complex_step(f, x), 1, 3e-3)


def test_a_small_term_in_a_large_float32():
    F = np.array([[1, 0.1], [0, 1]], single)
    for x in np.random.default_rng(2).normal([1000, 1], [100, 0.3], (20, 2)):
        assert_close(jacobian(lambda x: F @ single(x), x, [100, 1]), F, 1e-3)


OFFSET = {  # float32 barely resolves a deviation of these, or does not at all
    "barometer": lambda x: 101325 * (1 - x[0] / 44330) ** 5.255 + x[1],
    "satellite": lambda x: np.sqrt((x[0] - 1.5e7) ** 2 + (x[1] + 1.4e7) ** 2),
    "satellite, less its nominal range": lambda x: OFFSET["satellite"](x) - 20518284,
}


@pytest.mark.parametrize("way", IN_SINGLE)
@pytest.mark.parametrize("name", OFFSET)
@pytest.mark.parametrize("std", [0.02, 0.3, 3, 100])
def test_steps_outgrow_the_rounding_of_float32(way, name, std):
    f = OFFSET[name]
    for x in np.array([[0, 0], [0.3, -12.1]]):
        assert_slopes(jacobian(IN_SINGLE[way](f), x, std), complex_step(f, x), 1, 3e-3)


@pytest.mark.parametrize("P0", [1, 1e4, np.inf])
def test_ranges_in_float32_with_a_clock_in_float64(P0):
    rng = np.random.default_rng(0)
    satellites = 1.3e7 * rng.normal(size=(7, 3))

    def h(x):
        return np.linalg.norm(single(x[:3]) - single(satellites), axis=1).astype(float) + x[3]

    def H(x):
        away = x[:3] - satellites
        return np.c_[away / np.linalg.norm(away, axis=1, keepdims=True), np.ones(7)]

    model = km.NonlinearModel(np.eye(4), h, 1e-3, 25, 0, P0)
    z = h(np.array([3, -2, 1, 2])) + rng.normal(0, 5, (10, 7))
    got, want = km.filter(model, z), km.filter(model.replace(H=H), z)
    assert np.abs((got.x - want.x) / want.std).max() < 0.01
    assert_close(got.std, want.std, 1e-3)


def test_rounding_in_one_column_reveals_it_in_another():
    f = SMOOTH["thermistor"]
    for x in np.random.default_rng(3).normal([-1, 0], [0.1, 0.01], (40, 2)):
        got = jacobian(IN_SINGLE["then scaled in float64"](f), x, 0.01)
        assert_close(got, complex_step(f, x), 1e-2)


def test_a_function_that_calls_an_adaptive_solver():
    def f(x, rtol=1e-5):
        return solve_ivp(lambda t, y: [y[1], -9 * np.sin(y[0])], (0, 0.5), x, rtol=rtol).y[:, -1]

    x = np.array([0.8, -0.3])
    assert_close(jacobian(f, x, 0.1), complex_step(lambda x: f(x, 1e-9), x), 1e-3)


def turn(x, guard=0.0):
    """A coordinated turn in one second. x is position, velocity and rate."""
    position, velocity, rate = complex(*x[:2]), complex(*x[2:4]), x[4]
    if abs(rate) <= guard:
        position += velocity
    else:
        spin = complex(math.cos(rate), math.sin(rate))
        position, velocity = position + velocity * (spin - 1) / (1j * rate), velocity * spin
    return np.array([position.real, position.imag, velocity.real, velocity.imag, rate])


@pytest.mark.parametrize("guard", [0, 1e-12, 1e-9, 1e-6, 1e-4, 1e-3])
@pytest.mark.parametrize("rate", [0, 1e-15, -1e-10, 1e-7, 2e-6, -9e-5, 5e-4])
def test_a_guard_does_not_hide_the_slope_around_it(guard, rate):
    got = jacobian(lambda x: turn(x, guard), [0, 0, 0, 100, rate], [5, 5, 2, 2, 0.1])
    assert_close(got[:, 4], [-50, 0, -100, 0, 1], 3e-3)
    got = jacobian(lambda x: turn(x, guard), [500, -200, 60, 80, rate], [5, 5, 2, 2, 0.1])
    assert_close(got[:, 4], [-40, 30, -80, 60, 1], 3e-3)


@pytest.mark.parametrize("guard", [1e-4, 1e-3, 1e-2])
@pytest.mark.parametrize("inside", [-0.9, 0.05, 0.5])
@pytest.mark.parametrize("wider", [0.7, 1, 3, 10])
def test_a_guard_may_be_as_wide_as_a_deviation(guard, inside, wider):
    x, std = [500, -200, 60, 80, inside * guard], [5, 5, 2, 2, wider * guard]
    want = (turn(np.add(x, [0, 0, 0, 0, 1e-4])) - turn(np.add(x, [0, 0, 0, 0, -1.1e-4]))) / 2.1e-4
    assert_close(jacobian(lambda x: turn(x, guard), x, std)[:, 4], want, 0.02)


@pytest.mark.parametrize("guard", [1e-9, 1e-6, 1e-3])
def test_a_coordinated_turn_learns_its_rate_from_zero(guard):
    x0, truth = [0, 0, 100, 0, 0], [np.array([0, 0, 100, 0, 0.05])]
    for _ in range(30):
        truth.append(turn(truth[-1]))
    z = np.array(truth)[1:, :2] + np.random.default_rng(0).normal(size=(30, 2))
    model = km.NonlinearModel(lambda x: turn(x, guard), np.eye(2, 5), 0, 1, x0, [1, 1, 1, 1, 0.01])
    assert km.filter(model, z).x[-1, 4] == pytest.approx(0.05, rel=1e-3)


@pytest.mark.parametrize("name", ["growth", "ripple"])
@pytest.mark.parametrize("origin", [0, 7e3, 9e5])
@pytest.mark.parametrize("std", [1e5, 3e7, 1e10, 1e15])
def test_a_vague_prior_does_not_step_over_a_bump_on_a_line(name, origin, std):
    f = SMOOTH[name]
    for x in np.array([[0, 0], [0.25, -1.5]]):
        got = jacobian(lambda y: f(y - origin), x + origin, std)
        assert_slopes(got, complex_step(f, x), 1, 1e-4)


@pytest.mark.parametrize("name", ["pendulum", "growth", "versine", "camera"])
def test_no_width_of_prior_makes_two_long_steps_agree(name):
    f = SMOOTH[name]
    for std in np.geomspace(1e-2, 1e15, 120):
        for x in np.array([[0, 0], [0.25, -1.5]]):
            assert_slopes(jacobian(f, x, std), complex_step(f, x), 1, 1e-6)


@pytest.mark.parametrize("std", [0.01, 1, 10])
def test_an_inflection_far_from_the_origin(std):
    for origin in np.geomspace(100, 1e7, 40):
        assert_close(jacobian(lambda x, at=origin: np.tanh(x - at), origin, std), [[1]], 7e-5)


def test_an_attitude_error_at_zero():
    field = np.array([0.2, -0.1, 0.95])
    for attitude in Rotation.random(20, 0):

        def h(error, attitude=attitude):
            return (attitude * Rotation.from_rotvec(error)).inv().apply(field)

        for x in ([0, 0, 0], [1e-19, -1e-13, 1e-11]):
            assert_close(jacobian(h, x, 0.01), np.cross(h(np.zeros(3)), np.eye(3)).T, 1e-8)


def table(x):
    return np.interp(x, [0, 1, 2], [0, 1, 4])


def friction(v):
    return v - 0.1 * np.sign(v)


ROUGH = {  # f, x, its deviation and the slope
    "at a kink": (np.abs, 0, 1, 0),
    "at a kink, with an offset": (lambda x: 1 + np.maximum(x, 0), 0, 1, 0.5),
    "at an upper limit": (lambda x: np.minimum(x, 100), 100, 2, 0.5),
    "at a lower limit": (lambda x: np.maximum(x, 100), 100, 2, 0.5),
    "at the end of a table": (table, 2, 0.1, 1.5),
    "at an upper limit of zero": (lambda x: np.minimum(x, 0), 0, 1, 0.5),
    "beside a kink": (np.abs, -1e-7, 1, -1),
    "beside a kink, vague": (np.abs, 3, 1e9, 1),
    "at a knot": (table, 1, 0.1, 2),
    "beside a knot": (table, 1 + 1e-6, 0.1, 3),
    "between limits, vague": (lambda x: np.clip(x, -1, 1), 0, 1e6, 1),
    "saturated": (lambda x: np.clip(x, -1, 1), 1.5, 1, 0),
    "in a wide dead zone": (lambda x: x - np.clip(x, -1, 1), 0, 0.5, 0),
    "in a narrow dead zone": (lambda x: x - np.clip(x, -1, 1), 0, 4, 0.75),
    "in a dead zone, with an offset": (lambda x: 100 + x - np.clip(x, -1, 1), 0, 0.01, 0),
    "below a threshold": (lambda x: x * (abs(x) > 1), 0.02, 0.05, 0),
    "saturated, far out and vague": (lambda x: np.sign(x - 1e6), 1e6 + 8, 1e4, 0),
    "drag, vague": (lambda v: v - 0.1 * v * abs(v), 3, 1e3, 0.4),
    "drag at rest": (lambda v: v - 0.1 * v * abs(v), 0, 1, 1),
    "at a jump": (friction, 0, 1, 0.9),
    "at a jump, in large units": (lambda v: 1e12 * friction(v / 1e12), 0, 1e12, 0.9),
    "at a jump, far out": (lambda v: np.sign(v - 1e4), 1e4, 2, 0.5),
    "beside a jump": (friction, 1e-6, 1, 1),
    "degrees that wrap": (lambda x: x % 360, 0, 5, 1),
    "an angle that wraps": (lambda x: (x + np.pi) % (2 * np.pi) - np.pi, np.pi, 0.1, 1),
    "a staircase": (np.round, 20.3, 5, 1),
    "a stair's edge": (np.floor, 20, 5, 1),
    "a table by index": (lambda x: np.arange(0, 300, 3)[int(x[0])], 40.5, 4, 3),
    "a cusp": (np.cbrt, 0, 8, 0.25),
    "an edge with NaN": (lambda x: x - 0.1 * x**1.5, 0, 1, 1),
    "an edge that raises": (lambda x: 2 * x[0] + math.sqrt(-x[0]) ** 4, 0, 1, 2),
    "an edge with complex numbers": (lambda x: x[0] + float(x[0] - 5) ** 2.5, 5, 1, 1),
    "an edge with no tangent": (np.sqrt, 0, 4, 0.5),
    "near an edge": (np.sqrt, 1e-12, 1, 5e5),
    "near a far edge": (lambda x: math.acos(x[0]), 1 - 2.0**-21, 0.1, -(2.0**10)),
    "a beacon near a far origin": (lambda x: np.hypot(x - 5e6, 3), 5e6 + 4, 1, 0.8),
    "a ripple on a far origin": (lambda x: x + 0.1 * np.sin(x), 5e6, 0.01, 1 + 0.1 * np.cos(5e6)),
    "a loop that wraps, vague": (lambda x: wrapped_by_loop(x[0]), 0.5, 1e7, 1),
}


def wrapped_by_loop(angle):
    angle = float(angle)
    while abs(angle) > math.pi:
        angle -= math.copysign(2 * math.pi, angle)
    return angle


@pytest.mark.parametrize("name", ROUGH)
def test_kinks_jumps_and_edges(name):
    f, x, std, slope = ROUGH[name]
    assert jacobian(f, x, std)[0, 0] == pytest.approx(slope, rel=1e-5, abs=1e-9)


@pytest.mark.parametrize("edge", [0, 1, 100, 0.3, -4.2e5])
@pytest.mark.parametrize("inside", [0, 1e-9])
def test_probes_beyond_an_edge_do_not_warn(edge, inside, recwarn):
    assert_close(jacobian(lambda x: x + (edge - x) ** 2.5, edge - inside, 1), [[1]], 1e-6)
    assert not recwarn
    assert np.geterr()["invalid"] == "warn"


def test_reading_z_mean_leaves_numpys_warnings_on():
    result = km.filter(km.NonlinearModel(1, np.abs, 0, 1, 0, 1), [None])
    with np.errstate(all="warn"):
        assert result.z_mean == 0
        assert set(np.geterr().values()) == {"warn"}


def test_a_battery_that_is_taken_for_full_learns_its_charge():
    def voltage(x):
        return np.interp(x, [0, 0.5, 1], [3.0, 3.7, 4.2])

    model = km.NonlinearModel(1, voltage, 1e-9, 2.5e-5, x0=1, P0=0.04)
    assert km.filter(model, np.full(200, 3.9)).x[-1, 0] == pytest.approx(0.7, abs=0.01)


def test_a_function_that_is_defined_nowhere_near_x_raises_its_own_error():
    with pytest.raises(KeyError):
        jacobian(lambda x: {2.0: 1.0}[x[0]], 2, 1)


@pytest.mark.parametrize("bearing", np.radians([0, 1, 53, 90, 135, 180, -100, -45]))
@pytest.mark.parametrize("P0", [100, 1e8, np.inf])
def test_a_radar_finds_its_target_from_the_origin(bearing, P0):
    model = km.NonlinearModel(np.eye(2), radar.radar, 0, [0.01, 1e-4], 0, P0, reading_angles=1)
    for run in (km.filter, km.smooth):
        x = run(model, [[5, bearing]] * 3).x
        assert_close(x, [[5 * np.cos(bearing), 5 * np.sin(bearing)]] * 3, 2e-4)


def test_a_switch_is_read_by_its_secant():
    kf = km.ExtendedKalmanFilter(km.NonlinearModel(1, np.sign, 0, 1, 0, 4))
    assert_close(kf.step(1), [1])
    assert_close(kf.P, [[2]])


@pytest.mark.parametrize("h", [np.cos, np.square, lambda x: 1 - np.cos(x), lambda x: x**3])
def test_a_stationary_point_says_nothing_of_an_unknown_state(h):
    kf = km.ExtendedKalmanFilter(km.NonlinearModel(1, h, 0, 1, 0, np.inf))
    assert kf.step(0.5) == 0
    assert np.isinf(kf.P).all()


def test_a_smooth_function_takes_at_most_a_pair_of_calls_for_each_uncertain_state():
    calls = []

    def h(x):
        calls.append(x)
        return radar.radar(x)

    for P0, count in [(25, 8), ([25, 25, 0, 0], 5)]:
        calls.clear()
        model = radar.MODEL.replace(h=h, x0=[900, 400, 80, 30], P0=P0)
        km.ExtendedKalmanFilter(model).update([985, 0.42])
        assert len(calls) == count


def test_u_reaches_every_function_that_takes_it():
    model = km.NonlinearModel(
        lambda x, u: x + u, lambda x, u: u * x, 0.1, 1, 1, 1, H=lambda x, u: u
    )  # fmt: skip
    z, u = [4.0, np.nan, 2.0], [2.0, -1.0, 0.5]
    for one in (model, model.replace(H=None), model.replace(f=1)):
        kf, result = km.ExtendedKalmanFilter(one), km.filter(one, z, u=u)
        x = np.array([kf.step(reading, u=push) for reading, push in zip(z, u, strict=True)])
        assert_close(result.x, x)
        assert_close(result.z_mean, u * x[:, 0])
        for ahead in (result.forecast(2, u=[3, 4]), kf.forecast(2, u=[3, 4])):
            assert_close(np.ravel(ahead.z_mean), [3, 4] * ahead.x[:, 0])
    assert_close(km.smooth(model, [None, None], u=[1, 2]).z_mean, [2, 8])


@pytest.mark.parametrize("kind", [km.ExtendedKalmanFilter, km.UnscentedKalmanFilter])
@pytest.mark.parametrize(
    ("row", "z", "y"),
    [
        ([1, 0, 0], -3.1, 2 * np.pi - 6.2),
        ([-1, 0, 0], 3.1, 6.2 - 2 * np.pi),
        ([1, -1, 0], 0.0, 2 * np.pi - 6.1),
        ([1, 0, 1], -3.0, 2 * np.pi - 6.2),  # a compass with a bias
        ([180 / np.pi, 0, 0], -179, 181 - np.degrees(3.1)),
        ([0, 0, 1], 9.1, 9.0),
        ([0.1, 0, 1], 9.41, 9.0),  # a length with a lever arm
    ],
)
def test_a_matrix_that_reads_state_angles_goes_the_short_way(kind, row, z, y):
    model = km.NonlinearModel(np.eye(3), row, 0, 1, [3.1, -3, 0.1], 0.01, state_angles=[0, 1])
    own, other = kind(model), kind(model.replace(h=np.sin))
    own.update(z)
    other.update(z, h=row)
    for found in (own.y, other.y, km.smooth(model, [z]).y):
        assert_close(np.ravel(found), [y], 1e-10)
