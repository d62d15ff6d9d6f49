# How the Joseph step carries the rounding errors of x. 08_carry.h says why, and has the externs.
#
# It runs in error-state form: the next x is a nominal state and an error, which are added only at
# the end. The carries start the error, and every correction goes to it. All rows have n entries.

from kalmite.kernels.linalg cimport add_product
from kalmite.kernels.target cimport real

cdef extern from "kalmite.h" nogil:
    real opaque(real v)
    real rounded(real v)
    real carried(real x, real carry)
    real add_change(real base, real change, real *carry)
    bint persists(real f)


cdef inline void load_carries(int n, const real *x, const real *kept, real *out) noexcept nogil:
    """out = the carries that still belong to x."""
    cdef int i
    for i in range(n):
        out[i] = opaque(carried(x[i], kept[i]))  # or F times it is compiled for both cases


cdef inline void split_drift(int n, const real *F, const real *x, real *nominal,
                             real *offset) noexcept nogil:
    """Split F x, which comes in `nominal`, into nominal + offset. F is n by n.

    Where a state persists they are x and (F - I) x. Elsewhere the offset is zero.
    """
    cdef int i, j
    cdef real drift
    for i in range(n):
        offset[i] = -0.0
        if persists(F[i * n + i]):
            drift = -0.0
            for j in range(n):
                drift = add_product(drift, F[i * n + j] - (1.0 if i == j else 0.0), x[j])
            nominal[i] = x[i]
            offset[i] = rounded(drift)  # before the carries join it, for large terms may cancel


cdef inline void add_nominal(int n, real *nominal, real *x) noexcept nogil:
    """x += nominal. The new carries take the place of `nominal`."""
    cdef int i
    for i in range(n):
        x[i] = add_change(nominal[i], x[i], nominal + i)
