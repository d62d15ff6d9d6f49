"""KalmanFilter as an object: its inputs, errors, attributes, pickles, memory and threads."""

import array
import pickle
import sys
import threading
import tracemalloc
import weakref
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from checks import assert_close
from hypothesis import given
from hypothesis import strategies as st
from problems import CT, CV, L, W, problems

import kalmite as km

SEEN = ("x", "P", "K", "y", "S", "nis", "log_likelihood")


def assert_same(kf, other):
    for name in SEEN:
        np.testing.assert_array_equal(getattr(kf, name), getattr(other, name))


@pytest.mark.parametrize(
    "z",
    [
        [3, 6],
        (3.0, 6.0),
        [[3], [6]],
        [np.float32(3), np.int8(6)],
        [Fraction(3), Decimal(6)],
        range(3, 7, 3),
        array.array("f", [3, 6]),
        np.array([3, 6]),
        np.array([3, 6], np.float32),
        np.array([3, 6], np.uint8),
        np.array([3, 6], ">f8"),
        np.array([3, 6], object),
        np.array([3.0, 0, 6])[::2],
        np.array([6.0, 3])[::-1],
        np.frombuffer(b"\0" + np.array([3.0, 6]).tobytes(), offset=1),
        np.ma.array([3, 6]),
        pd.Series([3, 6], ["a", "b"]),
        pd.DataFrame([[3, 6.0]]),
    ],
    ids=repr,
)
def test_readings_as_users_hold_them(z):
    kf, clean = km.KalmanFilter(W), km.KalmanFilter(W)
    kf.step(z)
    clean.step(np.array([3.0, 6.0]))
    assert_same(kf, clean)


@pytest.mark.parametrize(
    "z",
    [
        [3, None],
        [3, pd.NA],
        [3, np.ma.masked],
        np.array([3, None]),
        np.ma.masked_invalid([3, np.inf]),
        pd.Series([3, None], dtype="Int64"),
        pd.Series([3, pd.NA], dtype=object),
    ],
    ids=repr,
)
def test_gaps_as_users_hold_them(z):
    kf = km.KalmanFilter(W)
    assert_close(kf.step(z), [2, 0])
    assert_close(kf.y, [3, np.nan])
    assert_close(kf.S, [[3, np.nan], [np.nan, np.nan]])
    assert_close(kf.K, [[2 / 3, 0], [0, 0]])


@pytest.mark.parametrize("z", [None, np.nan, pd.NA, np.ma.masked], ids=repr)
def test_a_wholly_missing_reading(z):
    kf = km.KalmanFilter(W)
    kf.step(z)
    assert_close(kf.P, 2 * np.eye(2))
    assert (kf.nis, kf.log_likelihood) == (0, 0)


def test_matrices_in_fortran_order():
    F = np.array([[1.0, 2], [3, 4]])
    kf = km.KalmanFilter(W, x0=[1, 0])
    kf.predict(F=np.asfortranarray(F))
    assert_close(kf.x, F[:, 0])


@pytest.mark.parametrize("vagueness", [1, 1e15, np.inf])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"z": [1, 2]}, r"z must have shape \(1,\), got \(2,\)"),
        ({"z": -np.inf}, "infinite component"),
        ({"z": "1"}, "z must hold real numbers"),
        ({"z": {}}, "z must hold real numbers"),
        ({"z": 10**400}, "z must"),
        ({"u": 1}, "no B"),
        ({"B": [1, 1]}, "u is required"),
        ({"B": [1, 1], "u": [1, 2]}, "u must have shape"),
        ({"B": [1, 1], "u": np.nan}, "u must be finite"),
        ({"B": [1, np.inf], "u": 0}, "B must be finite"),
        ({"B": [1, 1e200], "u": 1e200}, "overflow"),
        ({"dt": -1}, "dt must not be negative"),
        ({"dt": np.inf}, "dt must be finite"),
        ({"dt": [1, 2]}, "dt must have shape"),
        ({"dt": 1e200}, "overflow"),
        ({"F": 2}, r"F must have shape \(2, 2\), got a scalar"),
        ({"F": [[1, 0], [np.nan, 1]]}, "F must be finite"),
        ({"F": 1e200 * np.eye(2)}, "overflow"),
        ({"Q": [[1, 2], [2, 1]]}, "Q must be positive semidefinite"),
        ({"Q": [1, -1]}, "Q must be positive semidefinite"),
        ({"H": [1, 2, 3]}, "H must have shape"),
        ({"H": [np.nan, 1]}, "H must be finite"),
        ({"H": np.eye(2), "z": [1, 2]}, "R is required"),
        ({"H": np.eye(2), "R": 1}, r"z must have shape \(2,\), got a scalar"),
        ({"H": np.eye(2), "z": [1, 2], "R": [[1, 2], [2, 1]]}, "R must be positive semidefinite"),
        ({"H": [[1, 0], [1, 0]], "z": [1, 2], "R": 0}, "contradicts"),
        ({"R": -1}, "R must be positive semidefinite"),
        ({"R": np.nan}, "R must be finite"),
    ],
)
def test_a_failed_step_changes_nothing(arguments, message, vagueness):
    kf, twin = (km.KalmanFilter(CT, P0=vagueness) for _ in range(2))
    kf.step(1.0, R=2.0), twin.step(1.0, R=2.0)
    with pytest.raises((ValueError, TypeError), match=message):
        kf.step(**{"z": 2.0} | arguments)
    assert_same(kf, twin)
    kf.step(3.0), twin.step(3.0)
    assert_same(kf, twin)


