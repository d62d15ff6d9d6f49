# cython: cdivision=True
# The smoother's backward pass in adjoint form (Bierman's modified Bryson-Frazier, 1977).
#
# It carries a row r and n rows M such that the smoothed belief is x + P r and P + P M P. M is -N of
# Durbin and Koopman (2012, 4.4). That sum cancels when later measurements say much more than
# earlier ones. _isa/information.pxd then takes over.

from kalmite.kernels.kalman cimport overflow_alarm, predict, sparse_predict
from kalmite.kernels.linalg cimport axpy, copy_rows, inner, joseph_update, mirror, vecmat
from kalmite.kernels.target cimport (
    LIMIT, PADDED, Pattern, is_present, real, splat, stride, where_less, where_present,
)


cdef inline void backward_update(int n, const real *h, const real *gain, real y, real s, real *work,
                                 real *r, real *M) noexcept nogil:
    """Carry r and M back past one component, in place. work holds two rows.

    With L = I - gain h', r = L' r + h y / s and M = L' M L - h h' / s.
    """
    cdef real precision = where_present(y, splat(1.0) / s, splat(0.0))
    axpy(n, -inner(n, gain, r, where_present(y, -y * precision, splat(0.0))), h, r)
    vecmat(n, n, n, gain, M, work)
    joseph_update(n, gain, -precision, work, h, work + stride(n), M)


cdef inline real cancellation_alarm(int n, const real *M, const real *P,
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


cdef inline real adjoint_step(int n, int m, const Pattern *pattern, const real *back,
                              const real *zeros, const real *H, const real *gains, const real *y,
                              const real *s, const real *x_filtered, const real *P_filtered,
                              real *work, real *row_work, real *later, real *earlier, real *x,
                              real *P) noexcept nogil:
    """Go back past a row's update and predict, and smooth the row before it. Returns the alarms.

        earlier r = F' r and earlier M = F' M F, after a `backward_update` for each component
        x = x_filtered + P_filtered r and P = P_filtered + P_filtered M P_filtered

    `later` and `earlier` hold r and then the n rows of M, and `later` is destroyed. `back` is F',
    or NULL if there was no predict. gains, y and s are as `joseph_step` stored them. `zeros` and
    work hold n rows, and row_work 2. Nothing overlaps.
    """
    cdef int i
    cdef real *M = earlier + stride(n)
    for i in range(m - 1, -1, -1):
        if is_present(y[i]):
            backward_update(n, H + i * stride(n), gains + i * stride(n), y[i], s[i], row_work,
                            later, later + stride(n))
    if pattern:
        sparse_predict(n, pattern, back, zeros, later, later + stride(n), work, earlier, M)
    elif back:
        predict(n, back, zeros, later, later + stride(n), work, earlier, M)
    else:
        copy_rows(n, n + 1, later, earlier)
    if PADDED:
        mirror(n, M)
    predict(n, P_filtered, P_filtered, earlier, M, work, x, P)  # P r, and P M P + P
    axpy(n, splat(1.0), x_filtered, x)
    return cancellation_alarm(n, M, P_filtered, P) + overflow_alarm(n, x, P)
