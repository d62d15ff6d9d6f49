# cython: cdivision=True
# The products of algebra.pxd for padded rows, arranged so that the sums stay in registers.
# Loops over `height` and `width` unroll, because callers pass literals.

from kalmite.kernels.target cimport WIDTH, real, spread, stride, vector


cdef inline int vectors(int length) noexcept nogil:
    """How many vectors hold `length` entries."""
    return <unsigned int>stride(length) // <unsigned int>WIDTH


cdef inline void mix_strip(int width, int count, const real *c, const vector *A, int down,
                           vector *out) noexcept nogil:
    """`width` vectors of c' A. Even and odd rows are summed apart, which halves the latency."""
    cdef int j, k
    cdef vector even[4]
    cdef vector odd[4]
    for j in range(width):
        even[j] = spread(-0.0)
        odd[j] = spread(-0.0)
    for k in range(count // 2):
        for j in range(width):
            even[j] += c[2 * k] * A[2 * k * down + j]
            odd[j] += c[2 * k + 1] * A[(2 * k + 1) * down + j]
    for j in range(width):
        if count % 2:
            odd[j] += c[count - 1] * A[(count - 1) * down + j]
        out[j] = even[j] + odd[j]


cdef inline void mix_vectors(int n, int count, int length, const real *c, const real *A,
                             real *out) noexcept nogil:
    """out = c' A in the first `length` entries, where A has `count` rows of n."""
    cdef int j = 0
    cdef int width = vectors(length)
    while j + 4 <= width:
        mix_strip(4, count, c, <const vector *>A + j, vectors(n), <vector *>out + j)
        j += 4
    if j + 2 <= width:
        mix_strip(2, count, c, <const vector *>A + j, vectors(n), <vector *>out + j)
        j += 2
    if j < width:
        mix_strip(1, count, c, <const vector *>A + j, vectors(n), <vector *>out + j)


cdef inline void multiply_tile(int height, int width, int n, const real *C, int down, int across,
                               const vector *A, const vector *base, bint add,
                               vector *out) noexcept nogil:
    """`height` rows by `width` vectors of `multiply`."""
    cdef int i, j, k
    cdef vector tile[4][3]
    for i in range(height):
        for j in range(width):
            tile[i][j] = base[i * vectors(n) + j] if add else spread(-0.0)
    for k in range(n):
        for i in range(height):
            for j in range(width):
                tile[i][j] += C[i * down + k * across] * A[k * vectors(n) + j]
    for i in range(height):
        for j in range(width):
            out[i * vectors(n) + j] = tile[i][j]


cdef inline void multiply_band(int height, int n, const real *C, int down, int across,
                               const vector *A, const vector *base, bint add,
                               vector *out) noexcept nogil:
    """`height` rows of `multiply`."""
    cdef int j = 0
    while j + 3 <= vectors(n):
        multiply_tile(height, 3, n, C, down, across, A + j, base + j, add, out + j)
        j += 3
    if vectors(n) - j == 2:
        multiply_tile(height, 2, n, C, down, across, A + j, base + j, add, out + j)
    elif vectors(n) - j == 1:
        multiply_tile(height, 1, n, C, down, across, A + j, base + j, add, out + j)


cdef inline void multiply(int n, const real *C, int down, int across, const real *A,
                          const real *base, bint add, real *out) noexcept nogil:
    """out = C A, plus base if `add`. All are n by n; C[i, k] lies at i * down + k * across."""
    cdef int i
    for i in range(n // 4):
        multiply_band(4, n, C + 4 * i * down, down, across, <const vector *>A,
                      <const vector *>base + 4 * i * vectors(n), add,
                      <vector *>out + 4 * i * vectors(n))
    for i in range(n - n % 4, n):
        multiply_band(1, n, C + i * down, down, across, <const vector *>A,
                      <const vector *>base + i * vectors(n), add, <vector *>out + i * vectors(n))
