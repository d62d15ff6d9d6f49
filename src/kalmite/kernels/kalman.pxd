# cython: cdivision=True
# The Kalman filter on a plain covariance P, and the alarms that say when that loses digits.
#
# Try, then keep: step a copy of x and P, and keep it only if the sum of `update`'s risk, `growth`
# and `overflow` is less than LIMIT. Otherwise redo the step with factored.pxd.

from kalmite.kernels.algebra cimport (
    add_squares, clear, dot, inner, joseph, propagate_covariance, scale, subtract, transform,
    vecmat,
)
from kalmite.kernels.target cimport (
    GROWTH, LIMIT, any_read, real, splat, stride, where_less, where_read,
)


cdef inline void predict(int n, const real *F, const real *Q, const real *x, const real *P,
                         real *work, real *x_out, real *P_out) noexcept nogil:
    """x_out = F x and P_out = F P F' + Q. work holds n rows; nothing overlaps."""
    transform(n, n, F, x, x_out)
    propagate_covariance(n, F, P, Q, work, P_out)


cdef inline void control(int n, int controls, const real *B, const real *u, real *x) noexcept nogil:
    """x += B u, where B is n by `controls`, with no padding."""
    cdef int i
    for i in range(n):
        x[i] = dot(controls, B + i * controls, u, 1, x[i])


cdef inline real update_one(int n, const real *h, real r, real z, real *work, real *x, real *P,
                            real *s) noexcept nogil:
    """Take in one reading z = h . x + noise of variance r, in place. work holds 3 rows.

    The gain is k = P h / s, with s = h' P h + r, and P changes in Joseph form.
    Stores s, and returns y^2 / s for the innovation y = z - h . x.
    """
    cdef real *Ph = work
    cdef real *gain = work + stride(n)
    cdef real y = where_read(z, z - inner(n, h, x, splat(-0.0)), splat(0.0))
    cdef real variance, precision
    vecmat(n, n, n, h, P, Ph)
    variance = inner(n, h, Ph, r)
    precision = where_read(z, splat(1.0) / variance, splat(0.0))
    scale(n, precision, Ph, gain)
    subtract(n, -y, gain, x)
    joseph(n, h, r, Ph, gain, work + 2 * stride(n), P)
    s[0] = where_read(z, variance, splat(1.0))
    return y * precision * y


cdef inline real update(int n, int m, const real *H, const real *r, const real *z, real *work,
                        real *x, real *P, real *s) noexcept nogil:
    """Take in m independent readings, of which NaN ones are missing. work holds 3 rows.

    Stores the variance of each innovation in s (1 where missing), and returns y' S^-1 y.
    With padded rows the two triangles of P come out different by rounding: mirror it.
    """
    cdef int i
    cdef real nis = splat(0.0)
    for i in range(m):
        s[i] = splat(1.0)
        if any_read(z[i]):
            nis += update_one(n, H + i * stride(n), r[i], z[i], work, x, P, s + i)
    return nis


cdef inline void sensitivity(int n, int m, const real *H, const real *r,
                             real *weights) noexcept nogil:
    """weights = the sum of h^2 / r over the rows of H. It is not finite unless every r > 0."""
    cdef int i
    clear(n, weights)
    for i in range(m):
        add_squares(n, splat(1.0) / where_less(splat(0.0), r[i], r[i], splat(0.0)),
                    H + i * stride(n), weights)


cdef inline real risk(int n, const real *weights, const real *P) noexcept nogil:
    """How much readings of this `sensitivity` may magnify the rounding errors in P."""
    return dot(n, weights, P, stride(n) + 1, splat(-0.0))


cdef inline real growth(int n, const real *low, const real *P, const real *P_next,
                        real *low_next) noexcept nogil:
    """LIMIT if a variance has grown to GROWTH times its lowest value or is negative, else 0.

    A state that goes unread becomes ever more correlated with the states that drive it, until
    P no longer holds the difference. `low` keeps the lowest variances, and may be low_next.
    """
    cdef int i
    cdef real alarm = splat(0.0)
    cdef real before, after, lowest
    for i in range(n):
        before = P[i * stride(n) + i]
        after = P_next[i * stride(n) + i]
        lowest = where_less(before, low[i], before, low[i])
        low_next[i] = where_less(after, lowest, after, lowest)
        alarm = where_less(splat(GROWTH) * low_next[i], after, splat(LIMIT), alarm)
    return alarm


cdef inline real overflow(int n, const real *x, const real *P) noexcept nogil:
    """NaN unless x and the variances are all finite, else 0."""
    cdef int i
    cdef real everything = splat(-0.0)
    for i in range(n):
        everything += x[i] + P[i * stride(n) + i]
    return everything - everything
