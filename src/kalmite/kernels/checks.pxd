# cython: cdivision=True
# Checks for callers whose matrices nothing has validated, as in C, where the user owns them and
# may write to them between any two steps. For plain rows only: P, U, C and A are n by n, and R is
# m by m.

from kalmite.kernels.target cimport SLACK, known_zero, real


cdef inline bint is_finite(int length, const real *v) noexcept nogil:
    """Whether v holds no NaN and no infinity."""
    cdef int k
    cdef real zero = 0.0
    for k in range(length):
        zero *= v[k]
    return zero == 0.0


cdef inline bint has_negative(int n, const real *C) noexcept nogil:
    """Whether C has a negative variance."""
    cdef int k
    for k in range(n):
        if C[k * n + k] < 0.0:
            return True
    return False


cdef inline bint is_symmetric(int n, const real *C) noexcept nogil:
    """Whether C is finite and symmetric, with no negative variance."""
    cdef int i, j
    cdef real skew
    for i in range(n):
        if C[i * n + i] < 0.0:
            return False
        for j in range(i + 1):
            skew = C[i * n + j] - C[j * n + i]  # not finite unless both are
            if skew != 0.0 and not skew / C[i * n + i] * (skew / C[j * n + j]) <= SLACK * SLACK:
                return False
    return True


cdef inline bint is_accurate(int n, real error_gain, real limit, const real *x,
                             const real *P) noexcept nogil:
    """Whether error_gain < limit, x and P are finite, and no variance is negative."""
    cdef int i, j
    cdef real row
    cdef real everything = -0.0
    for i in range(n):
        row = x[i]
        for j in range(i + 1):
            row += P[i * n + j]
        everything += row
    return error_gain + 0.0 * everything < limit and not has_negative(n, P)


cdef inline bint is_correlated(int m, const real *R) noexcept nogil:
    """Whether R has anything off its diagonal."""
    cdef int i, j
    for i in range(m):
        for j in range(i):
            if R[i * m + j] != 0.0 or R[j * m + i] != 0.0:
                return True
    return False


cdef inline void diagonal(int n, const real *A, real *out) noexcept nogil:
    """out = the diagonal of A."""
    cdef int k
    for k in range(n):
        out[k] = A[k * n + k]


cdef inline int count_nonzeros(int count, int n, const real *A) noexcept nogil:
    """How many entries in `count` rows of n the compiler does not know to be zero."""
    cdef int i, k
    cdef int terms = 0
    for i in range(count):
        for k in range(n):
            terms += not known_zero(A[i * n + k])
    return terms


cdef inline void store_covariance(int n, const real *P, real *lowest, real *U) noexcept nogil:
    """Keep a copy of P: its diagonal in `lowest`, and the rest in the free half of U."""
    cdef int i, j
    for i in range(n):
        lowest[i] = P[i * n + i]
        for j in range(i):
            U[j * n + i] = P[i * n + j]


cdef inline bint matches_stored(int n, const real *P, const real *lowest,
                                const real *U) noexcept nogil:
    """Whether P is still what `store_covariance` saw."""
    cdef int i, j
    for i in range(n):
        if P[i * n + i] != lowest[i]:
            return False
        for j in range(i):
            if P[i * n + j] != U[j * n + i] or P[j * n + i] != U[j * n + i]:
                return False
    return True
