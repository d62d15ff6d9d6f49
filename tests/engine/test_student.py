"""Student-t noise: the update against brute force, the refit, and what is refused."""

import copy
import pickle

import numpy as np
import posterior
import pytest
from checks import assert_close, assert_covariance
from hypothesis import given
from hypothesis import strategies as st
from problems import CT, L, W, covariance, in_units, random_problem, seeds
from scipy.special import voigt_profile

import kalmite as km

CAUCHY = km.StudentT(1)
LEARNED = km.StudentT(1, log_scale=2)


def coasting(q=0.0, P0=(1e6, 1e4, 4)):
    """Position, velocity and log-scale, in continuous time, with a push on the velocity."""
    A = np.zeros((3, 3))
    A[0, 1] = 1
    return km.Model.continuous(A, [1, 0, 0], [0, q, 0], 1, B=[0, 1, 0], P0=P0)


def flashes(seed=0, rows=60):
    return 5 * np.arange(rows) + 20 * np.random.default_rng(seed).standard_cauchy(rows)


def assert_near(kf, x, P, tolerance):
    """Errors are counted in standard deviations."""
    std = np.sqrt(np.diag(P))
    np.testing.assert_allclose((kf.x - x) / std, 0, atol=tolerance)
    np.testing.assert_allclose((kf.P - P) / np.outer(std, std), 0, atol=tolerance)


def assert_exact_update(x, P, z, h, r, noise, tolerance):
    kf = km.KalmanFilter(km.Model(np.eye(len(x)), h, 0, r), x, P, noise=noise)
    kf.update(z)
    *belief, log_likelihood = posterior.update(x, P, z, h, r, noise.dof, noise.log_scale)
    assert_near(kf, *belief, tolerance)
    assert kf.log_likelihood == pytest.approx(log_likelihood, abs=tolerance)
    assert_covariance(kf.P)


@pytest.mark.parametrize("dof", [0.1, 1, 2, 3, 4, 30, 31, 200, 1e6])
def test_fixed_scale_moments(dof):
    for variance in 1e-6, 1, 100, 1e12:
        for z in 0, 1, 7, 30, *([1e3, 1e7] if dof < 1e3 else []):
            assert_exact_update([0], np.eye(1) * variance, z, [1], 1, km.StudentT(dof), 5e-5)


@pytest.mark.parametrize("dof", [1, 4, 100])
@pytest.mark.parametrize("z", [0.5, 30, 1e4])
def test_learned_scale_moments_even_after_a_far_outlier(dof, z):
    for std, spread, correlation in (1, 0.2, 0), (0.1, 0.5, -0.7), (1, 2, 0.3), (1e5, 1, 0):
        P = np.outer([std, spread], [std, spread]) * [[1, correlation], [correlation, 1]]
        assert_exact_update([0, 0], P, z, [1, 0], 1, km.StudentT(dof, 1), 3e-3)


@pytest.mark.parametrize("n", [2, 3, 5, 9, 20])
@pytest.mark.parametrize("vagueness", [1, 1e9])
@pytest.mark.parametrize("index", [None, 1])
def test_moments_in_many_dimensions(n, vagueness, index):
    rng = np.random.default_rng(n)
    P = covariance(rng, n)
    P[0, 0] *= vagueness
    x, h = rng.normal(size=(2, n))
    assert_exact_update(x, P, 6.0, h, 0.3, km.StudentT(3, index), 3e-3)


def test_a_vague_scale():
    """Cauchy noise on a Gaussian has the Voigt density, which leaves one integral."""
    kf = km.KalmanFilter(W.replace(H=[1, 0], R=1), P0=[1, 100**2], noise=km.StudentT(1, 1))
    kf.update(5.0)
    logs = np.linspace(-700, 100, 16001)
    density = voigt_profile(5.0, 1.0, np.exp(logs)) * np.exp(-0.5 * (logs / 100) ** 2)
    mean = np.average(logs, weights=density)
    assert kf.x[1] == pytest.approx(mean, abs=0.01)
    assert kf.P[1, 1] == pytest.approx(np.average((logs - mean) ** 2, weights=density), rel=0.01)


def test_a_state_that_is_its_own_scale():
    kf = km.KalmanFilter(L, noise=km.StudentT(3, 0))
    kf.update(2.0)
    x = np.linspace(-9, 9, 4001)
    density = np.exp(posterior.log_student(2 - x, x, 3) - x**2 / 2)
    mean = np.average(x, weights=density)
    assert_near(kf, mean, np.eye(1) * np.average((x - mean) ** 2, weights=density), 2e-3)


@given(seeds, st.integers(1, 9), st.integers(1, 4), st.sampled_from([1e12, 1e300]))
def test_tends_to_the_gaussian_filter(seed, n, m, dof):
    model, z, _ = random_problem(seed, n, m)
    heavy, plain = km.filter(model, z, noise=km.StudentT(dof)), km.filter(model, z)
    for name in "x", "P", "K", "y", "S", "nis", "log_likelihood":
        assert_close(getattr(heavy, name), getattr(plain, name), 1e-6)


