"""Choose the builds of the kernels that this processor can run, once, at import."""

import os
from importlib import import_module

from cpython.pycapsule cimport PyCapsule_GetPointer

cdef extern from "kalmite/_core/cpu.h":
    int kalmite_cpu_width()
    const int KALMITE_WIDEST  # of the builds that the compiler could make

WIDTHS = {"plain": 1, "baseline": 2, "avx2": 4, "avx512": 8}
available = tuple(
    [name for name, width in WIDTHS.items() if width <= min(kalmite_cpu_width(), KALMITE_WIDEST)]
)
chosen = os.environ.get("KALMITE_ISA") or available[len(available) - 1]
if chosen not in available:
    raise ImportError(f"KALMITE_ISA must be one of {available} on this machine, got {chosen!r}")


cdef const Table *load(int widest) except NULL:
    name = [name for name in available if WIDTHS[name] <= min(widest, WIDTHS[chosen])].pop()
    module = import_module(f"kalmite._core.rows_{name}")
    return <const Table *>PyCapsule_GetPointer(module.table, "kalmite.table")


# A vector that is mostly padding costs more than it saves. CMakeLists.txt unrolls to match.
cdef const Table *tiny = load(1)
cdef const Table *small = load(4)
cdef const Table *large = load(8)


cdef const Table *table_for(int n) noexcept nogil:
    return tiny if n <= 2 else small if n <= 4 else large
