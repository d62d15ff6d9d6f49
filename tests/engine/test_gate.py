"""The gate: its limit, how it gives way, and how it tells sensors apart."""

import copy
import math
import pickle

import numpy as np
import pytest
import reference
from checks import assert_close
from hypothesis import given
from problems import CV, L, W, problems, seeds
from scipy.stats import chi2

import kalmite as km
from kalmite._engine.core import limit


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
def test_an_update_is_rejected_or_plain_or_follows_a_jump(problem, seed):
    model, z, u = problem
    rng = np.random.default_rng(seed)
    z = z + 30 * rng.normal(size=z.shape) * (rng.random((len(z), 1)) < 0.2)
    z[4:] += 20 * model.H @ rng.normal(size=len(model.F))
    kf, series = km.KalmanFilter(model, gate=0.99), km.filter(model, z, u=u, gate=0.99)
    for row, measurement in enumerate(z):
        push = None if u is None else u[row]
        x, P = reference.predict(kf.x, kf.P, model.F, model.Q, model.B, push)
        if row % 2:
            kf.step(measurement, push)
        else:
            kf.predict(push)
            kf.update(measurement)
        kf = pickle.loads(pickle.dumps(kf))
        want = reference.update(x, P, measurement, model.H, model.R)
        edge = chi2.ppf(0.99, max(1, np.isfinite(measurement).sum()))
        if kf.rejected:
            assert want.nis > edge
            score = want.log_likelihood + (want.nis - edge) / 2
            want = want._replace(x=x, P=P, K=0 * want.K, log_likelihood=score)
        elif want.nis > edge:
            added = np.diag(series.P_prior[row] - P).clip(0)
            want = reference.update(x, P + np.diag(added), measurement, model.H, model.R)
        for name, value in want._asdict().items():
            assert_close(getattr(kf, name), value, 1e-7)


def test_rejected_before_an_update_and_without_a_gate():
    kf = km.KalmanFilter(L)
    assert (kf.rejected, kf.rejections, kf.gate, kf.noise) == (None, 0, None, None)
    assert km.KalmanFilter(L, gate=0.9).rejected is None
    kf.step(1e6)
    assert kf.rejected is False


@pytest.mark.parametrize("Q", [0, 1])
def test_a_quick_filter_takes_the_third_reading_after_a_jump(Q):
    kf = km.KalmanFilter(L.replace(Q=Q), gate=chi2.cdf(9, 1))
    assert rejections(kf, [100, None, 100, 100, 100]) == [True, False, True, False, False]
    assert kf.x == pytest.approx(100, abs=0.1)
    assert kf.rejections == 2


@pytest.mark.parametrize("gain", [0.11, 0.0101])
def test_a_slow_filter_waits_as_long_as_it_would_take_to_follow(gain):
    kf = km.KalmanFilter(L.replace(Q=0, P0=gain / (1 - gain)), gate=0.999)
    waits = math.ceil(1 / gain)
    assert rejections(kf, [100] * waits) == [True] * (waits - 1) + [False]
    assert kf.x == pytest.approx(100, abs=0.01)


def test_scattered_measurements_open_the_gate_until_three_pass():
    kf, plain = km.KalmanFilter(L, gate=0.999), km.KalmanFilter(L)
    assert rejections(kf, [100, -100] * 2 + [100]) == [True] * 5
    rejections(plain, [None] * 5)
    for z in [-100, 100, -100] + [0] * 10:
        assert_close(kf.step(z), plain.step(z))
    assert rejections(kf, [100]) == [True]


@pytest.mark.parametrize("length", [2, 5, 6, 9])
def test_a_wild_measurement_in_a_run_changes_nothing(length):
    """It comes while the gate waits, when it is due, or while it stands open."""
    kf, twin = (km.KalmanFilter(L, gate=0.999) for _ in range(2))
    z = [100, -100] * 8
    found = rejections(kf, [*z[:length], 1e5, -1e6, *z[length:]])
    wanted = rejections(twin, [*z[:length], None, None, *z[length:]])
    wanted[length : length + 2] = True, True
    assert found == wanted
    assert_close(kf.x, twin.x)


