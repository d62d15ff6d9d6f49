"""A step of kalmite.h and of an export on this machine, beside fixed-size Eigen.

    python bench/header.py [compiler flags, by default -O2]

Eigen gets the short form of the update and makes no checks. 5% of the measurements are missing.
"""

import ctypes
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import harness
import numpy as np
import programs

import kalmite as km

JOBS = [("CV", 4, 2), ("CV", 8, 4), ("CA", 9, 3)]
JOBS += [("dense", 4, 2), ("dense", 6, 3), ("dense", 9, 3), ("dense", 15, 6)]
WRITERS = {"Eigen": programs.eigen, "kalmite.h": programs.header, "export_c": programs.export}
TYPES = {"float": ctypes.c_float, "double": ctypes.c_double}
STEPS = 1000

# The volatile pointer makes each step a real call, so that no state stays in registers.
LOOP = """
{linkage} void run(const {real} *z)
{{
    int (*volatile call)(const {real} *) = step;
    for (int i = 0; i < {steps}; i++) call(z + i * {m});
}}
"""


def build(folder, flags, real, job, name):
    compiler, suffix, linkage = (
        ("g++", "cpp", 'extern "C"') if name == "Eigen" else ("gcc", "c", "")
    )
    source = Path(folder, f"{name}_{real}_{'_'.join(map(str, job))}.{suffix}")
    loop = LOOP.format(linkage=linkage, real=real, steps=STEPS, m=job[2])
    source.write_text(WRITERS[name](harness.model(*job), real) + loop)
    includes = [f"-I{km.get_include()}", programs.EIGEN]
    command = [compiler, *flags, *includes, "-shared", "-fPIC", "-Wl,-Bsymbolic", source]
    subprocess.run([*command, "-o", f"{source}.so"], check=True)
    return ctypes.CDLL(f"{source}.so")


def row(real, job, libraries):
    model = harness.model(*job)
    z = harness.readings(model, STEPS).astype(TYPES[real])
    want, runs = km.filter(model, z).x[-1], {}
    for name, library in zip(WRITERS, libraries, strict=True):
        runs[name] = partial(library.run, ctypes.c_void_p(z.ctypes.data))
        library.setup()
        runs[name]()
        library.state.restype = ctypes.POINTER(TYPES[real])
        np.testing.assert_allclose(library.state()[: job[1]], want, atol=1e-4 * np.abs(want).max())
    eigen, header, export = (1e9 * best / STEPS for best in harness.seconds(runs, 0.03).values())
    return ["{} {},{}".format(*job), eigen, header, eigen / header, export, eigen / export]


def main():
    flags = sys.argv[1:] or ["-O2"]
    columns = ["", "Eigen", "kalmite.h", "speed-up", "export_c", "speed-up"]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        for real in TYPES:
            built = [list(pool.map(partial(build, folder, flags, real, j), WRITERS)) for j in JOBS]
            rows = (row(real, job, libraries) for job, libraries in zip(JOBS, built, strict=True))
            harness.table(f"Nanoseconds a step, {real}, {' '.join(flags)}", columns, rows)


if __name__ == "__main__":
    main()
