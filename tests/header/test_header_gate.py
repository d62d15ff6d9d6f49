"""The header's gate against Python's."""

import numpy as np
import pytest
from c_driver import DTYPES, Status, answers
from checks import assert_close
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import CV, W, random_problem, seeds
from scipy.stats import chi2

import kalmite as km


def gated(z, verb="gated", **arguments):
    return [call for row in z for call in (("predict", {}), (verb, {"z": row, **arguments}))]


@pytest.mark.parametrize("build", ["optimised", "sanitised"])
@settings(max_examples=settings().max_examples // 3)
@given(seeds, st.booleans(), st.sampled_from([1.0, 1e-12]))
def test_outliers_and_jumps_as_in_python(build, seed, correlated, noise):
    model = random_problem(seed, 3, 2, correlated).model
    model, rng = model.replace(R=noise * model.R), np.random.default_rng(seed)
    z = model.simulate(60, seed)[1]
    z += 40 * rng.normal(size=z.shape) * (rng.random((60, 1)) < 0.15)
    z[30:] += 50
    z[rng.random(60) < 0.1] = np.nan
    got, kf = answers(model, gated(z), "double", build), km.KalmanFilter(model, gate=0.999)
    for row, measurement in zip(range(1, 120, 2), z, strict=True):
        assert_close(got.x[row], kf.step(measurement), 1e-7)
        assert_close(got.P[row], kf.P, 1e-7)
        assert got.status[row] == (Status.REJECTED if kf.rejected else Status.OK)
        assert got.unchanged[row] or not kf.rejected
    assert got.rejections[-1] == (got.status == Status.REJECTED).sum() > 0


@settings(max_examples=settings().max_examples // 2)
@given(seeds, st.booleans(), st.sampled_from([None, None, 1, 4, np.inf]))
def test_several_sensors_with_gaps_as_in_python(seed, sparse, patience):
    rng = np.random.default_rng(seed)
    problems = [random_problem(seed + k, 3, 2, correlated=True).model for k in range(3)]
    model, sensors = problems[0], [(each.H, each.R) for each in problems]
    if sparse:
        model = km.Model(np.eye(3), np.eye(3)[:2], 0.05, model.R, P0=1)
        sensors = [(np.roll(model.H, k, axis=1), R) for k, (_, R) in enumerate(sensors)]
    sensors[2] = sensors[2][0][:1], sensors[2][1][:1, :1]
    x = model.simulate(80, seed)[0]
    x[20:] += 40 * rng.normal(size=3) * [1, not sparse, not sparse]
    x[50:, 2] += 10 * np.arange(30)
    kf, calls, wanted = km.KalmanFilter(model, gate=km.Gate(0.999, patience)), [], []
    for row, state in enumerate(x):
        kf.predict()
        calls.append(("predict", {}))
        for k, (H, R) in enumerate(sensors):
            z = H @ state + rng.normal(size=len(H)) * (30 if rng.random() < 0.1 * (row > 2) else 1)
            z[rng.random(len(H)) < 0.3 * (row > 2)] = np.nan
            kf.update(z, H=H, R=R)
            wanted.append((len(calls), kf.rejected, kf.x, kf.P))
            given = {"z": z, "H": H, "R": R, "gate": k, "patience": patience or 0}
            calls.append(("gated" if len(H) == 2 else "one_gated", given))
    got = answers(model, calls, "double", "sanitised")
    for call, rejected, x, P in wanted:
        assert got.status[call] == (Status.REJECTED if rejected else Status.OK)
        assert_close(got.x[call], x, 1e-7)
        assert_close(got.P[call], P, 1e-7)


@pytest.mark.parametrize(("real", "tolerance"), [("double", 1e-7), ("float", 1e-3)])
def test_a_regression_with_a_jump_a_burst_and_spikes_as_in_python(real, tolerance):
    rng, model = np.random.default_rng(0), km.Model(np.eye(3), np.eye(3)[:2], 1e-4, 1, P0=1)
    H = rng.normal(size=(300, 3))
    z = H[:, 0] * np.repeat([0, 6], [60, 240]) + rng.normal(size=300)
    z[200:280] += 30 * rng.normal(size=80)
    z[[210, 250, 270, 271]] = 1e5
    calls = [call for h, y in zip(H, z, strict=True) for call in gated([y], "one_gated", H=h, R=1)]
    got, want = answers(model, calls, real), km.filter(model, z, H=H[:, None], R=1, gate=0.999)
    np.testing.assert_array_equal(got.status[1::2] == Status.REJECTED, want.rejected)
    assert_close(got.x[1::2], want.x, tolerance)
    assert want.rejected[z == 1e5].all()


@pytest.mark.parametrize("verb", ["update", "step"])
def test_a_sensor_with_no_gate_keeps_a_gated_one_from_jumping(verb):
    calls = [(verb, {"z": [0, np.nan]}), ("one_gated", {"z": 100, "patience": 4})] * 5
    got = answers(W.replace(Q=0.01), calls, "double", "sanitised")
    assert got.rejections[-1] == 4
    P = got.P[-2, 0, 0]
    assert got.x[-1, 0] == pytest.approx(100 * P / (P + 1))


@pytest.mark.parametrize("patience", [-1, np.nan])
def test_a_patience_that_is_not_valid(patience):
    got = answers(CV, [("gated", {"z": 100, "patience": patience})])
    assert got.status[0] == Status.BAD_INPUT


@pytest.mark.parametrize("real", DTYPES)
@pytest.mark.parametrize("verb", ["gated", "one_gated", "update_extended"])
def test_the_third_measurement_after_a_jump_is_taken(real, verb):
    calls = gated([0, 100, 100, 100], verb, limit=9)
    got = answers(CV.replace(Q=0.01), calls, real)
    assert got.status[1::2].tolist() == [Status.OK, Status.REJECTED, Status.REJECTED, Status.OK]
    assert got.distance[3] == pytest.approx(100**2 / (got.P[2, 0, 0] + 1), rel=1e-5)
    assert got.x[-1, 0] == pytest.approx(100, rel=0.01)


def test_a_fast_component_does_not_lock_out_a_slow_one():
    z = np.tile([[0, np.nan], [0, np.nan], [0, 100]], (3, 1))
    got = answers(W.replace(Q=0.01), gated(z), "double", "sanitised")
    assert got.rejections[-1] == 2
    assert got.x[-1, 1] == pytest.approx(100, rel=0.01)


@pytest.mark.parametrize("read", range(1, 15))
def test_the_default_limit_follows_the_number_of_components(read):
    model = km.Model(np.eye(2), np.zeros((14, 2)), 0, 1, P0=1)
    z = np.where(np.arange(14) < read, np.sqrt(chi2.ppf(0.999, read) / read), np.nan)
    got = answers(model, gated([z * 0.999999, z * 1.000001]), "double", "sanitised")
    assert got.status[1::2].tolist() == [Status.OK, Status.REJECTED]


def test_a_measurement_too_far_to_widen_for_stays_rejected():
    got = answers(CV, gated([3e38] * 8), "float")
    assert (got.status[1::2] == Status.REJECTED).all()
    assert got.unchanged[1::2].all()
