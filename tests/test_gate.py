"""The gate: its limit, its recovery, and its records of sensors."""

import copy
import pickle

import numpy as np
import pytest
import reference
from checks import assert_close
from hypothesis import given
from problems import CV, L, W, problems, seeds
from scipy.stats import chi2

import kalmite as km
from kalmite._robust.gate import limit


def textbook(model, readings, controls, gate):
    """The rule in plain NumPy. Yields x, P, whether the reading was rejected, and the update."""
    x, P, records = model.x0, model.P0, {}
    for row, z in enumerate(readings):
        u = None if controls is None else controls[row]
        x, P = reference.predict(x, P, model.F, model.Q, model.B, u)
        update, read = reference.update(x, P, z, model.H, model.R), ~np.isnan(z)
        streak, agreeing, previous = records.pop(read.tobytes(), (0, 0, 0.0))
        most = chi2.ppf(gate, read.sum())
        rejected = update.nis > most
        if rejected:
            apart = update.y[read] - previous
            agrees = apart @ np.linalg.solve(2 * update.S[np.ix_(read, read)], apart) <= most
            streak, agreeing = streak + 1, agreeing + 1 if agrees else 1
            if agreeing == 3 or streak == 6:
                rejected, update = False, reference.update(x, update.nis * P, z, model.H, model.R)
            else:
                records[read.tobytes()] = streak, agreeing, update.y[read]
        if not rejected:
            x, P = update.x, update.P
        yield x, P, rejected, update


def rejections(kf, readings, **keywords):
    found = []
    for z in readings:
        kf.step(z, **keywords)
        found.append(kf.rejected)
    return found


@pytest.mark.parametrize("gate", [1e-30, 1e-3, 0.3, 0.5, 0.51, 0.95, 0.999, 1 - 1e-15])
def test_limit_is_the_chi_squared_quantile(gate):
    for components in [1, 2, 3, 4, 7, 30, 511, 512]:
        want = chi2.isf(1 - gate, components) if gate > 0.5 else chi2.ppf(gate, components)
        assert limit(gate, components) == pytest.approx(want, rel=1e-10, abs=0)


@given(problems(largest=9), seeds)
def test_follows_the_rule(problem, seed):
    model, z, u = problem
    rng = np.random.default_rng(seed)
    z = z + 30 * rng.normal(size=z.shape) * (rng.random((len(z), 1)) < 0.2)
    z[4:] += 20 * rng.normal(size=z.shape[1])
    kf = km.KalmanFilter(model, gate=0.99)
    for row, (x, P, rejected, update) in enumerate(textbook(model, z, u, 0.99)):
        if row % 2:
            kf.step(z[row], None if u is None else u[row])
        else:
            kf.predict(None if u is None else u[row])
            kf.update(z[row])
        kf = pickle.loads(pickle.dumps(kf))
        assert kf.rejected is bool(rejected)
        want = update._replace(x=x, P=P)
        if rejected:
            want = want._replace(K=0 * update.K, log_likelihood=0.0)
        for name, value in want._asdict().items():
            assert_close(getattr(kf, name), value, 1e-7)


def test_rejected_before_an_update_and_without_a_gate():
    kf = km.KalmanFilter(L)
    assert (kf.rejected, kf.rejections, kf.gate, kf.noise) == (None, 0, None, None)
    assert km.KalmanFilter(L, gate=0.9).rejected is None
    kf.step(1e6)
    assert kf.rejected is False


@pytest.mark.parametrize("Q", [0, 1])
def test_takes_the_third_reading_after_a_jump(Q):
    kf = km.KalmanFilter(L.replace(Q=Q), gate=chi2.cdf(9, 1))
    assert rejections(kf, [100, None, 100, 100, 100]) == [True, False, True, False, False]
    assert kf.x == pytest.approx(100, abs=0.1)
    assert kf.rejections == 2


def test_takes_the_sixth_of_scattered_readings():
    kf = km.KalmanFilter(L, gate=0.999)
    assert rejections(kf, [100, -100] * 3) == [True] * 5 + [False]


@pytest.mark.parametrize(("fast", "slow"), [([0, 1], [1, 0]), ([1, 1], [1, -1])])
def test_a_fast_sensor_does_not_lock_a_slow_one_out(fast, slow):
    kf, found = km.KalmanFilter(W.replace(Q=1e-4), gate=0.999), []
    for _ in range(3):
        assert not any(rejections(kf, [0] * 100, H=fast, R=1))
        assert kf.rejections == 0
        found += rejections(kf, [100], H=slow, R=1)
    assert found == [True, True, False]
    assert kf.rejections == 2


def test_the_models_own_H_is_the_same_sensor_when_passed():
    kf = km.KalmanFilter(CV.replace(Q=0, P0=0.01), gate=0.999)
    found = rejections(kf, [99]) + rejections(kf, [99], H=[1, -0.0]) + rejections(kf, [99], R=2)
    assert found == [True, True, False]


def test_recovers_in_bounded_memory_when_H_is_always_new():
    rng = np.random.default_rng(0)
    kf, sizes = km.KalmanFilter(W.replace(Q=1e-6, H=[1, 1], R=1), gate=0.999), []
    for truth in [1, 2], [300, -200]:
        for h in rng.normal(size=(1000, 2)):
            kf.step(h @ truth + rng.normal(), H=h)
        np.testing.assert_allclose(kf.x, truth, atol=0.2)
        sizes.append(len(pickle.dumps(kf)))
    assert sizes[1] < 1.1 * sizes[0]


def test_a_larger_sensor_keeps_the_records_of_the_others():
    kf = km.KalmanFilter(L, gate=0.999)
    assert rejections(kf, [100, 100]) == [True, True]
    kf.update(np.zeros(40), H=np.ones((40, 1)), R=1e4)
    for twin in kf, copy.deepcopy(kf), kf.copy():
        assert rejections(twin, [100]) == [False]


def test_a_diffuse_start_rejects_nothing_until_it_knows_something():
    kf = km.KalmanFilter(km.Model.constant_velocity(0.01, 1), gate=0.999)
    assert rejections(kf, [1e6, 2e6, 0, 4e6]) == [False, False, True, False]


def test_recovers_on_the_careful_path():
    kf = km.KalmanFilter(CV.replace(R=0, Q=1e-4, P0=1e-4), gate=0.999)
    assert rejections(kf, [0, 50, 50, 50]) == [False, True, True, False]
    assert kf.x[0] == pytest.approx(50)


def test_readings_too_far_to_recover_to_stay_rejected():
    kf = km.KalmanFilter(L, gate=0.999)
    assert all(rejections(kf, [1e200] * 8))
    assert kf.P == 9
    assert rejections(kf, [1]) == [False]


def test_a_failed_call_is_not_counted():
    kf = km.KalmanFilter(L, gate=0.999)
    kf.step(100)
    before = pickle.dumps(kf)
    with pytest.raises(ValueError, match="infinite"):
        kf.step(np.inf)
    assert pickle.dumps(kf) == before


@pytest.mark.parametrize("gate", [0, 1, 9.0, -0.5, np.nan, True, "high", [0.9, 0.99]])
def test_bad_gate(gate):
    with pytest.raises((TypeError, ValueError), match="gate"):
        km.KalmanFilter(L, gate=gate)
