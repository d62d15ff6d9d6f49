"""The kernels' tests again, on every other build that this processor can run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from kalmite._core import dispatch

TESTS = Path(__file__).parent
FILES = [
    *(TESTS / f"test_{name}.py" for name in ("cases", "bank", "lanes", "many")),
    *sorted(TESTS.glob("test_*_reference.py")),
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
