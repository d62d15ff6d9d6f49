"""The simple forms and the fixed-point filters in kalmite.h, compiled with UBSan."""

import shutil
import subprocess

import numpy as np
import pytest
from checks import assert_close
from hypothesis import given
from hypothesis import strategies as st
from pages import ROOT, blocks
from problems import random_problem, seeds, with_gaps
from trackers import TRACKERS, factors, powers

import kalmite as km

SOURCE = ROOT / "tests" / "support" / "c" / "simple_forms.c"
FLAGS = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wdouble-promotion",
         "-Werror", f"-I{ROOT / 'include'}"]  # fmt: skip
OK, BAD_READING, BAD_INPUT, BAD_MODEL, BAD_STATE, CONTRADICTION, OVERFLOW = range(7)
RANGE = 2**23


def compile_c(compiler, *arguments):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    done = subprocess.run([compiler, *FLAGS, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


class Program:
    def __init__(self, folder, real, *options):
        self.path, self.tolerance = folder / real, {"float": 2e-4, "double": 1e-9}[real]
        checks = ["-fsanitize=undefined", "-fno-sanitize-recover"]
        compile_c("gcc", "-O1", *checks, *options, f"-DREAL={real}", SOURCE, "-o", self.path)

    def __call__(self, form, parameters, *columns):
        """The columns of the output, or None if init refused."""
        rows = np.column_stack(columns).astype(float)
        given = np.concatenate([parameters, rows.ravel()]).tobytes()
        done = subprocess.run([self.path, form], input=given, capture_output=True)
        assert done.returncode == 0, done.stderr
        out = np.frombuffer(done.stdout)
        return None if out[0] == BAD_MODEL else out[1:].reshape(len(rows), -1).T


@pytest.fixture(
    scope="module", params=["float", "double", "float -O2 -ffast-math -fno-finite-math-only"]
)
def c(request, tmp_path_factory):
    return Program(tmp_path_factory.mktemp("c"), *request.param.split())


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    return Program(tmp_path_factory.mktemp("c"), "double")


def rows(seed, gaps=0.2):
    rng = np.random.default_rng(seed)
    return np.r_[1.0, with_gaps(rng, rng.normal(size=19), gaps)], rng.normal(size=20)


@given(seeds, powers, powers | st.just(0), factors, factors)
def test_scalar_is_the_full_filter(c, seed, q, r, f, h):
    z, u = rows(seed)
    status, x, P = c("scalar_kalman", [q, r, f, h, 0.7], z, u)
    full = km.filter(km.Model(f, h, q, r, 0.7), z, u=u)
    assert not status.any()
    assert_close(x, full.x[:, 0], c.tolerance)
    assert_close(q + P, q + full.P[:, 0, 0], c.tolerance)


def after_the_first_row(model, x0, z, u):
    """The full filter, in its steady state at x0."""
    settled = model.replace(x0=x0, P0=model.steady_state().P)
    return km.filter(settled, z[1:], u=None if model.B is None else u[1:]).x


@given(seeds, powers, powers, factors, st.sampled_from([1.0, 2.0]))
def test_exponential_is_the_settled_filter(c, seed, q, r, f, h):
    (z, u), gain = rows(seed, gaps=0), km.ExponentialFilter.from_noise(q, r, f=f, h=h).gain
    _, x = c("exponential", [gain, f, h, 0.7], z, u)
    want = after_the_first_row(km.Model(f, h, q, r, 0.7), z[0] / h, z, u)
    assert_close(x[1:], want[:, 0], c.tolerance)


@given(seeds, st.sampled_from([2, 3]), powers, st.floats(0.2, 2))
def test_trackers_are_the_settled_filter(c, seed, n, q, dt):
    (tracker, make), form = TRACKERS[n], "alpha_beta" + "_gamma" * (n == 3)
    ours = tracker.from_noise(q, 1, dt)
    gains = [getattr(ours, name) for name in ("alpha", "beta", "gamma")[:n]]
    z, u = rows(seed, gaps=0)
    x = c(form, [*gains, dt], z, 0 * u)[1:].T
    assert_close(x[1:], after_the_first_row(make(q, 1, dt=dt), np.eye(n)[0], z, u), c.tolerance)
    z, u = rows(seed)
    assert_close(c(form, [*gains, dt], z, u)[1], ours.run(z, u), c.tolerance)


@given(seeds)
def test_steady_is_the_python_filter(c, seed):
    model, z, u = random_problem(seed, 3, 2, controls=1)
    ours = km.SteadyStateFilter(model)
    numbers = np.concatenate([M.ravel() for M in (model.F, model.H, ours.K, model.B, model.x0)])
    assert_close(c("steady", numbers, z, u)[1:].T, ours.run(z, u), c.tolerance)


@pytest.mark.parametrize(
    ("form", "good", "bad"),
    [
        ("scalar_kalman", [1, 1, 1, 1, 1], [[-1, 1, 1, 1, 1], [1, np.inf, 1, 1, 1]]),
        ("exponential", [1, 1, 1, 1], [[2, 1, 1, 1], [-0.1, 1, 1, 1], [np.nan, 1, 1, 1]]),
        ("alpha_beta", [0.5, 0.1, 1], [[0, 1, 1], [1, 0, 1], [1, 2, 1], [1, 1, 0], [1, -1, -1]]),
        ("alpha_beta_gamma", [0.5, 0.1, 0.01, 1], [[1, 0.5, 1, 1], [1, 1, 0, 1], [1, 1, 1, -1]]),
    ],
)
def test_faults_change_nothing(c, form, good, bad):
    z = [np.inf, np.nan, 1, 3, np.inf, 4, 4, np.nan]
    u = [0, 0, np.nan, 0, 0, np.inf, np.nan, 0]
    status, x, *_ = c(form, good, z, u)
    assert list(status) == [BAD_READING, OK, BAD_INPUT, OK, BAD_READING, BAD_INPUT, BAD_INPUT, OK]
    assert list(x) == [0, 0, 0, 3, 3, 3, 3, 3]
    for parameters in bad:
        assert c(form, parameters, z, u) is None


def test_exact_measurements_and_overflow(c):
    status, x, _ = c("scalar_kalman", [0, 0, 1, 1, 1], [2, 2, 3, np.nan], np.zeros(4))
    assert (list(status), list(x)) == ([OK, OK, CONTRADICTION, OK], [2, 2, 2, 2])
    status, x = c("exponential", [0, 1e30, 1, 1], np.ones(12), np.zeros(12))
    assert status[-1] == OVERFLOW
    assert np.isfinite(x).all()


@pytest.mark.parametrize(
    ("form", "parameters", "exact"),
    [
        ("exponential", [2**-10, 1, 1, 1], km.ExponentialFilter(2**-10)),
        ("exponential", [1e-3, 1 - 2**-20, 2, 1], km.ExponentialFilter(1e-3, f=1 - 2**-20, h=2)),
        ("exponential", [0, 1, 1, 1], km.ExponentialFilter(0)),
        ("scalar_kalman", [4e-6, 4, 1, 1, 1], km.ScalarKalmanFilter(4e-6, 4)),
        ("alpha_beta", [2e-3, 2e-6, 0.01], km.AlphaBetaFilter(2e-3, 2e-6, 0.01)),
        ("alpha_beta_gamma", [4e-3, 8e-6, 8e-9, 1], km.AlphaBetaGammaFilter(4e-3, 8e-6, 8e-9)),
    ],
)  # fmt: skip
def test_changes_under_the_last_digit_add_up(c, form, parameters, exact):
    z = np.repeat([101325.0, 101327.0, np.nan, 101326.0], 3000)
    u = np.full(len(z), 2**-12 * (not form.startswith("alpha")))
    assert np.abs(c(form, parameters, z, u)[1] - exact.copy().run(z, u)).max() < 0.01


@pytest.mark.parametrize(
    ("F", "x0"),
    [
        ([[1, 0, 0.5], [0, 1, 0], [0, 0, 0.25]], [101325, -3e4, 0]),
        ([[0.75, 0, 0.25], [0, 1, 0], [0.25, 0, 0.75]], [101325, -3e4, 101325]),
    ],
)
def test_changes_under_the_last_digit_add_up_with_a_constant_gain(c, F, x0):
    model = km.Model(F, np.eye(2, 3), 1e-6, 1, [0, 1, 0], x0, 1e-3)
    ours, z, u = km.SteadyStateFilter(model), np.tile([101327, -30001], (5000, 1)), [1e-4] * 5000
    numbers = np.concatenate([M.ravel() for M in (model.F, model.H, ours.K, model.B, model.x0)])
    assert np.abs(c("steady", numbers, z, u)[1:].T - ours.run(z, u)).max() < 0.01


def rough(seed, low, high):
    """Noise, steps, and swings from end to end of the range at many periods."""
    rng = np.random.default_rng(seed)
    swings = np.repeat(np.tile([low, high], 100), rng.integers(1, 1 + rng.integers(1, 40), 200))
    return np.r_[rng.integers(low, high, 500, endpoint=True), swings]


@given(seeds, st.integers(1, 2**15))
def test_fixed_exponential_is_within_a_count(fixed, seed, gain):
    z = rough(seed, -(2**15), 2**15 - 1)
    (x,) = fixed("exponential_fixed", [gain / 2**15], z)
    assert np.abs(x - km.ExponentialFilter(gain / 2**15).run(z)).max() <= 1


@given(seeds, st.floats(-3, 0), st.floats(0.01, 1))
def test_fixed_alpha_beta_follows_the_exact_filter(fixed, seed, power, share):
    alpha = round(10**power * 2**16) / 2**16
    beta = max(1, round(share * alpha**2 / 2 * 2**22)) / 2**22
    z = with_gaps(np.random.default_rng(seed), rough(seed, -RANGE // 8, RANGE // 8), 0.02)
    z[0], exact = 0, km.AlphaBetaFilter(alpha, beta)
    x, v = fixed("alpha_beta_fixed", [alpha, beta], z)
    assert np.abs(x - exact.run(z)).max() < 0.55
    assert v[-1] == pytest.approx(exact.v, abs=0.02)


@given(seeds, st.floats(0.001, 1.999), st.floats(0, 0.999))
def test_fixed_alpha_beta_never_overflows(fixed, seed, alpha, share):
    z = np.r_[rough(seed, -(2**31) + 1, 2**31 - 1), np.full(500, np.nan), -RANGE, RANGE]
    x, _ = fixed("alpha_beta_fixed", [alpha, share * (4 - 2 * alpha)], z)
    assert np.abs(x).max() <= 2 * RANGE


@pytest.mark.parametrize(
    ("form", "gains", "end"),
    [
        ("exponential_fixed", [0.5], 2**15 - 1),
        ("exponential_fixed", [2**-13], 2**15 - 1),
        ("alpha_beta_fixed", [0.5, 0.1], RANGE),
        ("alpha_beta_fixed", [1.5, 0.9], RANGE),
        ("alpha_beta_fixed", [0.01, 0.0001], RANGE),
        ("alpha_beta_fixed", [0.001, 0], RANGE),
    ],
)
def test_no_dead_band_and_no_bias(fixed, form, gains, end):
    for start, level in [(0, 1), (0, -1), (-end, end), (end, -end)]:
        x = fixed(form, gains, np.r_[start, np.full(150_000, level)])[0]
        assert (x[-10_000:] == level).all()
    for level in (-1000, 1000):
        z = level + np.random.default_rng(0).integers(-500, 500, 400_000)
        z[0] = level
        exact = km.AlphaBetaFilter(*gains) if gains[1:] > [0] else km.ExponentialFilter(gains[0])
        assert abs(np.mean(fixed(form, gains, z)[0] - exact.run(z))) < 0.01


def test_fixed_gains_out_of_range_are_refused(fixed):
    for gains in ([0], [1.001], [2], [-0.5]):
        assert fixed("exponential_fixed", gains, [0]) is None
    for gains in ([0, 0.1], [2, 0], [1, 2], [0.5, -0.1], [20, 1]):
        assert fixed("alpha_beta_fixed", gains, [0]) is None


@pytest.mark.parametrize("real", ["float", "double"])
def test_avr_compiles_them_without_warnings(tmp_path, real):
    options = ["-mmcu=atmega328p", "-Os", f"-DREAL={real}", "-c"]
    compile_c("avr-gcc", *options, SOURCE, "-o", tmp_path / "forms.o")


@pytest.mark.parametrize(
    ("form", "gains", "z"),
    [
        ("exponential", {"KALMITE_Q15(0.999)": 0.999}, [-32768, 32767, -32768, 5, -1, 32767]),
        ("alpha_beta", {"KALMITE_Q26(1.5)": 1.5, "KALMITE_Q26(0.9)": 0.9},
         [-RANGE, RANGE, -(2**31) + 1, 2**31 - 1, 70000, -3]),
    ],
)  # fmt: skip
def test_a_16_bit_int_gives_the_same_counts(fixed, tmp_path, form, gains, z):
    """avr-gcc works the steps out while it compiles, and any that differs is an error."""
    want = fixed(f"{form}_fixed", list(gains.values()), z)[0].astype(int)
    lines = [
        "#include <kalmite.h>",
        'void differs(void) __attribute__((error("a step differs from the host\'s")));',
        "__attribute__((flatten)) void check(void) {",
        f"kalmite_{form}_fixed kf;",
        f"if (kalmite_{form}_init_fixed(&kf, {', '.join(gains)})) differs();",
        *map(
            f"if (kalmite_{form}_step_fixed(&kf, {{}}) != {{}}) differs();".format,
            z,
            want,
            strict=True,
        ),
        "}\n",
    ]
    (tmp_path / "check.c").write_text("\n".join(lines))
    options = ["-mmcu=atmega328p", "-O2", "-c", "-o", tmp_path / "check.o"]
    compile_c("avr-gcc", *options, tmp_path / "check.c")


def test_the_c_in_the_manual_compiles(tmp_path):
    for code in blocks(ROOT / "docs" / "simple-forms.md", "c"):
        (tmp_path / "page.c").write_text(code)
        compile_c("gcc", "-O2", "-c", tmp_path / "page.c", "-o", tmp_path / "page.o")
