"""`simplify` names the right form, and what it prints and builds does what the full filter does."""

import pickle
import textwrap

import numpy as np
import pytest
import scipy.linalg
from checks import assert_close
from hypothesis import given, settings
from pages import ROOT, blocks
from problems import CV, L, in_units, random_problem, seeds

import kalmite as km

M = km.Model
TILT = M([[1, -0.1], [0, 1]], [1, 0], [0.01, 0.01], 0.1, B=[0.1, 0], P0=1)


def joined(*models):
    parts = ([getattr(model, name) for model in models] for name in ("F", "H", "Q", "R", "P0"))
    F, H, Q, R, P0 = (scipy.linalg.block_diag(*part) for part in parts)
    return M(F, H, Q, R, P0=P0)


CASES = [
    ("pass-through", L.replace(R=0, H=3)),
    ("pass-through", CV.replace(H=[[1, 2], [3, 4]], R=0, B=[1, 1])),
    ("pass-through", random_problem(0, 7, 7).model.replace(R=0)),
    ("dead-reckoning", L.replace(H=0, B=2)),
    ("dead-reckoning", CV.replace(H=[0, 0])),
    ("dead-reckoning", CV.replace(Q=0, P0=0)),
    ("dead-reckoning", random_problem(0, 7, 1).model.replace(H=np.zeros(7))),
    ("running-mean", L.replace(Q=0, H=2, R=3)),
    ("running-mean", L.replace(Q=0, B=[[1, 2]])),
    ("moving-average", L),
    ("moving-average", L.replace(B=0)),
    ("complementary", L.replace(B=0.1)),
    ("complementary", L.replace(B=[[0.1, 2]])),
    ("scalar-steady-state", L.replace(F=0.9, B=2)),
    ("scalar-steady-state", L.replace(F=-2, Q=0)),
    ("alpha-beta", CV),
    ("alpha-beta", CV.replace(R=0)),
    ("alpha-beta", TILT),
    ("alpha-beta", M.constant_velocity(2, 3, dt=0.5, discrete=True, P0=5)),
    ("alpha-beta-gamma", M.constant_acceleration(2, 3, dt=0.5, P0=5)),
    ("alpha-beta-gamma", M.constant_acceleration(2, 3, dt=0.5, discrete=True, P0=5)),
    ("alpha-beta-gamma", M(np.eye(3) + np.eye(3, k=1), [1, 0, 0], 1, 1, B=[1, 2, 3], P0=1)),
    ("constant-gain", CV.replace(H=np.eye(2), R=1)),
    ("constant-gain", CV.replace(F=[[1, 1], [0, 0.9]])),
    ("constant-gain", CV.replace(H=[1, 0.5])),
    ("constant-gain", L.replace(H=[[1], [2]], R=1)),
    ("constant-gain", random_problem(0, 4, 2, correlated=True, controls=2).model),
    ("constant-gain", random_problem(0, 8, 3, controls=1).model),
    ("decoupled", M.constant_velocity(1, [1, 4], axes=2, P0=10)),
    ("decoupled", joined(L, CV.replace(H=[0, 0]), L.replace(R=0), random_problem(1, 7, 2).model)),
    ("decoupled", joined(L.replace(Q=0), CV.replace(Q=0), CV.replace(H=[0, 1]))),
    ("general", CV.replace(Q=0, B=[1, 2])),
    ("general", CV.replace(H=[0, 1])),
    ("general", L.replace(F=-1, Q=0)),
    ("general", M(np.eye(2), [1, 2], 0, 1, P0=1)),
]
every_case = pytest.mark.parametrize(("kind", "model"), CASES, ids=[kind for kind, _ in CASES])


def disguised(model, rng):
    """The model in another order, signs and units, and those units."""
    m, n = model.H.shape
    units, scales = (rng.choice([-1, 1], k) * 10 ** rng.uniform(-6, 6, k) for k in (n, m))
    model = in_units(model.replace(x0=rng.normal(size=n)), units, scales)
    i, j = rng.permutation(n), rng.permutation(m)
    B = None if model.B is None else model.B[i]
    F, Q, P0 = (square[np.ix_(i, i)] for square in (model.F, model.Q, model.P0))
    return M(F, model.H[np.ix_(j, i)], Q, model.R[np.ix_(j, j)], B, model.x0[i], P0), units[i]


def inputs(model, rng, steps=15):
    u = None if model.B is None else rng.normal(size=(steps, model.B.shape[1]))
    return list(zip(model.simulate(steps, rng, u=u)[1], [None] * steps if u is None else u))  # noqa: B905


