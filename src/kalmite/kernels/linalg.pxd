# cython: cdivision=True
# Operations on rows. With padded rows they round a length up to whole vectors, so the entries
# past it must be zero in at least one operand of a product. F is then stored transposed.
# Where a kernel takes `length` or `count`, that is how many entries each of its vectors holds.

from kalmite.kernels.simd cimport joseph_vectors, mirror_bands, mix_vectors, multiply, vectors
from kalmite.kernels.target cimport (
    PADDED, known_zero, magnitude, magnitudes, real, splat, spread, stride, total, vector,
    where_less, zero_below,
)


cdef inline real add_product(real start, real c, real v) noexcept nogil:
    """start + c v, at no cost where the compiler knows that c is zero."""
    return start if known_zero(c) else start + c * v


cdef inline real dot(int count, const real *c, const real *v, int step, real start) noexcept nogil:
    """start + c . v, where the entries of v lie `step` apart."""
    cdef int k
    for k in range(count):
        start = add_product(start, c[k], v[k * step])
    return start


cdef inline real inner(int length, const real *c, const real *v, real start) noexcept nogil:
    """start + c . v for two rows."""
    cdef int k
    cdef vector sums
    if PADDED:
        sums = spread(-0.0)
        for k in range(vectors(length)):
            sums += (<const vector *>c)[k] * (<const vector *>v)[k]
        return start + total(sums)
    else:
        return dot(length, c, v, 1, start)


cdef inline void copy(int length, const real *u, real *out) noexcept nogil:
    """out = u. They may be the same row."""
    cdef int k
    if PADDED:
        for k in range(vectors(length)):
            (<vector *>out)[k] = (<const vector *>u)[k]
    else:
        for k in range(length):
            out[k] = u[k]


cdef inline void copy_rows(int n, int count, const real *A, real *out) noexcept nogil:
    """out = A, for `count` rows of n. They may be the same."""
    cdef int i
    for i in range(count):
        copy(n, A + i * stride(n), out + i * stride(n))


cdef inline void clear(int length, real *out) noexcept nogil:
    """out = 0."""
    cdef int k
    if PADDED:
        for k in range(vectors(length)):
            (<vector *>out)[k] = spread(0.0)
    else:
        for k in range(length):
            out[k] = splat(0.0)


cdef inline void scale(int length, real a, const real *u, real *out) noexcept nogil:
    """out = a u. They may be the same row."""
    cdef int k
    if PADDED:
        for k in range(vectors(length)):
            (<vector *>out)[k] = a * (<const vector *>u)[k]
    else:
        for k in range(length):
            out[k] = a * u[k]


cdef inline void divide(int length, const real *u, real d, real *out) noexcept nogil:
    """out = u / d, which is exactly 1 where u holds d. They may be the same row."""
    cdef int k
    if PADDED:
        for k in range(vectors(length)):
            (<vector *>out)[k] = (<const vector *>u)[k] / spread(d)
    else:
        for k in range(length):
            out[k] = u[k] / d


cdef inline void axpy(int length, real a, const real *u, real *v) noexcept nogil:
    """v += a u."""
    cdef int k
    if PADDED:
        for k in range(vectors(length)):
            (<vector *>v)[k] += a * (<const vector *>u)[k]
    else:
        for k in range(length):
            v[k] += a * u[k]


cdef inline void add_squares(int length, real a, const real *u, real *v) noexcept nogil:
    """v += a u^2, entry by entry."""
    cdef int k
    if PADDED:
        for k in range(vectors(length)):
            (<vector *>v)[k] += a * (<const vector *>u)[k] * (<const vector *>u)[k]
    else:
        for k in range(length):
            v[k] = add_product(v[k], u[k], a * u[k])


cdef inline void add_column_squares(int n, real a, const real *F, int k, real *v) noexcept nogil:
    """v += a times the squares of F's column k."""
    cdef int i
    if PADDED:
        add_squares(n, a, F + k * stride(n), v)
    else:
        for i in range(n):
            v[i] += a * F[i * n + k] * F[i * n + k]


cdef inline real difference(real a, real b, real tolerance) noexcept nogil:
    """a - b, or zero where that is less than `tolerance` of a."""
    cdef real d = a - b
    return where_less(magnitude(d), tolerance * magnitude(a), splat(0.0), d)


