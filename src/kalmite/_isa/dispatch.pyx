"""Choose the builds of the kernels that this processor can run, once, at import."""

from cpython.pycapsule cimport PyCapsule_GetPointer

import os
from importlib import import_module


cdef extern from *:
    """
    /* The widest vectors, in doubles, that this processor and its operating system support. */
    #if defined(__x86_64__) && (defined(__GNUC__) || defined(__clang__))
    #include <cpuid.h>

    static int kalmite_cpu_width(void)
    {
        unsigned int a, b, c, d, saved;
        const unsigned int avx_fma = bit_OSXSAVE | bit_AVX | bit_FMA;
        const unsigned int avx512 = bit_AVX512F | bit_AVX512DQ | bit_AVX512VL;
        if (!__get_cpuid(1, &a, &b, &c, &d) || (c & avx_fma) != avx_fma) return 2;
        __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
        if ((saved & 0x06) != 0x06) return 2;
        if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2)) return 2;
        return (saved & 0xe0) == 0xe0 && (b & avx512) == avx512 ? 8 : 4;
    }
    #else
    static int kalmite_cpu_width(void) { return 2; }
    #endif
    """
    int kalmite_cpu_width()
    const int KALMITE_WIDEST  # of the builds that the compiler could make

WIDTHS = {"plain": 1, "baseline": 2, "avx2": 4, "avx512": 8}
available = tuple(
    [name for name, width in WIDTHS.items() if width <= min(kalmite_cpu_width(), KALMITE_WIDEST)]
)
chosen = os.environ.get("KALMITE_ISA") or available[len(available) - 1]
if chosen not in available:
    raise ImportError(f"KALMITE_ISA must be one of {available} on this machine, got {chosen!r}")


cdef void *load_table(str kernels, int widest) except NULL:
    """The table of the widest build of a module that is allowed, and no wider than this."""
    name = [name for name in available if WIDTHS[name] <= min(widest, WIDTHS[chosen])].pop()
    module = import_module(f"kalmite.{kernels}_{name}")
    return PyCapsule_GetPointer(module.table, "kalmite.table")


# A vector that is mostly padding costs more than it saves. CMakeLists.txt unrolls to match.
cdef const Table *tiny = <const Table *>load_table("_isa.rows", 1)
cdef const Table *small = <const Table *>load_table("_isa.rows", 4)
cdef const Table *large = <const Table *>load_table("_isa.rows", 8)


cdef const Table *table_for(int n) noexcept nogil:
    return tiny if n <= 2 else small if n <= 4 else large


cdef const Lanes *widest_lanes = NULL


cdef const Lanes *lanes_for(int n, int m) except NULL:
    """The lanes for filters of this size. Large ones get one lane, which wastes no memory."""
    global widest_lanes
    if widest_lanes == NULL:  # loaded on first use, to keep `import kalmite` cheap
        widest_lanes = <const Lanes *>load_table("_isa.lanes", 8)
    if widest_lanes.kernel_for(n) and m <= 64:
        return widest_lanes
    return <const Lanes *>load_table("_isa.lanes", 1)
