"""gate= and noise= on whole series."""

import numpy as np
import posterior
import pytest
import reference
from checks import assert_close
from hypothesis import given
from hypothesis import strategies as st
from problems import CT, L, random_problem, seeds

import kalmite as km
from kalmite._series import robust

DEFENCES = [{"gate": 0.99}, {"noise": km.StudentT(3)}, {"noise": km.StudentT(1, log_scale=0)}]


def spoiled(seed, n, m, correlated=False, steps=45):
    """A problem with outliers, and a jump half way."""
    model, z, u = random_problem(seed, n, m, correlated, controls=1, steps=steps)
    rng = np.random.default_rng(seed)
    z = z + 30 * rng.normal(size=z.shape) * (rng.random((steps, 1)) < 0.1)
    z[steps // 2 :] += 20
    return model, z, u


@given(seeds, st.integers(1, 6), st.integers(1, 3), st.sampled_from(DEFENCES))
def test_series_agree_with_the_class(seed, n, m, defence):
    model, z, u = spoiled(seed, n, m, correlated="gate" in defence)
    result, kf = km.filter(model, z, u=u, **defence), km.KalmanFilter(model, **defence)
    total = 0.0
    for row in range(len(z)):
        kf.step(z[row], u[row])
        total += kf.log_likelihood
        for name in "x", "P", "K", "y", "S", "nis", "rejected":
            assert_close(getattr(result, name)[row], getattr(kf, name))
    assert result.rejected.dtype == bool
    assert result.log_likelihood == pytest.approx(total)
    assert km.log_likelihood(model, z, u=u, **defence) == result.log_likelihood
    assert_close(result.forecast(2, u=0).P, kf.forecast(2, u=0).P)


@pytest.mark.parametrize("run", [km.filter, km.smooth])
@pytest.mark.parametrize("defence", DEFENCES[:2])
def test_many_series_agree_with_one(run, defence):
    z = np.random.default_rng(0).standard_cauchy((20, 150, 2))
    model = km.Model.constant_velocity(0.01, 1, axes=2, P0=10)
    many = run(model, z, **defence)
    for index in 0, 19:
        one = run(model, z[index], **defence)
        for name in "x", "P", "z_std", "nis", "rejected", "log_likelihood":
            assert_close(getattr(many, name)[index], getattr(one, name))


def test_a_long_series_is_gated_to_its_end():
    z = np.random.default_rng(0).normal(size=50_000)
    z[-5] = 100
    assert km.filter(L, z, gate=1 - 1e-9).rejected.nonzero()[0].tolist() == [len(z) - 5]


@given(seeds, st.integers(1, 5), st.integers(1, 3))
def test_gated_smoother_leaves_out_what_was_rejected_for_good(seed, n, m):
    model, z, u = spoiled(seed, n, m, correlated=True, steps=20)
    gate = km.Gate(0.99, np.inf)
    filtered, smoothed = (run(model, z, u=u, gate=gate) for run in (km.filter, km.smooth))
    np.testing.assert_array_equal(smoothed.rejected, filtered.rejected)
    assert smoothed.log_likelihood == filtered.log_likelihood
    z[filtered.rejected] = np.nan
    x, P, _ = reference.conditioned(model, z, u)
    assert_close(smoothed.x, x, 1e-6)
    assert_close(smoothed.P, P, 1e-6)


@pytest.mark.parametrize("patience", [None, 2, 10])
def test_gated_smoother_puts_a_jump_where_it_happened(patience):
    rng = np.random.default_rng(0)
    model, t = km.Model.random_walk(0.01, 1), np.cumsum(rng.uniform(0.5, 1.5, 60))
    z = np.repeat([0.0, 500.0], 30) + rng.normal(size=60)
    result = km.smooth(model, z, t=t, gate=km.Gate(0.999, patience))
    assert result.rejected[30:32].all()
    for part in slice(30), slice(30, None):
        alone = km.smooth(model, z[part], t=t[part])
        np.testing.assert_allclose(result.x[part], alone.x, atol=1e-3)
        np.testing.assert_allclose(result.P[part], alone.P, rtol=1e-3)


@pytest.mark.parametrize("outlier", [29, 33])
def test_gated_smoother_keeps_an_outlier_by_a_jump_out(outlier):
    z = np.repeat([0.0, 500.0], 30)
    z[outlier] = -300
    x = km.smooth(km.Model.random_walk(0.005, 1), z, gate=0.999).x[:, 0]
    np.testing.assert_allclose(np.delete(x - z, outlier), 0, atol=0.01)


@pytest.mark.parametrize("start", [{"predict_first": False}, {"t": np.arange(20)}, {}])
def test_gated_smoother_leaves_a_wrong_prior(start):
    model = km.Model.random_walk(0.01, 1, P0=1)
    assert km.smooth(model, np.full(20, 100), gate=0.999, **start).x == pytest.approx(100, abs=0.01)


def test_gated_smoother_after_a_junk_first_measurement():
    z = np.r_[0, 1001:1020]
    x = km.smooth(km.Model.constant_velocity(0.01, 1), z, gate=0.999).x
    np.testing.assert_allclose(x[1:, 0], z[1:], atol=0.1)


@pytest.mark.parametrize("lead", [0, 7])
@pytest.mark.parametrize("P0", [None, 1e8])
@pytest.mark.parametrize("make", [km.Model.random_walk, km.Model.constant_velocity])
def test_gated_smoother_leaves_out_a_junk_first_measurement(make, P0, lead):
    model, z = make(1e-3, 1, P0=P0), np.r_[[np.nan] * (lead + 1), NOISE[0]]
    want = km.smooth(model, z).x
    z[lead] = 500
    assert_close(km.smooth(model, z, gate=0.999).x, want, 1e-6)


def test_gated_smoother_follows_a_long_manoeuvre():
    z = 5 * np.arange(-50.0, 50).clip(0) ** 2
    model = km.Model.constant_velocity(0.01, 1)
    plain, gated = (abs(km.smooth(model, z, gate=g).x[:90, 0] - z[:90]).max() for g in (None, 0.99))
    assert gated < plain


def test_gated_smoother_is_the_plain_one_where_the_gate_stood_open():
    z = np.r_[np.zeros(20), [100, -100] * 10, np.zeros(20)]
    assert_close(km.smooth(L, z, gate=0.999).x, km.smooth(L, z).x)


TRACK, LEVEL = km.Model.constant_velocity(0.01, 1), km.Model.random_walk(0.01, 1)
ROWS = np.arange(150)
NOISE = np.random.default_rng(0).normal(size=(12, 150))


def smoothing_errors(model, truth, noise):
    """The RMS errors with no gate and with one."""
    z = (truth + noise)[..., None]
    found = (km.smooth(model, z, gate=gate).x[..., 0] for gate in (None, 0.999))
    return [np.sqrt(np.mean((x - truth)[:, :-10] ** 2)) for x in found]


@pytest.mark.parametrize("acceleration", [0.15, 0.3, 0.5])
def test_gated_smoother_puts_no_jumps_in_a_steady_acceleration(acceleration):
    plain, gated = smoothing_errors(TRACK, acceleration / 2 * (ROWS - 50).clip(0) ** 2, NOISE)
    assert gated < 1.05 * plain


@pytest.mark.parametrize(("model", "length"), [(TRACK, 3), (TRACK, 6), (LEVEL, 10), (LEVEL, 14)])
@pytest.mark.parametrize("size", [20, 1e4])
def test_gated_smoother_leaves_out_a_glitch_that_the_filter_followed(model, length, size):
    glitch = (ROWS >= 50) & (length + 50 > ROWS)
    z = NOISE[0] + size * glitch
    assert km.filter(model, z, gate=0.999).x[:, 0].max() > 0.9 * size
    without = km.smooth(model, np.where(glitch, np.nan, z))
    assert_close(km.smooth(model, z, gate=0.999).x, without.x)


@pytest.mark.parametrize(("length", "patience"), [(7, None), (4, 2)])
def test_gated_smoother_keeps_a_pulse_that_outlasts_its_wait(length, patience):
    z = 100.0 * ((ROWS >= 50) & (length + 50 > ROWS))
    x = km.smooth(TRACK, z, gate=km.Gate(0.999, patience)).x[:, 0]
    np.testing.assert_allclose(x, z, atol=0.1)


def test_gated_smoother_of_a_nonlinear_model_leaves_out_a_glitch():
    model = km.NonlinearModel(np.positive, np.positive, 0.5, 1, [1.0], 1)
    z = 1 + 100.0 * ((ROWS >= 50) & (ROWS < 54))
    assert km.filter(model, z, gate=0.999).x.max() > 99
    assert_close(km.smooth(model, z, gate=0.999).x, np.ones((150, 1)))


@pytest.mark.parametrize("model", [TRACK, LEVEL])
def test_gated_smoother_keeps_a_spike_in_a_burst_out(model):
    burst = NOISE * np.where((ROWS >= 50) & (ROWS < 90), 10, 1)
    plain, _ = smoothing_errors(model, 0, burst)
    _, gated = smoothing_errors(model, 0, burst + 1e4 * (ROWS == 75))
    assert gated < 1.3 * plain


def test_gated_smoother_puts_no_jumps_in_noise_that_exceeds_R():
    plain, gated = smoothing_errors(TRACK, 0, 5 * NOISE)
    assert gated < 1.2 * plain


@pytest.mark.parametrize("R", [0, 1e-20, 1e-6])
def test_gated_smoother_keeps_an_exact_sensors_jump_out_of_the_speed(R):
    x = km.smooth(TRACK.replace(R=R), 100.0 * (ROWS >= 50), gate=0.999).x
    np.testing.assert_allclose(x[:, 1], 0, atol=0.01)


def grid_smoother(z, q, dof):
    """The exact means and deviations of a random walk from N(0, 9), read with Student-t noise."""
    grid = np.linspace(-25, 25, 1001)
    move = np.exp(-0.5 * np.subtract.outer(grid, grid) ** 2 / q)
    likelihoods = np.exp(posterior.log_student(z[:, None] - grid, 0.0, dof))
    belief, beliefs = np.exp(-0.5 * grid**2 / 9), []
    for likelihood in likelihoods:
        belief = move @ belief * likelihood
        beliefs.append(belief := belief / belief.sum())
    beliefs, later = np.array(beliefs), np.ones_like(grid)
    for row in range(len(z) - 2, -1, -1):
        later = move @ (later * likelihoods[row + 1])
        beliefs[row] *= (later := later / later.max())
    beliefs /= beliefs.sum(1, keepdims=True)
    mean = beliefs @ grid
    return mean, np.sqrt(beliefs @ grid**2 - mean**2)


@pytest.mark.parametrize("q", [0.02, 0.5])
@pytest.mark.parametrize("dof", [1, 4])
def test_student_smoother_is_close_to_a_grid(q, dof):
    rng = np.random.default_rng(1)
    z = np.cumsum(rng.normal(0, q**0.5, 80)) + rng.standard_t(dof, 80)
    z[[0, 40, 41]] += [20, -1000, -1000]
    mean, std = grid_smoother(z, q, dof)
    result = km.smooth(km.Model(1, 1, q, 1, P0=9), z, noise=km.StudentT(dof))
    assert np.sqrt(np.mean(((result.x[:, 0] - mean) / std) ** 2)) < 0.1
    assert np.median(result.std[:, 0] / std) == pytest.approx(1, abs=0.1)
    assert_close(result.z_std**2, result.P[:, 0, 0] + 1)


def test_student_smoother_ends_on_the_filter_and_tends_to_the_gaussian():
    model, z, u = spoiled(0, 4, 2)
    z[-2:] = np.nan
    R = np.where(np.isnan(z), np.nan, np.random.default_rng(0).uniform(1, 2, z.shape))
    filtered, smoothed = (
        run(model, z, u=u, R=R, noise=km.StudentT(4)) for run in (km.filter, km.smooth)
    )
    assert_close(smoothed.x[-3:], filtered.x[-3:])
    assert smoothed.log_likelihood == filtered.log_likelihood
    nearly, plain = (km.smooth(model, z, u=u, R=R, noise=t) for t in (km.StudentT(1e12), None))
    for name in "x", "P", "z_std", "log_likelihood":
        assert_close(getattr(nearly, name), getattr(plain, name), 1e-5)


@pytest.mark.parametrize("dof", [1, 4, 30])
def test_student_smoother_converges_across_a_jump(dof, monkeypatch):
    """A swing between two answers would show as a change with the cap on passes."""
    model = km.Model.constant_velocity(0.01, 1)
    z = np.repeat([0, 1000], 150) + np.random.default_rng(0).standard_t(dof, 300)
    first = km.smooth(model, z, noise=km.StudentT(dof))
    monkeypatch.setattr(robust, "_PASSES", robust._PASSES + 1)
    assert_close(km.smooth(model, z, noise=km.StudentT(dof)).x, first.x)


def test_student_smoother_says_when_it_has_not_converged(monkeypatch):
    monkeypatch.setattr(robust, "_PASSES", 2)
    with pytest.warns(RuntimeWarning, match="not converged in 2 passes"):
        km.smooth(L, np.repeat([0, 30], 50), noise=km.StudentT(4))


def test_z_std_follows_the_learned_scale():
    model = km.Model(np.eye(2), [1, 0], 0, 4, P0=[100, 4])
    z = 60 * np.random.default_rng(0).standard_t(5, 400)
    result = km.filter(model, z, noise=km.StudentT(5, log_scale=1))
    assert result.z_std[-1] == pytest.approx(60, rel=0.15)
    assert result.forecast(1).z_std == pytest.approx(result.z_std[-1])


@pytest.mark.parametrize("run", [km.filter, km.smooth])
@pytest.mark.parametrize("defence", DEFENCES[:2])
@pytest.mark.parametrize("z", [[], [None], [None, None], [3.0]])
def test_short_series(run, defence, z):
    assert run(CT, z, **defence).x.shape == (len(z), 2)


def test_refusals():
    with pytest.raises(ValueError, match="fixed scale"):
        km.smooth(CT, [1, 2], noise=km.StudentT(1, log_scale=1))
    for run in km.filter, km.smooth, km.log_likelihood:
        with pytest.raises(ValueError, match="gate and noise"):
            run(CT, [1, 2], gate=0.9, noise=km.StudentT(1))
        with pytest.raises(TypeError, match="noise must be"):
            run(CT, [1, 2], noise=4)
        with pytest.raises(ValueError, match=r"row 1: .*infinite"):
            run(CT, [1, np.inf], noise=km.StudentT(1))
        with pytest.raises(ValueError, match="row 1: R must be diagonal"):
            run(
                km.Model(1, [[1], [1]], 1, 1),
                np.ones((2, 2)),
                R=[np.eye(2), [[2, 1], [1, 2]]],
                noise=km.StudentT(1),
            )
