"""Faults that users have met in other Kalman libraries, as tiny inputs with exact answers."""

import copy
import pickle

import numpy as np
import pytest
from checks import assert_close
from problems import CT, CV, L, W

import kalmite as km

NAN = np.nan
L123 = {
    "x": [2 / 3, 3 / 2, 17 / 7],
    "P": [2 / 3, 5 / 8, 13 / 21],
    "xs": [8 / 7, 13 / 7, 17 / 7],
    "Ps": [10 / 21, 10 / 21, 13 / 21],
    "ll": -5.207648247047,
}
GAP = {
    "x": [2 / 3, 2 / 3, 26 / 11],
    "P": [2 / 3, 5 / 3, 8 / 11],
    "xs": [12 / 11, 19 / 11, 26 / 11],
    "ll": -3.945915611899,
}


def check(model, z, want, **rows):
    """Both the class and the series give `want`, whose lists end with the last row."""
    kf, stepped = km.KalmanFilter(model), {"x": [], "P": [], "ll": 0.0}
    for row in range(len(z)):
        stepped["x"].append(kf.step(z[row], **{name: rows[name][row] for name in rows}))
        stepped["P"].append(kf.P)
        stepped["ll"] += kf.log_likelihood
    filtered, smoothed = km.filter(model, z, **rows), km.smooth(model, z, **rows)
    series = {"x": filtered.x, "P": filtered.P, "xs": smoothed.x, "Ps": smoothed.P}
    for found in stepped, series | {"ll": km.log_likelihood(model, z, **rows)}:
        for name in want.keys() & found.keys():
            assert_close(np.ravel(found[name])[-np.size(want[name]) :], np.ravel(want[name]))


def test_one_missing_component_keeps_the_rest():
    want = {"x": [2, 1 / 2], "P": [[2 / 3, 1 / 6], [1 / 6, 23 / 12]], "ll": -2.968244677539}
    check(W.replace(P0=[[1, 0.5], [0.5, 1]]), [[3, NAN]], want)


@pytest.mark.parametrize("gap", [None, [None, None], NAN])
def test_none_in_a_table(gap):
    want = {"x": [26 / 11, 36 / 11], "P": 8 / 11 * np.eye(2), "ll": -8.619103951072}
    check(W, [[1, 2], gap, [3, 4]], want)


def test_a_missing_first_reading():
    want = {"x": [0, 3 / 8, 13 / 44], "P": [2, 3 / 4, 7 / 11], "xs": [5 / 22, 15 / 44, 13 / 44]}
    check(L, [None, 0.5, 0.25], want)


@pytest.mark.parametrize("z", [[1, NAN, 3], [1, None, 3], np.ma.masked_equal([1, 999, 3], 999)])
def test_every_mark_of_a_gap(z):
    check(L, z, GAP)


def test_an_infinite_reading_changes_nothing():
    kf = km.KalmanFilter(L)
    kf.step(1)
    with pytest.raises(ValueError, match="infinite component"):
        kf.step(np.inf)
    assert_close([kf.step(None)[0], kf.step(3)[0]], GAP["x"][1:])
    with pytest.raises(ValueError, match=r"row 1: .*infinite component"):
        km.filter(L, [1, np.inf, 3])


@pytest.mark.parametrize("shape", [(2,), (2, 1), (1, 2)])
def test_columns_and_rows(shape):
    kf = km.KalmanFilter(W, x0=np.zeros(shape))
    assert_close(kf.step(np.reshape([3, 6], shape)), [2, 4])
    assert_close(kf.P, 2 / 3 * np.eye(2))


@pytest.mark.parametrize("one", [1, [1], [[1]]])
def test_one_state_in_any_shape(one):
    check(km.Model(one, one, one, one, x0=np.multiply(one, 0), P0=one), [1, 2, 3], L123)


def test_integers_are_not_truncated():
    check(L, np.array([10, 250, 5], np.uint8), {"x": [20 / 3, 635 / 4, 445 / 7]})


def test_nothing_shares_memory():
    x0, P0 = np.zeros(1), np.ones((1, 1))
    kf = km.KalmanFilter(L, x0, P0)
    kept = [(kf.step(z), kf.x, kf.P[0]) for z in (1, 2, 3)]
    assert_close(np.array(kept)[..., 0].T, [L123["x"], L123["x"], L123["P"]])
    assert (x0[0], P0[0, 0]) == (0, 1)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda kf: pickle.loads(pickle.dumps(kf))]
)
def test_copies_go_their_own_way(clone):
    kf = km.KalmanFilter(L)
    kf.step(1)
    other = clone(kf)
    other.step(2)
    assert_close([other.step(3)[0], other.P[0, 0]], [17 / 7, 13 / 21])
    assert_close([kf.x[0], kf.P[0, 0]], [2 / 3, 2 / 3])


