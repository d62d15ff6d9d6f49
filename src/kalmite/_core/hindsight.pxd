# cython: cdivision=True
# One backward step of the smoother, on the kernels of backward.pxd.

from libc.math cimport isinf, isnan

from kalmite._core.table cimport Hindsight, Motion, Readings
from kalmite.kernels.algebra cimport clear, copy, inner, mix_rows
from kalmite.kernels.backward cimport eliminate
from kalmite.kernels.factored cimport split
from kalmite.kernels.kalman cimport sensitivity
from kalmite.kernels.target cimport EXACT, PADDED, magnitude, stride


cdef inline void lay_out(int n, const Motion *motion, Hindsight *later) noexcept nogil:
    """Make M = [F G'], so that the next state is M [x w] + B u with independent noises w."""
    cdef int i, k
    cdef int wide = 2 * stride(n)
    cdef const double *G = motion.G
    cdef const double *w = motion.w
    later.rank = motion.rank
    if later.rank < 0:
        G, w = later.A, later.variances
        later.rank = split(n, motion.Q, later.M, later.A, later.variances)
    for i in range(n):
        clear(wide, later.M + i * wide)
        for k in range(n):
            later.M[i * wide + k] = motion.F[k * stride(n) + i] if PADDED else motion.F[i * n + k]
        for k in range(later.rank):
            later.M[i * wide + stride(n) + k] = G[k * stride(n) + i]
    copy(n, w, later.variances)


cdef inline void pull_back(int n, const double *h, double r, double z,
                           const double *push, Hindsight *later, int row) noexcept nogil:
    """Turn a reading of the next state into row `row` of the readings of [x w]."""
    cdef int j, k
    cdef int wide = 2 * stride(n)
    cdef double size
    cdef double *a = later.A + row * wide
    mix_rows(wide, n, stride(n) + later.rank, h, later.M, a)
    later.values[row] = z - inner(n, h, push, -0.0) if push else z
    later.weights[row] = 1.0 / r
    if isinf(later.weights[row]):  # noise in an exact row would be taken for a pivot
        for j in range(stride(n) + later.rank):
            size = 0.0
            for k in range(n):
                size += magnitude(h[k] * later.M[k * wide + j])
            if magnitude(a[j]) < EXACT * size:
                a[j] = 0.0


cdef inline void retreat(int n, const Motion *motion, const Readings *readings,
                         Hindsight *later) noexcept nogil:
    """Add one row's readings to what later rows say, and carry it all back through its motion."""
    cdef int i, j
    cdef int count = 0
    cdef int wide = 2 * stride(n)
    cdef double weight, value
    cdef double *pivot = later.A + (n + readings.m) * wide
    if later.moved:
        lay_out(n, motion, later)
    for i in range(later.m):
        pull_back(n, later.H + i * stride(n), later.r[i], later.z[i], motion.push, later, count)
        count += 1
    for i in range(readings.m):
        if not isnan(readings.z[i]):
            pull_back(n, readings.H + i * stride(n), readings.r[i], readings.z[i], motion.push,
                      later, count)
            count += 1
    # Each noise has its prior for a pivot. What the pivot then says concerns that noise alone.
    for j in range(later.rank - 1, -1, -1):
        copy(stride(n) + j + 1, later.units + wide - stride(n) - j, pivot)
        value = 0.0
        eliminate(count, stride(n) + j, wide, later.A, later.values, later.weights,
                  later.tolerance, pivot, &value, 1.0 / later.variances[j])
    later.m = 0
    for j in range(n - 1, -1, -1):
        pivot = later.H + later.m * stride(n)
        copy(n, later.units + wide - j, pivot)
        value = 0.0
        weight = eliminate(count, j, wide, later.A, later.values, later.weights, later.tolerance,
                           pivot, &value, 0.0)
        if weight != 0.0:
            later.r[later.m], later.z[later.m] = 1.0 / weight, value
            later.m += 1
    sensitivity(n, later.m, later.H, later.r, later.sensitivity)
