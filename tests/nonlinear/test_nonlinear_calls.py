"""The nonlinear filters' keywords, copies and threads, and what they do with bad input."""

import copy
import functools
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import radar
from checks import assert_close
from nonlinear_models import EKF, UKF, both, disguised, radar_jacobian
from problems import CV, L

import kalmite as km

Z = radar.simulate(8)[1]
NAMES = ("x", "P", "K", "y", "S", "nis", "log_likelihood", "rejected", "rejections")


def drift(x):
    return radar.MODEL.f @ x


def drift_jacobian(x):
    return radar.MODEL.f


MODEL = radar.MODEL.replace(f=drift, F=drift_jacobian, H=radar_jacobian)


def assert_same(kf, other):
    for name in NAMES:
        np.testing.assert_array_equal(getattr(kf, name), getattr(other, name), name)


@both
def test_step_is_predict_then_update(kind):
    kf, other = kind(MODEL), kind(MODEL)
    assert [getattr(kf, name) for name in NAMES[2:-1]] == [None] * 6
    for z in Z:
        other.predict(Q=3.0)
        other.update(z, R=[900, 0.01])
        kf.step(z, Q=3.0, R=[900, 0.01])
        assert_same(kf, other)
    K = kf.K
    other.predict()
    assert_close(other.K, K, 0)


@both
def test_x_and_P_can_be_set(kind):
    kf = kind(MODEL)
    kf.x, kf.P = [1000, 2000, 3, 4], 25
    with pytest.raises(ValueError, match="P must be positive"):
        kf.P = -1
    assert_close(kf.step(Z[0]), kind(MODEL, [1000, 2000, 3, 4], 25).step(Z[0]), 0)


@both
def test_keywords_reach_the_functions_that_take_them(kind):
    class Offset:
        def __call__(self, x, *, offset):
            return x[0] + offset

    model = km.NonlinearModel(
        lambda x, dt, **unused: [x[0] + dt * x[1], x[1]], Offset(), 1, 1, [0, 0], 1,
        F=lambda x, dt: [[1, dt], [0, 1]], H=lambda x: [1, 0],
    )  # fmt: skip
    kf, other, linear = kind(model), kind(model), km.KalmanFilter(CV)
    for dt in (0.5, 2.0):
        other.predict(dt=dt)
        other.update(11, offset=10)
        assert_close(kf.step(11, dt=dt, offset=10), linear.step(1, F=[[1, dt], [0, 1]]))
        assert_same(kf, other)
    with pytest.raises(TypeError, match="dt"):  # the last call's does not linger
        kf.predict()
    with pytest.raises(TypeError, match="h takes no keyword 'dt'"):
        kf.update(1, offset=0, dt=1)
    with pytest.raises(TypeError, match="f is a matrix, which has no use for 'dt'"):
        kind(radar.MODEL).step(Z[0], dt=1)


@both
def test_other_sensors(kind):
    """The model's angles and Jacobian do not apply to them, and return afterwards."""
    position = np.eye(2, 4)
    linear = km.Model(radar.MODEL.f, position, MODEL.Q, 4.0, x0=MODEL.x0, P0=MODEL.P0)
    for h in (position, position.tolist(), lambda x: x[:2], position.dot):
        kf, other = kind(MODEL), km.KalmanFilter(linear)
        assert_close(kf.step([-3900, 4100], h=h, R=4.0), other.step([-3900, 4100]), 1e-9)
        kf.update([1, 2, 3], h=lambda x: x[1:], H=np.eye(4)[1:], R=1e6)
        other.update([1, 2, 3], H=np.eye(4)[1:], R=1e6)
        assert_close(kf.K, other.K, 1e-7)
        assert_close(kf.step(Z[1]), kind(MODEL, other.x, other.P).step(Z[1]), 1e-8)

    kf = kind(disguised(L))
    kf.update(2 * np.pi + 0.5, h=np.positive, reading_angles=[0])
    assert_close(kf.y, [0.5])
    kf = kind(disguised(L, "matrices"))
    assert_close(kf.step(3, H=2), km.KalmanFilter(L).step(3, H=2))


@both
def test_the_gate_counts_each_function_apart(kind):
    kf = kind(disguised(L.replace(Q=0)), gate=km.Gate(0.999, patience=2))
    rejected = []
    for _ in range(3):
        kf.update(0.0)
        kf.update(100.0, h=lambda x: x)
        rejected.append((kf.rejected, kf.rejections))
    assert rejected == [(True, 1), (True, 2), (False, 2)]


@both
@pytest.mark.parametrize("R", [MODEL.R, 1.0])
def test_missing_components(kind, R):
    model = radar.MODEL.replace(R=R)
    alone = model.replace(h=lambda x: radar.radar(x)[0], R=np.ravel(R)[0], reading_angles=())
    want = kind(alone).step(Z[0, 0])
    blind = model.replace(h=lambda x: [radar.radar(x)[0], np.nan])
    for gap in (np.nan, None, pd.NA, np.ma.masked):
        for kf in (kind(model), kind(blind)):
            assert_close(kf.step([Z[0, 0], gap]), want, 1e-9)
            assert np.isnan(kf.y).tolist() == [False, True]
            assert not kf.K[:, 1].any()
        kf = kind(model)
        assert_close(kf.step(gap), model.f @ model.x0)
        assert (kf.y.shape, kf.log_likelihood) == ((2,), 0)


