# cython: cdivision=True
# The parts of the UD step (Bierman 1977), on the factors of P = U' diag(D) U, which keep the digits
# that P itself cannot hold. U is lower triangular with ones on its diagonal. With plain rows
# nothing above that diagonal is touched; with padded rows it must be zero. Not for lanes.

from kalmite.kernels.kalman cimport update_error_gain
from kalmite.kernels.linalg cimport (
    axpy, cancel, clear, copy, copy_rows, divide, mirror, project, scale, transform, vecmat,
)
from kalmite.kernels.target cimport (
    GROWTH, LEFTOVER, LIMIT, PADDED, ROUNDING, SLACK, TINY, is_present, magnitude, real, stride,
)


cdef inline void mix_column(int n, int count, int j, const real *A, const real *w, real *work,
                            real *out) noexcept nogil:
    """out = row j of A' diag(w) A, up to its diagonal. work holds a number for each row of A."""
    cdef int k
    if PADDED:
        for k in range(count):
            work[k] = w[k] * A[k * stride(n) + j]
        vecmat(n, count, j + 1, work, A, out)
    else:
        clear(j + 1, out)
        for k in range(count):
            if w[k] * A[k * n + j] != 0.0:
                axpy(j + 1, w[k] * A[k * n + j], A + k * n, out)


cdef inline int pivoted_ldl(int n, const real *C, real *work, real *G, real *w) noexcept nogil:
    """Write a covariance as C = G' diag(w) G, by Cholesky's method with relative pivoting.

    Returns the number of rows of G, which may be C. work holds n + 1 rows, for `was_semidefinite`.
    """
    cdef int i, pivot
    cdef int rank = 0
    cdef real best
    cdef real *rest = work
    cdef real *unit = work + n * stride(n)
    cdef real *g
    copy_rows(n, n, C, rest)
    for i in range(n):
        unit[i] = 1.0 / (C[i * stride(n) + i] if C[i * stride(n) + i] > TINY else TINY)
    while rank < n:
        pivot = -1
        best = LEFTOVER
        for i in range(n):
            if rest[i * stride(n) + i] * unit[i] > best:
                best = rest[i * stride(n) + i] * unit[i]
                pivot = i
        if pivot < 0:
            break
        g = G + rank * stride(n)
        w[rank] = rest[pivot * stride(n) + pivot]
        divide(n, rest + pivot * stride(n), w[rank], g)
        for i in range(n):  # to explain more variance than is left, the entry must be noise
            if (w[rank] * g[i] * g[i] - rest[i * stride(n) + i]) * unit[i] > SLACK:
                g[i] = 0.0
        for i in range(n):
            if PADDED or g[i] != 0.0:
                axpy(n, -w[rank] * g[i], g, rest + i * stride(n))
        rank += 1
    return rank


cdef inline bint was_semidefinite(int n, const real *work) noexcept nogil:
    """Whether the `pivoted_ldl` that used this work left nothing but noise unexplained."""
    cdef int i, j
    cdef const real *unit = work + n * stride(n)
    cdef real down, across
    for i in range(n):
        for j in range(i + 1):
            down = work[i * stride(n) + j] * unit[i]
            across = work[i * stride(n) + j] * unit[j]
            # A compiler that may regroup products would otherwise reach 0 times infinity.
            if down != 0.0 and not down * across <= SLACK * SLACK:
                return False
    return True


cdef inline real take_column(int n, int count, int j, real *A, const real *w, real least,
                             real tolerance, real *work, real *u) noexcept nogil:
    """One stage of `triangularize`: store row j of U, and return D[j], or zero if under `least`."""
    cdef int k
    cdef real variance
    mix_column(n, count, j, A, w, work, u)
    variance = u[j]
    if variance < least:
        variance = 0.0
        clear(j + 1, u)
        u[j] = 1.0
    else:
        divide(j + 1, u, variance, u)
    for k in range(count if j > 0 else 0):
        if A[k * stride(n) + j] != 0.0:
            cancel(j + 1, A[k * stride(n) + j], u, tolerance, A + k * stride(n))
    return variance


cdef inline void triangularize(int n, int count, real *A, const real *w, real tolerance,
                               real *work, real *U, real *D) noexcept nogil:
    """Factor A' diag(w) A by weighted Gram-Schmidt (Thornton 1976), destroying A's `count` rows.

    work holds `count` numbers.
    """
    cdef int j
    for j in range(n - 1, -1, -1):
        D[j] = take_column(n, count, j, A, w, TINY, tolerance, work, U + j * stride(n))


