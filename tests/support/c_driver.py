"""Compiling C, and making calls on kalmite.h from Python through tests/c/driver.c."""

import enum
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import kalmite as km

WARNINGS = "-pedantic -Wall -Wextra -Wshadow -Wconversion -Wdouble-promotion -Werror".split()  # noqa: SIM905
SANITISERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
BUILDS = {
    "optimised": ["gcc", "-O2"],
    "sanitised": ["gcc", "-O0", *SANITISERS],
    "sanitised vectors": ["gcc", "-O1", *SANITISERS],
    "native": ["gcc", "-O2", "-march=native", "-ffp-contract=fast"],
    "fast-math": ["gcc", "-O3", "-ffast-math", "-fno-finite-math-only"],
    "clang": ["clang", "-O2"],
}
DTYPES = {"float": np.float32, "double": np.float64}
VERBS = "set_x set_P predict update step one gated one_gated predict_extended update_extended"
Status = enum.IntEnum(
    "Status",
    "OK BAD_READING BAD_INPUT BAD_MODEL BAD_STATE CONTRADICTION OVERFLOW REJECTED",
    start=0,
)


def require(tool):
    """Skip without a tool, except in CI, which must have them all."""
    if not shutil.which(tool):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{tool} is not installed")


def run(*command, **options):
    """The output of a command that must succeed."""
    require(str(command[0]))
    done = subprocess.run(command, capture_output=True, **options)
    assert done.returncode == 0, (done.stdout[-2000:] + done.stderr).decode(errors="replace")
    return done.stdout


@functools.cache
def workshop():
    return tempfile.TemporaryDirectory()


@functools.cache
def driver(build, real, n, m):
    program = Path(workshop().name, f"{build}_{real}_{n}_{m}")
    sizes = [f"-DREAL={real}", f"-DSTATES={n}", f"-DCOMPONENTS={m}"]
    source = Path(__file__).parent / "c" / "driver.c"
    run(
        *BUILDS[build], "-std=c99", *WARNINGS, *sizes, "-I", km.get_include(), source, "-o", program
    )
    return program


def rounded(model, real):
    """The model that C sees."""
    fields = {name: getattr(model, name) for name in ("F", "H", "Q", "R", "B", "x0", "P0")}
    return km.Model(**{k: v.astype(DTYPES[real]) for k, v in fields.items() if v is not None})


class Answers(NamedTuple):
    """One entry for each call."""

    status: np.ndarray
    unchanged: np.ndarray
    factored: np.ndarray
    distance: np.ndarray
    rejections: np.ndarray
    x: np.ndarray
    P: np.ndarray


def answers(model, calls, real="double", build="optimised"):
    """Start a filter from x0 and P0, and make each (verb, arguments) call.

    Arguments hold for their call only: the model's matrices, z, u, hx, P, v (which is x or f(x)),
    which of four gates to use, its limit and patience, and how many times to repeat the call.
    """
    m, n = model.H.shape
    B = np.zeros((n, 2)) if model.B is None else model.B
    defaults = {"repeat": 1, "limit": 0, "patience": 0, "gate": 0}
    defaults |= {"F": model.F, "H": model.H, "Q": model.Q, "R": model.R}
    defaults |= {"B": B, "z": np.zeros(m), "u": np.zeros(2), "v": model.x0, "hx": np.zeros(m)}
    defaults |= {"P": model.P0}
    numbers = []
    for verb, arguments in [("set_x", {}), ("set_P", {}), *calls]:
        numbers.append([VERBS.split().index(verb)])
        for name, value in (defaults | arguments).items():
            numbers.append(np.broadcast_to(value, np.shape(defaults[name])).ravel())
    output = run(driver(build, real, n, m), input=np.concatenate(numbers, dtype=float).tobytes())
    rows = np.frombuffer(output).reshape(2 + len(calls), -1)[2:]
    return Answers(*rows.T[:5], rows[:, 5 : 5 + n], rows[:, 5 + n :].reshape(-1, n, n))


def steps(z, u=None, separate=False):
    """The calls that filter a series."""
    calls = []
    for row, measurement in enumerate(z):
        inputs = {"z": measurement} | ({} if u is None else {"u": u[row]})
        calls += [("predict", inputs), ("update", inputs)] if separate else [("step", inputs)]
    return calls
