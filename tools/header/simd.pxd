# What kalmite.h uses in place of kernels/simd.pxd. Its padded rows have at most 16 entries, so
# a whole row stays in registers, and the products need none of the tiling that large sizes do.

from kalmite.kernels.target cimport WIDTH, real, spread, stride, vector


cdef inline int vectors(int length) noexcept nogil:
    """How many vectors hold `length` entries."""
    return stride(length) // WIDTH


cdef inline void add_rows(int width, int count, const real *c, int step, const vector *A,
                          vector *sums) noexcept nogil:
    """sums += c' A, for `count` rows of `width` vectors. The entries of c lie `step` apart."""
    cdef int j, k
    for k in range(count):
        for j in range(width):
            sums[j] += c[k * step] * A[k * width + j]


cdef inline void mix_vectors(int n, int count, int length, const real *c, const real *A,
                             real *out) noexcept nogil:
    """out = c' A in the first `length` entries, where A has `count` rows of n."""
    cdef int j
    cdef vector sums[8]
    for j in range(vectors(n)):
        sums[j] = spread(-0.0)
    add_rows(vectors(n), count, c, 1, <const vector *>A, sums)
    for j in range(vectors(length)):
        (<vector *>out)[j] = sums[j]


cdef inline void multiply(int n, const real *C, int down, int across, const real *A,
                          const real *base, bint add, real *out) noexcept nogil:
    """out = C A, plus base if `add`. All are n by n; C[i, k] lies at i * down + k * across."""
    cdef int i, j
    cdef int width = vectors(n)
    cdef vector sums[8]
    for i in range(n):
        for j in range(width):
            sums[j] = (<const vector *>base)[i * width + j] if add else spread(-0.0)
        add_rows(width, n, C + i * down, across, <const vector *>A, sums)
        for j in range(width):
            (<vector *>out)[i * width + j] = sums[j]


cdef inline void joseph_vectors(int n, const real *h, real r, const real *Ph, const real *gain,
                                real *P) noexcept nogil:
    """`joseph_update` on whole rows."""
    cdef int i, j
    cdef int width = vectors(n)
    cdef vector residue[8]
    for j in range(width):
        residue[j] = -r * (<const vector *>gain)[j]
    for i in range(n):
        for j in range(width):
            (<vector *>P)[i * width + j] -= Ph[i] * (<const vector *>gain)[j]
    add_rows(width, n, h, 1, <const vector *>P, residue)
    for i in range(n):
        for j in range(width):
            (<vector *>P)[i * width + j] -= gain[i] * residue[j]
