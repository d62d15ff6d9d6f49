# cython: cdivision=True
# The products of linalg.pxd for padded rows, arranged so that the sums stay in registers.
# Loops over `height` and `width` unroll, because callers pass literals. `width` counts vectors,
# and the rows of a matrix of vectors lie `down` apart.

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


cdef inline void mix_band(int height, int width, const real *c, const vector *A, int down,
                          vector *out) noexcept nogil:
    """out += c' A for `height` whole rows, which are read in the order that memory likes."""
    cdef int j, k
    cdef vector total
    cdef real held[8]
    for k in range(height):
        held[k] = c[k]
    for j in range(width):
        total = out[j]
        for k in range(height):
            total += held[k] * A[k * down + j]
        out[j] = total


cdef inline void mix_vectors(int n, int count, int length, const real *c, const real *A,
                             real *out) noexcept nogil:
    """out = c' A in the first `length` entries, where A has `count` rows of n."""
    cdef int j = 0
    cdef int width = vectors(length)
    if width > 8:
        for j in range(width):
            (<vector *>out)[j] = spread(0.0)
        for j in range(count // 8):
            mix_band(8, width, c + 8 * j, <const vector *>A + 8 * j * vectors(n), vectors(n),
                     <vector *>out)
        for j in range(count - count % 8, count):
            mix_band(1, width, c + j, <const vector *>A + j * vectors(n), vectors(n), <vector *>out)
        return
    while j + 4 <= width:
        mix_strip(4, count, c, <const vector *>A + j, vectors(n), <vector *>out + j)
        j += 4
    if j + 2 <= width:
        mix_strip(2, count, c, <const vector *>A + j, vectors(n), <vector *>out + j)
        j += 2
    if j < width:
        mix_strip(1, count, c, <const vector *>A + j, vectors(n), <vector *>out + j)


cdef inline void joseph_strip(int width, int n, const real *h, real r, const real *Ph,
                              const real *gain, int first, vector *P) noexcept nogil:
    """`width` vectors of every row of `joseph_update`, from vector `first`."""
    cdef int i, j
    cdef int down = vectors(n)
    cdef real first_change, second_change
    cdef vector k[4]
    cdef vector even[4]
    cdef vector odd[4]
    P += first
    for j in range(width):
        k[j] = (<const vector *>gain)[first + j]
        even[j] = -r * k[j]
        odd[j] = spread(-0.0)
    for i in range(n // 2):
        for j in range(width):
            even[j] += h[2 * i] * (P[2 * i * down + j] - Ph[2 * i] * k[j])
            odd[j] += h[2 * i + 1] * (P[(2 * i + 1) * down + j] - Ph[2 * i + 1] * k[j])
    for j in range(width):
        if n % 2:
            odd[j] += h[n - 1] * (P[(n - 1) * down + j] - Ph[n - 1] * k[j])
        even[j] += odd[j]
    for i in range(n):
        first_change, second_change = Ph[i], gain[i]
        for j in range(width):
            P[i * down + j] = P[i * down + j] - first_change * k[j] - second_change * even[j]


cdef inline void joseph_vectors(int n, const real *h, real r, const real *Ph, const real *gain,
                                real *P) noexcept nogil:
    """P = (I - k h') P (I - k h')' + r k k', in strips so that a large P crosses the cache once."""
    cdef int j = 0
    while j + 4 <= vectors(n):
        joseph_strip(4, n, h, r, Ph, gain, j, <vector *>P)
        j += 4
    if vectors(n) - j == 3:
        joseph_strip(3, n, h, r, Ph, gain, j, <vector *>P)
    elif vectors(n) - j == 2:
        joseph_strip(2, n, h, r, Ph, gain, j, <vector *>P)
    elif vectors(n) - j == 1:
        joseph_strip(1, n, h, r, Ph, gain, j, <vector *>P)


cdef inline void mirror_bands(int n, real *A) noexcept nogil:
    """`mirror` for a large A, eight rows at a time, so that whole cache lines are written."""
    cdef int i, j, k
    for i in range(n // 8):
        for j in range(8 * i):
            for k in range(8):
                A[j * stride(n) + 8 * i + k] = A[(8 * i + k) * stride(n) + j]
    for i in range(n):
        for j in range(0 if i >= n - n % 8 else i - i % 8, i):
            A[j * stride(n) + i] = A[i * stride(n) + j]


cdef struct Product:  # out = C A, all n by n, with C[i, k] at i * down + k * across
    int n
    const real *C
    int down, across
    const real *A
    bint symmetric  # if so, `base` is added
    const real *base
    real *out


cdef inline void multiply_tile(int height, int width, Product p, int row, int first) noexcept nogil:
    """`height` rows by `width` vectors of a product, from a row and a vector."""
    cdef int i, j, k
    cdef int down = vectors(p.n)
    cdef int corner = row * down + first
    cdef const real *C = p.C + row * p.down
    cdef const vector *A = <const vector *>p.A + first
    cdef vector tile[8][3]
    for i in range(height):
        for j in range(width):
            tile[i][j] = spread(-0.0)
            if p.symmetric:
                tile[i][j] = (<const vector *>p.base)[corner + i * down + j]
    for k in range(p.n):
        for i in range(height):
            for j in range(width):
                tile[i][j] += C[i * p.down + k * p.across] * A[k * down + j]
    for i in range(height):
        for j in range(width):
            (<vector *>p.out)[corner + i * down + j] = tile[i][j]


cdef inline void multiply_band(int height, Product p, int row, int length) noexcept nogil:
    """The first `length` entries of `height` rows of a product."""
    cdef int j = 0
    while j + 3 <= vectors(length):
        multiply_tile(height, 3, p, row, j)
        j += 3
    if vectors(length) - j == 2:
        multiply_tile(height, 2, p, row, j)
    elif vectors(length) - j == 1:
        multiply_tile(height, 1, p, row, j)


cdef inline void multiply(int n, const real *C, int down, int across, const real *A,
                          const real *base, bint symmetric, real *out) noexcept nogil:
    """out = C A (+ base), as a `Product`. If it is large and symmetric, half is mirrored."""
    cdef Product p = Product(n, C, down, across, A, symmetric, base, out)
    cdef bint half = symmetric and n > 40
    cdef int i
    cdef int tall = n - n % 8 if WIDTH == 8 and n > 16 else 0  # only AVX-512 has the registers
    for i in range(tall // 8):
        multiply_band(8, p, 8 * i, 8 * i + 8 if half else n)
    for i in range(tall // 4, n // 4):
        multiply_band(4, p, 4 * i, 4 * i + 4 if half else n)
    for i in range(n - n % 4, n):
        multiply_band(1, p, i, n)
    if half:
        mirror_bands(n, out)
