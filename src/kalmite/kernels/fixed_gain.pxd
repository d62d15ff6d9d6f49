# cython: cdivision=True
# The filters that need no covariance matrix: one state, or a gain that never changes.
#
# A missing component is NaN and corrects nothing. An infinite one leaves x infinite or NaN for
# good, so one look at x, however much later, finds it. With no n, a pointer is to one number.

from kalmite.kernels.linalg cimport axpy, inner
from kalmite.kernels.target cimport (
    AGREEMENT, is_present, magnitude, real, splat, stride, where_less, where_present,
)


cdef inline real innovation(real z, real expected) noexcept nogil:
    """z - expected, or zero if z is missing."""
    return where_present(z, z - expected, splat(0.0)) if is_present(z) else splat(0.0)


cdef inline real blend(real gain, real h, real x, real z) noexcept nogil:
    """x + gain (z - h x). Where gain h is 1, z passes through, whatever the size of x."""
    cdef real share = where_less(splat(0.0), magnitude(splat(1.0) - gain * h), splat(1.0),
                                 splat(0.0))
    cdef real kept = where_present(z, share, splat(1.0)) * x if is_present(z) else x
    return kept + gain * innovation(z, h * kept)


cdef inline void scalar_predict(real f, real q, real offset, real *x, real *P) noexcept nogil:
    """x = f x + offset and P = f P f + q, in place."""
    x[0] = f * x[0] + offset
    P[0] = f * f * P[0] + q


cdef inline real scalar_update(real h, real r, real z, real *x, real *P, real *gain) noexcept nogil:
    """Take in z = h x + noise of variance r, in place. Stores the gain, and returns s = h P h + r.

    P r / s equals (1 - gain h) P, but has no difference to lose digits in. If s is zero or has
    overflowed, x comes out NaN.
    """
    cdef real s = h * h * P[0] + r
    gain[0] = splat(0.0)
    if is_present(z):
        gain[0] = where_present(z, P[0] * h / s + splat(0.0) * s, splat(0.0))
        P[0] = where_present(z, P[0] * (r / s), P[0])
        x[0] = blend(gain[0], h, x[0], z)
    return s


cdef inline bint denies(double z, double expected) noexcept nogil:
    """Whether an exact measurement differs from what is known exactly, where s is zero."""
    cdef double excess = z - expected if z > expected else expected - z
    return excess > AGREEMENT * (z if z > 0.0 else -z)


cdef inline void kinematic_predict(int n, real dt, real *x) noexcept nogil:
    """x = F x over dt, in place, for a position, a velocity and, if n is 3, an acceleration."""
    x[0] += dt * x[1]
    if n == 3:
        x[0] += splat(0.5) * dt * dt * x[2]
        x[1] += dt * x[2]


cdef inline void gain_update(int n, const real *gain, real y, real *x) noexcept nogil:
    """x += gain y. A tracker's gain is alpha, beta / dt and gamma / dt^2."""
    cdef int i
    for i in range(n):
        x[i] += gain[i] * y


cdef inline void constant_update(int n, int m, const real *H, const real *gains, const real *z,
                                 const real *prior, real *x) noexcept nogil:
    """x += K (z - H prior), where `gains` holds the m columns of K as rows. Nothing overlaps."""
    cdef int i
    for i in range(m):
        if is_present(z[i]):
            axpy(n, innovation(z[i], inner(n, H + i * stride(n), prior, splat(-0.0))),
                 gains + i * stride(n), x)