def test_a_forecast_leaves_the_filter_alone():
    kf = km.KalmanFilter(CV)
    kf.step(1)
    for ahead in kf.forecast(3), km.filter(CV, [1]).forecast(3), km.smooth(CV, [1]).forecast(3):
        assert_close(ahead.x[-1], [3 / 2, 1 / 4])
        assert_close(ahead.P[-1], [[26, 17 / 2], [17 / 2, 19 / 4]])
    assert_close(kf.x, [3 / 4, 1 / 4])


def test_repeated_predicts_grow_P():
    kf = km.KalmanFilter(CV)
    kf.step(1)
    assert_close([kf.predict() or kf.P[0, 0] for _ in range(3)], [4, 47 / 4, 26])


def test_a_singular_prediction():
    want = {"xs": [[7 / 4, 1], [11 / 4, 1], [15 / 4, 1]], "Ps": [np.diag([1 / 4, 0])] * 3}
    check(CV.replace(Q=0, x0=[0, 1], P0=[1, 0]), [2, 2, 5], want)


def test_a_component_with_no_variance():
    model = W.replace(P0=[1, 0], Q=[1, 0], R=[1, 0])
    check(model, [[3, 0]], {"x": [2, 0], "P": np.diag([2 / 3, 0])})


def test_an_exact_reading_of_what_is_known_exactly():
    model = L.replace(Q=0, R=0)
    check(
        model, [0.5, 0.5], {"x": [0.5, 0.5], "P": [0, 0], "xs": [0.5, 0.5], "ll": -1.043938533205}
    )
    with pytest.raises(ValueError, match="row 1: z contradicts"):
        km.filter(model, [0.5, 0.6])


def test_rounding_is_no_contradiction():
    line = km.Model.constant_velocity(q=0, r=0, dt=0.1, x0=[0.7, 0.3], P0=1)
    z = 0.1 * np.arange(-3, 300)
    check(line, z, {"x": [z[-1], 1], "P": np.zeros((2, 2)), "xs": np.c_[z, np.ones_like(z)]})
    twice = km.Model(np.eye(3), [[0.1, 0.2, 0.7], [0.3, 0.6, 2.1]], 0, 0, P0=[1, 2, 3])
    once = km.filter(twice.replace(H=twice.H[0], R=0), [0.3])
    check(twice, [[0.3, 0.9]] * 3, {"x": once.x, "P": once.P, "ll": once.log_likelihood})


def test_an_exact_sensor_does_not_take_rounding_for_information():
    model = km.Model(
        [[1, 0, 0], [-1, 0, -2], [2, 2, 0]], [[0, 0, 1], [-1, -1, 1]], [0, 1, 0], 0, P0=[4, 5, 5]
    )
    assert_close(km.filter(model, [[0, 0]] * 2).P[-1, 0, 0], 20 / 9)
    twice = km.Model(1, [0.05, -0.1], 0, 0, x0=-10, P0=np.inf)
    assert abs(km.filter(twice, [[0, 0]], predict_first=False).x[0, 0]) < 1e-14


@pytest.mark.parametrize("r", [1e-8, 1e-12, 1e-14, 1e-16, 0])
def test_smoothing_a_precise_sensor_with_no_prior(r):
    assert_close(
        km.smooth(km.Model([[3, 2], [-1, 3]], [0, 2], 1, r), [4, 3, 3]).x[0, 0],
        6 / 11,
        1e-11 + 9 * r,
    )


def test_smoothing_a_nearly_singular_prediction():
    F, P0 = (
        [[1.5 + 1e-9, -1, 0], [0, 0, -1], [-1, 0, 0]],
        [[1, -1, 0.5], [-1, 2.25, -0.5], [0.5, -0.5, 0.25]],
    )
    model = km.Model(F, [-1, 1, -0.5], [0, 1, 0], 1, P0=P0)
    exactly = model.replace(F=np.round(F, 1))
    assert_close(
        *(km.smooth(m, [1, 2, 3, 4], predict_first=False).x for m in (model, exactly)), 1e-8
    )


