# cython: cdivision=True
# The products of a predict, over only those entries of F that are not zero in every lane.
# Most models are mostly zeros. A term that is skipped would have added nothing. Rows are plain.

from kalmite.kernels.kalman cimport predict
from kalmite.kernels.linalg cimport axpy, clear, copy
from kalmite.kernels.target cimport MOST_STATES, Pattern, real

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