def executed(simple, rows):
    """The state after each row, by running the indented lines of the printed text."""
    before, after = str(simple).split("\nThen, for each")
    setup, step = (
        textwrap.dedent("\n".join(line for line in text.splitlines() if line.startswith("    ")))
        for text in (before, after)
    )
    if "and so on" in setup:
        setup = simple.setup
    letters = before.replace("\n", " ").partition("state is [")[2].partition("]")[0]
    space, states = {}, []
    for row, (z, u) in enumerate(rows):
        space["z"], space["u"] = (a if a is None or len(a) > 1 else a[0] for a in (z, u))
        if row == 0:
            exec(setup, space)
        if row or "later measurement" not in after:
            exec(step, space)
        states.append(np.array(eval(letters or "x", space), ndmin=1))
    return np.array(states)


def gains_settled(simple):
    """A P0 from which the full filter has each fixed gain at once."""
    P0 = simple.model.P0.copy()
    for part in simple.parts:
        if part.K is not None and part.kind not in ("pass-through", "dead-reckoning"):
            P0[np.ix_(part.states, part.states)] = part.model.steady_state().P
    return P0


def assert_filter_follows(simple, rows, states, units):
    kf = simple.filter()
    got = np.array([kf.step(z, u) for z, u in rows])
    if got.ndim == 1:  # a filter of floats gives the state that is read
        index = np.abs(simple.model.H[0]).argmax()
        states, units = states[:, index], units[index]
    assert_close(got / units, states / units, 1e-7)


@every_case
@settings(max_examples=4)
@given(seeds)
def test_kind_equations_and_filter(kind, model, seed):
    rng = np.random.default_rng(seed)
    assert km.simplify(model).kind == kind
    model, units = disguised(model, rng)
    simple, rows = km.simplify(model), inputs(model, rng)
    assert simple.kind == kind
    full = km.KalmanFilter(model, P0=gains_settled(simple))
    want = np.array([full.step(z, u) for z, u in rows])
    assert_close(executed(simple, rows) / units, want / units, 1e-8)
    if kind != "decoupled" or simple.K is not None:
        assert_filter_follows(simple, rows, want, units)


@every_case
def test_with_no_prior_the_first_reading_is_the_start(kind, model):
    rows = inputs(model, np.random.default_rng(0))
    simple = km.simplify(model.replace(x0=None, P0=None))
    states = executed(simple, rows)
    if model.H.any():
        assert_close(states[0], km.KalmanFilter(simple.model).step(*rows[0]), 1e-9)
    if simple.K is not None or simple.kind == "running-mean":
        assert_filter_follows(simple, rows, states, np.ones(len(model.F)))


@pytest.mark.parametrize("P0", [None, 0, 1e-3, 1e6])
@pytest.mark.parametrize(
    "model",
    [
        L,
        L.replace(Q=1e-6),
        TILT,
        M.constant_velocity(1e-9, 1),
        M.constant_velocity(1e4, 1, discrete=True),
        M.constant_acceleration(1e-12, 1),
        M.constant_velocity(1, [1, 400], axes=2),
        random_problem(3, 4, 2).model.replace(x0=None),
    ],
)
def test_settles_after(model, P0):
    model = model.replace(P0=P0, B=None)
    steps, K, kf = km.simplify(model).settles_after, model.steady_state().K, km.KalmanFilter(model)
    gains = []
    for _ in range(2 * steps + 20):
        kf.step(np.zeros(len(model.H)))
        gains.append(kf.K)
    close = (np.abs(np.array(gains) - K) <= 0.01 * np.abs(K)).all((1, 2))
    assert close[steps - 1 :].all()
    assert steps == 1 or not close[steps - 2]


def test_settling_at_the_extremes():
    # With no prior, the gain of a slow average is g coth(g k).
    slow = km.simplify(M(1, 1, 1e-18, 1))
    assert slow.settles_after == pytest.approx(np.arctanh(1 / 1.01) * 1e9, rel=1e-4)
    assert km.simplify(CV.replace(Q=0)).settles_after is None
    assert km.simplify(L.replace(R=0)).settles_after == 1
    assert km.simplify(L.replace(F=0.5, Q=0)).settles_after == 5
    stuck = km.simplify(M([[2, 0], [1, 0.5]], [0, 1], [0, 1], 1, P0=[0, 1]))
    assert stuck.settles_after is None
    assert "never reaches" in str(stuck)


