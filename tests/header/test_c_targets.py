"""The header and exports on other compilers and chips: no warnings, no libc, the same answers."""

import subprocess

import numpy as np
import programs
import pytest
from c_driver import WARNINGS, require, run
from checks import assert_close
from problems import CV, random_problem, with_gaps

import kalmite as km

CORTEX_M0 = "arm-none-eabi-gcc -std=c99 -mcpu=cortex-m0 -mthumb"
CORTEX_M4F = "arm-none-eabi-gcc -std=c99 -mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mfloat-abi=hard"

AXES = km.Model.constant_velocity(q=1, r=0.5, axes=2, dt=0.1, P0=1e6)
DRIVEN = random_problem(0, 3, 2, correlated=True, controls=1).model

USES = """
KALMITE_DEFINE(a, float, 3, 2)
KALMITE_DEFINE_CONTROLLED(b, double, 5, 1, 2)
KALMITE_DEFINE(idle, float, 7, 3)
static const a_model model = {
    {{1, 1}, {0, 1, 1}, {0, 0, 1}}, {{1}, {0, 0, 1}}, {{0}, {0}, {0, 0, 1}}, {{1}, {0, 1}}};
#define SUM(status) sum += (int)(status)
int use(a_filter *a, a_gate *gate, b_filter *b, const b_model *changing, const float *z, double *w)
{
    static axes_filter axes;
    static gain_filter gain;
    static driven_filter driven;
    int sum = 0;
    SUM(a_step(a, &model, z));
    SUM(a_predict_extended(a, &model, z));
    SUM(a_update_extended(a, &model, z, z + 2, gate));
    SUM(a_update_one_gated(a, z[0], z, 1, gate));
    SUM(b_predict(b, changing, w));
    SUM(b_update(b, changing, w));
    axes_init(&axes);
    gain_init(&gain);
    driven_init(&driven);
    SUM(axes_step(&axes, z, z[2]));
    SUM(gain_step(&gain, z, z));
    SUM(driven_step(&driven, w, w));
    return sum;
}
"""


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    """A file that uses kalmite.h among several exports, each included twice."""
    folder = tmp_path_factory.mktemp("everything")
    (folder / "axes.h").write_text(km.export_c(AXES, "axes", variable_dt=True))
    (folder / "gain.h").write_text(km.export_c(DRIVEN, "gain", steady=True))
    (folder / "driven.h").write_text(km.export_c(DRIVEN, "driven", "float64"))
    headers = 2 * ["axes.h", "kalmite.h", "gain.h", "driven.h"]
    (folder / "all.c").write_text("".join(f'#include "{name}"\n' for name in headers) + USES)
    return folder / "all.c"


@pytest.mark.parametrize(
    "compiler",
    [
        "gcc -std=c99 -O0",
        "gcc -std=c11 -O3",
        "gcc -std=c99 -Og",
        "g++ -xc++ -std=c++11 -O2",
        "clang -std=c99 -O1",
        "clang -std=c99 -Os",
        "clang++ -xc++ -std=c++20 -O2",
        f"{CORTEX_M0} -Os",
        f"{CORTEX_M0} -O2",
        f"{CORTEX_M4F} -O2",
        "avr-gcc -std=c99 -mmcu=atmega328p -Os",
    ],
)
def test_no_warnings_and_no_libc(compiler, everything, tmp_path):
    flags = [*WARNINGS, "-ffreestanding", "-fno-stack-protector", "-I", km.get_include()]
    run(*compiler.split(), *flags, "-c", everything, "-o", tmp_path / "all.o")
    needed = [line.split()[-1] for line in run("nm", "-u", tmp_path / "all.o").splitlines()]
    # Even without a libc, a compiler brings its own arithmetic and may copy a struct with these.
    assert {name for name in needed if name[:1] != b"_"} <= {b"memcpy", b"memset"}


# Plain words that are macros in the Windows SDK, Arduino, libc, X11, Qt, curses and macOS.
TAKEN = """small near far hyper pascal cdecl interface IN OUT OPTIONAL ERROR CONST min() max() abs()
    round() sq() bit() word() constrain() radians() F() PI HIGH LOW DEC INPUT OUTPUT A0 B0 B1 D0 SP
    I complex imaginary major() minor() linux unix errno stdin noreturn noinline always_inline cold
    unused aligned likely() None Status Bool Success signals slots emit foreach forever OK ERR lines
    columns move() clear() erase() check() verify() require()"""


def test_common_macros_change_nothing(everything):
    macros = [f"-D{word.replace('()', '(...)')}=@" for word in TAKEN.split()]
    flags = ["-O2", "-ffreestanding", "-I", km.get_include(), "-E", "-P", *macros]
    assert b"@" not in run("gcc", *flags, everything)


