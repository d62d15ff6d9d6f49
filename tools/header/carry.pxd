# How the quick path carries the rounding errors of x. 08_carry.h says why, and has the externs.
#
# The next x is held as a base and a change, which are added only at the end. The carries start
# the change, and every correction goes to it.

from kalmite.kernels.linalg cimport add_product, inner
from kalmite.kernels.kalman cimport update_component
from kalmite.kernels.target cimport is_present, real, stride

cdef extern from "kalmite.h" nogil:
    real rounded(real v)
    real carried(real x, real carry)
    real add_change(real base, real change, real *carry)
    bint persists(real f)


cdef inline void load_carries(int n, const real *x, const real *kept, real *out) noexcept nogil:
    """out = the carries that still belong to x."""
    cdef int i
    for i in range(n):
        out[i] = carried(x[i], kept[i])


cdef inline void shift_base(int n, const real *F, const real *x, const real *carries, real *base,
                            real *change) noexcept nogil:
    """Where a state persists, make x its base in place of F x, and (F - I) x part of its change."""
    cdef int i, j
    cdef real drift
    for i in range(n):
        if persists(F[i * n + i]):
            drift = -0.0
            for j in range(n):
                drift = add_product(drift, F[i * n + j] - (1.0 if i == j else 0.0), x[j])
            base[i] = x[i]
            change[i] = rounded(drift) + carries[i]  # last, for large terms may cancel


cdef inline bint update_from(int n, int m, const real *H, const real *r, const real *z,
                             const real *base, real *work, real *x, real *P,
                             real *nis) noexcept nogil:
    """Take in m readings of base + x, where base may be NULL, and add y' S^-1 y to nis.

    Returns whether none was missing. work holds 3 rows.
    """
    cdef int i
    cdef bint complete = True
    cdef real shifted, s
    cdef const real *h
    for i in range(m):
        if is_present(z[i]):
            h = H + i * stride(n)
            shifted = rounded(z[i] - inner(n, h, base, -0.0)) if base else z[i]
            nis[0] += update_component(n, h, r[i], shifted, work, x, P, &s)
        else:
            complete = False
    return complete


cdef inline void add_base(int n, real *base, real *x) noexcept nogil:
    """x += base. The new carries take the place of the base."""
    cdef int i
    for i in range(n):
        x[i] = add_change(base[i], x[i], base + i)
