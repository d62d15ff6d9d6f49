"""Lanes skip the zeros of F and write rows by transposing, and still agree with one filter."""

import numpy as np
import pytest
from checks import assert_close

import kalmite as km


@pytest.mark.parametrize("n", range(1, 13))
@pytest.mark.parametrize("call", [km.filter, km.smooth])
def test_a_pattern_of_zeros_that_changes_from_row_to_row(n, call):
    rng = np.random.default_rng(n)
    shares = np.resize([0.2, 1.0, 0.5, 0.0], (9, 1, 1))
    F = rng.normal(size=(9, n, n)) * (rng.random((9, n, n)) < shares) / np.sqrt(n)
    root = rng.normal(size=(n, n))
    Q = root @ root.T + np.eye(n)
    model = km.Model(F=np.eye(n), Q=Q, H=rng.normal(size=(2, n)), R=1.0, P0=1.0)
    z = rng.normal(size=(11, 9, 2))
    many = call(model, z, F=F)
    for series, readings in enumerate(z):
        one = call(model, readings, F=F)
        assert_close(many.x[series], one.x)
        assert_close(many.P[series], one.P)


def test_a_zero_in_one_track_is_not_a_zero_in_the_others():
    model = km.Model.constant_velocity(q=1.0, r=1.0, axes=3, P0=1.0)
    x0 = np.arange(54.0).reshape(9, 6)
    bank, filters = km.Bank(model), [km.KalmanFilter(model, x) for x in x0]
    bank.add(x0)
    for dt in 0.0, np.arange(9.0), 2.0:
        bank.predict(dt=dt)
        for kf, own in zip(filters, np.broadcast_to(dt, 9), strict=True):
            kf.predict(dt=own)
        assert_close(bank.x, np.array([kf.x for kf in filters]))
        assert_close(bank.P, np.array([kf.P for kf in filters]))


@pytest.mark.parametrize("link", [0.0, 1e-9])
def test_a_state_far_from_zero_spoils_no_other_in_a_long_series(link):
    rng, rows = np.random.default_rng(0), 60_000
    z = np.c_[4e9 + 1e-5 * rng.normal(size=rows).cumsum(), 50 + rng.normal(size=rows)]
    Q = [[1e-10, link * 1e-7], [link * 1e-7, 1e-4]]
    both = km.filter(km.Model(np.eye(2), np.eye(2), Q, [1e-10, 1.0]), z)
    alone = km.filter(km.Model.random_walk(q=1e-4, r=1.0), z[:, 1])
    assert_close(both.x[:, 1], alone.x[:, 0], 1e-9)


@pytest.mark.parametrize("q", [1e-13, 1e-12, 1e-11, 1e-10])
def test_a_long_series_far_from_zero_loses_only_rounding(q):
    z = 2.0**31 + 1e-5 * np.random.default_rng(0).normal(size=60_000)
    model = km.Model.random_walk(q=q, r=1e-10)
    want = km.filter(model, z - 2.0**31).x[:, 0]
    for got in km.filter(model, z).x[:, 0], km.ScalarKalmanFilter(q, 1e-10).run(z):
        assert np.abs(got - 2.0**31 - want).max() < 8 * np.spacing(2.0**31)
