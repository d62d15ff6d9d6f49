# cython: cdivision=True
# The careful form of the smoother's backward pass. It carries all that later readings say about a
# state as n independent readings of it, so the smoothed belief is an ordinary update of the
# filtered one. Nothing is inverted: singular F, Q, R and P need no special case.
#
# Here a reading is a row a, a value z and a weight 1 / r, which is infinite for an exact one.

from libc.math cimport isinf

from kalmite.kernels.target cimport TINY, WIDTH, magnitudes, real, stride, vector, zero_below


cdef inline void rotate(int length, real f, real keep, real take, real tolerance, real *a,
                        real *pivot) noexcept nogil:
    """a, pivot = a - f pivot, keep pivot + take a, with rounding noise set to zero."""
    cdef int k
    cdef vector row, before, after
    for k in range(stride(length) // WIDTH):
        row, before = (<vector *>a)[k], (<vector *>pivot)[k]
        after = row - f * before
        (<vector *>a)[k] = zero_below(after, tolerance * magnitudes(row))
        after = keep * before + take * row
        (<vector *>pivot)[k] = zero_below(after, tolerance * magnitudes(keep * before))


cdef inline int most_informative(int count, int j, int down, const real *A,
                                 const real *weights) noexcept nogil:
    """The reading that says most about unknown j."""
    cdef int i
    cdef int best = 0
    cdef real information
    cdef real most = 0.0
    for i in range(count):
        information = weights[i] * A[i * down + j] * A[i * down + j]
        if information > most:
            best, most = i, information
    return best


cdef inline real eliminate(int count, int j, int down, real tolerance, real *A, real *z,
                           real *weights, real *pivot, real *pivot_z,
                           real pivot_weight) noexcept nogil:
    """Rotate `count` readings so that only the pivot sees unknown j (Gentleman 1973).

    The rows of A lie `down` apart. They and the pivot are zero past entry j, and the pivot's
    entry j is 1. Returns the pivot's new weight.
    """
    cdef int i, turn
    cdef real f, total, keep, take, value
    cdef real *a
    # A faint entry as the first pivot would take its row's weight out of range.
    cdef int first = most_informative(count, j, down, A, weights)
    for turn in range(count):
        i = first if turn == 0 else turn - (turn <= first)
        a = A + i * down
        f = a[j]
        if f == 0.0 or weights[i] == 0.0:
            continue
        total = pivot_weight + weights[i] * f * f
        if total < TINY:
            a[j] = 0.0
            continue
        if not isinf(total):
            take = 1.0 / total
            keep = pivot_weight * take
            take *= weights[i] * f
            weights[i] *= keep
        elif isinf(pivot_weight):
            keep, take = 1.0, 0.0
        else:
            keep, take = 0.0, 1.0 / f
            weights[i] = pivot_weight / f / f
        pivot_weight = total
        value = z[i]
        z[i] -= f * pivot_z[0]
        pivot_z[0] = keep * pivot_z[0] + take * value
        rotate(j + 1, f, keep, take, tolerance, a, pivot)
    return pivot_weight
