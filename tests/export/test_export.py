"""Exports, compiled for this machine, against the NumPy reference and the Python filters."""

import ctypes
import itertools
from pathlib import Path

import numpy as np
import precise
import pytest
import reference
import singular
from c_answers import (
    HARD_IN_FLOAT,
    LONG_GAPS,
    TOLERANCE,
    assert_four_digits_after_the_gap,
    long_gap,
)
from c_driver import DTYPES, WARNINGS, Status, rounded, run, workshop
from checks import assert_close
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from problems import CT, CV, L, random_problem, seeds, with_gaps
from scipy.linalg import block_diag

import kalmite as km

few = settings(max_examples=settings().max_examples // 5, phases=[Phase.generate])
numbers = itertools.count()


class Compiled:
    """An export as a shared library."""

    def __init__(self, model, real="float", optimise="-O2", **options):
        self.dtype, (self.m, self.n) = DTYPES[real], model.H.shape
        transition = ", u" * (model.B is not None) + ", *dt" * options.get("variable_dt", False)
        calls = {"step": f", z{transition}", "predict": transition, "update": ", z"}
        source = km.export_c(model, dtype=self.dtype, **options)
        source += "track_filter kf;\nconst int size = sizeof kf;\n"
        source += "void init(void) { track_init(&kf); }\n"
        for verb, inputs in calls.items():
            source += f"int {verb}({real} *z, {real} *u, {real} *dt) {{ (void)z, (void)u, (void)dt;"
            source += f" return (int)track_{verb}(&kf{inputs}); }}\n"
        path = Path(workshop().name, f"export_{next(numbers)}.so")
        flags = ["-std=c99", optimise, *WARNINGS, "-shared", "-fPIC", "-Wl,-Bsymbolic"]
        run("gcc", *flags, "-xc", "-", "-o", path, input=source.encode())
        self.library = ctypes.CDLL(str(path))
        size = ctypes.c_int.in_dll(self.library, "size").value
        self.bytes = np.frombuffer((ctypes.c_char * size).in_dll(self.library, "kf"), np.uint8)
        self.bytes[:] = 255  # track_init must not count on zeros
        self.library.init()
        values = self.bytes.view(self.dtype)
        self.x = values[: self.n]
        if not options.get("steady"):
            self.P = values[self.n : self.n * (self.n + 1)].reshape(self.n, self.n)

    def call(self, verb, z=0, u=0, dt=0):
        arrays = [np.array(0 if each is None else each, self.dtype) for each in (z, u, dt)]
        return getattr(self.library, verb)(*(ctypes.c_void_p(a.ctypes.data) for a in arrays))

    def step(self, separate, *inputs):
        for verb in ("predict", "update") if separate else ("step",):
            assert self.call(verb, *inputs) == Status.OK

    def refuses(self, status, verb, **inputs):
        before = self.bytes.copy()
        assert self.call(verb, **inputs) == status
        np.testing.assert_array_equal(self.bytes, before)


@st.composite
def block_problems(draw):
    """Independent blocks, some equal and some unread, with their states and components shuffled."""
    rng, controls, parts = np.random.default_rng(draw(seeds)), draw(st.integers(0, 2)), []
    for _ in range(draw(st.integers(1, 3))):
        n, m = draw(st.integers(1, 4)), draw(st.integers(1, 3))
        model = random_problem(draw(seeds), n, m, draw(st.booleans()), controls).model
        model = model.replace(F=0.9 * model.F)
        read = not parts or draw(st.integers(0, 3)) > 0
        parts += [model if read else model.replace(H=0 * model.H)] * draw(st.integers(1, 2))
    F, H, Q, R, P0 = (
        block_diag(*(getattr(part, name) for part in parts)) for name in ("F", "H", "Q", "R", "P0")
    )
    s, r = rng.permutation(len(F)), rng.permutation(len(H))
    B = np.vstack([part.B for part in parts])[s] if controls else None
    x0 = rng.normal(size=len(F))
    model = km.Model(F[s][:, s], H[r][:, s], Q[s][:, s], R[r][:, r], B, x0, P0[s][:, s])
    u = rng.normal(size=(12, controls)) if controls else None
    return model, with_gaps(rng, model.simulate(12, rng, u=u)[1], 0.2), u


def check(model, z, u, real, separate=False, optimise="-O2"):
    kf = Compiled(model, real, optimise)
    for row, want in enumerate(reference.run(model, z, u)):
        kf.step(separate and row % 2, z[row], None if u is None else u[row])
        assert_close(kf.x, want.x, TOLERANCE[real])
        assert_close(kf.P, want.P, TOLERANCE[real])


@few
@given(block_problems(), st.sampled_from(list(DTYPES)))
def test_random_blocks(problem, real):
    check(*problem, real, True, "-O1")


@pytest.mark.parametrize(("n", "m"), [(1, 1), (3, 2), (6, 3), (2, 20), (20, 3)])
def test_one_block(n, m):
    check(*random_problem(n, n, m, correlated=m == 2, controls=n % 2), "float", True)


@pytest.mark.parametrize("axes", [3, 128])
def test_many_axes(axes):
    model = km.Model.constant_velocity(q=1, r=2, axes=axes, dt=0.5, P0=3)
    z = with_gaps(np.random.default_rng(0), model.simulate(6, 0)[1], 0.2)
    check(model, z, None, "double")


@pytest.mark.parametrize(
    "draw",
    [
        lambda: singular.arma(1, rows=1000),
        lambda: singular.kinematic(4),
        lambda: singular.draw(130, vague=True, tenths=True),
        lambda: singular.draw(205, vague=True),
    ],
    ids=["ARMA", "kinematic", "repeated exact components", "correlated noise and gaps"],
)
def test_singular_models_match_high_precision(draw):
    case = draw()
    kf, x, P = Compiled(km.Model(**case.matrices), "double", "-O1"), [], []
    for row, measurement in enumerate(case.z):
        kf.step(row % 2, measurement)
        x.append(kf.x.copy())
        P.append(kf.P.copy())
    assert case.error(case.filtered, np.array(x), np.array(P)) < 1e-7


def check_steady(model, z, u, real):
    kf, x, K = Compiled(model, real, steady=True), model.x0, model.steady_state().K
    for row, measurement in enumerate(z):
        control = None if u is None else u[row]
        kf.step(row % 2, measurement, control)
        x = reference.predict(x, model.P0, model.F, model.Q, model.B, control)[0]
        x = x + K @ np.nan_to_num(measurement - model.H @ x)
        assert_close(kf.x, x, TOLERANCE[real])


@few
@given(block_problems(), st.sampled_from(list(DTYPES)))
def test_constant_gain(problem, real):
    check_steady(*problem, real)


@pytest.mark.parametrize(
    "model",
    [
        km.Model.constant_velocity(1e-4, 1, axes=2, x0=[0, 0, 1, 2], P0=1e8),
        km.Model([[1, 0], [0, 0.5]], [[1, 1], [0, 1]], 1e-4, 1, P0=[1e8, 1e-3]),
    ],
)
def test_constant_gain_starts_from_measurements_after_a_vague_prior(model):
    kf, want = Compiled(model, "double", steady=True), km.SteadyStateFilter(model)
    kf.refuses(Status.BAD_READING, "step", z=[1, np.inf])
    for row, z in enumerate([[np.nan, np.nan], [1013, np.nan], [1014, 3], [1016, 2]]):
        kf.step(row % 2, z)
        assert_close(kf.x, want.step(z), 1e-10)
    assert kf.x[0] == pytest.approx(1014, abs=2)


def test_constant_gain_from_tables():
    check_steady(*random_problem(0, 20, 17, controls=14), "float")


TIMED = {
    "walk": km.Model.random_walk(q=[1, 2], r=1, axes=2, P0=1),
    "held": km.Model.constant_velocity(q=2, r=1, axes=2, discrete=True, P0=4),
    "jump": km.Model.constant_acceleration(q=2, r=1, discrete=True, P0=4),
    "white": km.Model.constant_acceleration(q=[[2, 1], [1, 2]], r=1, axes=2, P0=4),
    "no default step": km.Model.constant_velocity(q=1, r=1, dt=0, P0=1),
    "tilt": km.Model.continuous([[0, -1], [0, 0]], [1, 0], [0.1, 1e-3], 4, B=[[1], [0]], P0=9),
}


@pytest.mark.parametrize("name", TIMED)
def test_variable_dt(name):
    model, rng = TIMED[name], np.random.default_rng(0)
    kf, want = Compiled(model, "double", variable_dt=True), km.KalmanFilter(model)
    for row, dt in enumerate([0.3, 0.0, 2.5, 1e-3, 0.0, 40.0, 1.0, 1.0]):
        z, u = with_gaps(rng, rng.normal(size=kf.m), 0.2), None if model.B is None else 0.7
        kf.step(row % 2, z, u, dt)
        assert_close(kf.x, want.step(z, u, dt=dt), 1e-9)
        assert_close(kf.P, want.P, 1e-9)


@pytest.mark.parametrize("name", HARD_IN_FLOAT)
def test_hard_cases_keep_four_digits_beside_an_easy_block(name):
    hard, z = rounded(HARD_IN_FLOAT[name][0], "float"), np.float32(HARD_IN_FLOAT[name][1])
    parts = ((getattr(L, key), getattr(hard, key)) for key in ("F", "H", "Q", "R", "P0"))
    F, H, Q, R, P0 = (block_diag(*pair) for pair in parts)
    model = km.Model(F, H, Q, R, P0=P0)
    kf, want = Compiled(model), km.KalmanFilter(model)
    for measurement in np.c_[np.ones(len(z)), z]:
        kf.step(False, measurement)
        want.step(measurement)
    assert precise.digits(kf.x, kf.P, want.x, want.P) >= 4


@pytest.mark.parametrize("axes", [1, 2])
@pytest.mark.parametrize("options", [{"variable_dt": True}, {"steady": True}], ids=str)
def test_a_failed_call_changes_no_block(axes, options):
    B = np.c_[np.eye(2 * axes)[:, -1], np.zeros(2 * axes)]
    model = km.Model.continuous(np.eye(2 * axes, k=axes), np.eye(axes, 2 * axes), 1, 1, B=B, P0=1)
    kf, good = Compiled(model, **options), {"z": np.ones(axes), "u": [1, 1], "dt": 1}
    for _ in range(3):
        for verb in ("step", "update"):
            kf.refuses(Status.BAD_READING, verb, **good | {"z": [*np.ones(axes - 1), np.inf]})
        for verb in ("step", "predict"):
            for u in ([np.nan, 1], [1, np.inf]):
                kf.refuses(Status.BAD_INPUT, verb, **good | {"u": u})
            if "variable_dt" in options:
                for dt in (-1, np.nan, np.inf):
                    kf.refuses(Status.BAD_INPUT, verb, **good | {"dt": dt})
                kf.refuses(Status.OVERFLOW, verb, **good | {"dt": 1e20})
        assert kf.call("step", **good) == Status.OK
    kf.x[:] = 3e38
    kf.refuses(Status.OVERFLOW, "predict", **good)
    kf.x[:-1], kf.x[-1] = 0, np.nan
    kf.refuses(Status.BAD_STATE, "step", **good)


def test_a_write_to_P_counts_while_it_is_factored():
    kf = Compiled(km.Model.random_walk(q=1, r=1e-9, axes=2, P0=1))
    kf.step(False, [1, 2])
    kf.P[1, 1] = 5
    kf.call("predict")
    assert_close(kf.P, np.diag([1, 6]), 1e-6)


def test_numbers_read_back_exactly():
    for real, dtype in DTYPES.items():
        limits = np.finfo(dtype)
        x0 = np.array([limits.max, -limits.tiny, 0.1, 1 / 3, 1e7, 123456789, -1e-5], dtype)
        model = km.Model(np.eye(7), np.ones(7), 1, 1, x0=x0, P0=1)
        np.testing.assert_array_equal(Compiled(model, real, "-O0").x, x0)


@pytest.mark.parametrize("name", ["", "2d", "a b", "a-b", "é", "int", "a\n", "a*/", "kalmite"])
def test_a_name_must_be_an_identifier(name):
    with pytest.raises(ValueError, match="name"):
        km.export_c(CV, name)


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        (CV.replace(P0=None), {}, "P0"),
        (CV.replace(P0=[1, np.inf]), {"steady": True}, "P0"),
        (CV.replace(P0=1e39), {}, "P0 holds 1e.39, which float32 cannot"),
        (CV.replace(Q=1e-40), {}, "Q holds 1e-40"),
        (CV.replace(R=1e-50), {}, "R holds 1e-50"),
        (CV.replace(x0=[1e300, 0]), {"steady": True}, "x0 holds"),
        (CV.replace(B=[[1e40], [0]]), {"steady": True}, "B holds"),
        (CV, {"dtype": "float16"}, "dtype"),
        (CV, {"dtype": "float"}, "dtype"),
        (CV, {"dtype": None}, "dtype"),
        (CV, {"dtype": 3}, "dtype"),
        (CV, {"variable_dt": True}, "dynamics in time"),
        (km.Model.continuous(-1, 1, 1, 1, P0=1), {"variable_dt": True}, "nilpotent"),
        (CT, {"variable_dt": True, "steady": True}, "gain depends on dt"),
        (CV.replace(H=[0, 1]), {"steady": True}, "no steady state"),
    ],
)
def test_refusals_give_the_reason(model, options, reason):
    with pytest.raises(ValueError, match=reason):
        km.export_c(model, **options)


def test_arguments_of_the_wrong_type():
    with pytest.raises(TypeError, match="model"):
        km.export_c(km.KalmanFilter(CV))
    with pytest.raises(TypeError, match="name"):
        km.export_c(CV, None)


@pytest.mark.parametrize("case", LONG_GAPS, ids=str)
def test_a_long_gap_keeps_four_digits_in_float(case):
    model, series = long_gap(*case)
    got = Compiled(model)
    for z in series:
        got.library.init()
        x, P = [], []
        for measurement in z:
            got.step(False, measurement)
            x.append(got.x.copy())
            P.append(got.P.copy())
        assert_four_digits_after_the_gap(x, P, model, z)
