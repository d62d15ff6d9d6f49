"""`Model.steady_state`, and the independent blocks that it is solved in."""

import numpy as np
import precise
import pytest
import scipy.linalg
from checks import assert_close, assert_covariance
from hypothesis import given
from problems import CV, L, in_units, problems, seeds
from riccati import precise_gain

import kalmite as km
from kalmite._blocks import block_model, find_blocks


def settled(model, steps=300):
    kf = km.KalmanFilter(model)
    for _ in range(steps):
        kf.step(np.zeros(len(model.H)))
    return kf


def test_golden_ratio():
    K, P, P_prior, S, radius = L.steady_state()
    phi = (1 + 5**0.5) / 2
    assert_close([K.item(), P.item(), P_prior.item(), S.item()], [phi - 1, phi - 1, phi, phi + 1])
    assert radius == pytest.approx(2 - phi)
    assert not K.flags.writeable


@given(problems(largest=8, controls=False), seeds)
def test_matches_scipy_in_any_units(problem, seed):
    model = problem.model
    steady = model.steady_state()
    want = scipy.linalg.solve_discrete_are(model.F.T, model.H.T, model.Q, model.R)
    assert_close(steady.P_prior + model.R.max(), want + model.R.max(), 1e-9)
    assert_covariance(steady.P)
    rng = np.random.default_rng(seed)
    x, z = (10 ** rng.uniform(-40, 40, size) for size in model.H.T.shape)
    other = in_units(model, x, z).steady_state()
    assert_close(1 + other.K / x[:, None] * z, 1 + steady.K, 1e-9)
    assert other.radius == pytest.approx(steady.radius)


@pytest.mark.parametrize("power", range(-12, 13, 4))
@pytest.mark.parametrize("kind", ["random_walk", "constant_velocity", "constant_acceleration"])
def test_extreme_noise_ratios(kind, power):
    model = getattr(km.Model, kind)(q=10.0**power, r=1.0)
    want = precise_gain(*map(precise.matrix, (model.F, model.H, model.Q, model.R)))
    np.testing.assert_allclose(model.steady_state().K, want, rtol=1e-12)


@pytest.mark.parametrize(
    "model",
    [
        CV.replace(R=0),
        km.Model([[0.5, 0.2, 0.1], [1, 0, 0], [0, 1, 0]], [1, 0, 0], [1, 0, 0], 0, P0=1),
        km.Model([[0.8, 1], [0, 0]], [1, 0], [[1, 2], [2, 4]], 0, P0=1),
        CV.replace(H=np.eye(2), R=[[1, 1], [1, 1]]),
        L.replace(H=[[1], [2]], R=0),
        L.replace(F=2, Q=0),
        L.replace(F=0.5, Q=0),
        L.replace(F=0.5, H=0),
        L.replace(F=0),
        km.Model(np.diag([1, 0.5]), [1, 0], 1, 1, P0=1),
    ],
)
def test_singular_models_settle_where_the_filter_does(model):
    steady, kf = model.steady_state(), settled(model)
    assert_close(1 + steady.P, 1 + kf.P)
    assert_close(1 + steady.K @ steady.S, 1 + kf.K @ kf.S)
    assert steady.radius < 1


@pytest.mark.parametrize(
    ("model", "why"),
    [
        (L.replace(Q=0), r"no noise drives x\[0\]"),
        (CV.replace(Q=[1, 0]), r"no noise drives x\[1\]"),
        (km.Model([[0, 1], [-1, 0]], [1, 0], 0, 1), "no noise drives"),
        (km.Model(np.eye(2), np.eye(2), np.ones((2, 2)), 1), "without noise"),
        (km.Model(np.eye(2), [[2, 2], [1, 0]], [[0.09, 0.3], [0.3, 1]], 1), "without noise"),
        (L.replace(H=0), r"never reveal an error in x\[0\]"),
        (L.replace(F=3, H=0), r"never reveal an error in x\[0\]"),
        (CV.replace(H=[0, 1]), r"never reveal an error in x\[0\] that"),
        (km.Model(np.eye(2), [1, 1], 1, 1), r"never reveal an error in x\[0\], x\[1\]"),
    ],
)
def test_says_why_there_is_none(model, why):
    with pytest.raises(ValueError, match=f"no steady state: .*{why}"):
        model.steady_state()


def indices(blocks):
    return [(block.states.tolist(), block.components.tolist()) for block in blocks]


def test_blocks_follow_every_matrix():
    model = km.Model.constant_velocity(1, [1, 2], axes=2, P0=1)
    apart, joined = [([0, 2], [0]), ([1, 3], [1])], [([0, 1, 2, 3], [0, 1])]
    assert indices(find_blocks(model)) == apart
    for change in ({"R": 1 + np.eye(2)}, {"P0": 1 + np.eye(4)}, {"Q": 1 + np.eye(4)}):
        assert indices(find_blocks(model.replace(**change))) == joined
    assert indices(find_blocks(model.replace(P0=1 + np.eye(4)), start=False)) == apart
    unread = model.replace(H=[[0, 1, 0, 0], [0, 0, 0, 0]])
    assert indices(find_blocks(unread)) == [([0, 2], [1]), ([1, 3], [0])]
    frozen = km.Model.constant_velocity(1, 1, dt=0)
    assert indices(find_blocks(frozen)) == [([0], [0]), ([1], [])]
    assert indices(find_blocks(frozen, any_dt=True)) == [([0, 1], [0])]
    assert block_model(frozen, find_blocks(frozen)[1]).H.tolist() == [[0]]


def test_blocks_filter_as_the_whole_does():
    model = km.Model.constant_acceleration([1, 2, 3], [4, 5, 6], 3, x0=np.arange(9), P0=2)
    z = np.array([1.0, 2.0, 4.0])
    whole = km.KalmanFilter(model).step(z, dt=0.3)
    for block in find_blocks(model, any_dt=True):
        part = km.KalmanFilter(block_model(model, block))
        assert_close(part.step(z[block.components], dt=0.3), whole[block.states])