def test_components_go_in_one_after_another_and_gaps_are_skipped():
    model = random_problem(0, 4, 3).model
    whole, parts = (km.KalmanFilter(model, noise=CAUCHY) for _ in range(2))
    whole.update([1, None, 40])
    parts.update(1, H=model.H[0], R=model.R[0, 0])
    first = parts.log_likelihood
    parts.update(40, H=model.H[2], R=model.R[2, 2])
    assert_near(whole, parts.x, parts.P, 1e-12)
    assert whole.log_likelihood == pytest.approx(first + parts.log_likelihood)
    assert whole.rejected is False


def test_the_gain_is_the_one_that_was_applied():
    kf = km.KalmanFilter(CT, noise=CAUCHY)
    kf.step(9.0)
    assert_close(kf.x, kf.K @ kf.y)
    assert kf.nis == pytest.approx(81 / kf.S[0, 0])


def test_exact_sensors_and_known_states():
    kf = km.KalmanFilter(W.replace(R=[0, 1], Q=0, P0=[1, 0]), noise=CAUCHY)
    kf.step([3, 2])
    assert kf.x.tolist() == [3, 0]
    assert not kf.P.any()
    assert kf.log_likelihood == pytest.approx(-4.5 - np.log(2 * np.pi) / 2 - np.log(5 * np.pi))


@pytest.mark.parametrize("noise", [CAUCHY, km.StudentT(4), km.StudentT(50)])
@pytest.mark.parametrize("z", [1e30, -1e160, 1e300])
def test_an_absurd_reading_changes_nothing(noise, z):
    kf = km.KalmanFilter(L, noise=noise)
    kf.update(z)
    assert_near(kf, 0, np.eye(1), 1e-9)
    assert kf.log_likelihood == pytest.approx(posterior.log_student(z, 0, noise.dof), abs=1e-4)


@pytest.mark.parametrize("noise", [km.StudentT(4), LEARNED])
def test_units_do_not_matter(noise):
    model, units = coasting(0.01).replace(B=None), np.array([1e-40, 1e25, 1])
    plain = km.filter(model, flashes(), noise=noise)
    other = km.filter(in_units(model, units, np.array([1e60])), 1e60 * flashes(), noise=noise)
    assert_close(other.x / units, plain.x, 1e-6)
    assert other.log_likelihood + 60 * np.log(1e60) == pytest.approx(plain.log_likelihood)


def test_a_diffuse_start_is_the_limit_of_a_vague_one():
    model, z = km.Model.constant_velocity(0.1, 2), [1013, 1015, 1016, 1019]
    diffuse = km.filter(model, z, noise=km.StudentT(5))
    vague = km.filter(model.replace(P0=1e20), z, noise=km.StudentT(5))
    assert diffuse.P[0, 0, 0] == pytest.approx(2 * 5 / 3)
    assert_close(diffuse.x[1:], vague.x[1:], 1e-8)
    assert_close(diffuse.P[1:], vague.P[1:], 1e-5)


@pytest.mark.parametrize("dof", [1, 2, 4, 30])
@pytest.mark.parametrize("row", [0, 1])
def test_a_start_on_an_outlier_is_undone(dof, row):
    z = np.arange(20) + np.random.default_rng(0).normal(size=20)
    z[row] = 1e4
    for run in km.filter, km.smooth:
        result = run(km.Model.constant_velocity(1e-3, 1), z, noise=km.StudentT(dof))
        np.testing.assert_allclose(result.x[-1], [19, 1], atol=1.5)
    np.testing.assert_allclose(result.x[:, 0], np.arange(20), atol=1.5)


def test_the_refit_forgets_how_vague_the_prior_was():
    vague, diffuse = (
        km.filter(coasting(P0=[P0, P0, 4]), flashes(), u=0, noise=LEARNED) for P0 in (1e14, np.inf)
    )
    assert_close(vague.x[31:], diffuse.x[31:], 1e-4)
    assert_close(vague.P[31:], diffuse.P[31:], 1e-3)


def test_a_vague_scale_is_learned_as_well_as_a_guessed_one():
    guessed, vague = (
        km.filter(coasting(P0=P0), flashes(), u=0, noise=LEARNED) for P0 in ([1e6, 1e6, 16], 1e6)
    )
    np.testing.assert_array_less(np.abs(vague.x - guessed.x)[-1], 0.2 * guessed.std[-1])


def test_the_refit_merges_predicts_with_their_arguments():
    whole, parts = (km.KalmanFilter(coasting(0.5), noise=LEARNED) for _ in range(2))
    for z, u in zip(flashes(), np.sin(np.arange(60)), strict=True):
        whole.step(z, u)
        parts.predict(u, dt=0.25)
        parts.step(None, u, dt=0.5)
        parts.step(2 * z, u, dt=0.25, H=[2, 0, 0], R=4)
    assert_near(parts, whole.x, whole.P, 1e-6)


