"""Models and readings for tests: the small named ones, random ones and hard ones."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

import kalmite as km

L = km.Model(F=1, H=1, Q=1, R=1, P0=1)
W = km.Model(F=np.eye(2), H=np.eye(2), Q=1, R=1, P0=1)
CV = km.Model(F=[[1, 1], [0, 1]], H=[1, 0], Q=1, R=1, P0=1)
CT = km.Model.constant_velocity(q=1, r=1, P0=1)

seeds = st.integers(0, 2**32 - 1)


class Problem(NamedTuple):
    model: km.Model
    z: np.ndarray
    u: np.ndarray | None = None


def covariance(rng, n, rank=None):
    G = rng.normal(size=(n, n + 2 if rank is None else rank))
    return G @ G.T / n


def with_gaps(rng, z, share):
    return np.where(rng.random(z.shape) < share, np.nan, z)


def random_problem(seed, n, m, correlated=False, controls=0, gaps=0.2, steps=12, Q_rank=None):
    """A well-conditioned dense model, on which plain float64 formulas keep 10 digits."""
    rng = np.random.default_rng(seed)
    model = km.Model(
        F=np.linalg.qr(rng.normal(size=(n, n)))[0] * rng.uniform(0.8, 1.05, n),
        H=rng.normal(size=(m, n)),
        Q=0.1 * covariance(rng, n, Q_rank),
        R=covariance(rng, m) + 0.2 * np.eye(m) if correlated else rng.uniform(0.5, 2, m),
        B=rng.normal(size=(n, controls)) if controls else None,
        x0=rng.normal(size=n),
        P0=covariance(rng, n) + 0.1 * np.eye(n),
    )
    u = rng.normal(size=(steps, controls)) if controls else None
    return Problem(model, with_gaps(rng, model.simulate(steps, seed, u=u)[1], gaps), u)


@st.composite
def problems(draw, largest=20, controls=True):
    n = draw(st.integers(1, largest))
    return random_problem(
        draw(seeds),
        n,
        m=draw(st.integers(1, min(largest, 7))),
        correlated=draw(st.booleans()),
        controls=draw(st.integers(0, 3 * controls)),
        gaps=draw(st.sampled_from([0, 0.2, 0.7])),
        Q_rank=draw(st.none() | st.integers(0, n)),
    )


def in_units(model, states, readings):
    """The same model with each state and reading multiplied by a factor."""
    return km.Model(
        F=model.F * states[:, None] / states,
        H=model.H * readings[:, None] / states,
        Q=model.Q * np.outer(states, states),
        R=model.R * np.outer(readings, readings),
        B=None if model.B is None else model.B * states[:, None],
        x0=None if model.P0 is None else model.x0 * states,
        P0=None if model.P0 is None else model.P0 * np.outer(states, states),
    )


def _hard_problems():
    rng = np.random.default_rng(7)

    def problem(model, steps=25, gap=slice(0), known=1.0):
        z = model.replace(P0=known).simulate(steps, rng)[1]
        z[gap] = np.nan
        return Problem(model, z)

    velocity, acceleration = km.Model.constant_velocity, km.Model.constant_acceleration
    for power in (4, 8, 12, 14, 15, 16, 17, 18, 20):
        P0 = 10.0 ** (power - 6)
        yield f"vague velocity 1e{power}", problem(velocity(0, 1e-6, dt=0.3, P0=P0))
        yield f"vague acceleration 1e{power}", problem(acceleration(1e-8, 1e-6, 2, 0.7, P0=P0))
        dense = random_problem(power, 5, 2, correlated=True).model
        yield f"vague dense 1e{power}", problem(dense.replace(P0=dense.P0 * 10.0**power))
    for power in (13, 20, 27):
        delta = 2.0**-power
        H = [[1, 1, 1], [1, 1, 1 + delta]]
        yield f"twin sensors 2^-{power}", problem(km.Model(np.eye(3), H, 0, delta**2, P0=1), 6)
    dense = random_problem(1, 4, 3, correlated=True).model.replace(P0=1e14)
    states, readings = 10.0 ** np.array([-30, 0, 9, 40]), 10.0 ** np.array([20, -20, 1])
    yield "mixed units", problem(in_units(dense, states, readings), known=states**2)
    yield "long gap", problem(acceleration(0, 1e-4, P0=1), 1510, slice(4, 1504))
    one_axis = (slice(4, 704), 0)
    yield "long gap on one axis", problem(acceleration(0, 1e-4, 2, P0=1), 710, one_axis)
    unstable = km.Model([[1.2, 1], [0, 0.9]], [1, 1], 1e-6, 1e-2, P0=1)
    yield "unstable gap", problem(unstable, 90, slice(3, 83))
    yield "precise sensor", problem(velocity(1, 1e-16, 2, P0=1))


HARD = dict(_hard_problems())
