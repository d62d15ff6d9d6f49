# cython: cdivision=True
# Directions of the state about which nothing is known: the covariance is P + c A' diag(E) A as c
# grows without bound (Ansley and Kohn 1985). A has `count` rows of n, and E `count` numbers. Both
# change in place. Not in the C header.

from libc.math cimport INFINITY, log

from kalmite.kernels.least_squares cimport FAINT, HEAD, SEEN, WEIGHT, equation_length, reveal_rank
from kalmite.kernels.linalg cimport clear, difference, inner, transform
from kalmite.kernels.target cimport GROWTH, PADDED, ROUNDING, magnitude, real, stride

cdef extern from *:
    # E stays between this and its reciprocal, however long F shrinks or stretches a direction.
    const double LARGEST_E "1e150"
    # Past this, F has stretched a direction so far that x and P must be cleared along it.
    const double STRETCHED "1e8"
    # Under this it has faded.
    const double FADED "1e-4"
    # An h that sees more of a direction than this, beside the terms, sees more than its error.
    const double DRIFT "1e-9"


cdef inline real beyond_noise(real entry, real size) noexcept nogil:
    """entry, or zero if it is under SEEN of the root of `size`."""
    return entry if entry * entry > SEEN * SEEN * size else 0.0


cdef inline real *echelon_row(int n, real *work, int k) noexcept nogil:
    """Before these come the pivots' columns, and two rows of scratch."""
    return work + 3 * stride(n) + k * equation_length(n)


cdef inline void transform_sizes(int n, const real *F, const real *a, real *out) noexcept nogil:
    """out = the sum of the squared terms in each entry of F a."""
    cdef int i, k
    cdef real term
    for i in range(n):
        out[i] = 0.0
    for k in range(n):
        for i in range(n if a[k] != 0.0 else 0):
            term = a[k] * (F[k * stride(n) + i] if PADDED else F[i * n + k])
            out[i] += term * term


cdef inline void predict_directions(int n, int count, const real *F, real *work,
                                    real *X) noexcept nogil:
    """Each of the `count` rows of X = F times itself. work holds two rows.

    F may move what was read exactly into a state of its own, where noise would look unknown.
    """
    cdef int i, k
    cdef real *row
    cdef real *sizes = work + stride(n)
    for k in range(count):
        row = X + k * stride(n)
        transform(n, n, F, row, work)
        transform_sizes(n, F, row, sizes)
        for i in range(n):
            row[i] = 0.0 if work[i] * work[i] < FAINT * FAINT * sizes[i] < INFINITY else work[i]


cdef inline void balance(int n, int count, const real *equations, real *work,
                         real *scales) noexcept nogil:
    """Sum the columns' sizes again, now that each row can be brought to the scale of the others."""
    cdef int i, k
    cdef const real *sizes
    cdef real most
    for i in range(n):
        work[i], scales[i] = scales[i], 0.0
    for k in range(count):
        sizes, most = equations + k * equation_length(n) + HEAD + n, 0.0
        for i in range(n):
            most = max(most, sizes[i] / work[i]) if sizes[i] > 0.0 else most
        for i in range(n if most > 0.0 else 0):
            scales[i] += sizes[i] / most


cdef inline int to_echelon(int n, int count, const real *F, real *A, const real *E,
                           real *work) noexcept nogil:
    """Move the directions by F, unless it is NULL, and return how many are independent.

    work holds 3 n + 5 rows, or 128 numbers for n < 5. It is left with directions in echelon form
    that have the same A' diag(E) A, for `rebase` and `clear_stretched`.
    """
    cdef int i, k
    cdef real *scales = work + stride(n)
    cdef real *row = scales + stride(n)
    cdef real *a
    cdef real *sizes
    clear(n, scales)
    for k in range(count):
        a = echelon_row(n, work, k)
        for i in range(HEAD):
            a[i] = 0.0
        a[WEIGHT], sizes = E[k], a + HEAD + n
        if F:
            transform(n, n, F, A + k * stride(n), row)
            transform_sizes(n, F, A + k * stride(n), sizes)
        for i in range(n):
            if not F:
                row[i] = A[k * stride(n) + i]
                sizes[i] = row[i] * row[i]
            A[k * stride(n) + i] = a[HEAD + i] = beyond_noise(row[i], sizes[i])
            scales[i] += sizes[i]
    balance(n, count, echelon_row(n, work, 0), row, scales)
    return reveal_rank(n, count, count, scales, NULL, row, echelon_row(n, work, 0), <int *>work)


