"""The simple forms with odd input, bad input, copies and threads."""

import copy
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from checks import assert_close
from hypothesis import given
from problems import CV, L, W, seeds

import kalmite as km

ONE_NEGATIVE = np.where(np.arange(400) == 99, -1e-9, 1.0)
MAKERS = {
    "scalar": lambda: km.ScalarKalmanFilter(0.1, 2),
    "exponential": lambda: km.ExponentialFilter(0.3),
    "pass-through": lambda: km.ExponentialFilter(1),
    "alpha-beta": lambda: km.AlphaBetaFilter(0.5, 0.1),
    "alpha-beta-gamma": lambda: km.AlphaBetaGammaFilter(0.5, 0.1, 0.01),
    "steady": lambda: km.SteadyStateFilter(CV.replace(P0=None)),
}


@pytest.fixture(params=MAKERS)
def make(request):
    return MAKERS[request.param]


def test_containers(make):
    clean = np.array([1.0, np.nan, 3.0, 250.0])
    want = make().run(clean)
    for z in (
        [1, None, 3, 250],
        (1, pd.NA, np.uint8(3), np.float32(250)),
        clean.astype(np.float32),
        clean[:, None],
        np.repeat(clean, 2)[::2],
        np.ma.masked_equal([1, 999, 3, 250], 999),
        pd.Series([1, None, 3, 250], dtype="Int64"),
    ):
        np.testing.assert_array_equal(make().run(z), want)
        kf = make()
        np.testing.assert_array_equal([kf.step(row) for row in z], want)
    assert len(make().run([])) == 0


@pytest.mark.parametrize("rows", [3, 700, 30000])
def test_a_bad_row_changes_nothing(make, rows):
    for started in (False, True):
        kf = make()
        if started:
            kf.step(5.0)
        before = pickle.dumps(kf)
        for row in (0, rows // 2, rows - 1):
            z = np.ones(rows)
            z[row] = -np.inf
            with pytest.raises(ValueError, match=f"row {row}: z must be finite"):
                kf.run(z)
        assert pickle.dumps(kf) == before


def test_a_bad_step_changes_nothing(make):
    kf = make()
    kf.step(1.7e308)
    before = pickle.dumps(kf)
    for z, error in [(np.inf, ValueError), ("1", TypeError), (1j, TypeError), ([1, 2], ValueError)]:
        with pytest.raises(error, match="z must"):
            kf.step(z)
    for z in (1.0, None, np.ones((3, 2)), np.ones((2, 2, 2))):
        with pytest.raises(ValueError, match="z must have shape"):
            kf.run(z)
    for u in (np.nan, np.inf, [1, 2]):
        with pytest.raises(ValueError, match=r"\bu\b"):
            kf.step(1.0, u)
        with pytest.raises(ValueError, match=r"\bu\b"):
            kf.run(np.ones(500), u)
    with pytest.raises(ValueError, match="x must"):
        kf.x = np.nan * kf.x
    assert pickle.dumps(kf) == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: km.ExponentialFilter(2), "0 < gain < 2"),
        (lambda: km.ExponentialFilter(-0.1), "0 < gain < 2"),
        (lambda: km.ExponentialFilter(0.1, f=2, h=-1), "-1.5 < gain < -0.5"),
        (lambda: km.ExponentialFilter(np.nan), "gain must be a finite"),
        (lambda: km.ExponentialFilter(0, h=0), "x0 is required"),
        (lambda: km.ExponentialFilter.from_noise(0, 0), "both 0"),
        (lambda: km.ExponentialFilter(0, 1e308, f=10).step(1), "overflow"),
        (lambda: km.ExponentialFilter(0, 1, f=10).run(np.ones(999)), "row 308: overflow"),
        (lambda: km.AlphaBetaFilter(0, 0.1), "0 < alpha < 2"),
        (lambda: km.AlphaBetaFilter(0.5, 3), "0 < beta < 4 - 2 alpha = 3"),
        (lambda: km.AlphaBetaFilter(0.5, 0.1, dt=0), "dt must be positive"),
        (lambda: km.AlphaBetaFilter(0.5, 0.1, v0=np.inf), "v0 must be a finite"),
        (lambda: km.AlphaBetaFilter(0.5, 0.1, h=0), "h must not be 0"),
        (lambda: km.AlphaBetaFilter(0.5, 0.1, b=1), "b must have shape (2,)"),
        (lambda: km.AlphaBetaFilter.from_noise(0, 1), "q must be positive"),
        (lambda: km.AlphaBetaFilter.from_noise(1, -1), "r is a variance"),
        (lambda: km.AlphaBetaFilter.from_noise(1, 0, discrete=True), "edge of stability"),
        (lambda: km.AlphaBetaGammaFilter(0.5, 0.1, 0.01, a0=1e308).run(np.ones(300)), "overflow"),
        (lambda: km.AlphaBetaGammaFilter(1, 0.5, 1), "(2 - alpha) = 1"),
        (lambda: km.AlphaBetaGammaFilter(0.5, 0.1, 0.01, dt=1e-200), "overflow"),
        (lambda: km.ScalarKalmanFilter(-1, 1), "q is a variance"),
        (lambda: km.ScalarKalmanFilter(1, 1, x0=3), "x0 was given without P0"),
        (lambda: km.ScalarKalmanFilter(1, 1, P0=-1), "P0 must be a variance"),
        (lambda: km.ScalarKalmanFilter(1, 1, P0=1).step(1, r=-9), "r must"),
        (lambda: km.ScalarKalmanFilter(1, 1, P0=1).step(1, r=np.inf), "r must be finite"),
        (lambda: km.ScalarKalmanFilter(1, 1, P0=9).run([1, 1], q=[1, -1]), "row 1: q must"),
        (lambda: km.ScalarKalmanFilter(1, 1, P0=9).run(np.ones(400), r=ONE_NEGATIVE), "row 99: r"),
        (lambda: km.ScalarKalmanFilter(0, 0).run([2.0] * 500 + [3]), "row 500: z contradicts"),
        (lambda: km.ScalarKalmanFilter(1, 1, P0=1e300, h=1e10).step(1), "overflow"),
        (lambda: km.SteadyStateFilter(L.replace(Q=0)), "no steady state"),
        (lambda: km.SteadyStateFilter(L.replace(B=1)).step(1), "u is required"),
        (lambda: km.SteadyStateFilter(L.replace(B=1)).run([1, 2], [1, None]), "row 1: u must"),
        (lambda: km.SteadyStateFilter(W, x0=[1, 2, 3]), "x0 must have shape (2,)"),
        (lambda: km.SteadyStateFilter(W).run([1, 2]), "z must have shape (2, 2)"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        call()


@given(seeds)
def test_exactly_the_stable_gains_are_accepted(seed):
    F = np.array([[1, 1, 0.5], [0, 1, 1], [0, 0, 1]])
    for gains in np.random.default_rng(seed).uniform(-0.2, 2.2, (10, 3)):
        for n, tracker in [(2, km.AlphaBetaFilter), (3, km.AlphaBetaGammaFilter)]:
            loop = F[:n, :n] - np.outer(gains[:n], F[0, :n])
            if np.abs(np.linalg.eigvals(loop)).max() < 1:
                assert tracker(*gains[:n]).beta == gains[1]
            else:
                with pytest.raises(ValueError, match="stable range"):
                    tracker(*gains[:n])


def test_an_exact_sensor_gives_the_limiting_gains():
    assert km.ExponentialFilter.from_noise(1, 0).gain == 1
    tracker = km.AlphaBetaFilter.from_noise(1, 0)
    assert_close([tracker.alpha, tracker.beta], [1, 3 - 3**0.5])
    assert km.AlphaBetaGammaFilter.from_noise(1, 0).alpha == pytest.approx(1)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))]
)
def test_copies_continue_exactly(make, clone):
    kf = make()
    for z in (None, 3.0, 4.0, None):
        other = clone(kf)
        assert repr(other) == repr(kf)
        np.testing.assert_array_equal(other.step(z), kf.step(z))