def test_what_a_filter_needs():
    with pytest.raises(ValueError, match="u is required"):
        km.KalmanFilter(L.replace(B=1)).predict()
    with pytest.raises(ValueError, match="dynamics in time"):
        km.KalmanFilter(L).predict(dt=1)
    with pytest.raises(ValueError, match="x0 was given without P0"):
        km.KalmanFilter(km.Model(1, 1, 1, 1), x0=3)
    with pytest.raises(ValueError, match="x0 was given without P0"):
        km.KalmanFilter(km.Model(1, 1, 1, 1, x0=3))
    assert km.KalmanFilter(km.Model(1, 1, 1, 1, x0=3), P0=1).x == 3
    with pytest.raises(TypeError, match="Model, got int"):
        km.KalmanFilter(3)
    with pytest.raises(ValueError, match="__init__"):
        km.KalmanFilter.__new__(km.KalmanFilter).step(1.0)


def test_attributes():
    kf = km.KalmanFilter(CV)
    assert [getattr(kf, name) for name in SEEN[2:]] == [None] * 5
    kf.update(2.0)
    for name in SEEN[:5]:
        with pytest.raises(ValueError, match="read-only"):
            getattr(kf, name)[0] = 1
    with pytest.raises(AttributeError, match="pass R="):
        kf.R = 2
    for name, value in ("x", [1, np.nan]), ("x", [1]), ("P", [[1, 2], [2, 1]]), ("P", None):
        with pytest.raises(ValueError, match=f"^{name} must"):
            setattr(kf, name, value)
    assert_close(kf.P, np.diag([0.5, 1]))
    kf.x, kf.P = [5, 6], [2, np.inf]
    assert_close(kf.P, np.diag([2, np.inf]))
    kf.predict()
    assert_close(kf.x, [11, 6])
    assert_close(kf.K, [[0.5], [0]])  # still of the last update


def test_a_returned_array_is_reused_only_when_nobody_can_tell():
    kf = km.KalmanFilter(W)
    view, watched = kf.step([3, 6])[:1], weakref.ref(kf.step([3, 6]))
    before = watched() is not None and watched().copy()
    for spoil in (
        lambda x: x.resize(1, refcheck=False),
        lambda x: x.setflags(write=False),
        lambda x: x.fill(7),
    ) * 2:
        x = kf.step([1, 1])
        np.testing.assert_array_equal(x, kf.x)
        assert x.flags.writeable
        spoil(x)
        del x
        assert watched() is None or (watched() == before).all()
    assert_close(view, [2])


@given(problems(), st.sampled_from([1, 1e15, np.inf]), st.integers(0, 6), st.booleans())
def test_a_restored_filter_continues_exactly(problem, vagueness, cut, midway):
    model, z, u = problem
    u = [None] * len(z) if u is None else u
    kf = km.KalmanFilter(model, P0=vagueness)
    for row in range(cut):
        kf.step(z[row], u[row], R=2 * model.R if row % 2 else None)
    if midway:
        kf.predict(u[0])
    other = pickle.loads(pickle.dumps(kf))
    for row in range(cut, len(z)):
        assert_same(kf, other)
        kf.step(z[row], u[row]), other.step(z[row], u[row])


class Named(km.KalmanFilter):
    pass


def test_a_subclass_keeps_its_attributes():
    kf = Named(L)
    kf.name = "left"
    for other in kf.copy(), pickle.loads(pickle.dumps(kf, 0)):
        assert (type(other), other.name) == (Named, "left")


def test_a_newer_format_is_refused():
    kf = km.KalmanFilter(L)
    with pytest.raises(ValueError, match="format 99"):
        kf.__setstate__(kf.__reduce__()[2] | {"format": 99})


def test_a_filter_is_small_and_a_step_leaks_nothing():
    model, z = km.Model.constant_velocity(1, 1, axes=2), [1.0, None]
    tracemalloc.start()
    try:
        filters = [km.KalmanFilter(model) for _ in range(1000)]
        for kf in filters:
            kf.step(z), kf.step(z)
        assert tracemalloc.get_traced_memory()[0] < 4000 * len(filters)
        sizes = []
        for _ in range(2):
            for _ in range(3000):
                kf.step(z, dt=0.5, R=[1, 2]), kf.x, kf.P, kf.K
                with pytest.raises(ValueError, match="infinite"):
                    kf.step([np.inf, 1])
            sizes.append(tracemalloc.get_traced_memory()[0])
        assert sizes[1] - sizes[0] < 30_000
    finally:
        tracemalloc.stop()


def test_threads_that_share_a_filter_lose_no_reading():
    kf = km.KalmanFilter(km.Model(1, 1, 0, 1))

    def feed(value):
        for _ in range(2000):
            kf.step(np.ma.array([value]), R=[Fraction(1)])

    threads = [threading.Thread(target=feed, args=(value,)) for value in range(4)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    finally:
        sys.setswitchinterval(interval)
    assert_close([kf.x[0], 8000 * kf.P[0, 0]], [1.5, 1], 1e-10)