cdef inline bint factor(int n, const real *P, real *work, real *U, real *D) noexcept nogil:
    """U' diag(D) U = P. Returns whether P was positive semidefinite. work holds 2 n + 2 rows."""
    cdef real *w = work + n * stride(n)
    cdef int rank = pivoted_ldl(n, P, w + stride(n), work, w)
    cdef bint valid = was_semidefinite(n, w + stride(n))
    triangularize(n, rank, work, w, ROUNDING, w + stride(n), U, D)
    return valid


cdef inline void predict_factors(int n, const real *F, int rank, real *G, real *w, const real *U,
                                 const real *D, real *work, real *U_out,
                                 real *D_out) noexcept nogil:
    """Factor F P F' + Q. U_out and D_out may be U and D. work holds 2 n numbers.

    G and w come from `pivoted_ldl` of Q. They have room for n more rows, and are destroyed.
    """
    cdef int k
    for k in range(n):
        if D[k] != 0.0:
            transform(n, k + 1, F, U + k * stride(n), G + rank * stride(n))
            w[rank] = D[k]
            rank += 1
    triangularize(n, rank, G, w, ROUNDING, work, U_out, D_out)


cdef inline real update_factors(int n, int count, int first, const real *h, real r, real tolerance,
                                real *work, real *U, real *D, real *gain) noexcept nogil:
    """Narrow the factors by one component, h . x with variance r (Bierman 1977), in place.

    That is P -= P h h' P / s. U has `count` rows, of which row j is zero past `first` + j entries.
    Stores the gain P h / s and returns s = h' P h + r. work holds one row.
    """
    cdef int j, length
    cdef real f, before, error
    cdef real s = r
    cdef real *u
    clear(n, gain)
    for j in range(count):
        length = first + j if first + j < n else n
        u = U + j * stride(n)
        f = project(length, h, u, tolerance) if D[j] != 0.0 else 0.0
        if not D[j] * f * f < TINY:
            before = s
            s += D[j] * f * f
            copy(length, u, work)
            if before * (1.0 / TINY) > magnitude(f):  # TINY f would be subnormal, and slow
                cancel(length, f / before, gain, tolerance, u)
            elif before > 0.0:  # f / before would overflow
                divide(length, gain, before, gain)
                cancel(length, f, gain, tolerance, u)
                scale(length, before, gain, gain)
            if r > 0.0 and before > GROWTH * r:  # as Joseph's form does, put back what cancelled
                error = project(length, h, u, tolerance) - f * (r / before)
                axpy(length, -error / (before - r), gain, u)
            cancel(length, -D[j] * f, work, tolerance, gain)
            D[j] *= before / s
    if s > 0.0:
        divide(n, gain, s, gain)
    return s


cdef inline void ud_to_covariance(int n, const real *U, const real *D, real *work,
                                  real *P) noexcept nogil:
    """P = U' diag(D) U. work holds one row."""
    cdef int i
    for i in range(n):
        mix_column(n, n - i, i, U + i * stride(n), D + i, work, P + i * stride(n))
    mirror(n, P)


cdef inline real factor_error_gain(int n, int m, const real *r, const real *z, const real *s,
                                   const real *P, const real *D) noexcept nogil:
    """How many times its rounding errors plain P would feel, after a step with this measurement.

    That is the sum of s / r and of diag(P) / D. P must hold the smallest of its factors with digits
    to spare, the more so in a gap.
    """
    cdef int i
    cdef real error_gain = 0.0
    cdef real margin = GROWTH
    for i in range(m):
        if is_present(z[i]):
            error_gain += s[i] / r[i]
            margin = 1.0
    for i in range(n):
        if P[i * stride(n) + i] > 0.0:
            error_gain += margin * P[i * stride(n) + i] / D[i]
    return error_gain


cdef inline bint can_leave(int n, int m, const real *weights, const real *r, const real *z,
                           const real *s, const real *P, const real *D) noexcept nogil:
    """Whether plain P will do from here on, after a UD step with this measurement.

    The `factor_error_gain` and the `update_error_gain` of a repeat must sum to less than LIMIT.
    """
    cdef real error_gain = update_error_gain(n, weights, P) if m > 0 else 0.0
    return error_gain < LIMIT and error_gain + factor_error_gain(n, m, r, z, s, P, D) < LIMIT
