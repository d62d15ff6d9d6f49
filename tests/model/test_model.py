import pickle

import mpmath
import numpy as np
import precise
import pytest
from checks import assert_close, assert_covariance
from hypothesis import given
from hypothesis import strategies as st
from problems import CV, covariance, seeds

import kalmite as km

T = 0.3


@pytest.mark.parametrize(
    ("make", "keywords", "F", "Q"),
    [
        (km.Model.random_walk, {}, [[1]], [[T]]),
        (km.Model.constant_velocity, {}, [[1, T], [0, 1]], [[T**3 / 3, T**2 / 2], [T**2 / 2, T]]),
        (
            km.Model.constant_velocity,
            {"discrete": True},
            [[1, T], [0, 1]],
            np.outer([T**2 / 2, T], [T**2 / 2, T]),
        ),
        (
            km.Model.constant_acceleration,
            {},
            [[1, T, T**2 / 2], [0, 1, T], [0, 0, 1]],
            [
                [T**5 / 20, T**4 / 8, T**3 / 6],
                [T**4 / 8, T**3 / 3, T**2 / 2],
                [T**3 / 6, T**2 / 2, T],
            ],
        ),
        (
            km.Model.constant_acceleration,
            {"discrete": True},
            [[1, T, T**2 / 2], [0, 1, T], [0, 0, 1]],
            np.outer([T**2 / 2, T, 1], [T**2 / 2, T, 1]),
        ),
    ],
)
@pytest.mark.parametrize("axes", [1, 3])
def test_kinematic_models(make, keywords, F, Q, axes):
    model, eye = make(q=2, r=5, axes=axes, dt=T, P0=1, **keywords), np.eye(axes)
    assert_close(model.F, np.kron(F, eye))
    assert_close(model.Q, 2 * np.kron(Q, eye))
    assert_close(model.H, np.eye(axes, len(model.F)))
    assert_close(model.R, 5 * eye)

    kf = km.KalmanFilter(make(q=2, r=5, axes=axes, P0=1, **keywords))
    kf.predict(dt=0)
    np.testing.assert_array_equal(kf.P, model.P0)
    kf.predict(dt=T)
    assert_close(kf.P, model.F @ model.F.T + model.Q)


def van_loan(A, W, B, dt):
    n, k = B.shape
    with mpmath.workdps(120):
        V = mpmath.expm(mpmath.matrix(np.block([[-A, W], [0 * A, A.T]]).tolist()) * dt)
        pushes = mpmath.expm(
            mpmath.matrix(np.block([[A, B], [np.zeros((k, n + k))]]).tolist()) * dt
        )
        F = V[n:, n:].T
        return precise.floats(F), precise.floats(F * V[:n, n:]), precise.floats(pushes[:n, n:])


def check_continuous(A, W, B, dt):
    model = km.Model.continuous(A, np.ones(len(A)), W, 1, dt, B, P0=0)
    for got, want in zip((model.F, model.Q, model.B), van_loan(A, W, B, dt), strict=True):
        assert_close(got, want, 1e-13)
    kf = km.KalmanFilter(km.Model.continuous(A, np.ones(len(A)), W, 1, 1, B, P0=0))
    kf.predict(np.ones(B.shape[1]), dt=dt)
    assert_close(kf.x, model.B.sum(axis=1))
    assert_close(kf.P, model.Q)


@given(seeds, st.integers(1, 3), st.booleans(), st.sampled_from([1e-6, 0.1, 5.0]))
def test_continuous_models(seed, n, nilpotent, dt):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(n, n))
    check_continuous(np.triu(A, 1) if nilpotent else A, covariance(rng, n), A[:, :2] + 1, dt)


def test_stiff_dynamics_over_a_long_step():
    A = np.array([[0.0, 1], [0, -1]])
    check_continuous(A, np.diag([0.0, 1]), np.ones((2, 1)), 50.0)
    decay = km.Model.continuous(A, [1, 0], 1, 1, 50.0).F[1, 1]
    assert decay == pytest.approx(np.exp(-50), rel=1e-12, abs=0)


def test_a_model_never_changes():
    F = np.eye(2)
    model = km.Model(F, [1, 0], 1, 1)
    F[0, 0] = 5
    assert model.F[0, 0] == 1
    with pytest.raises(ValueError, match="read-only"):
        model.Q[0, 0] = 2
    with pytest.raises(AttributeError, match=r"replace\(R="):
        model.R = 2
    assert (model.B, model.P0, model.x0.tolist()) == (None, None, [0, 0])


def test_replace():
    timed = km.Model.constant_velocity(1, 1, P0=1)
    km.KalmanFilter(timed.replace(R=4, H=[0, 1], x0=[1, 2])).predict(dt=2)
    with pytest.raises(ValueError, match="dynamics in time"):
        km.KalmanFilter(timed.replace(Q=1)).predict(dt=2)
    with pytest.raises(ValueError, match="H must have shape"):
        timed.replace(F=1, Q=1)
    with pytest.raises(TypeError, match="got q"):
        timed.replace(q=1)
    assert timed.replace(P0=None).P0 is None


