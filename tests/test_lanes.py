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