def test_an_open_gate_takes_the_third_wild_measurement_in_a_row():
    kf = km.KalmanFilter(L, gate=0.999)
    rejections(kf, [100, -100] * 4)
    assert rejections(kf, [1e6] * 20) == [True] * 2 + [False] * 18
    assert kf.x == pytest.approx(1e6)


def test_noise_that_exceeds_R_keeps_the_gate_open():
    z = 5 * np.random.default_rng(0).normal(size=(10, 600, 1))
    model = km.Model.constant_velocity(0.01, 1)
    plain, gated = (km.filter(model, z, gate=g).x[:, 100:, 0].std() for g in (None, 0.999))
    assert gated < 1.3 * plain


@pytest.mark.parametrize("size", [4, 6, 10])
def test_a_coefficient_that_jumps_is_not_locked_out(size):
    """The rows whose regressor is small keep passing."""
    rng, model = np.random.default_rng(0), km.Model(np.eye(3), [1, 0, 0], 1e-4, 1)
    plain = gated = 0
    for H in rng.normal(size=(10, 200, 1, 3)):
        z = H[:, 0, 0] * np.repeat([0, size], [80, 120]) + rng.normal(size=200)
        plain += abs(km.filter(model, z, H=H).x[-1, 0] - size)
        gated += abs(km.filter(model, z, H=H, gate=0.999).x[-1, 0] - size)
    assert gated < plain


@pytest.mark.parametrize("kind", [km.ExtendedKalmanFilter, km.UnscentedKalmanFilter, None])
@pytest.mark.parametrize("patience", [1, 2, 7, math.inf])
def test_patience_counts_rejections_in_a_row(kind, patience):
    gate = km.Gate(0.999, patience)
    curved = km.NonlinearModel(np.positive, np.positive, 0.01, 1, [0.0], 1)
    kf = kind(curved, gate=gate) if kind else km.KalmanFilter(L.replace(Q=0.01), gate=gate)
    most = min(patience, 20)
    assert rejections(kf, [100] * most + [0]) == [True] * most + [False]
    kf = pickle.loads(pickle.dumps(kf))
    assert kf.gate == gate
    assert rejections(kf, [100] * 20) == [True] * most + [False] * (20 - most)
    assert kf.x == pytest.approx(100 * (patience < 20), abs=0.01)


def test_a_probability_is_short_for_a_gate():
    z = np.repeat([0.0, 50.0], 8)
    for run in km.filter, km.smooth:
        assert_close(run(CV, z, gate=km.Gate(0.99)).x, run(CV, z, gate=0.99).x)
    assert km.KalmanFilter(L, gate=0.99).gate == 0.99
    assert km.Gate(0.5, np.float32(3)) == km.Gate(0.5, 3)


@pytest.mark.parametrize("P0", [1, 1e12, None, [[1, 0.5], [0.5, 1]]])
def test_a_jump_leaves_the_variance_of_an_unread_state_alone(P0):
    model = km.Model.random_walk(0.01, 1, axes=2, P0=P0)
    kf, idle = km.KalmanFilter(model, gate=0.999), km.KalmanFilter(model)
    rejections(kf, [[0, 5]] * 40 + [[0, 5]])
    idle.x, idle.P = kf.x, kf.P
    for level in [100, 0] * 15:
        rejections(kf, [[level, None]] * 20)
        rejections(idle, [None] * 20)
        assert kf.x[0] == pytest.approx(level, abs=0.01)
    assert kf.x[1] == pytest.approx(idle.x[1], abs=1e-3)
    assert kf.P[1, 1] == pytest.approx(idle.P[1, 1], rel=1e-3)
    assert rejections(kf, [[None, 60]]) == [True]


def test_a_jump_in_a_sum_of_unknown_states():
    kf = km.KalmanFilter(km.Model(np.eye(2), [1, 1], 0.1, 1), gate=0.999)
    rejections(kf, [0] * 10 + [100] * 5)
    assert kf.x.sum() == pytest.approx(100, abs=0.01)
    assert np.isinf(np.diag(kf.P)).all()


@pytest.mark.parametrize("model", [km.Model.constant_velocity, km.Model.constant_acceleration])
@pytest.mark.parametrize(("power", "size"), [(0, 1000), (1, 1), (1, 1000), (2, 0.1), (2, 10)])
def test_follows_a_manoeuvre_sooner_than_no_gate(model, power, size):
    since = np.arange(500.0) - 299
    truth = size * np.where(since > 0, since**power, 0)
    z = truth + np.random.default_rng(0).normal(size=(10, 500))
    plain, gated = (
        km.filter(model(1e-8, 1, P0=100), z[..., None], gate=gate).x[:, 340:, 0] - truth[340:]
        for gate in (None, 0.999)
    )
    assert np.linalg.norm(gated) < np.linalg.norm(plain)