@both
@pytest.mark.parametrize(
    "held",
    [list, tuple, np.vstack, np.atleast_2d, pd.Series, np.ma.array, lambda v: np.repeat(v, 2)[::2]],
)
def test_any_container_will_do(kind, held):
    kf = kind(radar.MODEL.replace(h=lambda x: held(radar.radar(x)), x0=held(MODEL.x0)))
    assert_close(kf.step(held(Z[0])), kind(radar.MODEL).step(Z[0]), 0)


@both
def test_functions_may_change_or_keep_their_argument_and_reuse_their_result(kind):
    kept, result, z = [], np.empty(2), np.empty(2)

    def f(x):
        kept.append((x, drift(x)))
        x[:] = drift(x)
        return x

    def h(x):
        z[:] = result[:] = radar.radar(x)
        x.fill(np.nan)
        x.resize(1, refcheck=False)
        return result

    kf, other = kind(MODEL.replace(f=f, h=h, F=None, H=None)), kind(MODEL.replace(F=None, H=None))
    for reading in Z:
        z[:] = reading
        assert_close(kf.step(z), other.step(reading), 0)
    np.testing.assert_array_equal(*zip(*kept, strict=True))


def interrupt(x):
    raise KeyboardInterrupt


FAULTS = {
    "raises": (lambda x: 1 / 0, ZeroDivisionError, "division"),
    "interrupted": (interrupt, KeyboardInterrupt, None),
    "shape": (lambda x: np.zeros(3), ValueError, r"{}\(x\) must have shape"),
    "scalar": (lambda x: 0.0, ValueError, r"{}\(x\) must have shape .* got a scalar"),
    "None": (lambda x: None, ValueError, r"{}\(x\) must return numbers"),
    "text": (lambda x: "no", TypeError, r"{}\(x\) must hold real numbers"),
    "NaN": (np.nan, ValueError, r"{}\(x\) must be finite, got NaN"),
    "infinity": (np.inf, ValueError, r"{}\(x\) must be finite, got infinity"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("kind", "name"), [*((EKF, name) for name in "fFhH"), (UKF, "f"), (UKF, "h")]
)
def test_a_failed_function_is_named_and_changes_nothing(kind, name, fault):
    bad, error, message = FAULTS[fault]
    good, broken = getattr(MODEL, name), []

    def function(x):
        return good(x) if not broken else bad(x) if callable(bad) else good(x) + bad

    functions = {key: getattr(MODEL, key) for key in "FH"} | {name: function}
    kf, other = kind(MODEL.replace(**functions), gate=0.999), kind(MODEL, gate=0.999)
    kf.step(Z[0])
    other.step(Z[0])
    broken.append(True)
    for call in (
        functools.partial(kf.step, Z[1]),
        kf.predict if name in "fF" else lambda: kf.update(Z[1]),
    ):
        with pytest.raises(error, match=message and message.format(name)) as caught:
            call()
        assert_same(kf, other)
    if fault == "raises":
        assert f"raised by {name}(x)" in caught.value.__notes__[0]
    broken.clear()
    assert_close(kf.step(Z[1]), other.step(Z[1]), 0)


@both
@pytest.mark.parametrize(
    "meddle",
    [
        lambda kf: kf.step(Z[0]),
        lambda kf: kf.predict(),
        lambda kf: kf.update(Z[0]),
        lambda kf: setattr(kf, "x", 0),
        lambda kf: setattr(kf, "P", 1),
        lambda kf: kf.__init__(disguised(L)),
        lambda kf: kf.__setstate__(type(kf)(disguised(L)).__reduce__()[2]),
    ],
)
def test_a_function_may_read_its_filter_but_not_change_it(kind, meddle):
    def h(x):
        assert_same(kf, other)
        assert_same(kf.copy(), other)
        with pytest.raises(RuntimeError, match="not step or change it"):
            meddle(kf)
        return radar.radar(x)

    kf, other = kind(MODEL.replace(h=h, H=MODEL.H)), kind(MODEL)
    for z in Z[:2]:
        assert_close(kf.step(z), other.step(z), 0)


@both
def test_threads_take_turns(kind):
    kf = kind(km.NonlinearModel(lambda x: x + 1, lambda x: x, Q=1, R=1, x0=0, P0=0))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            steps = pool.map(lambda _: [kf.step(None)[0] for _ in range(300)], range(4))
            assert sorted(np.concatenate(list(steps))) == list(range(1, 1201))
    finally:
        sys.setswitchinterval(interval)
    assert_close(kf.P, [[1200]], 1e-9)


@pytest.mark.parametrize("make", [EKF, functools.partial(UKF, alpha=0.5, beta=1, kappa=2)])
@pytest.mark.parametrize(
    "clone",
    [copy.copy, copy.deepcopy, lambda kf: kf.copy(), lambda kf: pickle.loads(pickle.dumps(kf))],
)
@pytest.mark.parametrize("R", [MODEL.R, 1.0, [0, 1e-3]])
def test_a_copy_continues_exactly(make, clone, R):
    kf = make(MODEL.replace(R=R, state_angles=()), gate=0.99)
    for row, z in enumerate(Z):
        other = clone(kf)
        assert_same(kf, other)
        for one in (kf, other):
            one.step(z + np.array([2000 * (row > 2), 0]))
        assert_same(kf, other)


@both
def test_an_object_without_init_does_not_crash(kind):
    kf = kind.__new__(kind)
    for call in (
        kf.predict,
        lambda: kf.step(1),
        lambda: kf.update(1),
        lambda: kf.forecast(1),
        kf.copy,
    ):
        with pytest.raises(ValueError, match="no model"):
            call()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"f": np.eye(3)}, ValueError, r"f must be a function or have shape \(4, 4\)"),
        ({"h": np.eye(3)}, ValueError, r"h must be a function or have shape \(m, 4\)"),
        ({"f": np.full((4, 4), np.nan)}, ValueError, "f must be finite"),
        ({"f": "text"}, TypeError, "f must hold real numbers"),
        ({"F": drift_jacobian}, ValueError, "its own Jacobian"),
        ({"H": np.eye(4)}, ValueError, r"H must be a function or have shape \(2, 4\)"),
        ({"Q": -1}, ValueError, "Q must be positive semidefinite"),
        ({"R": [[1, 2], [2, 1]]}, ValueError, "R must be positive semidefinite"),
        ({"R": []}, ValueError, "R must have from 1"),
        ({"x0": [0, 0, 0, np.nan]}, ValueError, "x0 must be finite"),
        ({"P0": None}, ValueError, "P0 is required"),
        ({"state_angles": [4]}, ValueError, "state_angles must hold indices from 0 to 3"),
        ({"reading_angles": [2]}, ValueError, "reading_angles must hold indices from 0 to 1"),
        ({"reading_angles": [False, True]}, TypeError, "reading_angles must hold indices"),
        ({"reading_angles": [1.0]}, TypeError, "reading_angles must hold indices"),
        ({"state_angles": np.eye(2)}, TypeError, "state_angles must hold indices"),
        ({"B": 1}, TypeError, "replace takes"),
    ],
)
def test_bad_models(changes, error, message):
    with pytest.raises(error, match=message):
        radar.MODEL.replace(**changes)


