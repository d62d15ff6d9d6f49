"""Compiled models in the filters and the series, and in pickles."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import robots
from checks import assert_close
from hypothesis import given
from hypothesis import strategies as st
from robots import DRIVE, ROBOTS, TURN, journey

import kalmite as km

FILTERS = [km.ExtendedKalmanFilter, km.UnscentedKalmanFilter]
COMPILED = {name: model.compile(**shapes) for name, (model, shapes, *_) in ROBOTS.items()}
MOVE = {"speed": 1.0, "turn": 0.5, "dt": 0.1}


def track(kf, rows):
    return np.array([kf.step(z, **inputs) for z, inputs in rows])


@pytest.mark.parametrize("gate", [None, 0.999])
@pytest.mark.parametrize("kind", FILTERS)
@pytest.mark.parametrize("name", ROBOTS)
def test_compiled_equals_uncompiled(name, kind, gate):
    rows = journey(name, 150)
    rows[7][0][0] = rows[9][0][:] = np.nan
    plain, fast = kind(ROBOTS[name][0], gate=gate), kind(COMPILED[name], gate=gate)
    assert_close(track(fast, rows), track(plain, rows), 1e-7)
    for attribute in "P", "K", "S", "log_likelihood":
        assert_close(getattr(fast, attribute), getattr(plain, attribute), 1e-5)


@pytest.mark.parametrize("kind", FILTERS)
@pytest.mark.parametrize("name", ROBOTS)
def test_a_step_calls_no_python(name, kind):
    kf, rows, calls = kind(COMPILED[name]), journey(name, 30), []
    track(kf, rows[:1])
    sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_filename))
    try:
        track(kf, rows[1:])
    finally:
        sys.setprofile(None)
    assert calls
    assert robots.__file__ not in calls


@pytest.mark.parametrize("call", [km.filter, km.smooth])
def test_series(call):
    def f(x, u):
        return robots.turn(x, u)

    z = np.array([[z for z, _ in journey("turn", 60, seed)] for seed in range(3)])
    model, u = TURN.replace(f=f), np.linspace(0.09, 0.11, 60)
    got, want = call(model.compile(), z, u=u), call(model, z, u=u)
    for name in "x", "P", "z_mean", "z_std", "nis", "log_likelihood":
        assert_close(getattr(got, name), getattr(want, name), 1e-6)
    assert_close(got.forecast(2, u=0.1).x, want.forecast(2, u=0.1).x, 1e-6)


@pytest.mark.parametrize("rate", [0.0, 9e-4])
def test_a_guarded_turn_learns_its_rate(rate):
    x, z = np.array([40, 15, 5, 0.5, 0.3]), []
    for _ in range(30):
        z.append(robots.radar(x := robots.turn(x)))
    model = TURN.replace(x0=[40, 15, 5, 0.5, rate])
    fast = km.filter(model.compile(), z).x
    assert fast[-1, 4] == pytest.approx(0.3, abs=0.02)
    assert_close(fast, km.filter(model, z).x, 1e-7)


@pytest.mark.parametrize(
    "h",
    [
        lambda x: 0.0 if x[0] * x[0] < 1e-12 else x[0],
        lambda x: x[0] if x[0] else 0.0,
        lambda x: np.where(abs(x[0]) < 1e-3, 0, x[0]),
        lambda x: np.round(x[0], 2),
        lambda x: 0.9 * np.round(x[0], 5) + 0.1 * x[0],
        lambda x: np.sign(x) * np.minimum(abs(x), 10),
        lambda x: (abs(x) > 1e-6) * x,
        lambda x: np.interp(x, [-10, -0.01, 0.01, 10], [-10, 0, 0, 10]),
        lambda x: 2 * (1 - np.cos(x + 1e-9)) / (x + 1e-9),  # rounding doubles its exact slope
        lambda x: np.linalg.det([[x[0], 1], [x[0], 2]]),
        lambda x: x[0] + x[0] * np.linalg.norm(x),  # its exact slope at zero is 0 / 0
    ],
)
def test_a_slope_that_is_hidden_at_zero_is_found(h):
    kf = km.ExtendedKalmanFilter(km.NonlinearModel(1, h, Q=0, R=1, x0=0, P0=1).compile())
    assert kf.step(1.0) == pytest.approx([0.5], abs=0.02)


def test_a_saturated_sensor_has_no_slope():
    model = km.NonlinearModel(1, lambda x: np.clip(x, -1, 1), Q=0, R=1, x0=1.2, P0=1)
    assert km.ExtendedKalmanFilter(model.compile()).step(0.0) == [1.2]


def test_a_missing_component_may_be_nan():
    model = km.NonlinearModel(1, lambda x: [x[0], np.sqrt(x[0])], Q=0, R=1, x0=-4, P0=1).compile()
    assert km.ExtendedKalmanFilter(model).step([-2, None]) == [-3]
    with pytest.raises(ValueError, match=r"h\(x\) must be finite, got NaN at x = \[-4.0\]"):
        km.ExtendedKalmanFilter(model).step([-2, 1])


def test_another_sensor_may_be_python_or_compiled():
    kf, plain = km.ExtendedKalmanFilter(COMPILED["drive"]), km.ExtendedKalmanFilter(DRIVE)
    compass = DRIVE.replace(h=lambda x, bias: np.sin(x[2] + bias), R=1, reading_angles=())
    for h in compass.h, compass.compile().h, None:
        inputs = {"bias": 0.1, "R": 0.5} if h else {"beacon": np.array([-2.0, 1])}
        z = 0.2 if h else [2, -0.3]
        kf.step(z, h=h, **MOVE, **inputs)
        plain.step(z, h=h and compass.h, **MOVE, **inputs)
        assert_close(kf.x, plain.x, 1e-7)


@pytest.mark.parametrize("beacon", [[2, 1], (2, 1), np.float32([2, 1]), [[2], [1]], np.c_[2, 1]])
def test_inputs_in_any_container(beacon):
    kf, clean = (km.ExtendedKalmanFilter(COMPILED["drive"]) for _ in range(2))
    got = kf.step([2, -2.5], speed=1, turn=np.float32(0.5), dt=[0.1], beacon=beacon)
    assert got.tolist() == clean.step([2, -2.5], **MOVE, beacon=np.array([2.0, 1])).tolist()


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"beacon": [1, 2, 3]}, r"beacon must have shape \(2,\), got \(3,\)"),
        ({"beacon": 1}, r"beacon must have shape \(2,\)"),
        ({"dt": [1, 2]}, r"dt must have shape \(\)"),
        ({"dt": None}, "f needs numbers for its input 'dt'"),
        ({"dt": "soon"}, "dt"),
        ({"dt": np.nan}, r"f\(x\) must be finite"),
        ({"sped": 1}, "takes no keyword 'sped'"),
        ({"z": [1, 2, 3], "R": [1, 1, 1]}, r"h\(x\) must have shape \(3,\)"),
        ({"h": COMPILED["turn"].h}, "compiled for 5 states, not 3"),
    ],
)
def test_a_bad_step_changes_nothing(changes, says):
    kf, clean = (km.ExtendedKalmanFilter(COMPILED["drive"]) for _ in range(2))
    good = {"z": [2, -2.5], "beacon": [2, 1], **MOVE}
    with pytest.raises((TypeError, ValueError), match=says):
        kf.step(**good | changes)
    assert kf.step(**good).tolist() == clean.step(**good).tolist()


def test_a_frozen_default_cannot_be_passed():
    def f(x, u=None):
        return x if u is None else x + u

    model = km.NonlinearModel(f, lambda x, u: x + 0.1 * u, Q=1, R=1, x0=0, P0=1)
    with pytest.raises(TypeError, match=r"u fixed at its default.*u=\(\)"):
        km.filter(model.compile(), [1, 2], u=[1, 1])
    got, want = (km.filter(it, [1, 2], u=[1, 1]).x for it in (model.compile(u=()), model))
    assert_close(got, want, 1e-7)


def test_an_input_is_not_remembered():
    kf = km.ExtendedKalmanFilter(COMPILED["battery"])
    kf.update(3.9, amps=1, kelvin=270)
    with pytest.raises(TypeError, match="'amps'"):
        kf.update(3.9)
    x = kf.x
    kf.update(3.9, amps=1)
    assert kf.y == pytest.approx([3.9 - robots.terminal(x, 1)], abs=1e-12)


@pytest.mark.parametrize(
    ("shapes", "says"),
    [
        ({"becon": 2}, "'becon', which neither f nor h takes"),
        ({"beacon": 0}, "the shape of beacon"),
        ({"beacon": 2.5}, "the shape of beacon"),
        ({"beacon": (100, 100)}, "the limit is 4096"),
    ],
)
def test_bad_shapes(shapes, says):
    with pytest.raises((TypeError, ValueError), match=says):
        DRIVE.compile(**shapes)


def test_a_wrong_length_is_refused_at_once():
    with pytest.raises(ValueError, match=r"f\(x\) must have shape \(5,\), got \(2,\)"):
        TURN.replace(f=lambda x: x[:2]).compile()


def test_replace_and_compile_keep_the_tapes():
    model = COMPILED["drive"]
    assert model.replace(Q=1).compile(beacon=2).h is model.h
    with pytest.raises(ValueError, match="compiled already"):
        model.compile(beacon=3)


def test_threads_share_a_model():
    rows = journey("turn", 200)
    want = track(km.ExtendedKalmanFilter(COMPILED["turn"]), rows)
    with ThreadPoolExecutor(4) as pool:
        filters = [km.ExtendedKalmanFilter(COMPILED["turn"]) for _ in range(4)]
        for got in pool.map(lambda kf: track(kf, rows), filters):
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("name", ROBOTS)
def test_a_pickle_holds_no_function(name, monkeypatch):
    kf, rows = km.ExtendedKalmanFilter(COMPILED[name]), journey(name, 20)
    track(kf, rows[:10])
    monkeypatch.setitem(sys.modules, "robots", None)
    stored = pickle.dumps(kf)
    np.testing.assert_array_equal(track(pickle.loads(stored), rows[10:]), track(kf, rows[10:]))


def damaged(draw, value):
    """The same nest of tapes, tuples and arrays, with one part of it changed."""
    wild = st.sampled_from([-1, 0, 1, 7, 200, 2**31 - 1, -(2**31)])
    if type(value).__module__ == "kalmite._trace.tape":
        make, arguments = value.__reduce__()
        return make(*damaged(draw, arguments))
    if isinstance(value, list | tuple | np.ndarray) and len(value):
        index, value = draw(st.integers(0, len(value) - 1)), copy.copy(value)
        if not draw(st.integers(0, 7)):
            return value[:index]
        if isinstance(value, tuple):
            return (*value[:index], damaged(draw, value[index]), *value[index + 1 :])
        value[index] = draw(wild) if isinstance(value, np.ndarray) else damaged(draw, value[index])
        return value
    return draw(wild | st.sampled_from([None, "take", "search", "select", np.nan]))


@given(st.data())
def test_a_damaged_tape_is_an_error_or_still_a_function(data):
    try:
        model = COMPILED["battery"].replace(h=damaged(data.draw, COMPILED["battery"].h))
        x = km.ExtendedKalmanFilter(model).step(3.9, amps=1, dt=1)
    except ValueError, TypeError, OverflowError:
        return
    assert np.isfinite(x).all()


@pytest.mark.parametrize("register", [-1, 2**31 - 1, "its own"])
def test_a_tape_reads_only_filled_registers(register):
    tape = COMPILED["battery"].h.__reduce__()[1][3]
    make, (inputs, constants, runs, operands, outputs) = tape.__reduce__()
    operands[0, 0] = inputs + len(constants) if register == "its own" else register
    with pytest.raises(ValueError, match="damaged"):
        make(inputs, constants, runs, operands, outputs)
