"""The guide's Cython example, built against the installed package."""

import sys
from pathlib import Path

import pytest
from pages import ROOT, blocks, run
from problems import CV

import kalmite as km

SETUP = """
from Cython.Build import cythonize
from setuptools import Extension, setup

setup(ext_modules=cythonize([Extension("user", ["user.pyx"], include_dirs=[{folder!r}])]))
"""


def test_a_users_own_cython_can_cimport_the_kernels(tmp_path):
    (example,) = blocks(ROOT / "docs/guide.md", "cython")
    (tmp_path / "user.pyx").write_text(example)
    (tmp_path / "setup.py").write_text(SETUP.format(folder=str(Path(km.__file__).parent.parent)))
    run([sys.executable, "setup.py", "build_ext", "--inplace"], tmp_path)
    found = run(
        [sys.executable, "-c", "import user; print(user.position_after([1, 2, 3]))"], tmp_path
    )
    assert float(found) == pytest.approx(km.filter(CV, [1, 2, 3]).x[-1, 0], rel=1e-14)