def test_the_header_has_no_state_of_its_own(tmp_path):
    source = b"#include <kalmite.h>\nKALMITE_DEFINE(a, float, 2, 1)\n"
    flags = ["-fkeep-inline-functions", "-I", km.get_include(), "-c", "-o", tmp_path / "a.o"]
    run("gcc", "-xc", "-", *flags, input=source)
    kinds = {line.split()[-2] for line in run("nm", tmp_path / "a.o").splitlines()}
    assert b"t" in kinds
    assert kinds <= {b"t", b"r", b"U"}  # local code and constants


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("flag", ["-ffast-math", "-Ofast", "-ffinite-math-only"])
def test_fast_math_is_refused_with_the_flag_to_add(compiler, flag):
    require(compiler)
    command = [compiler, "-fsyntax-only", "-xc", "-", "-I", km.get_include(), flag]
    for source in (b"#include <kalmite.h>\n", km.export_c(CV).encode()):
        refused = subprocess.run(command, input=source, capture_output=True)
        assert refused.returncode
        assert b"add -fno-finite-math-only" in refused.stderr
        run(*command, "-fno-finite-math-only", input=source)


DENSE = random_problem(1, 6, 3).model.replace(x0=0, P0=1e6)
ACCELERATION = km.Model.constant_acceleration(q=1, r=0.5, axes=3, dt=0.1, P0=1e6)
ON_CHIP = {
    "header, axes": (programs.header, AXES, {}),
    "header, acceleration": (programs.header, ACCELERATION, {}),
    "header, dense": (programs.header, DENSE, {}),
    "export, dense": (programs.export, DRIVEN, {}),
    "export, variable dt": (programs.export, ACCELERATION, {"variable_dt": True}),
    "export, steady": (programs.export, DRIVEN, {"steady": True}),
}


@pytest.mark.parametrize("cpu", ["m0", "m4f"])
@pytest.mark.parametrize("name", ON_CHIP)
def test_a_cortex_agrees_with_python(name, cpu):
    require("arm-none-eabi-gcc")
    from cortex import Chip

    program, model, options = ON_CHIP[name]
    chip = Chip(program(model, **options), cpu, ["-O2", *WARNINGS, f"-I{km.get_include()}"])
    rng, (m, n) = np.random.default_rng(0), model.H.shape
    want = km.SteadyStateFilter(model) if "steady" in options else km.KalmanFilter(model)
    for z in with_gaps(rng, rng.normal(size=(30, m)), 0.15):
        extra = {"u": rng.normal()} if model.B is not None else {}
        extra |= {"dt": rng.uniform(0.05, 0.2)} if "variable_dt" in options else {}
        assert chip.step([np.inf, *z[1:], *extra.values()]) == 1
        assert chip.step([*z, *extra.values()]) == 0
        assert_close(chip.state(n), want.step(z, **extra), 5e-4)
    if "steady" not in options:
        assert_close(chip.state(n + n * n)[n:], want.P.ravel(), 1e-4)


def test_a_constant_model_is_folded_into_the_code():
    """Nothing else would notice if the compiler lost sight of the zeros."""
    require("arm-none-eabi-gcc")
    from cortex import Chip

    counts, source = [], programs.header(AXES)
    for code in (source, source.replace("static const track_model", "track_model")):
        chip = Chip(code, "m4f", ["-O2", f"-I{km.get_include()}"])
        for _ in range(20):
            chip.step([0, 0])
        counts.append(chip.cost([0, 0]).instructions)
    assert counts[0] < counts[1] / 2


SIMPLE = """
#include <kalmite.h>
static kalmite_scalar_kalman_float scalar;
static kalmite_alpha_beta_gamma_float tracker;
static kalmite_exponential_fixed average;
static kalmite_alpha_beta_fixed counts;
static float out[4];
void setup(void)
{
    kalmite_scalar_kalman_init_float(&scalar, 1, 4);
    kalmite_alpha_beta_gamma_init_float(&tracker, 0.5f, 0.25f, 0.125f, 1);
    kalmite_exponential_init_fixed(&average, KALMITE_Q15(0.25));
    kalmite_alpha_beta_init_fixed(&counts, KALMITE_Q26(0.5), KALMITE_Q26(0.25));
}
int step(const float *z)
{
    int status = (int)kalmite_scalar_kalman_step_float(&scalar, *z, 0);
    status += (int)kalmite_alpha_beta_gamma_step_float(&tracker, *z, 0);
    out[0] = scalar.x;
    out[1] = tracker.x;
    out[2] = (float)kalmite_exponential_step_fixed(&average, (int16_t)*z);
    out[3] = (float)kalmite_alpha_beta_step_fixed(&counts, (int32_t)*z);
    return status;
}
const float *state(void) { return out; }
"""


@pytest.mark.parametrize("cpu", ["m0", "m4f"])
def test_the_simple_forms_on_a_cortex(cpu):
    require("arm-none-eabi-gcc")
    from cortex import Chip

    chip = Chip(SIMPLE, cpu, ["-O2", *WARNINGS, f"-I{km.get_include()}"])
    filters = [km.ScalarKalmanFilter(1, 4), km.AlphaBetaGammaFilter(0.5, 0.25, 0.125)]
    filters += [km.ExponentialFilter(0.25), km.AlphaBetaFilter(0.5, 0.25)]
    for z in np.random.default_rng(0).integers(-10000, 10000, 40):
        assert chip.step([z]) == 0
        want = [each.step(z) for each in filters]
        assert_close(chip.state(4)[:2], want[:2], 1e-4)
        np.testing.assert_allclose(chip.state(4)[2:], want[2:], atol=1)  # whole counts
