# cython: cdivision=True
# The backward steps of the smoother, on the kernels of reverse.pxd and backward.pxd.

from libc.math cimport isinf, isnan

from kalmite._isa.table cimport BackwardInformation, Belief, Motion, Readings, Reverse
from kalmite.kernels.algebra cimport (
    add_column_squares, clear, copy, copy_rows, inner, mirror, subtract, vecmat,
)
from kalmite.kernels.backward cimport eliminate
from kalmite.kernels.exact cimport squared
from kalmite.kernels.factored cimport factor, pivoted_ldl
from kalmite.kernels.kalman cimport overflow, predict, sensitivity, update_one
from kalmite.kernels.reverse cimport backward_update, cancellation
from kalmite.kernels.target cimport EXACT, LIMIT, NOISE, PADDED, ROUNDING, TINY, magnitude, stride


cdef inline bint reverse(int n, Reverse *step, double *r, double *row,
                         double *work) noexcept nogil:
    """A quick step, worked in r and the n rows after it. `row` holds 2 rows, work n."""
    cdef int i
    cdef const Readings *readings = step.readings
    cdef const double *P = step.filtered.x + stride(n)
    cdef double *new = step.new
    cdef double *out = step.smoothed.x
    copy_rows(n, n + 1, step.old, r)
    for i in range(readings.m - 1, -1, -1):
        if not isnan(readings.z[i]):
            backward_update(n, readings.H + i * stride(n), step.gains + i * stride(n), step.y[i],
                            readings.s[i], row, r, r + stride(n))
    if step.back:
        predict(n, step.back, step.zeros, r, r + stride(n), work, new, new + stride(n))
    else:
        copy_rows(n, n + 1, r, new)
    mirror(n, new + stride(n))
    predict(n, P, P, new, new + stride(n), work, out, out + stride(n))
    subtract(n, -1.0, step.filtered.x, out)
    step.smoothed.factored = False
    return (cancellation(n, new + stride(n), P, out + stride(n))
            + overflow(n, out, out + stride(n)) < LIMIT)


cdef inline void to_information(int n, const Belief *filtered, double *r,
                                BackwardInformation *later) noexcept nogil:
    """Turn the quick form into the careful one.

    Noise of covariance P turns the information J of later readings into -M = J (I + P J)^-1, by
    one update for each of P's factors. The same updates with negative variances undo that.
    """
    cdef int i, k
    cdef double s, weight, variance
    cdef double *J = r + stride(n)
    cdef double *h
    cdef int rank = pivoted_ldl(n, filtered.P, later.A, later.M, later.variances)
    for i in range(n * stride(n)):
        J[i], later.H[i] = -J[i], 0.0
    for k in range(rank):
        if later.variances[k] > TINY:
            update_one(n, later.M + k * stride(n), -1.0 / later.variances[k], 0.0, later.A, r, J,
                       &s)
    mirror(n, J)
    factor(n, J, later.A, later.H, later.r)
    for k in range(n - 1, -1, -1):
        h, weight, variance = later.H + k * stride(n), later.r[k], 0.0
        for i in range(k + 1):
            variance += h[i] * filtered.P[i * stride(n) + i] * h[i]
        if weight * variance < ROUNDING and r[k] * variance * r[k] > EXACT * EXACT:
            weight = ROUNDING / variance  # a weight lost to rounding can still pull on x
        later.r[k] = 1.0 / weight
        later.z[k] = inner(n, h, filtered.x, r[k] / weight)
        subtract(n, r[k], h, r)
    later.m = 0
    for k in range(n):
        if not isinf(later.r[k]):
            copy(n, later.H + k * stride(n), later.H + later.m * stride(n))
            later.r[later.m], later.z[later.m] = later.r[k], later.z[k]
            later.m += 1
    later.moved = True


cdef inline void lay_out(int n, const Motion *motion, BackwardInformation *later) noexcept nogil:
    """Make M = [F G'], so that the next state is M [x w] + B u with independent noises w."""
    cdef int i, k
    cdef int wide = 2 * stride(n)
    cdef const double *G = motion.G
    cdef const double *w = motion.w
    later.rank = motion.rank
    if later.rank < 0:
        G, w = later.A, later.variances
        later.rank = pivoted_ldl(n, motion.Q, later.M, later.A, later.variances)
    for i in range(n):
        clear(wide, later.M + i * wide)
        for k in range(n):
            later.M[i * wide + k] = motion.F[k * stride(n) + i] if PADDED else motion.F[i * n + k]
        for k in range(later.rank):
            later.M[i * wide + stride(n) + k] = G[k * stride(n) + i]
    copy(n, w, later.variances)