@both
@pytest.mark.parametrize(
    ("z", "keywords", "message"),
    [
        ([1, 2, 3], {}, r"z must have shape \(2,\)"),
        ([1, np.inf], {}, "infinite component"),
        (Z[1], {"R": [-1e-9, 1]}, "R must be positive semidefinite"),
        (Z[1], {"Q": -1e-9}, "Q must be positive semidefinite"),
        (Z[1], {"Q": [1, 1]}, "Q must have shape"),
        (Z[1], {"reading_angles": [2]}, "reading_angles"),
        (Z[1], {"h": np.eye(2, 3)}, "h must have shape"),
        (Z[1], {"h": np.eye(2, 4), "H": radar_jacobian}, "its own Jacobian"),
        (1.0, {"h": lambda x: x[0]}, "R is required"),
        (Z[1], {"H": np.eye(4)}, "H must have shape"),
        (1.0, {"R": 1}, "too short for reading_angles"),
        ([], {"R": 1}, "z must have from 1"),
    ],
)
def test_bad_steps_change_nothing(kind, z, keywords, message):
    kf = kind(MODEL)
    kf.step(Z[0])
    other = kf.copy()
    with pytest.raises(ValueError, match=message):
        kf.step(z, **keywords)
    assert_same(kf, other)
    assert_close(kf.step(Z[1]), other.step(Z[1]), 0)


@both
def test_what_is_not_supported_is_refused(kind):
    with pytest.raises(TypeError, match="goes to KalmanFilter"):
        kind(L)
    with pytest.raises(TypeError, match="got NonlinearModel"):
        km.KalmanFilter(MODEL)
    for name in ("R", "h"):
        with pytest.raises(AttributeError, match="replace"):
            setattr(kind(MODEL), name, 1)
    with pytest.raises(AttributeError, match="never changes"):
        MODEL.R = 1


def test_bad_sigma_points():
    for name, value in [("alpha", 0), ("beta", np.nan), ("kappa", -4)]:
        with pytest.raises(ValueError, match=name):
            UKF(MODEL, **{name: value})
    model = km.NonlinearModel(np.square, 1, 0, 1, 0, 1)
    with pytest.raises(ValueError, match="choose beta"):
        UKF(model, beta=0, kappa=-0.5).predict()
