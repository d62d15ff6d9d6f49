"""The compiled header against the NumPy reference and against high-precision arithmetic."""

import numpy as np
import precise
import pytest
import reference
from c_answers import (
    HARD_IN_FLOAT,
    LONG_GAPS,
    TOLERANCE,
    assert_four_digits_after_the_gap,
    long_gap,
)
from c_driver import DTYPES, Status, answers, rounded, steps
from checks import assert_close
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import CV, HARD, W, in_units, random_problem, seeds

import kalmite as km

reals = pytest.mark.parametrize("real", DTYPES)
few = settings(max_examples=settings().max_examples // 3)


def problems(n, m):
    return st.builds(
        random_problem,
        seeds,
        st.just(n),
        st.just(m),
        correlated=st.booleans(),
        controls=st.just(2),
        gaps=st.sampled_from([0, 0.2, 0.7]),
        Q_rank=st.none() | st.integers(0, n),
    )


def assert_matches(got, want, real, rows=slice(None)):
    assert not got.status.any()
    for x, P, update in zip(got.x[rows], got.P[rows], want, strict=True):
        assert_close(x, update.x, TOLERANCE[real])
        assert_close(P, update.P, TOLERANCE[real])
        np.testing.assert_array_equal(P, P.T)


@pytest.mark.parametrize(
    ("build", "real", "n", "m"),
    [
        *(("optimised", real, *size) for real in DTYPES for size in [(2, 1), (3, 2), (9, 4)]),
        *(("sanitised", real, *size) for real in DTYPES for size in [(1, 1), (3, 2), (2, 14)]),
        ("sanitised", "float", 17, 3),
        ("optimised", "double", 17, 13),
        ("native", "float", 13, 2),
        ("sanitised vectors", "float", 4, 2),
        ("sanitised vectors", "double", 5, 2),
        ("fast-math", "float", 3, 2),
        ("clang", "float", 3, 2),
        ("clang", "double", 5, 2),
    ],
)
@few
@given(st.data(), st.booleans())
def test_random_models(build, real, n, m, data, separate):
    model, z, u = data.draw(problems(n, m))
    got = answers(model, steps(z, u, separate), real, build)
    assert_matches(got, reference.run(model, z, u), real, slice(separate, None, 1 + separate))


@reals
@few
@given(problems(3, 2))
def test_an_exact_sensor(real, problem):
    model, z, u = problem
    model = model.replace(R=[0, 1], Q=model.Q + 0.1 * np.eye(3))
    assert_matches(answers(model, steps(z, u), real), reference.run(model, z, u), real)


@reals
@few
@given(problems(3, 2), problems(3, 2))
def test_the_model_may_change_and_another_sensor_may_join(real, problem, other):
    (model, z, u), other = problem, other.model
    x, P, calls, want = model.x0, model.P0, [], []
    for row in range(len(z)):
        now = other if row % 3 else model
        calls.append(("step", {"z": z[row], "u": u[row], **{k: getattr(now, k) for k in "FHQRB"}}))
        x, P = reference.predict(x, P, now.F, now.Q, now.B, u[row])
        want.append(reference.update(x, P, z[row], now.H, now.R))
        calls.append(("one", {"z": z[row, 1], "H": other.H[1], "R": 0.5}))
        want.append(reference.update(*want[-1][:2], z[row, 1:], other.H[1:], np.array([[0.5]])))
        x, P = want[-1][:2]
    assert_matches(answers(model, calls, real), want, real)


@few
@given(problems(3, 2), seeds, st.sampled_from([1.0, 1e8]))
def test_units_do_not_matter(problem, seed, vagueness):
    model, z, u = problem
    model = model.replace(P0=model.P0 * vagueness)
    states, components = (2.0 ** np.random.default_rng(seed).integers(-20, 20, k) for k in (3, 2))
    plain = answers(model, steps(z, u), "float")
    scaled = answers(in_units(model, states, components), steps(z * components, u), "float")
    assert_close(scaled.x / states, plain.x, 1e-5)


@pytest.mark.parametrize("name", HARD)
def test_hard_cases_keep_seven_digits_in_double(name):
    model, z, _ = HARD[name]
    truth = precise.filtered(model, z)
    for separate in (False, True):
        got = answers(model, steps(z, None, separate), "double", "sanitised")
        rows = slice(separate, None, 1 + separate)
        assert not got.status.any()
        assert precise.digits(got.x[rows], got.P[rows], *truth) >= 7


@pytest.mark.parametrize("build", ["optimised", "fast-math", "clang"])
@pytest.mark.parametrize("name", HARD_IN_FLOAT)
def test_hard_cases_keep_four_digits_in_float(name, build):
    case = HARD_IN_FLOAT[name]
    model, z = rounded(case[0], "float"), case[1].astype(np.float32).astype(float)
    # Python keeps 7 digits on these, and 150-digit arithmetic is slow over 3,000 rows.
    want = km.KalmanFilter(model)
    for measurement in z:
        want.step(measurement)
    for separate in (False, True):
        got = answers(model, steps(z, None, separate), "float", build)
        assert not got.status.any()
        assert precise.digits(got.x[-1], got.P[-1], want.x, want.P) >= 4


@pytest.mark.parametrize("build", ["optimised", "native", "fast-math", "clang"])
@pytest.mark.parametrize("case", LONG_GAPS, ids=str)
def test_a_long_gap_keeps_four_digits_in_float(case, build):
    model, series = long_gap(*case)
    for z in series:
        for verb in ("step", "predict"):
            gap = (verb, {"z": np.nan, "repeat": 3000})
            got = answers(model, [*steps(z[:-3010]), gap, *steps(z[-10:])], "float", build)
            assert not got.status.any()
            assert_four_digits_after_the_gap(got.x, got.P, model, z)


def test_twin_sensors_in_float():
    """Once the first step has used their sum, all rests on a difference of only 11 bits."""
    model, z, _ = HARD["twin sensors 2^-13"]
    got, (x, P) = answers(model, steps(z), "float"), precise.filtered(model, z)
    assert precise.digits(got.x[0], got.P[0], x[0], P[0]) >= 4
    assert precise.digits(got.x, got.P, x, P) >= np.log10(2**11)


@pytest.mark.parametrize("Q", [0.0, 1e-6, 1.0])
def test_float_P_is_positive_after_a_million_steps(Q):
    got = answers(CV.replace(Q=Q), [("step", {"z": 1.0, "repeat": 1e6})], "float")
    assert got.status[0] == Status.OK
    P = got.P[0]
    assert P[0, 0] > 0
    assert P[0, 0] * P[1, 1] > P[0, 1] ** 2
    # With no noise, this is the least-squares line through a million points.
    want = CV.replace(Q=Q).steady_state().P if Q else [[4e-6, 6e-12], [6e-12, 12e-18]]
    np.testing.assert_allclose(P, want, rtol=1e-3 if Q else 0.02)


@reals
@pytest.mark.parametrize("vague", [False, True])
@pytest.mark.parametrize("entry", [(0, 0), (0, 1), (1, 1)])
def test_writes_to_x_and_P_count(real, vague, entry):
    model = CV.replace(Q=0.5, R=1e-9 if vague else 1.0)
    first = answers(model, steps([1.0]), real)
    assert first.factored[0] == vague
    x, P = np.array([5.0, -1.0]), first.P[0].copy()
    P[entry] = P[entry[::-1]] = 2.0 if entry[0] == entry[1] else 0.0
    calls = [*steps([1.0]), ("set_x", {"v": x}), ("set_P", {"P": P}), ("predict", {})]
    got = answers(model, calls, real)
    want_x, want_P = reference.predict(x, P, model.F, model.Q)
    assert_close(got.x[-1], want_x, TOLERANCE[real])
    assert_close(got.P[-1], want_P, TOLERANCE[real])
    if entry == (0, 1):  # beside the variances, this change is tiny
        got = answers(model, [*calls[:-1], ("update", {"z": np.nan})], real)
        assert got.P[-1][entry] == 0


def test_the_factors_are_left_as_soon_as_they_can_be():
    got = answers(CV.replace(P0=1e12), steps(np.arange(8.0)))
    assert got.factored[0]
    assert not got.factored[3:].any()


@reals
def test_exact_values_from_other_libraries_faults(real):
    got = answers(W.replace(P0=[[1, 0.5], [0.5, 1]]), steps([[3, np.nan]]), real, "sanitised")
    assert_close(got.P[0], [[2 / 3, 1 / 6], [1 / 6, 23 / 12]], 1e-6)
    got = answers(W.replace(P0=[1, 0], Q=[1, 0], R=[1, 0]), steps([[3, 0]]), real, "sanitised")
    assert_close(got.x[0], [2, 0], 1e-6)
    got = answers(km.Model(1, 1, 0, 0, P0=1), steps([0.5, 0.5, 0.6]), real, "sanitised")
    assert got.status.tolist() == [Status.OK, Status.OK, Status.CONTRADICTION]
    assert (got.x[-1, 0], got.P[-1, 0, 0], got.unchanged[-1]) == (0.5, 0, True)


@reals
@few
@given(problems(3, 2), st.sampled_from([0.0, 1e9]))
def test_the_extended_filter(real, problem, limit):
    model, z, _ = problem
    x, P, calls, want = model.x0, model.P0, [], []
    for measurement in z[:6]:
        fx, F = np.sin(model.F @ x), np.cos(model.F @ x)[:, None] * model.F
        hx, H = np.tanh(model.H @ fx), np.cosh(model.H @ fx)[:, None] ** -2.0 * model.H
        calls.append(("predict_extended", {"v": fx, "F": F}))
        calls.append(("update_extended", {"z": measurement, "hx": hx, "H": H, "limit": limit}))
        update = reference.update(0 * x, F @ P @ F.T + model.Q, measurement - hx, H, model.R)
        x, P = fx + update.x, update.P
        want.append(update._replace(x=x))
    assert_matches(answers(model, calls, real), want, real, slice(1, None, 2))
