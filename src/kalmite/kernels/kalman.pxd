# cython: cdivision=True
# The Kalman filter (Kalman 1960) on plain P, and the alarms that say when that loses digits.
#
# Try, then keep: step a copy of x and P, and keep it only if the sum of `update_error_gain`,
# `growth_alarm` and `overflow_alarm` is less than LIMIT. Otherwise redo it with ud_step.pxd.

from kalmite.kernels.linalg cimport (
    add_squares, axpy, clear, copy, dot, inner, joseph_update, propagate_covariance, scale,
    transform, vecmat,
)
from kalmite.kernels.target cimport (
    GROWTH, LIMIT, MOST_STATES, Pattern, is_present, real, rounded, splat, stride, where_less,
    where_present,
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


cdef inline real update_component(int n, const real *h, real r, real z, real *work, real *x,
                                  real *P, real *s) noexcept nogil:
    """Take in one component z = h . x + noise of variance r, in place. work holds 3 rows.

    The gain is k = P h / s, with s = h' P h + r, and P changes in Joseph form.
    Stores s, and returns y^2 / s for the innovation y = z - h . x.
    """
    cdef real *Ph = work
    cdef real *gain = work + stride(n)
    cdef real y = where_present(z, z - inner(n, h, x, splat(-0.0)), splat(0.0))
    cdef real variance, precision
    vecmat(n, n, n, h, P, Ph)
    variance = inner(n, h, Ph, r)
    precision = where_present(z, splat(1.0) / variance, splat(0.0))
    scale(n, precision, Ph, gain)
    axpy(n, y, gain, x)
    joseph_update(n, h, r, Ph, gain, work + 2 * stride(n), P)
    s[0] = where_present(z, variance, splat(1.0))
    return y * precision * y


cdef inline real update_components(int n, int m, const real *H, const real *r, const real *z,
                                   const real *nominal, real *work, real *x, real *P, real *gains,
                                   real *y, real *s, int *taken) noexcept nogil:
    """Take in z = H (nominal + x) + N(0, diag(r)), in place, and return y' S^-1 y.

    H has m rows, and NaN components of z are missing. `nominal` may be NULL for zeros. For each
    component in turn it stores the variance of the innovation in s (1 if missing), the innovation
    in y (NaN) and the gain as a row of `gains` (zeros). y and `gains` may be NULL. `taken` counts
    the components that are present. work holds 3 rows.
    With padded rows the two triangles of P come out different by rounding: mirror it.
    """
    cdef int i
    cdef const real *h
    cdef real value
    cdef real nis = splat(0.0)
    taken[0] = 0
    for i in range(m):
        h = H + i * stride(n)
        value = z[i]
        s[i] = splat(1.0)
        if is_present(value):
            if nominal:
                value = rounded(value - inner(n, h, nominal, splat(-0.0)))
            if y:
                y[i] = value - inner(n, h, x, splat(-0.0))
            nis += update_component(n, h, r[i], value, work, x, P, s + i)
            taken[0] += 1
            if gains:
                copy(n, work + stride(n), gains + i * stride(n))
        elif gains:
            clear(n, gains + i * stride(n))
        if y and not is_present(value):
            y[i] = value
    return nis


cdef inline real update(int n, int m, const real *H, const real *r, const real *z, real *work,
                        real *x, real *P, real *s) noexcept nogil:
    """`update_components` with nothing else to store."""
    cdef int taken
    return update_components(n, m, H, r, z, NULL, work, x, P, NULL, NULL, s, &taken)


cdef inline void sensitivity(int n, int m, const real *H, const real *r,
                             real *weights) noexcept nogil:
    """weights = the sum of h^2 / r over the rows of H. It is not finite unless every r > 0."""
    cdef int i
    clear(n, weights)
    for i in range(m):
        add_squares(n, splat(1.0) / where_less(splat(0.0), r[i], r[i], splat(0.0)),
                    H + i * stride(n), weights)


cdef inline real update_error_gain(int n, const real *weights, const real *P) noexcept nogil:
    """weights . diag(P): how much an update of this `sensitivity` may magnify the errors in P."""
    return dot(n, weights, P, stride(n) + 1, splat(-0.0))


cdef inline real growth_alarm(int n, const real *lowest, const real *P, const real *P_next,
                              real *lowest_next) noexcept nogil:
    """LIMIT if a variance has grown to GROWTH times its lowest value or is negative, else 0.

    A state that goes unread becomes ever more correlated with the states that drive it, until
    P no longer holds the difference. It stores lowest_next = min(lowest, diag(P), diag(P_next)),
    which may be the same row as `lowest`.
    """
    cdef int i
    cdef real alarm = splat(0.0)
    cdef real before, after, least
    for i in range(n):
        before = P[i * stride(n) + i]
        after = P_next[i * stride(n) + i]
        least = where_less(before, lowest[i], before, lowest[i])
        lowest_next[i] = where_less(after, least, after, least)
        alarm = where_less(splat(GROWTH) * lowest_next[i], after, splat(LIMIT), alarm)
    return alarm


cdef inline real overflow_alarm(int n, const real *x, const real *P) noexcept nogil:
    """NaN unless x and the variances are all finite, else 0."""
    cdef int i
    cdef real everything = splat(-0.0)
    for i in range(n):
        everything += x[i] + P[i * stride(n) + i]
    return everything - everything


# The products of a predict, over only those entries of F that are not zero in every lane.
# Most models are mostly zeros. A term that is skipped would have added nothing. Rows are plain.

cdef enum:
    SMALL = 4  # states. Up to here, all the terms cost less than the loops that would skip some


cdef inline void add_terms(int n, int length, const Pattern *pattern, int i, const real *F,
                           const real *A, real *out) noexcept nogil:
    """out += row i of F A in `length` entries, given only that row of F. A's rows lie n apart."""
    cdef int term, k
    for term in range(pattern.counts[i]):
        k = pattern.columns[i][term]
        axpy(length, F[k], A + k * n, out)


cdef inline void lower_rows(int n, int first, int last, const Pattern *pattern, const real *F,
                            const real *A, const real *Q, real *out) noexcept nogil:
    """Rows `first` to `last` of the symmetric out = F A + Q, and their mirror images."""
    cdef int i, j
    cdef real row[MOST_STATES]
    for i in range(first, last):
        copy(last, Q + i * n, row)
        add_terms(n, last, pattern, i, F + i * n, A, row)
        for j in range(last):
            if j <= i:
                out[i * n + j] = out[j * n + i] = row[j]


cdef inline void sparse_predict(int n, const Pattern *pattern, const real *F, const real *Q,
                                const real *x, const real *P, real *work, real *x_out,
                                real *P_out) noexcept nogil:
    """`predict` of kalman.pxd, for a literal n and an F that has this pattern."""
    cdef int i, j
    cdef real row[MOST_STATES]
    if n <= SMALL or pattern.dense:
        predict(n, F, Q, x, P, work, x_out, P_out)
        return
    for i in range(n):
        clear(1, row)
        add_terms(1, 1, pattern, i, F + i * n, x, row)
        x_out[i] = row[0]
        clear(n, row)
        add_terms(n, n, pattern, i, F + i * n, P, row)
        for j in range(n):
            work[j * n + i] = row[j]
    # In two halves, as only a literal length keeps a row in registers.
    lower_rows(n, 0, n >> 1, pattern, F, work, Q, P_out)
    lower_rows(n, n >> 1, n, pattern, F, work, Q, P_out)
