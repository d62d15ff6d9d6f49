# cython: cdivision=True
# The order of the UD step, on the factors of P (Thornton 1976, Bierman 1977). Python and kalmite.h
# both run this. The equations and the shapes are those of joseph_step.pxd. Not for lanes.

from libc.string cimport memcpy

from kalmite.kernels.checks cimport is_finite
from kalmite.kernels.diffuse cimport sees_any
from kalmite.kernels.exact cimport is_faint, note_peaks, note_scales, ud_update, was_pinned
from kalmite.kernels.linalg cimport add_squares, axpy, clear, copy, copy_rows, inner, transform
from kalmite.kernels.target cimport is_present, real, stride
from kalmite.kernels.ud cimport can_leave, pivoted_ldl, predict_factors, ud_to_covariance

cdef enum:
    UD_PLAIN  # done, and plain P will do from here on
    UD_FACTORED  # done, and the factors must be kept
    UD_STOPPED  # at a component that needs the augmented form
    UD_INFINITE_Z
    UD_CONTRADICTION
    UD_OVERFLOW


cdef struct Start:  # what tells the components that factors cannot take
    int unknown  # how many directions nothing is known about, which are the rows of A
    real *A
    const real *E
    const real *Q  # or NULL
    real widest  # the most that the variance of a component's terms may be, over its noise


cdef inline void ud_predict(int n, const real *F, const real *Q, int rank, const real *Q_rows,
                            const real *Q_weights, const real *offset, const real *nominal,
                            real *work, real *x, real *P, real *U, real *D, real *peak,
                            real *highest) noexcept nogil:
    """x = F x + offset and U' D U = F U' D U F' + Q, in place, with the scales of their errors.

    Unless `rank` is negative, Q_rows and Q_weights hold the `pivoted_ldl` of Q, and Q may be NULL.
    So may `offset` and `nominal`. P is scratch, and work holds 3 n + 5 rows.
    """
    cdef real *G = work
    cdef real *w = G + 2 * n * stride(n)
    cdef real *spare = w + 2 * stride(n)
    cdef int k
    if rank < 0:
        rank = pivoted_ldl(n, Q, spare, G, w)
    else:
        memcpy(G, Q_rows, rank * stride(n) * sizeof(real))
        copy(n, Q_weights, w)
    clear(2 * stride(n), spare)
    for k in range(n - 1, -1, -1):  # no earlier row of U reaches state k
        if D[k] != 0.0:
            add_squares(k + 1, D[k], U + k * stride(n), spare + stride(n))
        P[k * stride(n) + k] = spare[stride(n) + k]
    for k in range(0 if Q else rank):
        add_squares(n, w[k], G + k * stride(n), spare)
    note_scales(n, F, Q if Q else spare, stride(n) + 1 if Q else 1, nominal if nominal else x, P,
                spare + stride(n), peak, highest)
    predict_factors(n, F, rank, G, w, U, D, spare, U, D)
    transform(n, n, F, x, work)
    if offset:
        axpy(n, 1.0, offset, work)
    copy(n, work, x)


cdef inline real ud_correct(int n, const real *h, real r, real z, bint exact, real *work, real *x,
                            real *U, real *D, real *peak, real *highest, real *gain,
                            real *s) noexcept nogil:
    """x += k (z - h . x) and U' D U -= k s k' for one component, by `ud_update`.

    kalmite.h replaces this and `ud_predict`, to carry their rounding errors.
    """
    return ud_update(n, h, r, z, exact, work, x, U, D, peak, highest, gain, s)


cdef inline bint is_wide(int n, const Start *start, const real *h, real r, const real *U,
                         const real *D, const real *peak, const real *highest) noexcept nogil:
    """Whether the terms of h . x are too wide beside the component's own noise and that of Q.

    They are taken at their highest, since that is the scale of the factors' rounding errors,
    unless those errors are all that is left of them.
    """
    cdef int j
    cdef real terms = 0.0
    for j in range(n):
        terms += h[j] * highest[j] * h[j]
    for j in range(n if start.Q else 0):
        if not terms > start.widest * r:
            return False
        r += h[j] * start.Q[j * stride(n) + j] * h[j]
    return terms > start.widest * r > 0.0 and not is_faint(n, h, r, U, D, peak, highest)


cdef inline int ud_conclude(int n, int m, const real *r, const real *z, const real *s,
                            const real *weights, const real *nominal, real *work, const real *x,
                            real *P, const real *U, const real *D,
                            const real *highest) noexcept nogil:
    """P = U' D U, and whether it can stand for its factors. work holds one row."""
    cdef int i
    ud_to_covariance(n, U, D, work, P)
    for i in range(n):
        if not (is_finite(1, x + i) and is_finite(1, P + i * stride(n) + i)):
            return UD_OVERFLOW
    if was_pinned(n, nominal if nominal else x, P, highest):
        return UD_FACTORED
    return UD_PLAIN if can_leave(n, m, weights, r, z, s, P, D) else UD_FACTORED


cdef inline int ud_step(int n, int m, const Start *start, const real *F, const real *Q, int rank,
                        const real *Q_rows, const real *Q_weights, const real *offset,
                        const real *H, const real *r, const real *z, const real *weights,
                        const real *nominal, bint hindsight, real *work, real *prior, real *x,
                        real *P, real *U, real *D, real *peak, real *highest, real *gains, real *y,
                        real *s, int *reached, int *scored, real *nis) noexcept nogil:
    """A step on the factors of P = U' diag(D) U, in place. Returns one of the UD_ outcomes.

    Here z is already measured from `nominal`, which only sets the scale of rounding errors. In
    `hindsight` the components stand for later exact ones, and cannot contradict the belief.
    Unless `prior` is NULL, it gets the predicted x, and after n more rows `highest`, U, D and peak,
    which must lie in that order. `reached` is the component at which it stopped. `scored` and nis
    are added to. The rest is as for `joseph_step` and `ud_predict`.
    """
    cdef int i
    cdef const real *h
    cdef real *gain = work
    cdef real *rest = work + stride(n)
    cdef real variance, part
    cdef bint exact
    if F:
        ud_predict(n, F, Q, rank, Q_rows, Q_weights, offset, nominal, work, x, P, U, D, peak,
                   highest)
    if prior:
        copy(n, x, prior)
        copy_rows(n, n + 3, highest, prior + (n + 1) * stride(n))
    for i in range(m):
        h = H + i * stride(n)
        reached[0] = i
        variance = 0.0
        if gains:
            gain = gains + i * stride(n)
            clear(n, gain)
        if y:
            y[i] = -inner(n, h, x, -z[i])
        if is_present(z[i]):
            if not is_finite(1, z + i):
                return UD_INFINITE_Z
            if start:
                if (sees_any(n, start.unknown, h, start.E, rest, start.A)
                        or is_wide(n, start, h, r[i], U, D, peak, highest)):
                    return UD_STOPPED
            exact = r[i] == 0.0 or hindsight
            if exact and nominal:
                note_peaks(n, nominal, peak)
            part = ud_correct(n, h, r[i], z[i], exact, rest, x, U, D, peak, highest, gain,
                              &variance)
            if part < 0.0 and not hindsight:
                return UD_CONTRADICTION
            nis[0] += part
            scored[0] += variance != 0.0
            if not is_finite(1, &variance):
                return UD_OVERFLOW
        s[i] = variance if variance != 0.0 else 1.0
    return ud_conclude(n, m, r, z, s, weights, nominal, work, x, P, U, D, highest)