cdef inline void cancel(int length, real a, const real *u, real tolerance, real *v) noexcept nogil:
    """v -= a u, leaving zero in entries that cancel to less than `tolerance` of what they were."""
    cdef int k
    cdef vector before, after
    if PADDED:
        for k in range(vectors(length)):
            before = (<vector *>v)[k]
            after = before - a * (<const vector *>u)[k]
            (<vector *>v)[k] = zero_below(after, tolerance * magnitudes(before))
    else:
        for k in range(length):
            v[k] = difference(v[k], a * u[k], tolerance)


cdef inline real project(int length, const real *h, const real *u, real tolerance) noexcept nogil:
    """h . u, or zero where its terms cancel to less than `tolerance` of their size."""
    cdef int k
    cdef vector sizes
    cdef real size = splat(0.0)
    cdef real f = splat(-0.0)
    if PADDED:
        f = inner(length, h, u, f)
        sizes = spread(0.0)
        for k in range(vectors(length)):
            sizes += magnitudes((<const vector *>h)[k] * (<const vector *>u)[k])
        size = splat(total(sizes))
    else:
        for k in range(length):
            f += h[k] * u[k]
            size += magnitude(h[k]) * magnitude(u[k])
    return where_less(magnitude(f), tolerance * size, splat(0.0), f)


cdef inline void vecmat(int n, int count, int length, const real *c, const real *A,
                        real *out) noexcept nogil:
    """out = c' A in the first `length` entries, where A has `count` rows of n."""
    cdef int j
    if PADDED:
        mix_vectors(n, count, length, c, A, out)
    else:
        for j in range(length):
            out[j] = dot(count, c, A + j, n, splat(-0.0))


cdef inline void transform(int n, int length, const real *F, const real *v,
                           real *out) noexcept nogil:
    """out = F v, where F is n by n and v is zero past its first `length` entries."""
    cdef int i
    if PADDED:
        mix_vectors(n, length, n, v, F, out)
    else:
        for i in range(n):
            out[i] = dot(length, F + i * n, v, 1, splat(-0.0))


cdef inline void propagate_covariance(int n, const real *F, const real *P, const real *Q,
                                      real *work, real *out) noexcept nogil:
    """out = F P F' + Q for symmetric P and Q. work holds n rows."""
    cdef int i, j
    if PADDED:
        multiply(n, P, stride(n), 1, F, Q, False, work)
        multiply(n, work, 1, stride(n), F, Q, True, out)
    else:
        for i in range(n):
            transform(n, n, F, P + i * n, work + i * n)
        for i in range(n):
            for j in range(i + 1):
                out[i * n + j] = dot(n, F + i * n, work + j, n,
                                     add_product(splat(-0.0), Q[i * n + j], splat(1.0)))
                out[j * n + i] = out[i * n + j]


cdef inline void joseph_update(int n, const real *h, real r, const real *Ph, const real *gain,
                               real *residue, real *P) noexcept nogil:
    """P = (I - k h') P (I - k h')' + r k k' for the gain k, as two changes of rank one.

    This is Joseph's form (Bucy and Joseph 1968), in place, given Ph = P h. The second change takes
    back the rounding error that the first leaves along h. residue is one row of scratch.
    """
    cdef int i, j, k
    cdef real along_h, entry, Ph_i, gain_i
    if PADDED:
        joseph_vectors(n, h, r, Ph, gain, P)
    else:
        for j in range(n):
            along_h = splat(-0.0)
            for k in range(n):
                along_h = add_product(along_h, h[k], P[k * n + j] - Ph[k] * gain[j])
            residue[j] = along_h - r * gain[j]
        for i in range(n):
            Ph_i = Ph[i]  # read once: the compiler may fear that a write to P changes them
            gain_i = gain[i]
            for k in range(n):  # to a fixed bound, so that it can be unrolled
                if k > i:
                    break
                entry = P[i * n + k] - Ph_i * gain[k]
                if not (known_zero(h[i]) and known_zero(h[k])):  # else it does not lie along h
                    entry -= gain_i * residue[k]
                P[i * n + k] = entry
                P[k * n + i] = entry


cdef inline void mirror(int n, real *A) noexcept nogil:
    """Copy the lower triangle of A onto the upper."""
    cdef int i, j
    if PADDED:
        if n > 16:
            mirror_bands(n, A)
            return
    for i in range(n):
        for j in range(i):
            A[j * stride(n) + i] = A[i * stride(n) + j]