cdef inline void find_reach(int n, const Motion *motion, double *reach) noexcept nogil:
    """The variance that the noise gives each state when it first arrives there, or else zero."""
    cdef int i
    cdef bint spreading = False
    cdef double *passed = reach + stride(n)
    for i in range(n):
        reach[i] = motion.Q[i * stride(n) + i]
        spreading |= reach[i] == 0.0
    while spreading:
        spreading = False
        clear(n, passed)
        for i in range(n):
            add_column_squares(n, reach[i], motion.F, i, passed)
        for i in range(n):
            if reach[i] == 0.0 and passed[i] > 0.0:
                reach[i], spreading = passed[i], True


cdef inline double softened(int n, const double *h,
                            const BackwardInformation *later) noexcept nogil:
    """A variance for an exact reading, too small to show in the result but above rounding.

    With an infinite weight, a rounding error in its row would serve as a pivot, and readings that
    repeat each other could not be ranked by how much the way back has magnified their errors.
    """
    cdef int i
    cdef double size, high
    cdef double variance = 0.0
    for i in range(n):
        variance += h[i] * later.reach[i] * h[i]
    for i in range(0 if variance else n):  # states without noise have no scale but their own
        size = squared(max(later.filtered.peak[i], magnitude(later.filtered.x[i])))
        high = later.filtered.low[i]
        high = high if high > TINY else 0.0
        # A state that has faded is read no better than rounding allowed at its peak.
        variance += h[i] * ((min(size, high) or size + high) + 1e-10 * size) * h[i]
    return 1e-22 * variance


cdef inline double tolerance(const BackwardInformation *later) noexcept nogil:
    """The share of its terms under which an entry of a row counts as zero.

    Exact readings weigh so much that what is left when two of them cancel would outweigh a vague
    prior. So after the first one, there is room for the rounding errors of many steps.
    """
    return NOISE if later.exact else ROUNDING


cdef inline void pull_back(int n, const double *h, double r, double z,
                           const double *push, BackwardInformation *later, int row) noexcept nogil:
    """Turn a reading of the next state into row `row` of the readings of [x w]."""
    cdef int j, k
    cdef int wide = 2 * stride(n)
    cdef double size
    cdef double *a = later.A + row * wide
    vecmat(wide, n, stride(n) + later.rank, h, later.M, a)
    later.values[row] = z - inner(n, h, push, -0.0) if push else z
    later.weights[row] = 1.0 / r
    # Noise would be taken for a pivot in an exact row, or for a sight of an unknown state.
    if later.exact or later.unknown:
        for j in range(stride(n) + later.rank):
            size = 0.0
            for k in range(n):
                size += magnitude(h[k] * later.M[k * wide + j])
            if magnitude(a[j]) < tolerance(later) * size:
                a[j] = 0.0


cdef inline void information_step(int n, const Motion *motion, const Readings *readings,
                                  BackwardInformation *later) noexcept nogil:
    """Add one row's readings to what later rows say, and carry it all back through its motion."""
    cdef int i, j
    cdef int count = 0
    cdef int wide = 2 * stride(n)
    cdef double weight, value
    cdef const double *h
    cdef double *pivot = later.A + (n + readings.m) * wide
    if later.moved:
        lay_out(n, motion, later)
        if later.exact:
            find_reach(n, motion, later.reach)
    for i in range(later.m):
        pull_back(n, later.H + i * stride(n), later.r[i], later.z[i], motion.push, later, count)
        count += 1
    for i in range(readings.m):
        if not isnan(readings.z[i]):
            h = readings.H + i * stride(n)
            if readings.r[i] == 0.0 and not later.exact:
                later.exact = True
                find_reach(n, motion, later.reach)
            pull_back(n, h, readings.r[i] or softened(n, h, later), readings.z[i], motion.push,
                      later, count)
            count += 1
    # Each noise has its prior for a pivot. What the pivot then says concerns that noise alone.
    for j in range(later.rank - 1, -1, -1):
        copy(stride(n) + j + 1, later.units + wide - stride(n) - j, pivot)
        value = 0.0
        eliminate(count, stride(n) + j, wide, tolerance(later), later.A, later.values,
                  later.weights, pivot, &value, 1.0 / later.variances[j])
    later.m = 0
    for j in range(n - 1, -1, -1):
        pivot = later.H + later.m * stride(n)
        copy(n, later.units + wide - j, pivot)
        value = 0.0
        weight = eliminate(count, j, wide, tolerance(later), later.A, later.values, later.weights,
                           pivot, &value, 0.0)
        if weight != 0.0:
            later.r[later.m], later.z[later.m] = 1.0 / weight, value
            later.m += 1
    sensitivity(n, later.m, later.H, later.r, later.sensitivity)
