"""With no P0, or a huge one, every entry point gives the least-squares answer."""

import pickle
from pathlib import Path

import no_prior
import numpy as np
import pytest
from checks import assert_close
from scipy.interpolate import BSpline
from scipy.linalg import block_diag

import kalmite as km

nan, inf = np.nan, np.inf
TREND = np.array([[1.0, 1], [0, 1]])


def rotation(period):
    cos, sin = np.cos(2 * np.pi / period), np.sin(2 * np.pi / period)
    return np.array([[cos, sin], [-sin, cos]])


def dummies(period):
    F = np.eye(period - 1, k=-1)
    F[0] = -1
    return F


def cycle(period):
    return np.roll(np.eye(period), 1, axis=0)


def summed(*parts, Q=0, R=1):
    """A model that reads the sum of each part's first state."""
    parts = [np.atleast_2d(part) for part in parts]
    return km.Model(block_diag(*parts), np.hstack([np.eye(len(p))[0] for p in parts]), Q, R)


def noise(*shape):
    return np.random.default_rng(1).normal(size=shape)


def splines(t, knots, degree):
    edges = np.pad(np.linspace(0, 1, knots), degree, "edge")
    return BSpline.design_matrix(t, edges, degree).toarray()


def tables():
    t = np.linspace(0, 1, 160)
    one, celsius = np.ones(160), (12 + 5 * noise(160)).round(1)
    yield "cubic splines", splines(t, 10, 3)
    yield "quintic splines", splines(t, 14, 5)
    yield "splines and a constant", np.c_[one, splines(t, 8, 3)]
    yield "polynomials", np.polynomial.chebyshev.chebvander(2 * t - 1, 12)
    yield "a narrow peak", np.c_[one, np.exp(-2000 * (t - 0.7) ** 2)]
    yield "radial functions", np.exp(-400 * (t[:, None] - np.linspace(0, 1, 15)) ** 2)
    coarse, fine = np.linspace(0, 1, 60)[:, None], np.linspace(0, 1, 2000)
    yield "many radial functions", np.exp(-(((coarse - np.linspace(0, 1, 20)) / 0.03) ** 2) / 2)
    yield "splines and a line", np.c_[fine**0, fine, splines(fine, 20, 3), noise(2000)]
    weights = np.exp(-50 * (t[:, None] - np.linspace(0, 1, 6)) ** 2)
    yield "shares of one", np.c_[one, weights / weights.sum(1)[:, None], noise(160)]
    yield "three thermometers", np.c_[one, celsius, celsius + 273.15, 1.8 * celsius + 32, t]
    yield "every dummy", np.c_[one, np.eye(7)[np.arange(160) % 7], np.eye(4)[np.arange(160) // 40]]
    yield (
        "rounding noise at first",
        np.c_[one, t, noise(160, 2) * np.where(t < 0.5, 1e-17, 1)[:, None]],
    )


def fixed_models():
    """Each has Q = 0, with its rows' own H or None, and the table that makes it a regression."""
    for name, X in tables():
        yield name, (km.Model(np.eye(X.shape[1]), X[0], 0, 1), X, X)
    for name, rows, parts in [
        ("ten weekly harmonics", 336, map(rotation, 168 / np.arange(1, 11))),
        ("ten yearly harmonics", 730, map(rotation, 365.25 / np.arange(1, 11))),
        ("a slow harmonic twice", 500, map(rotation, [365.25, 182.625, 365.25, 7])),
        ("harmonics and dummies", 300, [rotation(12), rotation(6), dummies(12)]),
        ("seven weekdays", 100, [cycle(7)]),
    ]:
        model = summed(1, *parts)
        powers = [model.H[0]]
        for _ in range(rows - 1):
            powers.append(powers[-1] @ model.F)
        yield name, (model, None, np.array(powers))


FIXED = dict(fixed_models())


def least_squares(X, z):
    """The fitted values, their deviations, the log-likelihood, and which coefficients are free."""
    read = ~np.isnan(z)
    left, values, right = np.linalg.svd(X[read], full_matrices=False)
    kept = values > 1e-10 * values[0]
    spread = X @ right[kept].T / values[kept]
    fitted = spread @ left[:, kept].T @ z[read]
    squares = np.nansum((z - fitted) ** 2) + (read.sum() - kept.sum()) * np.log(2 * np.pi)
    free = np.abs(right[~kept]).sum(0) > 1e-8
    return fitted, np.sqrt(1 + (spread**2).sum(1)), -squares / 2 - np.log(values[kept]).sum(), free


@pytest.mark.parametrize("name", FIXED)
def test_fixed_coefficients_are_least_squares(name):
    model, H, X = FIXED[name]
    z = 10 * X[:, 0] + noise(2, len(X))
    z[1, [2, 3, 9, 30, 31]] = nan
    many = km.smooth(model, z[..., None], H=H)
    for k in range(2):
        fitted, deviations, log_likelihood, free = least_squares(X, z[k])
        smoothed, filtered = km.smooth(model, z[k], H=H), km.filter(model, z[k], H=H)
        assert_close(smoothed.z_mean, fitted, 1e-8)
        assert_close(smoothed.z_std, deviations, 1e-8)
        assert_close([filtered.z_mean[-1], filtered.z_std[-1]], [fitted[-1], deviations[-1]], 1e-8)
        assert_close(many.x[k][:, ~free], smoothed.x[:, ~free], 1e-8)
        assert (np.isinf(smoothed.std) == free).all()
        for found in filtered.log_likelihood, many.log_likelihood[k]:
            assert found == pytest.approx(log_likelihood, rel=1e-9)


@pytest.mark.parametrize("name", ["ten weekly harmonics", "a slow harmonic twice"])
def test_filters_and_banks_carry_on_from_any_row(name):
    model, _, X = FIXED[name]
    z = 10 + noise(len(X))
    fitted, _, log_likelihood, _ = least_squares(X, z)
    whole, parts, bank = km.KalmanFilter(model), km.KalmanFilter(model), km.Bank(model)
    bank.add(np.zeros((3, len(model.F))), P0=inf)
    total = 0.0
    for row, reading in enumerate(z):
        whole.step(reading)
        parts.predict()
        parts.update(reading)
        bank.step([reading] * 3)
        total += parts.log_likelihood
        if row % 7 == 0:
            copy, bank = pickle.loads(pickle.dumps((whole, bank)))
            np.testing.assert_array_equal(copy.step(1.0), whole.copy().step(1.0))
            whole = pickle.loads(pickle.dumps(whole))
    assert total == pytest.approx(log_likelihood, rel=1e-9)
    assert_close(np.array([whole.x, parts.x, *bank.x]) @ model.H[0], [fitted[-1]] * 5, 1e-8)


@pytest.mark.parametrize("name", ["a narrow peak", "radial functions", "rounding noise at first"])
@pytest.mark.parametrize("memory", [0.5, 1.0])
def test_a_regression_with_autoregressive_errors_and_no_other_noise(name, memory):
    X, z = FIXED[name][2], noise(160)
    H, k = np.c_[np.ones(160), X[:, 1:]], X.shape[1] - 1
    model = km.Model(np.diag([memory] + [1] * k), H[0], [1] + [0] * k, 0)
    want = np.linalg.lstsq(H[1:, 1:] - memory * H[:-1, 1:], z[1:] - memory * z[:-1], rcond=None)[0]
    kf = km.KalmanFilter(model)
    for h, reading in zip(H, z, strict=True):
        kf.predict()
        kf.update(reading, H=h)
    assert_close([kf.x[1:], *km.smooth(model, z, H=H).x[:, 1:]], [want] * 161, 1e-7)


def random_case(kind, rng):
    """A model with no prior on some or all states, readings with gaps, and their own H or None."""
    n, m, rows, H = rng.integers(2, 6), rng.integers(1, 3), 30, None
    if kind == "dense":
        F = np.linalg.qr(rng.normal(size=(n, n)))[0] * rng.uniform(0.6, 1.1, n)
        h = rng.normal(size=(m, n))
    elif kind == "singular":
        F, rows = rng.choice([0, 0, 0, 0.5, -0.5, 1, -1], (n, n)), 12
        h = rng.choice([0, 0, 1, -1, 2], (m, n))
    elif kind == "parts":
        choices = [1, 0.5, 0.9, TREND, rotation(12), rotation(25), dummies(3), dummies(4), cycle(4)]
        model = summed(*[choices[k] for k in rng.integers(len(choices), size=rng.integers(1, 4))])
        F, h, n, m = model.F, model.H, len(model.F), 1
    else:
        t = np.arange(rows)
        peak, late = np.exp(-((t - rng.uniform(5, 25)) ** 2) / 12), t > rng.integers(20)
        columns = [t * 0 + 1, t, late, peak, np.cos(t / 10), rng.integers(-9, 9, rows)]
        H = np.array([columns[k] for k in rng.integers(len(columns), size=n)]).T[:, None]
        F, h, m = np.eye(n), np.ones((1, n)), 1
    Q, R = rng.choice([0, 0, 0.01, 1], n), rng.choice([1, 1, 1e-6, 100])
    P0 = rng.choice([inf, inf, 1], n) if rng.random() < 0.25 else None
    x = km.Model(F, h, Q, R, P0=4).simulate(rows, rng)[0]
    z = ((h if H is None else H) @ x[..., None])[..., 0] + R**0.5 * rng.normal(size=(rows, m))
    z[rng.random(z.shape) < rng.choice([0, 0.3])] = nan
    z[: rng.choice([0, 0, 4])] = nan
    units = 2.0 ** (rng.integers(-30, 30, n) * rng.integers(2))
    P0 = None if P0 is None else P0 * units**2
    model = km.Model(F * units[:, None] / units, h / units, Q * units**2, R, P0=P0)
    return model, z, None if H is None else H / units


def assert_seven_digits(result, answer, which, rows):
    x, P, z_mean, z_std = (array[which][rows] for array in answer[:4])
    std = np.sqrt(np.abs(np.diagonal(P, axis1=1, axis2=2)))
    known, read = np.isfinite(std), np.isfinite(z_std)
    np.testing.assert_array_equal(np.isfinite(result.std[rows]), known)
    np.testing.assert_array_equal(np.isfinite(result.z_std[rows]), read)
    assert (np.abs(result.x[rows] - x) <= 1e-7 * np.maximum(std, np.abs(x))).all()
    assert (np.abs(result.z_mean[rows] - z_mean) <= 1e-7 * (z_std + np.abs(z_mean))).all()
    with np.errstate(invalid="ignore"):
        close = np.abs(result.P[rows] - P) <= 1e-7 * std[:, None] * std[:, :, None]
    assert close[known[:, None] & known[:, :, None]].all()


@pytest.mark.parametrize("kind", ["dense", "singular", "parts", "regression"])
def test_random_models_match_high_precision(kind):
    for seed in range(30):
        model, z, H = random_case(kind, np.random.default_rng(seed))
        answer, filtered = no_prior.solve(model, z, H), km.filter(model, z, H=H)
        assert_seven_digits(filtered, answer, 0, slice(-1, None))
        assert_seven_digits(km.smooth(model, z, H=H), answer, 1, slice(None))
        assert filtered.log_likelihood == pytest.approx(answer.log_likelihood, 1e-8, 1e-8)


def structured_cases():
    """Each has a model, and the rows that are missing."""
    walks = km.Model(np.eye(5), np.diff(np.eye(5), axis=0), 0.01 * np.arange(1, 6), 1)
    yield "only differences are read", walks, []
    yield "weekdays that drift", summed(1, cycle(7), Q=1e-3), []
    yield "an early gap", summed(1, *map(rotation, [12, 6, 4]), Q=0.01), range(3, 10)
    season, units = summed(TREND, dummies(4)), np.array([100, 1, 10, 1, 100])
    scaled = km.Model(season.F * units[:, None] / units, season.H / units, 0.01 * units**2, 1)
    yield "a season in other units", scaled, [2, 3, 9, 10]


@pytest.mark.parametrize(("name", "model", "missing"), list(structured_cases()))
def test_structured_models_match_high_precision(name, model, missing):
    z = noise(60, len(model.H))
    z[missing] = nan
    answer, filtered = no_prior.solve(model, z), km.filter(model, z)
    assert_seven_digits(filtered, answer, 0, slice(-1, None))
    assert_seven_digits(km.smooth(model, z), answer, 1, slice(None))
    assert filtered.log_likelihood == pytest.approx(answer.log_likelihood, 1e-8)


@pytest.mark.parametrize("P0", [1e20, 1e40, 1e150, 1e300, [1e40, 1, 1e40, 1, 1e40, 1]])
def test_a_huge_prior_is_as_good_as_none(P0):
    model, z = km.Model(noise(6, 6) / 2.5, np.arange(6), 1, 1), noise(20)
    none = model.replace(P0=np.where(np.greater(P0, 1), inf, 1))
    assert_close(km.smooth(model.replace(P0=P0), z).x, km.smooth(none, z).x, 1e-8)
    kf = km.KalmanFilter(model, P0=P0)
    for reading in z:
        kf.predict()
        kf.update(reading)
    assert_close(kf.x, km.filter(none, z).x[-1], 1e-8)


@pytest.mark.parametrize("F", [0.5, 2.0, noise(3, 3) / 3])
def test_leading_gaps_change_only_the_likelihood_by_a_constant(F):
    model, z = km.Model(F, np.ones(len(np.atleast_2d(F))), 1, 1), noise(8)
    at_once, late = km.smooth(model, z), km.smooth(model, np.r_[[nan] * 2000, z])
    assert_close(late.x[2000:], at_once.x, 1e-9)
    shift = -2000 * np.linalg.slogdet(model.F)[1]
    assert late.log_likelihood == pytest.approx(at_once.log_likelihood + shift, rel=1e-10)
    kf = km.KalmanFilter(model)
    scores = [(kf.step(reading), kf.log_likelihood)[1] for reading in np.r_[[nan] * 2000, z]]
    assert sum(scores) == pytest.approx(late.log_likelihood)


def never_determined():
    """Each has a smaller model with the same readings."""
    yield "explosive", km.Model([[0.9, 0], [1, 1.5]], [1, 0], 1, 1), km.Model(0.9, 1, 1, 1)
    yield "explosive pair", km.Model(1.1 * np.eye(2), [1, -1], 1, 1), km.Model(1.1, 1, 2, 1)
    yield "two trends", summed(TREND, TREND, Q=1), summed(TREND, Q=2)
    yield "two cycles", summed(*[rotation(7.31)] * 2, Q=1), summed(rotation(7.31), Q=2)
    damped = [[1, 1], [0, 0.5]]
    pair = km.Model(block_diag(damped, damped), [1, 0, -0.7, 0], 1, 1)
    yield "two damped trends", pair, summed(damped, Q=1.49)
    yield "half a turn", summed(1, rotation(2), Q=1), summed(1, -1, Q=1)
    turn, modes = np.linalg.qr(noise(4, 4))[0], np.diag([1, 0.9, 0.5, 0.7])
    fading = km.Model(turn @ modes @ turn.T, turn.T[:2].sum(0), 1, 1)
    yield "fading, among all the states", fading, summed(1, 0.9, Q=1)


@pytest.mark.parametrize(("name", "model", "smaller"), list(never_determined()))
def test_what_is_never_determined_spoils_nothing(name, model, smaller):
    z = noise(5000)
    for run in km.filter, km.smooth:
        got, want = run(model, z), run(smaller, z)
        assert_close(got.z_mean, want.z_mean, 1e-8)
        assert_close(got.z_std, want.z_std, 1e-8)
        assert np.isinf(got.std[: 10 if "fading" in name else None, -1]).all()


@pytest.mark.parametrize("R", [1, 1e-6])
def test_drifting_regressors_that_are_equal_and_at_times_zero(R):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        twice, once = rng.integers(-9, 9, 300), [np.arange(300), noise(300)][seed % 2]
        H, Q, z = np.c_[once, twice, twice], rng.choice([0, 1e-4, 0.01, 1], 3), noise(300).cumsum()
        model = km.Model(np.eye(3), H[0], Q, R)
        smaller = km.Model(np.eye(2), H[0, :2], [Q[0], Q[1] + Q[2]], R)
        for run in km.filter, km.smooth:
            got, want = run(model, z, H=H), run(smaller, z, H=H[:, :2])
            assert np.isinf(got.std[:, 1:]).all()
            assert_close(got.std[:, 0], want.std[:, 0], 1e-7)
            assert_close([got.z_mean, got.z_std], [want.z_mean, want.z_std], 1e-8)


@pytest.mark.parametrize(("kind", "seed"), [("singular", 549), ("parts", 569), ("regression", 671)])
def test_errors_that_gains_have_spread_determine_nothing(kind, seed):
    model, z, H = random_case(kind, np.random.default_rng(seed))
    answer = no_prior.solve(model, z, H)
    assert_seven_digits(km.filter(model, z, H=H), answer, 0, slice(-1, None))
    assert_seven_digits(km.smooth(model, z, H=H), answer, 1, slice(None))


def test_what_f_has_taken_to_zero_does_not_come_back():
    """ARIMA(1,2,2)(0,1,1) of period 4 in levels, whose moving average's start is never read."""
    F = block_diag(np.triu(np.ones((2, 2))), np.eye(4, k=-1), np.eye(7, k=1))
    F[:3, 5:7], F[6, 6] = 1, -0.23
    G = 30 * np.r_[np.zeros(6), np.convolve([1, 0.21, 0.2], [1, 0, 0, 0, -0.45])]
    model, z = km.Model(F, F[0], np.outer(G, G), 0), 100 * noise(40)
    z[[1, 16]] = nan
    answer = no_prior.solve(model, z)
    for which, run in enumerate([km.filter, km.smooth]):
        result = run(model, z)
        assert np.isfinite(result.std[7:]).all()
        assert_close(result.x[7:], answer.x[which, 7:], 1e-9)


@pytest.mark.parametrize("P0", [None, 1])
def test_smoothing_while_a_variance_fades_out_of_range(P0):
    model = summed(0.5, cycle(4), Q=[0, 0, 0.0101, 1e-4, 1e-4], R=1e-6).replace(P0=P0)
    z = model.replace(P0=4).simulate(700, 1)[1][:, 0]
    z[np.random.default_rng(0).random(700) < 0.2] = nan
    answer, smoothed = no_prior.solve(model, z), km.smooth(model, z)
    assert_close(smoothed.x, answer.x[1], 1e-9)
    assert_close(smoothed.P, answer.P[1], 1e-9)


@pytest.mark.parametrize("gap", [3600, 86400, 1e7])
def test_a_gap_during_the_start_is_the_same_far_from_the_origin(gap):
    model, z = km.Model.constant_acceleration(1, 1), (1024 * noise(7)).round() / 1024
    near, far = (km.filter(model, z + x, t=np.r_[0, 1, gap + np.arange(5)]) for x in (0, 6e6))
    assert (np.abs(far.x - near.x - [6e6, 0, 0]) < 1e-7 * near.std)[3:].all()
    assert far.log_likelihood == pytest.approx(near.log_likelihood, abs=1e-7)


def test_gains_and_innovations_explain_each_step():
    model, z = summed(TREND, rotation(50), Q=0.1), noise(30)
    result = km.filter(model.replace(H=np.r_[model.H, np.eye(1, 4, 3)], R=1), np.c_[z, -z])
    assert_close(result.x_prior + (result.K @ result.y[..., None])[..., 0], result.x, 1e-9)


def test_heavy_tails_and_the_gate_start_as_well():
    model, _, X = FIXED["ten weekly harmonics"]
    z = 10 + noise(len(X))
    want = km.filter(model, z).x[-1]
    assert_close(km.filter(model, z, noise=km.StudentT(1e6)).x[-1], want, 1e-5)
    assert_close(km.filter(model, z, gate=1 - 1e-9).x[-1], want, 1e-9)


def test_x_can_be_moved_during_the_start():
    model, z = summed(1, rotation(200)), noise(200)
    moved, plain = km.KalmanFilter(model), km.KalmanFilter(model)
    for row, reading in enumerate(z):
        if row == 2:
            moved.x = moved.x + np.array([5, 0, 0])
        moved.step(reading + 5 * (row >= 2))
        plain.step(reading)
    assert_close(moved.x - [5, 0, 0], plain.x, 1e-9)


def test_p_can_be_assigned_back():
    model = km.Model.constant_velocity(0, 1)
    kf, bank = km.KalmanFilter(model), km.Bank(model)
    bank.add([[0, 0], [0, 0]], P0=inf)
    kf.step(1.0)
    bank.update([1.0, 1.0])
    kf.predict()
    bank.predict()
    assert np.isinf(kf.P).all()
    afresh = km.KalmanFilter(model, kf.x, kf.P)
    kf.P, bank.P = kf.P, [bank.P[0], np.diag([inf, inf])]
    kf.update(3.0)
    afresh.update(3.0)
    bank.update([3.0, 3.0])
    assert_close([kf.P, bank.P[0]], [[[1, 1], [1, 2]]] * 2)
    assert_close([afresh.P, bank.P[1]], [np.diag([1, inf])] * 2)
    for P in [[1, inf], [inf, inf]], [[inf, nan], [nan, inf]]:
        with pytest.raises(ValueError, match="P must be finite"):
            kf.P = P


def test_a_start_that_was_pickled_half_way_by_0_1_0():
    """A trend and a quarterly season, after each of their first five readings."""
    stored = pickle.loads((Path(__file__).parents[1] / "stored/0.1.0-start.pickle").read_bytes())
    z = stored["z"]
    for row, (kf, bank) in enumerate(stored["filters"]):
        for reading in z[row + 1 :]:
            kf.step(reading)
            bank.step([reading])
        answer = no_prior.solve(kf.model, z)
        assert_close([kf.x, bank.x[0]], [answer.x[0, -1]] * 2, 1e-9)
        assert_close([kf.P, bank.P[0]], [answer.P[0, -1]] * 2, 1e-9)
