"""The kernels' tests again, on every other build that this processor can run."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from c_driver import run

from kalmite._isa import dispatch

TESTS = Path(__file__).parents[1]
FILES = [
    path
    for name in ("cases", "bank", "lanes", "many", "*_reference")
    for path in sorted(TESTS.glob(f"*/test_{name}.py"))
]


def python(isa, *arguments):
    environment = os.environ | {"KALMITE_ISA": isa, "KALMITE_EXAMPLES": "25"}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("isa", [isa for isa in dispatch.available if isa != dispatch.chosen])
def test_instruction_set(isa):
    loaded = python(isa, "-c", "import kalmite, sys; print(*sys.modules)").stdout
    assert f"rows_{isa}" in loaded
    done = python(isa, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", *FILES)
    assert done.returncode == 0, done.stdout


def test_an_unknown_instruction_set_is_refused():
    assert "KALMITE_ISA must be one of" in python("mmx", "-c", "import kalmite").stderr


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs qemu")
def test_a_processor_without_xsave_gets_the_baseline():
    code = "from kalmite._isa import dispatch; print(dispatch.chosen)"
    environment = os.environ | {"OPENBLAS_CORETYPE": "Nehalem"}
    environment.pop("KALMITE_ISA", None)
    chosen = run("qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", code, env=environment)
    assert chosen.split() == [b"baseline"]