@pytest.mark.parametrize("z", [[[100, 0]], [[100, None], [None, 0]]])
def test_sensors_that_disagree_are_weighed_as_with_no_gate(z):
    model = km.Model(1, [[1], [1]], 0.01, 1, P0=1)
    plain, gated = (km.filter(model, [[0, 0]] * 50 + z * 200, gate=g) for g in (None, 0.999))
    assert_close(gated.x[-20:], plain.x[-20:], 1e-6)
    assert gated.P.max() < 1


def test_a_slow_component_does_not_keep_the_quick_ones_out():
    """A barometer steps, and pulls the height away from that of a receiver's fixes."""
    F, H = [[1, 1, 0], [0, 1, 0], [0, 0, 1]], [[1, 0, 0], [0, 0, 1]]
    model = km.Model(F, H, [0, 0.1, 1e-4], [1, 4], x0=[0, 0, 0], P0=1)
    truth, z = model.simulate(400, 0)
    worst = []
    for gate in None, 0.999:
        kf, errors = km.KalmanFilter(model, gate=gate), []
        for row in range(400):
            errors.append(abs(kf.step(z[row])[0] - truth[row, 0]))
            kf.update(truth[row, 2] + 20 * (row >= 100), H=[0, 0, 1], R=0.01)
        worst.append(np.mean(errors[100:]))
    assert worst[1] < 1.2 * worst[0]


@pytest.mark.parametrize("other", ["the speed", "a barometer"])
def test_a_frozen_receiver_does_not_free_the_tilt(other):
    """Position, speed, tilt, and a height that the tilt barely moves."""
    F = [[1, 0.2, 0, 0], [0, 1, 2, 0], [0, 0, 1, 0], [0, 0, 1e-3, 1]]
    model = km.Model(F, np.eye(2, 4), [0, 1e-4, 1e-7, 0.01], [1, 0.01], P0=[1, 1, 1e-3, 1])
    kf, variances = km.KalmanFilter(model, gate=0.999), []
    for row in range(200):
        frozen = max(row - 100, 0)
        kf.step([-4 * frozen, frozen if other == "the speed" else None])
        if other == "a barometer":
            kf.update(0, H=[0, 0, 0, 1], R=1)
        variances.append(kf.P[2, 2])
    assert max(variances[100:]) < 4 * variances[99]


def attitude_errors(gate, seconds):
    """A still body's attitude and gyro bias at 100 Hz, with a magnet near its compass a while."""
    rng, F = np.random.default_rng(0), np.eye(6) - 0.01 * np.eye(6, k=3)
    Q, P0 = np.repeat([4e-8, 1e-10], 3), np.repeat([1e-2, 4e-4], 3)
    kf, errors = km.KalmanFilter(km.Model(F, np.zeros(6), Q, 1, P0=P0), gate=gate), []
    for row in range(2000):
        kf.predict()
        magnet = np.array([0.2, -0.2, 0.1]) * (800 <= row < 800 + 100 * seconds)
        for vector, std, offset in ([0, 0, -9.8], 0.3, 0), ([0.4, 0, 0.9], 0.02, magnet):
            turned = vector + 1e-3 * rng.normal(size=3)  # so H is new on each call
            H = np.pad(np.cross(np.eye(3), turned), [(0, 0), (0, 3)])
            kf.update(offset + std * rng.normal(size=3), H=H, R=std**2)
        errors.append(np.linalg.norm(kf.x[:3]))
    return np.degrees(errors[800:])


def test_a_magnet_does_not_turn_the_attitude():
    assert attitude_errors(0.999, 0.3).max() < 1 < attitude_errors(None, 0.3).max()
    plain, gated = (attitude_errors(gate, 12) for gate in (None, 0.999))
    assert gated[-1] == pytest.approx(plain[-1], rel=0.2)
    assert gated.max() < 1.2 * plain.max()