def test_damaged_and_blank_objects(make):
    kind, state = type(make()), make().__reduce__()[2]
    blank = kind.__new__(kind)
    for key in state.keys() - {"attributes", "unknown"}:
        for damaged in ({**state, key: [np.nan] * 9}, {k: state[k] for k in state if k != key}):
            with pytest.raises((ValueError, TypeError)):
                blank.__setstate__(damaged)
    for call in (lambda: blank.step(1.0), lambda: blank.run([1.0]), blank.copy):
        with pytest.raises(ValueError, match="never called"):
            call()


def test_the_state_can_be_set_but_not_the_gains():
    tracker = km.AlphaBetaGammaFilter(0.5, 0.1, 0.01)
    assert np.isnan(tracker.step(None))
    tracker.x, tracker.v, tracker.a = 1, 2, 4
    assert tracker.step(None) == 5
    with pytest.raises(AttributeError):
        tracker.alpha = 3
    kf = km.ScalarKalmanFilter(0, 1)
    kf.x, kf.P = 2, 1
    assert kf.step(4) == 3
    kf.P = np.inf
    assert kf.step(9) == 9


@pytest.mark.parametrize(
    "counter",
    [
        km.ExponentialFilter(0, 0),
        km.ScalarKalmanFilter(1, 1, 0, 1),
        km.SteadyStateFilter(L.replace(B=1)),
    ],
)
def test_threads_lose_no_step(counter):
    gaps = np.full(100_000, np.nan)

    def work(_):
        for _ in range(10):
            counter.run(gaps, 1.0)
            counter.step(None, 1.0)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert counter.x == 40 * 100_001
