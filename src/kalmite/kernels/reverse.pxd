# cython: cdivision=True
# The quick form of the smoother's backward pass (see backward.pxd), which lanes can run too.

from kalmite.kernels.algebra cimport inner, mix_rows, subtract, subtract_outer
from kalmite.kernels.target cimport LIMIT, real, splat, stride, where_less


cdef inline void unread(int n, const real *h, const real *gain, real y, real s, real *work, real *r,
                        real *M) noexcept nogil:
    """Carry r and M back past one reading, in place. work holds one row.

    With L = I - gain h', r = L' r + h y / s and M = L' M L - h h' / s.
    """
    cdef int i
    cdef real precision = splat(1.0) / s
    subtract(n, inner(n, gain, r, -y * precision), h, r)
    mix_rows(n, n, n, gain, M, work)
    for i in range(n):
        subtract(n, work[i], h, M + i * stride(n))
    mix_rows(n, n, n, gain, M, work)
    subtract(n, -precision, h, work)
    subtract_outer(n, h, work, M)


cdef inline real cancellation(int n, const real *M, const real *P,
                              const real *P_smoothed) noexcept nogil:
    """LIMIT if P + P M P has magnified its rounding errors by more than 1e4, else 0."""
    cdef int i
    cdef real alarm = splat(0.0)
    cdef real factor = splat(1.0)
    for i in range(n):
        factor -= M[i * stride(n) + i] * P[i * stride(n) + i]
    for i in range(n):
        alarm = where_less(splat(1e4) * P_smoothed[i * stride(n) + i],
                           factor * P[i * stride(n) + i], splat(LIMIT), alarm)
    return alarm
