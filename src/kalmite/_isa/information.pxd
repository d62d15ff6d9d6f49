# cython: cdivision=True
# The smoother's backward pass in information form, for where the adjoint form would cancel.
#
# It carries all that later measurements say about a state as n independent components, so the
# smoothed belief is an ordinary update of the filtered one. Each is a row a, a value z and a weight
# 1 / r, which is infinite for an exact one. Nothing is inverted, so singular F, Q, R and P need no
# special case.

from libc.math cimport isinf, isnan

from kalmite._isa.table cimport BackwardInformation, Belief, Components, Transition
from kalmite.kernels.exact cimport squared
from kalmite.kernels.kalman cimport sensitivity, update_component
from kalmite.kernels.linalg cimport add_column_squares, axpy, clear, copy, inner, mirror, vecmat
from kalmite.kernels.target cimport (
    EXACT, NOISE, PADDED, ROUNDING, TINY, WIDTH, magnitude, magnitudes, real, stride, vector,
    zero_below,
)
from kalmite.kernels.ud cimport factor, pivoted_ldl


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
    """The component that says most about unknown j."""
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
    """Rotate `count` components so that only the pivot sees unknown j (Gentleman 1973).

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


cdef inline void to_information(int n, const Belief *filtered, double *r,
                                BackwardInformation *later) noexcept nogil:
    """Turn the adjoint form into the information form.

    Noise of covariance P turns the information J of later measurements into -M = J (I + P J)^-1, by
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
            update_component(n, later.M + k * stride(n), -1.0 / later.variances[k], 0.0, later.A, r,
                             J, &s)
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
        axpy(n, -r[k], h, r)
    later.m = 0
    for k in range(n):
        if not isinf(later.r[k]):
            copy(n, later.H + k * stride(n), later.H + later.m * stride(n))
            later.r[later.m], later.z[later.m] = later.r[k], later.z[k]
            later.m += 1
    later.moved = True


cdef inline void lay_out(int n, const Transition *transition,
                         BackwardInformation *later) noexcept nogil:
    """Make M = [F G'], so that the next state is M [x w] + B u with independent noises w."""
    cdef int i, k
    cdef int wide = 2 * stride(n)
    cdef const double *G = transition.G
    cdef const double *w = transition.w
    later.rank = transition.rank
    if later.rank < 0:
        G, w = later.A, later.variances
        later.rank = pivoted_ldl(n, transition.Q, later.M, later.A, later.variances)
    for i in range(n):
        clear(wide, later.M + i * wide)
        for k in range(n):
            later.M[i * wide + k] = transition.F[k * stride(n) + i if PADDED else i * n + k]
        for k in range(later.rank):
            later.M[i * wide + stride(n) + k] = G[k * stride(n) + i]
    copy(n, w, later.variances)


cdef inline void find_reach(int n, const Transition *transition, double *reach) noexcept nogil:
    """The variance that the noise gives each state when it first arrives there, or else zero."""
    cdef int i
    cdef bint spreading = False
    cdef double *passed = reach + stride(n)
    for i in range(n):
        reach[i] = transition.Q[i * stride(n) + i]
        spreading |= reach[i] == 0.0
    while spreading:
        spreading = False
        clear(n, passed)
        for i in range(n):
            add_column_squares(n, reach[i], transition.F, i, passed)
        for i in range(n):
            if reach[i] == 0.0 and passed[i] > 0.0:
                reach[i], spreading = passed[i], True


cdef inline double softened(int n, const double *h,
                            const BackwardInformation *later) noexcept nogil:
    """A variance for an exact component, too small to show in the result but above rounding.

    With an infinite weight, a rounding error in its row would serve as a pivot, and components that
    repeat each other could not be ranked by how much the way back has magnified their errors.
    """
    cdef int i
    cdef double size, high
    cdef double variance = 0.0
    for i in range(n):
        variance += h[i] * later.reach[i] * h[i]
    for i in range(0 if variance else n):  # states without noise have no scale but their own
        size = squared(max(later.filtered.peak[i], magnitude(later.filtered.x[i])))
        high = later.filtered.highest[i]
        high = high if high > TINY else 0.0
        # A state that has faded is read no better than rounding allowed at its peak.
        variance += h[i] * ((min(size, high) or size + high) + 1e-10 * size) * h[i]
    return 1e-22 * variance


cdef inline double tolerance(const BackwardInformation *later) noexcept nogil:
    """The share of its terms under which an entry of a row counts as zero.

    Exact components weigh so much that what is left when two of them cancel would outweigh a vague
    prior. So after the first one, there is room for the rounding errors of many steps.
    """
    return NOISE if later.exact else ROUNDING


cdef inline void pull_back(int n, const double *h, double r, double z,
                           const double *offset, BackwardInformation *later,
                           int row) noexcept nogil:
    """Turn a component that sees the next state into row `row` of those that see [x w]."""
    cdef int j, k
    cdef int wide = 2 * stride(n)
    cdef double size
    cdef double *a = later.A + row * wide
    vecmat(wide, n, stride(n) + later.rank, h, later.M, a)
    later.values[row] = z - inner(n, h, offset, -0.0) if offset else z
    later.weights[row] = 1.0 / r
    # Noise would be taken for a pivot in an exact row, or for a sight of an unknown state.
    if later.exact or later.unknown:
        for j in range(stride(n) + later.rank):
            size = 0.0
            for k in range(n):
                size += magnitude(h[k] * later.M[k * wide + j])
            if magnitude(a[j]) < tolerance(later) * size:
                a[j] = 0.0


cdef inline void information_step(int n, const Transition *transition, const Components *components,
                                  BackwardInformation *later) noexcept nogil:
    """Add a row's components to what later rows say, and carry it back through its transition."""
    cdef int i, j
    cdef int count = 0
    cdef int wide = 2 * stride(n)
    cdef double weight, value
    cdef const double *h
    cdef double *pivot = later.A + (n + components.m) * wide
    if later.moved:
        lay_out(n, transition, later)
        if later.exact:
            find_reach(n, transition, later.reach)
    for i in range(later.m):
        h = later.H + i * stride(n)
        pull_back(n, h, later.r[i], later.z[i], transition.offset, later, count)
        count += 1
    for i in range(components.m):
        if not isnan(components.z[i]):
            h = components.H + i * stride(n)
            if components.r[i] == 0.0 and not later.exact:
                later.exact = True
                find_reach(n, transition, later.reach)
            pull_back(n, h, components.r[i] or softened(n, h, later), components.z[i],
                      transition.offset, later, count)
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