cdef inline real rebase(int n, int count, int rank, real *work, real *A, real *E) noexcept nogil:
    """Replace the directions by their `to_echelon` form, if they are no longer a good basis.

    Through a long gap they all turn towards F's main mode, or shrink or grow out of range.
    Returns the logarithm of what E cannot hold.
    """
    cdef int i, k
    cdef const int *columns = <const int *>work
    cdef const real *a
    cdef real log_scale = 0.0
    cdef bint good = rank == count
    for k in range(rank):
        a = echelon_row(n, work, k)
        good &= a[HEAD + n + columns[k]] < GROWTH and 1.0 / LARGEST_E < a[WEIGHT] < LARGEST_E
    for k in range(0 if good else rank):
        a = echelon_row(n, work, k)
        for i in range(n):
            A[k * stride(n) + i] = beyond_noise(a[HEAD + i], a[HEAD + n + i])
        E[k] = min(max(a[WEIGHT], 1.0 / LARGEST_E), LARGEST_E)
        log_scale += log(a[WEIGHT] / E[k])
    return log_scale


cdef inline bint clear_stretched(int n, int rank, real *work, real *v) noexcept nogil:
    """Take the stretched directions of `to_echelon` out of v, and say whether there are any.

    What x or P holds along an unknown direction means nothing, but it could swamp the rest.
    """
    cdef int i, k
    cdef const real *a
    cdef real share
    cdef bint any_stretched = False
    for k in range(rank):
        a, share = echelon_row(n, work, k), v[(<const int *>work)[k]]
        for i in range(n if a[WEIGHT] > STRETCHED else 0):
            v[i] = difference(v[i], share * beyond_noise(a[HEAD + i], a[HEAD + n + i]), ROUNDING)
            any_stretched = True
    return any_stretched


cdef inline void find_largest(int n, int down, int count, const real *A, real *out) noexcept nogil:
    """out = the largest magnitude in each column of A, whose rows lie `down` apart."""
    cdef int i, k
    for i in range(n):
        out[i] = 0.0
        for k in range(count):
            out[i] = max(out[i], magnitude(A[k * down + i]))


cdef inline real error_size(int n, const real *h, const real *a,
                            const real *largest) noexcept nogil:
    """The size beside which the rounding error of h . a is measured.

    A direction that turns is at times small in the states that h reads, and its error is not. So
    its entries are taken to be as large as the `largest` of all the directions, in proportion.
    """
    cdef int i
    cdef real share = 0.0
    cdef real size = 0.0
    for i in range(n):
        if a[i] != 0.0:
            share = max(share, magnitude(a[i]) / largest[i])
            size += magnitude(h[i]) * largest[i]
    return share * size


cdef inline bint sees_any(int n, int count, const real *h, const real *E, real *work,
                          real *A) noexcept nogil:
    """Whether h sees any direction. Where it sees only rounding error, that is taken out of A.

    The error of a direction that fades grows along F's stronger modes, however often it is taken
    out. Once it shows, float64 no longer tells where the direction lies, and its row becomes zero.
    work holds one row.
    """
    cdef int i, k
    cdef real *a
    cdef real error, size
    for k in range(count):
        a, size = A + k * stride(n), 0.0
        error = inner(n, h, a, 0.0)
        for i in range(n if error != 0.0 else 0):
            size += magnitude(h[i] * a[i])
        if magnitude(error) > DRIFT * size:
            return True
        if magnitude(error) > FAINT * size:
            find_largest(n, stride(n), count, A, work)
            if magnitude(error) > FAINT * error_size(n, h, a, work):
                if E[k] * inner(n, a, a, 0.0) > FADED:
                    return True
                clear(n, a)
        for i in range(n if error != 0.0 else 0):
            if h[i] != 0.0:
                a[i] -= error / size * magnitude(a[i]) * (1.0 if h[i] > 0.0 else -1.0)
    return False