def test_what_is_unknown_does_not_depend_on_origin_or_units():
    x = np.arange(100.0)
    on_timestamps = km.filter(
        km.Model(np.eye(2), [1, 0], 0, 1), 2 * x + 1, H=np.c_[x * 0 + 1, x + 1.7e12]
    )
    # float64 resolves one step of such a regressor to 2e-4, so judge by the slope's own deviation.
    assert abs(on_timestamps.x[-1, 1] - 2) < 0.02 * on_timestamps.std[-1, 1] < 1e-4
    model = km.Model([[-1, 1000], [0, 1]], [100, 0], [0, 2.5e-5], 1e6, P0=[150, np.inf])
    result = km.smooth(model, [-500, None, -750], predict_first=False)
    assert_close([result.x[0, 0], result.std[0, 1]], [-165 / 37, np.inf])


def test_a_direction_that_is_never_seen_stays_unknown():
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    model = km.Model(turn @ np.diag([1, 1, 0.5]) @ turn.T, turn.T[[0, 2]], 1, 1)
    assert np.isinf(km.filter(model, np.zeros((20_000, 2))).std[-1]).all()


def test_a_vague_prior_and_a_precise_sensor():
    model = CV.replace(Q=0, P0=1e10, R=1e-8)
    check(model, [1, 2, 3], {"x": [3, 1], "P": 1e-8 * np.array([[5 / 6, 1 / 2], [1 / 2, 1 / 2]])})
    first = 1e-8 * np.array([[5 / 6, -1 / 2], [-1 / 2, 1 / 2]])
    assert_close(km.smooth(model, [1, 2, 3]).P[0], first)


def test_the_smoother_remembers_the_control():
    check(L.replace(B=1), [11, 22, 33], {"xs": [78 / 7, 153 / 7, 227 / 7]}, u=[10, 10, 10])


def test_Q_for_each_row():
    check(L, [1, 2, 3], {"x": [2 / 3, 66 / 35, 3554 / 1189]}, Q=[1, 10, 100])
    assert_close(km.smooth(L, [1, 2, 3], Q=[1, 10, 100]).x[0], [884 / 1189])


def test_H_for_each_row():
    want = {"x": [5 / 3, 1], "P": np.array([[1, -1], [-1, 2]]) / 3}
    check(W.replace(Q=0, H=[0, 0], R=1), [3, 5], want, H=[[1, 1], [2, 1]])


def test_dt_changes_both_F_and_Q():
    kf = km.KalmanFilter(CT)
    kf.step(1, dt=1)
    kf.step(3, dt=2)
    result = km.filter(CT, [None, 1, 3], t=[0, 1, 3])
    for x, P in (kf.x, kf.P), (result.x[-1], result.P[-1]):
        assert_close(x, [495 / 172, 369 / 344])
        assert_close(P, [[157 / 172, 153 / 344], [153 / 344, 727 / 688]])


def test_time_that_goes_back():
    with pytest.raises(ValueError, match="row 2: t must not go back"):
        km.filter(km.Model.random_walk(1, 1, P0=1), [3, 5, 4], t=[3, 5, 4])


def test_both_start_conventions():
    check(L, [3], {"x": [2], "P": [2 / 3]})
    for run in km.filter, km.smooth:
        result = run(L, [3], predict_first=False)
        assert_close([result.x[0, 0], result.P[0, 0, 0]], [3 / 2, 1 / 2])


@pytest.mark.parametrize("c", [1e-150, 1e-12, 1e-6, 1e12, 1e150])
def test_units(c):
    want = {"x": [17 * c / 7], "ll": L123["ll"] - 3 * np.log(c)}
    check(L.replace(Q=c * c, R=c * c, P0=c * c), [c, 2 * c, 3 * c], want)


def test_the_likelihood_does_not_underflow():
    check(L, [100], {"ll": -1668.134911344})
    check(L.replace(R=2), [100], {"ll": -1251.612085714})


def test_two_pi_counts_for_each_component():
    check(W, [[3, 6]], {"ll": -10.43648935508})


def test_no_prior_starts_at_the_first_reading():
    check(L.replace(P0=None), [1013, 1015], {"x": [1013, 3043 / 3], "P": [1, 2 / 3]})
    kf = km.KalmanFilter(CT.replace(P0=None))
    assert_close(kf.step(1013), [1013, 0])
    assert_close(kf.P, [[1, 0], [0, np.inf]])
    assert_close(kf.K, [[1], [0]])
    assert_close(kf.S, [[np.inf]])