def test_simulate():
    model = km.Model([[0.5, 0], [1, 0]], [[1, 0], [1, 1]], [[4e20, 2], [2, 1e-20]], [0, 9], P0=1)
    x, z = model.simulate(40_000, seed=1)
    np.testing.assert_array_equal(x, model.simulate(40_000, seed=1)[0])
    assert np.std(x[1:, 0] - 0.5 * x[:-1, 0]) == pytest.approx(2e10, rel=0.02)
    np.testing.assert_array_equal(z[:, 0], x[:, 0])
    assert np.std(z[:, 1] - x.sum(axis=1)) == pytest.approx(3, rel=0.02)
    pushed = km.Model(1, 1, 0, 0, B=2, x0=1, P0=0).simulate(3, u=[1, 2, 3])[0]
    assert pushed[:, 0].tolist() == [3, 7, 13]
    assert CV.simulate(0)[1].shape == (0, 1)


@pytest.mark.parametrize(
    "model",
    [
        CV.replace(B=[1, 2], x0=[3, 4]),
        km.Model.constant_acceleration(1, 2, 2, 0.1, True, P0=[np.inf, 1, 1, 1, 1, 1]),
        km.Model.continuous([[0, 1], [-1, -0.1]], [1, 0], [0, 1], 1, 0.5, B=[0, 1]),
    ],
)
def test_pickle(model):
    other = pickle.loads(pickle.dumps(model))
    assert repr(other) == repr(model)
    assert repr(other._timing) == repr(model._timing)


def test_singular_covariances_computed_in_float32_are_accepted():
    for seed in range(50):
        G = np.random.default_rng(seed).normal(size=(6, 2)).astype(np.float32)
        kf = km.KalmanFilter(km.Model(np.eye(6), np.eye(6), G @ G.T, 1, P0=1))
        kf.step(np.ones(6))
        assert_covariance(kf.P)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"F": np.ones((2, 3))}, r"F must be a square matrix, got shape \(2, 3\)"),
        ({"F": [[1, np.nan], [0, 1]]}, "F must be finite"),
        ({"F": np.eye(513)}, "limit is 512"),
        ({"F": None}, "F is required"),
        ({"R": None}, "R is required"),
        ({"H": np.ones((2, 3))}, r"H must have shape \(m, 2\), got \(2, 3\)"),
        ({"H": np.ones((513, 2)), "R": 1}, "limit is 512"),
        ({"H": [np.inf, 0]}, "H must be finite"),
        ({"Q": [1, 2, 3]}, r"Q must have shape \(2, 2\) or \(2,\), got \(3,\)"),
        ({"Q": -1}, "Q must be positive semidefinite"),
        ({"Q": [[1, 2], [2, 1]]}, "Q must be positive semidefinite"),
        ({"Q": [[1e-30, 2], [2, 1e30]]}, "Q must be positive semidefinite"),
        ({"Q": [[0, 1e-20], [1e-20, 1]]}, "Q must be positive semidefinite"),
        ({"Q": [[1, 0.5], [0, 1]]}, "Q must be symmetric"),
        ({"Q": [[1, 2], [3]]}, "Q must be a regular array"),
        ({"R": np.inf}, "R must be finite"),
        ({"H": np.eye(2), "R": [[1, 2], [2, 1]]}, "R must be positive semidefinite"),
        ({"B": np.ones((3, 1))}, "B must have shape"),
        ({"B": [1, np.nan]}, "B must be finite"),
        ({"x0": [1, 2, 3]}, "x0 must have shape"),
        ({"x0": [1, np.inf]}, "x0 must be finite"),
        ({"P0": [1, np.nan]}, "P0 must be finite"),
        ({"P0": [1, -np.inf]}, "P0 must be finite"),
        ({"P0": [[1, 2], [2, 1]]}, "P0 must be positive semidefinite"),
        ({"R": "1"}, "R must hold real numbers, got text"),
        ({"R": 1j}, "R must hold real numbers, got complex"),
    ],
)
def test_bad_matrices(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        CV.replace(**changes)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"q": -1}, "q must be positive"),
        ({"r": [1, 2]}, "r must have shape"),
        ({"dt": -1}, "dt must not be negative"),
        ({"dt": np.nan}, "dt must be a finite number"),
        ({"dt": 1e200}, "overflow"),
        ({"axes": 0}, "axes must be at least 1"),
        ({"axes": 1.5}, "axes must be a whole number"),
        ({"axes": 10**9}, "limit is 512"),
    ],
)
def test_bad_kinematics(keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        km.Model.constant_velocity(**{"q": 1, "r": 1} | keywords)