def test_parts_and_classes():
    simple = km.simplify(joined(CV, L.replace(H=0), L, CV.replace(H=[0, 1])))
    assert [(part.kind, part.states, part.readings) for part in simple.parts] == [
        ("alpha-beta", (0, 1), (0,)),
        ("dead-reckoning", (2,), ()),
        ("moving-average", (3,), (2,)),
        ("general", (4, 5), (3,)),
    ]
    assert "an error in x[4] that" in simple.parts[3].reason
    classes = km.AlphaBetaFilter, km.ExponentialFilter, km.ExponentialFilter, km.KalmanFilter
    assert tuple(type(part.filter()) for part in simple.parts) == classes
    assert str(pickle.loads(pickle.dumps(simple))) == str(simple)
    assert [part.kind for part in km.simplify(L).parts] == ["moving-average"]
    assert km.simplify(M.random_walk(1, 1, 2, P0=[[2, 1], [1, 2]])).kind == "constant-gain"


def test_counts_and_size_of_the_text():
    simple = km.simplify(M.constant_velocity(1, 1, dt=0.1))
    assert (simple.multiplications, simple.full_multiplications) == (3, 37)
    assert len(str(km.simplify(M.random_walk(1, 1, axes=200)))) < 15000
    with pytest.raises(TypeError, match="model must be"):
        km.simplify(np.eye(2))


def test_the_manual_shows_what_is_printed():
    printed = f"{km.simplify(M.constant_velocity(q=0.1, r=4.0, dt=0.1))}\n"
    assert printed in blocks(ROOT / "docs" / "simple-forms.md", "text")


SLOW = {
    "moving-average": M.random_walk(1e-4, 1),
    "complementary": M(1, 2, 1e-4, 1, B=0.1),
    "scalar-steady-state": M(1 - 1e-7, 1, 1e-4, 1),
    "alpha-beta": M.constant_velocity(1e-6, 1),
    "alpha-beta, exact sensor": M.constant_velocity(1e-6, 0),
    "alpha-beta-gamma": M.constant_acceleration(1e-8, 1),
    "two sensors": M(1, [[1], [2]], 1e-4, 1),
    "damped": M([[1, 1], [0, 0.9]], [1, 0], 1e-6, 1),
    "level and ripple": M([[0.5, 0], [0, 1]], [3, 1], 1e-4, 1),
    "decoupled": M.constant_velocity(1e-6, [1, 4], axes=2),
}


@pytest.mark.parametrize("P0", [1e3, 1e9, 1e300])
@pytest.mark.parametrize("name", SLOW)
def test_a_vague_prior_starts_from_the_first_reading(name, P0):
    model = SLOW[name].replace(P0=P0)
    x = np.where(model.F.diagonal() > 0.99, 1013.0, 0) * model.H.any(0)
    rows = [(model.H @ x, None if model.B is None else [0.0])] * 3
    simple, want = km.simplify(model), np.tile(x, (3, 1))
    assert_close(executed(simple, rows), want, 1e-6)
    assert_filter_follows(simple, rows, executed(simple, rows), np.ones(len(x)))
    steady = km.SteadyStateFilter(model)
    assert_close([steady.step(*row) for row in rows], want, 1e-6)


@pytest.mark.parametrize(
    "model",
    [
        M.random_walk(1e-4, 1, axes=2, P0=[1e9, 1]),
        M.constant_acceleration(1e-8, 1, P0=[1e9, 1e-3, 1e-3]),
        M([[1, 0.1], [0, 0.5]], [[1, 1], [0, 1]], 1e-4, 1, B=[1, 2], P0=[1e9, 1e-3]),
    ],
)
def test_states_with_a_good_prior_keep_it_beside_a_vague_one(model):
    model = model.replace(x0=np.arange(5.0, 5 + len(model.F)))
    rows = inputs(model, np.random.default_rng(0))
    simple = km.simplify(model)
    states = executed(simple, rows)
    assert np.abs(states[0] - km.KalmanFilter(model).step(*rows[0])).max() < 1
    assert_filter_follows(simple, rows, states, np.ones(len(model.F)))


def test_a_good_prior_or_a_given_state_is_the_start():
    model = M.random_walk(1e-4, 1, x0=5, P0=1)
    assert km.simplify(model).filter().step(6.0) == pytest.approx(5.01, abs=1e-4)
    vague = km.SteadyStateFilter(model.replace(P0=1e9), x0=5)
    assert vague.step(6.0)[0] == pytest.approx(5.01, abs=1e-4)
