# cython: cdivision=True
# The quick form of the smoother's backward pass (Bierman's modified Bryson-Frazier). It carries a
# vector r and a matrix M such that the smoothed belief is x + P r and P + P M P. That sum cancels
# when later readings say much more than earlier ones, and backward.pxd then takes over.

from kalmite.kernels.algebra cimport inner, joseph, subtract, vecmat
from kalmite.kernels.target cimport LIMIT, real, splat, stride, where_less


cdef inline void backward_update(int n, const real *h, const real *gain, real y, real s, real *work,
                                 real *r, real *M) noexcept nogil:
    """Carry r and M back past one reading, in place. work holds two rows.

    With L = I - gain h', r = L' r + h y / s and M = L' M L - h h' / s.
    """
    cdef real precision = splat(1.0) / s
    subtract(n, inner(n, gain, r, -y * precision), h, r)
    vecmat(n, n, n, gain, M, work)
    joseph(n, gain, -precision, work, h, work + stride(n), M)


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
