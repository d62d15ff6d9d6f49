# How the quick path carries the rounding errors of x. 08_carry.h says why, and has the externs.
#
# The filter is linear. So the state is cut into x, which moves by itself, and the carries, which
# alone go through the step, on readings that are measured from x.

from kalmite.kernels.algebra cimport add_product, dot
from kalmite.kernels.target cimport any_read, real

cdef extern from "kalmite.h" nogil:
    real rounded(real v)
    real carried(real x, real carry)
    real add_change(real base, real change, real *carry)
    bint persists(real f)


cdef inline void cut_state(int n, const real *F, const real *x, const real *carries,
                           real *parts) noexcept nogil:
    """Store three rows: the carries, then F x as a base and a drift from it. F may be NULL."""
    cdef int i, j
    cdef real *base = parts + n
    cdef real *drift = base + n
    for i in range(n):
        parts[i] = carried(x[i], carries[i])
        base[i] = x[i]
        drift[i] = -0.0
        if F and persists(F[i * n + i]):
            for j in range(n):
                drift[i] = add_product(drift[i], F[i * n + j] - (1.0 if i == j else 0.0), x[j])
        elif F:
            base[i] = dot(n, F + i * n, x, 1, -0.0)


cdef inline bint shift_readings(int n, int m, const real *H, const real *z, const real *parts,
                                real *out) noexcept nogil:
    """out = z - H base - H drift. Returns false if an overflow would pass for a gap there."""
    cdef int i
    cdef real from_base
    for i in range(m):
        from_base = rounded(z[i] - dot(n, H + i * n, parts + n, 1, -0.0))
        out[i] = from_base - dot(n, H + i * n, parts + 2 * n, 1, -0.0)
        if not any_read(out[i]) and any_read(z[i]):
            return False
    return True


cdef inline void join_state(int n, real *parts, real *x) noexcept nogil:
    """Add the base and the drift to x, and store the new carries in place of the old."""
    cdef int i
    for i in range(n):
        x[i] = add_change(parts[n + i], parts[2 * n + i] + x[i], parts + i)
