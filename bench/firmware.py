"""Instructions, flash and stack of one float32 step on an emulated Cortex-M4F, at -O2.

Needs arm-none-eabi-gcc with newlib and libstdc++, Eigen, and the unicorn package. Eigen is
measured here. The figures of TinyEKF and KFCore are as recorded with arm-none-eabi-gcc 12.2.
"""

import harness
import numpy as np
import programs
from cortex import Chip

import kalmite as km

JOBS = [("CV", 2, 1), ("CV", 4, 2), ("CV", 8, 4), ("CA", 9, 3), ("dense", 6, 3), ("dense", 15, 6)]
RECORDED = {
    "TinyEKF (recorded)": [982, 5386, 27372, 30365, 14007, 125444],
    "TinyEKF at -O3 (recorded)": [982, 2362, 9618, 12177, 6079, 48966],
    "KFCore (recorded)": [1519, 4012, 15718, 17596, 10674, 102045],
}
RECORDED_FLASH = {"TinyEKF (recorded)": [3584, 4952, 6196, 6272, 5836, 7816]}
SIMPLE_FORMS = {
    "exponential": "0.1f",
    "scalar_kalman": "0.01f, 1",
    "alpha_beta": "0.1f, 0.005f, 0.1f",
    "alpha_beta_gamma": "0.5f, 0.1f, 0.01f, 0.1f",
}
EIGEN = "Eigen, short form, no checks"


def measure(name, model):
    """The cost of a step after start-up, that of the first step, and the flash."""
    flags, language, want = ["-O2", f"-I{km.get_include()}"], "c", km.KalmanFilter(model)
    if name == EIGEN:
        source, language = programs.eigen(model), "cpp"
        flags += [programs.EIGEN, "-DEIGEN_NO_MALLOC", "-fno-exceptions", "-fno-threadsafe-statics"]
    elif name == "steady=True":
        source = programs.export(model, steady=True)
        want = km.SteadyStateFilter(model)
    else:
        source = programs.header(model) if name == "kalmite.h" else programs.export(model)
    chip, costs = Chip(source, "m4f", flags, language), []
    measurements = harness.readings(model, 12, missing=0)
    for row, z in enumerate(measurements):
        costs.append(chip.cost(z) if row in (0, len(measurements) - 1) else chip.step(z))
        x = want.step(z)
    np.testing.assert_allclose(chip.state(len(x)), x, atol=1e-4 * np.abs(x).max())
    return costs[-1], costs[0], chip.flash


def factored(name, model):
    """The cost of a step that is already in factored form, where exact sensors keep it."""
    model = model.replace(R=0)
    source = programs.header(model) if name == "kalmite.h" else programs.export(model)
    chip, want = Chip(source, "m4f", ["-O2", f"-I{km.get_include()}"]), km.KalmanFilter(model)
    for z in harness.readings(model, 4, missing=0):
        cost, x = chip.cost(z), want.step(z)
    np.testing.assert_allclose(chip.state(len(x)), x, atol=1e-3 * np.abs(x).max())
    return cost


def simple_form(form, parameters):
    """The cost of a step of one of the simple forms, and the flash."""
    source = f"""#include <kalmite.h>
static kalmite_{form}_float kf;
void setup(void) {{ kalmite_{form}_init_float(&kf, {parameters}); }}
int step(const float *z) {{ return (int)kalmite_{form}_step_float(&kf, *z, 0); }}
const float *state(void) {{ return &kf.x; }}
"""
    chip = Chip(source, "m4f", ["-O2", f"-I{km.get_include()}"])
    for _ in range(10):
        chip.step([1.0])
    return chip.cost([2.0]).instructions, chip.flash


def main():
    columns = ["", *(f"{kind} {n},{m}" for kind, n, m in JOBS)]
    results = {
        name: [measure(name, harness.model(*job)) for job in JOBS]
        for name in (EIGEN, "kalmite.h", "export_c", "steady=True")
    }
    with_ud = {name: results[name] for name in ("kalmite.h", "export_c")}

    def show(title, measured, pick, recorded=None):
        rows = (recorded or {}) | {k: [pick(*each) for each in v] for k, v in measured.items()}
        harness.table(title, columns, ([k, *(f"{n:,}" for n in v)] for k, v in rows.items()))

    show("Instructions in a step", results, lambda step, *_: step.instructions, RECORDED)
    show("Flash, bytes", results, lambda _, __, flash: flash, RECORDED_FLASH)
    show("Stack in a step, bytes", results, lambda step, *_: step.stack)
    exact = {name: [[factored(name, harness.model(*job))] for job in JOBS] for name in with_ud}
    title = "in a UD step, already in factored form (R = 0)"
    show(f"Instructions {title}", exact, lambda step: step.instructions)
    title = "in a UD step at worst, with P to factor"
    show(f"Instructions {title}", with_ud, lambda _, first, __: first.instructions)
    show(f"Stack {title}, bytes", with_ud, lambda _, first, __: first.stack)
    rows = ([form, *map(str, simple_form(form, given))] for form, given in SIMPLE_FORMS.items())
    harness.table("The simple forms", ["", "Instructions", "Flash, bytes"], rows)


if __name__ == "__main__":
    main()
