from pathlib import Path

import numpy as np
import pytest
from checks import assert_close
from scipy.optimize import minimize

import kalmite as km

NILE = np.loadtxt(Path(__file__).parent.parent / "examples/nile.csv", delimiter=",", skiprows=1)
FLOW, BEST = NILE[:, 1], [1469.18, 15098.52]


def assert_nile(fitted, scale=1.0):
    assert fitted.converged
    found = [fitted.model.Q[0, 0], fitted.model.R[0, 0]]
    np.testing.assert_allclose(found, np.multiply(BEST, scale**2), rtol=2e-5)
    assert fitted.log_likelihood == pytest.approx(-632.545625 - 99 * np.log(scale), abs=1e-6)


def test_nile_likelihood():
    model = km.Model.random_walk(q=1469.1, r=15099)
    assert km.log_likelihood(model, FLOW) == pytest.approx(-632.545625, abs=5e-7)


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e9])
@pytest.mark.parametrize("guess", [(1, 1), (1e-12, 1e12), (1e12, 1e-12), (1e-30, 1e-30)])
def test_any_units_and_any_guess(guess, scale):
    assert_nile(km.fit(km.Model.random_walk(*guess), FLOW * scale), scale)
    assert_nile(km.fit(km.Model(1, 1, *guess), FLOW * scale), scale)


@pytest.mark.parametrize("start", [(1, 1), (0, 1), (1e-6, 1e9), (1e9, 1e-6)])
def test_a_function_of_variances(start):
    assert_nile(km.fit(lambda p: km.Model(1, 1, p[0], p[1]), FLOW, start=start))


@pytest.mark.parametrize("start", [(0, 0), (-30, 20), (30, -20)])
def test_a_function_of_logarithms(start):
    assert_nile(km.fit(lambda p: km.Model(1, 1, *np.exp(p)), FLOW, start=start))


def test_parameters_and_their_errors():
    fitted = km.fit(km.Model.random_walk(q=3.0, r=7.0, dt=0.5), FLOW)
    np.testing.assert_allclose(fitted.parameters, [2 * BEST[0], BEST[1]], rtol=2e-5)
    steps = np.diag(fitted.parameters * 1e-3)

    def at(shift):
        return km.log_likelihood(km.Model.random_walk(*fitted.parameters + shift, dt=0.5), FLOW)

    bends = [[at(a + b) - at(a - b) - at(b - a) + at(-a - b) for a in steps] for b in steps]
    information = -np.array(bends) / np.outer(np.diag(steps), np.diag(steps)) / 4
    want = np.sqrt(np.diag(np.linalg.inv(information)))
    np.testing.assert_allclose(fitted.standard_errors, want, rtol=1e-3)


def test_a_variance_whose_best_value_is_zero():
    z = np.tile([1.0, -1.0], 30)
    fitted = km.fit(km.Model.random_walk(1, 1), z)
    assert fitted.converged
    assert fitted.parameters[0] == 0
    assert fitted.parameters[1] == pytest.approx(z.var(ddof=1), rel=1e-5)
    np.testing.assert_array_equal(np.isnan(fitted.standard_errors), [True, False])
    built = km.fit(lambda p: km.Model(1, 1, *p), z, start=[1, 1])
    assert built.converged
    assert built.log_likelihood == pytest.approx(fitted.log_likelihood, abs=1e-7)


@pytest.mark.parametrize("seed", range(8))
def test_no_other_optimiser_does_better(seed):
    def trend(variances):
        return km.Model([[1, 1], [0, 1]], [1, 0], variances[:2], variances[2])

    rng = np.random.default_rng(seed)
    truth = 10 ** rng.uniform(-4, 1, 3)
    z = trend(truth).simulate(80, rng)[1]
    other = minimize(lambda s: -km.log_likelihood(trend(s * s), z), truth**0.5, method="Powell")
    fitted = km.fit(trend(10 ** rng.uniform(-8, 8, 3)), z)
    assert fitted.converged
    assert fitted.log_likelihood > -other.fun - 1e-6


def test_blocks_keep_their_shape_and_zeros_stay_zero():
    Q = np.array([[2.0, 1, 0, 0], [1, 2, 0, 0], [0, 0, 0, 0], [0, 0, 0, 5]])
    model = km.Model(0.7 * np.eye(4), [[1, 0, 1, 0], [0, 1, 0, 0]], Q, [1, 2], P0=1)
    fitted = km.fit(model, model.replace(Q=9 * Q).simulate(500, 0)[1])
    scale, unread = fitted.parameters[0] / 2, fitted.parameters[1]
    assert 7 < scale < 11
    assert unread == 5
    assert_close(fitted.model.Q[:3, :3], scale * Q[:3, :3])
    assert_close(fitted.model.R, np.diag(fitted.parameters[2:]))


def test_uneven_times_and_a_model_that_still_knows_them():
    rng = np.random.default_rng(0)
    truth = km.Model.constant_velocity(q=0.5, r=4.0, axes=2, dt=0.1, P0=10)
    rows = np.sort(rng.choice(20_000, 3000, replace=False))
    z, t = truth.simulate(20_000, rng)[1][rows], rows * 0.1
    fitted = km.fit(km.Model.constant_velocity(q=100, r=0.01, axes=2), z, t=t)
    assert (np.abs(fitted.parameters - [0.5, 4.0]) < 4 * fitted.standard_errors).all()
    assert km.log_likelihood(fitted.model, z, t=t) == pytest.approx(fitted.log_likelihood)
    assert len(km.fit(km.Model.constant_velocity([1, 1], 1, axes=2), z, t=t).parameters) == 3


def test_a_gate_is_refused():
    with pytest.raises(ValueError, match="cannot take a gate"):
        km.fit(km.Model(1, 1, 1, 1), FLOW, gate=0.99)


def test_many_series_share_one_model():
    fitted = km.fit(km.Model(1, 1, 1, 1), np.stack([FLOW, FLOW + 50])[..., None])
    np.testing.assert_allclose(fitted.parameters, BEST, rtol=2e-5)


@pytest.mark.parametrize("z", [np.full(50, 3.0), np.zeros(50), 0.1 * np.arange(50), [1, 2]])
def test_a_likelihood_with_no_maximum_is_reported(z):
    with pytest.warns(RuntimeWarning, match="did not converge"):
        assert not km.fit(km.Model.constant_velocity(1, 1), z).converged


@pytest.mark.parametrize(
    ("model", "z", "start", "message"),
    [
        (km.Model(1, 1, 0, 0), FLOW, None, "nothing to fit"),
        (km.Model(1, 1, 1, 1), [None, 1], None, "at least two readings"),
        (km.Model(1, 1, 1, 1), [1, np.inf, 2], None, "row 1: z must be finite"),
        (km.Model(1, 1, 1, 1), FLOW, [1], "start is for a function"),
        (lambda p: km.Model(1, 1, *p), FLOW, None, "start is required"),
        (lambda p: km.Model(1, 1, *p), FLOW, [1, np.nan], "start must hold"),
        (lambda p: km.Model(1, 1, *p), FLOW, [1, -1], "R must be positive"),
        (lambda p: km.Model(1, 1, 1, 1), FLOW, np.ones(101), "limit is 100"),
        (lambda p: None, FLOW, [1], "model must be a kalmite.Model"),
        ("level", FLOW, None, "or a function that builds one"),
    ],
)
def test_bad_input(model, z, start, message):
    with pytest.raises((ValueError, TypeError), match=message):
        km.fit(model, z, start=start)