def test_a_barometers_glitch_stays_out_of_the_speed():
    F = np.eye(3) + np.diag([0.01, -0.01], 1)
    model = km.Model(F, np.eye(2, 3), [0, 1e-6, 1e-10], [0.25, 0.01], P0=1)
    z = np.random.default_rng(1).normal(size=(4000, 2)) * [0.5, 0.1]
    z[np.arange(4000) % 10 > 0, 1] = np.nan
    z[3000:3040, 0] += 10
    plain, gated = (abs(km.filter(model, z, gate=g).x[3000:, 1]).max() for g in (None, 0.999))
    assert gated < plain / 2


def test_a_jump_does_not_free_a_state_that_is_hardly_read():
    kf = km.KalmanFilter(km.Model(np.eye(2), [1, 0.3], [0.01, 0], 1, P0=[1, 1e-4]), gate=0.999)
    rejections(kf, [0] * 50 + [100] * 20)
    assert kf.x == pytest.approx([100, 0], abs=0.01)
    assert kf.P[1, 1] < 1.1e-4


@pytest.mark.parametrize(("count", "dense"), [(64, False), (70, True), (700, True)])
def test_recovers_among_many_sensors(count, dense):
    """One sensor alone reads the last state, which has jumped."""
    H = np.random.default_rng(0).uniform(1, 2, (count, 3)) if dense else np.eye(count)
    H[:-1, -1] = 1e-9 * dense
    kf = km.KalmanFilter(km.Model(np.eye(H.shape[1]), H[0], 0, 1, P0=0.2), gate=0.999)
    for _ in range(12):
        for h in H:
            kf.update(100 * h[-1], H=h)
    assert kf.x[-1] > 50


def test_recovers_when_more_sensors_jump_than_it_has_room_for():
    H = np.random.default_rng(0).uniform(1, 2, (1500, 1))
    kf = km.KalmanFilter(L.replace(Q=1e-3), gate=0.999)
    for level in 0, 0, 100:
        for h in H:
            kf.step(level * h, H=h)
    assert kf.x == pytest.approx(100)


@pytest.mark.parametrize("passed", [False, True])
def test_recovers_when_components_drop_out(passed):
    rng, H = np.random.default_rng(3), np.ones((12, 1))
    z = np.repeat([0, 100], 300)[:, None] + rng.normal(size=(600, 12))
    z[rng.random(z.shape) < 0.3] = np.nan
    rows = {"H": np.tile(H, (600, 1, 1))} if passed else {}
    model = km.Model(1, H + passed, 1e-3, 1)
    plain, gated = (km.filter(model, z, gate=g, **rows).x[300:] - 100 for g in (None, 0.999))
    assert (abs(gated) > 1).sum() < (abs(plain) > 1).sum()


def test_a_rejection_scores_as_the_edge_of_the_gate():
    edge = np.sqrt(3 * chi2.ppf(0.999, 1))
    for z in 1.001 * edge, 1e3, 1e200:
        assert km.log_likelihood(L, [z], gate=0.999) == pytest.approx(km.log_likelihood(L, [edge]))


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
    kf = km.KalmanFilter(CV.replace(Q=0, P0=0.01), gate=km.Gate(0.999, 2))
    found = rejections(kf, [99]) + rejections(kf, [99], H=[1, -0.0]) + rejections(kf, [99], R=2)
    assert found == [True, True, False]


@pytest.mark.parametrize(("repeats", "spread"), [(1, 0), (4, 0), (1, 0.5)])
def test_recovers_in_bounded_memory_when_H_is_always_new(repeats, spread):
    rng = np.random.default_rng(0)
    kf, sizes = km.KalmanFilter(W.replace(Q=1e-6, H=[1, 1], R=1), gate=0.999), []
    for truth in [1, 2], [300, -200]:
        for h in np.repeat(rng.normal(size=(1000, 2)), repeats, axis=0):
            kf.step(h @ truth + rng.normal(), H=h, R=1 + spread * rng.random())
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
    with pytest.raises((TypeError, ValueError), match="probability"):
        km.Gate(gate)


@pytest.mark.parametrize("patience", [0, -1, 2.5, -math.inf, np.nan, True, "long", [3, 4]])
def test_bad_patience(patience):
    with pytest.raises((TypeError, ValueError), match="patience"):
        km.Gate(0.999, patience)