@pytest.mark.parametrize("q", [0, 100, 1e4])
def test_the_refit_is_calibrated_even_when_the_state_can_follow_the_readings(q):
    model, found = km.Model(np.eye(2), [1, 0], [q, 0], 1, x0=[0, 3], P0=[1e6, 4]), []
    for rng in map(np.random.default_rng, range(100)):
        log_scale = rng.normal(3, 2)
        z = np.cumsum(rng.normal(0, q**0.5, 32)) + np.exp(log_scale) * rng.standard_t(4, 32)
        result = km.filter(model, z, noise=km.StudentT(4, 1))
        found.append((result.x[-1, 1] - log_scale) / result.std[-1, 1])
    assert np.sqrt(np.mean(np.square(found))) == pytest.approx(1, abs=0.3)


def test_the_refit_leaves_an_assigned_state_alone():
    kf = km.KalmanFilter(coasting(), noise=LEARNED)
    for z in flashes(rows=30):
        kf.step(z, 0)
    kf.x = np.add(kf.x, [1e5, 0, 0])
    for z in flashes()[30:]:
        kf.step(z + 1e5, 0)
    assert kf.x[0] == pytest.approx(1e5 + 5 * 59, abs=30)


def test_many_components_at_once_are_refitted():
    kf = km.KalmanFilter(coasting(), noise=LEARNED)
    kf.update(3.0)
    z = 700 + 20 * np.random.default_rng(0).standard_cauchy(200)
    kf.update(z, H=np.tile([1, 0, 0], (200, 1)), R=1)
    np.testing.assert_array_less(np.abs(kf.x - [700, 0, np.log(20)]), 3 * np.sqrt(np.diag(kf.P)))


@pytest.mark.parametrize("noise", [km.StudentT(4), LEARNED])
def test_copies_and_failed_calls_leave_no_trace(noise):
    kf, other = (km.KalmanFilter(coasting(0.1), noise=noise) for _ in range(2))
    for row, z in enumerate([1e5, *flashes(rows=40)]):
        z = None if row % 5 == 3 else z
        with pytest.raises(ValueError, match="infinite"):
            other.step(np.inf, 7)
        other = copy.copy(pickle.loads(pickle.dumps(other)))
        np.testing.assert_array_equal(other.step(z, 0.1), kf.step(z, 0.1))
        other = copy.deepcopy(other)
        for name in "P", "K", "S", "nis", "log_likelihood":
            np.testing.assert_array_equal(getattr(other, name), getattr(kf, name))
    assert other.noise == noise


@pytest.mark.parametrize("pickled_at", [2, 9, 31])
def test_a_pickle_is_refitted_to_the_same_bits(pickled_at):
    kf = km.KalmanFilter(coasting(0.1, P0=(100, 10, 4)), noise=LEARNED)
    z = 3 * np.random.default_rng(0).standard_cauchy(40)
    for value in z[:pickled_at]:
        kf.step(value, 0)
    other = pickle.loads(pickle.dumps(kf))
    for value in z[pickled_at:]:
        np.testing.assert_array_equal(other.step(value, 0), kf.step(value, 0))
    np.testing.assert_array_equal(other.P, kf.P)


@pytest.mark.parametrize("key", ["motions", "readings", "H", "count", "open", "origin"])
def test_a_damaged_record_is_an_error(key):
    kf = km.KalmanFilter(coasting(), noise=LEARNED)
    for z in flashes(rows=5):
        kf.step(z, 0)
    state = kf.__reduce__()[2]
    state["guard"]["refit"][key] = 40
    with pytest.raises(ValueError, match="damaged"):
        kf.__setstate__(state)


@pytest.mark.parametrize("dof", [0, -1, np.nan, np.inf, None, "4", [1, 2]])
def test_bad_dof(dof):
    with pytest.raises((TypeError, ValueError), match="dof"):
        km.StudentT(dof)


@pytest.mark.parametrize("index", [-1, 2, 2**70, 1.0, True, "x"])
def test_bad_log_scale(index):
    with pytest.raises((TypeError, ValueError), match="log_scale"):
        km.KalmanFilter(W, noise=km.StudentT(1, index))


def test_refusals():
    with pytest.raises(ValueError, match="R must be diagonal"):
        km.KalmanFilter(W.replace(R=[[2, 1], [1, 2]]), noise=CAUCHY)
    with pytest.raises(ValueError, match=r"log_scale .* finite variance"):
        km.KalmanFilter(coasting(P0=None), noise=LEARNED)
    kf = km.KalmanFilter(W, noise=km.StudentT(1, 1))
    with pytest.raises(ValueError, match="R must be diagonal"):
        kf.step([1, 2], R=[[2, 1], [1, 2]])
    assert_close(kf.P, np.eye(2))
    kf.P = np.inf
    with pytest.raises(ValueError, match=r"log_scale .* finite variance"):
        kf.step([1, 2])
