"""Gates, innovations and forecasts in lanes equal those of one filter."""

import pickle

import numpy as np
import pytest
from checks import assert_close
from hypothesis import given
from hypothesis import strategies as st
from problems import random_problem, seeds, with_gaps

import kalmite as km

NAMES = "x", "P", "y", "S", "nis", "rejected"
CV = km.Model.constant_velocity(0.1, [[1, 0.4], [0.4, 2]], axes=2, P0=10.0)


def troubled(model, series, rows, seed):
    """With gaps, lone outliers, bursts and lasting jumps."""
    rng = np.random.default_rng(seed)
    z = np.array([model.simulate(rows, seed=seed + k)[1] for k in range(series)])
    z += 60 * (rng.random((series, rows, 1)) < 0.05) * rng.normal(size=z.shape)
    z += 80 * np.cumsum(rng.random((series, rows, 1)) < 0.005, axis=1)
    return with_gaps(rng, z, 0.1)


def assert_like_a_loop(result, index, model, z, gate):
    kf, log_likelihood = km.KalmanFilter(model, gate=gate), 0.0
    shown = []
    for row in z:
        kf.step(row)
        shown.append([getattr(kf, name) for name in NAMES])
        log_likelihood += kf.log_likelihood
    for name, want in zip(NAMES, zip(*shown, strict=True), strict=True):
        assert_close(getattr(result, name)[index], want, 1e-9)
    assert_close(np.asarray(result.log_likelihood)[index], log_likelihood, 1e-9)
    assert_close(result.forecast(2).x[index], kf.forecast(2).x, 1e-9)
    assert_close(result.forecast(2).P[index], kf.forecast(2).P, 1e-9)


@given(
    seeds,
    st.integers(1, 11),
    st.integers(1, 4),
    st.booleans(),
    st.sampled_from([None, 0.99, km.Gate(0.999, patience=2), km.Gate(0.9, patience=np.inf)]),
    st.sampled_from([30, 90]),
)
def test_many_series(seed, n, m, correlated, gate, rows):
    model = random_problem(seed, n, m, correlated, 0).model
    z = troubled(model, 7, rows, seed)
    result = km.filter(model, z, gate=gate)
    for index in range(len(z)):
        assert_like_a_loop(result, index, model, z[index], gate)


@pytest.mark.parametrize("gate", [None, 0.999, km.Gate(0.999, patience=np.inf)])
@pytest.mark.parametrize("seed", range(3))
def test_one_long_series(gate, seed):
    z = troubled(CV, 1, 20_000, seed)[0]
    assert_like_a_loop(km.filter(CV, z, gate=gate), (), CV, z, gate)


@pytest.mark.parametrize("predict_first", [True, False])
@pytest.mark.parametrize("P0", [None, [np.inf, 1, 4], 1e14])
@pytest.mark.parametrize("call", [km.filter, km.smooth])
def test_a_rejected_first_row_is_a_gap(call, P0, predict_first):
    F = [[0.9, 1, 0], [0, 0.8, 0.1], [0, 0, 0.5]]
    model = km.Model(F, [[1, 0, 0], [1, 0, 0], [0, 1, 1]], 0.1, 1.0, P0=P0)
    z = np.array([model.replace(P0=1).simulate(12, seed=k)[1] for k in range(19)])
    z[2::5, 0, 0] += 100  # the first two components disagree
    options = {"gate": 0.999999, "predict_first": predict_first}
    many = call(model, z, **options)
    assert many.rejected[2::5, 0].all()
    for index, series in enumerate(z):
        one = call(model, series, **options)
        gapped = call(model, np.where(one.rejected[:, None], np.nan, series), **options)
        assert_close(one.x[1:], gapped.x[1:], 1e-9)
        for name in *NAMES, "log_likelihood":
            assert_close(getattr(many, name)[index], getattr(one, name), 1e-9)


@pytest.mark.parametrize("P0", [10.0, None])
def test_gated_smoothing_of_many_series(P0):
    model, z = CV.replace(P0=P0), troubled(CV, 21, 120, 0)
    many = km.smooth(model, z, gate=0.999)
    for index, series in enumerate(z):
        one = km.smooth(model, series, gate=0.999)
        for name in *NAMES, "z_std", "log_likelihood":
            assert_close(getattr(many, name)[index], getattr(one, name), 1e-9)


@pytest.mark.parametrize("run", [km.filter, km.smooth])
def test_forecasts_where_some_series_end_in_factored_form(run):
    model, z = CV.replace(P0=None), troubled(CV, 6, 80, 1)
    z[1, 1:] = z[4] = np.nan
    ahead = pickle.loads(pickle.dumps(run(model, z).forecast(2))).forecast(3)
    for index, series in enumerate(z):
        one = run(model, series).forecast(5)
        assert_close(ahead.P[index], one.P[2:], 1e-9)
        assert_close(ahead.z_mean[index], one.z_mean[2:], 1e-9)
