# The kernels for a pack of filters, one in each lane, compiled once for each instruction set.

from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport INFINITY, NAN, fabs, isnan
from libc.string cimport memcpy

from kalmite._isa.pack cimport (
    MOST_LANES, Ellipsoid, Independent, Kernel, Lanes, P_at, Pack, lowest_at, state_size,
)
from kalmite._isa.recurrences cimport Coefficients, recurrence_predict, recurrence_update, size_of
from kalmite._isa.table cimport (
    ALPHA_BETA, ALPHA_BETA_GAMMA, AVERAGE, EXPONENTIAL, KALMAN, Column, Kind, ScalarSeries,
)
from kalmite.kernels.decorrelate cimport decorrelate, substitute
from kalmite.kernels.fixed_gain cimport innovation, scalar_update
from kalmite.kernels.joseph_step cimport joseph_step
from kalmite.kernels.kalman cimport growth_alarm, overflow_alarm, sensitivity
from kalmite.kernels.linalg cimport axpy, copy_rows, dot
from kalmite.kernels.smoother cimport adjoint_step
from kalmite.kernels.target cimport (
    LIMIT, MOST_STATES, WIDTH, convert, exponents, fractions, gather, real, splat, total,
    where_less, where_present,
)

cdef extern from *:
    const int KALMITE_LARGEST  # the most states for which this build has a kernel

cdef extern from "kalmite/_isa/transpose.h" nogil:
    void transpose "kalmite_transpose" (const double *A, int down, double *out, int across)
    void prefetch "kalmite_prefetch" (const double *address)

include "chunks.pxi"
include "lane_sensors.pxi"


cdef const Independent *whiten(Pack *pack) noexcept nogil:
    """Make the components in `work` independent, and return their sensor."""
    cdef int i
    cdef int m = pack.m
    cdef real *out = <real *>pack.work
    cdef real *z = out + m
    cdef Independent *sensor = &pack.whole
    cdef real *gaps = <real *>pack.work + 3 * m
    cdef real some = splat(NAN)
    cdef real probe = splat(0.0)
    # Any sensor suits a lane that reads nothing. Giving it the whole one, whatever the other
    # lanes need, means that no lane's result depends on its neighbours.
    for i in range(m):
        z[i] = out[i]
        some = where_present(z[i], z[i], some)
    for i in range(m):
        gaps[i] = z[i] if pack.uneven else where_present(some, z[i], splat(0.0))
        probe += where_present(gaps[i], splat(0.0), splat(1.0))
    if pack.uneven or total(probe) != 0.0:
        sensor = &pack.own
        separate_lanes(pack, <double *>gaps, sensor)
    if pack.correlated:
        substitute(m, <real *>sensor.L, z, out)
    return sensor


cdef inline const Independent *read(Pack *pack) noexcept nogil:
    """Put each lane's independent components at the start of `work`, and return their sensor."""
    cdef int i
    cdef ptrdiff_t offsets[MOST_LANES]
    for i in range(WIDTH):
        offsets[i] = max(pack.rows[i], 0) * pack.z_onward
    for i in range(pack.m):
        (<real *>pack.work)[i] = gather(pack.z + i, offsets)
    return whiten(pack) if pack.correlated or pack.uneven else &pack.whole


cdef inline void add_score(Pack *pack, const real *z, const real *s, real nis,
                           real error_gain) noexcept nogil:
    cdef int i
    cdef real variance
    cdef real scored = splat(0.0)
    cdef real product = (<real *>pack.score.fraction)[0]
    cdef real exponent = (<real *>pack.score.exponent)[0]
    for i in range(pack.m):
        variance = where_less(error_gain, splat(LIMIT), s[i], splat(1.0))
        product = product * variance
        exponent += exponents(product)
        product = fractions(product)
        scored += where_present(z[i], splat(1.0), splat(0.0))
    (<real *>pack.score.fraction)[0] = product
    (<real *>pack.score.exponent)[0] = exponent
    (<real *>pack.score.nis)[0] += where_less(error_gain, splat(LIMIT), nis, splat(0.0))
    (<real *>pack.score.scored)[0] += where_less(error_gain, splat(LIMIT), scored, splat(0.0))


cdef inline void unpack(int n, const real *state, real *P) noexcept nogil:
    cdef int i, j
    for i in range(n):
        for j in range(n):
            P[i * n + j] = state[P_at(n, i, j)]


cdef inline void repack(int n, const real *x, const real *P, real *state) noexcept nogil:
    cdef int i, j
    for i in range(n):
        state[i] = x[i]
        for j in range(i + 1):
            state[P_at(n, i, j)] = P[i * n + j]


cdef inline void deal(int count, const real *A, const ptrdiff_t *rows, int size,
                      double *out) noexcept nogil:
    """Write `count` entries, a vector's worth at most, to each lane's row of `size` in `out`."""
    cdef int i, lane
    cdef real square[MOST_LANES]
    if count < WIDTH:
        for i in range(WIDTH):
            square[i] = A[min(i, count - 1)]
        A = square
    transpose(<const double *>A, WIDTH, <double *>square, WIDTH)
    for lane in range(WIDTH):
        if rows[lane] >= 0:
            memcpy(out + rows[lane] * size, square + lane, count * sizeof(double))
            if size >= 16:  # shorter rows leave the processor time to fetch ahead by itself
                prefetch(out + rows[lane] * size + max(size, 32))


cdef inline void record_lanes(int size, const real *A, const ptrdiff_t *rows,
                              double *out) noexcept nogil:
    cdef int k
    cdef int whole = size - size % WIDTH
    for k in range(size // WIDTH):
        deal(WIDTH, A + k * WIDTH, rows, size, out + k * WIDTH)
    if whole < size:
        deal(size - whole, A + whole, rows, size, out + whole)


cdef inline void record_estimates(int n, const Pack *pack, const real *x,
                                  const real *P) noexcept nogil:
    cdef int lane
    cdef ptrdiff_t rows[MOST_LANES]
    if pack.recorded:
        for lane in range(WIDTH):
            rows[lane] = pack.rows[lane] * pack.steps if lane < pack.recorded else -1
        if pack.out.x:
            record_lanes(n, x, rows, pack.out.x + pack.row * n)
        if pack.out.P:
            record_lanes(n * n, P, rows, pack.out.P + pack.row * n * n)


cdef inline bint all_pass(Pack *pack, real error_gain) noexcept nogil:
    error_gain = where_less(convert(pack.rows), splat(0.0), splat(0.0), error_gain)
    (<real *>pack.error_gain)[0] = error_gain
    return total(where_less(error_gain, splat(LIMIT), splat(0.0), splat(1.0))) == 0.0


cdef inline bint step(int n, int m, Pack *pack) noexcept nogil:
    """Predict, update or both, for a literal n."""
    cdef int i
    cdef int idle = 0
    cdef real x[MOST_STATES]
    cdef real P[MOST_STATES * MOST_STATES]
    cdef real before[MOST_STATES * MOST_STATES]
    cdef real work[MOST_STATES * MOST_STATES]
    cdef real row_work[3 * MOST_STATES]
    cdef const real *old = <const real *>pack.old
    cdef real *new = <real *>pack.new
    cdef real *z = <real *>pack.work
    cdef real *gains = new + state_size(n) if pack.noted else NULL
    cdef real *y = gains + m * n if pack.noted else NULL
    cdef real *s = y + m if pack.noted else z + 2 * m
    cdef const Independent *sensor = read(pack) if pack.z else &pack.whole
    cdef real nis
    unpack(n, old, before)
    cdef real error_gain = joseph_step(
        n, m if pack.z else 0, &pack.pattern, <real *>pack.F if pack.moves else NULL,
        <real *>pack.Q, <real *>pack.offset if pack.moves and pack.has_offset else NULL,
        <real *>sensor.H, <real *>sensor.r, z, <real *>sensor.weights, NULL, old, before, work,
        row_work, NULL, x, P, gains, y, s, &i, &nis)
    error_gain += (growth_alarm(n, old + lowest_at(n), before, P, new + lowest_at(n))
                   + overflow_alarm(n, x, P))
    repack(n, x, P, new)
    record_estimates(n, pack, x, P)
    for i in range(WIDTH):
        idle |= pack.rows[i]
    if idle < 0:
        keep_idle(pack)
    if pack.gated:
        error_gain += gate_alarm(pack, nis)
    if pack.out.updates:
        record_updates(pack, sensor, nis)
    if pack.scores:
        add_score(pack, z, s, nis, error_gain)
    return all_pass(pack, error_gain)


cdef void keep_idle(Pack *pack) noexcept nogil:
    """Put back the lanes that sit this step out."""
    cdef int i
    cdef const real *old = <const real *>pack.old
    cdef real *new = <real *>pack.new
    cdef real rows = convert(pack.rows)
    for i in range(state_size(pack.n)):
        new[i] = where_less(rows, splat(0.0), old[i], new[i])


cdef inline bint step_back(int n, int m, Pack *pack) noexcept nogil:
    """`adjoint_step` from a row to the one before it, for a literal n."""
    cdef real later[(MOST_STATES + 1) * MOST_STATES]
    cdef real x[MOST_STATES]
    cdef real P[MOST_STATES * MOST_STATES]
    cdef real filtered[MOST_STATES * MOST_STATES]
    cdef real work[MOST_STATES * MOST_STATES]
    cdef real row_work[2 * MOST_STATES]
    cdef const real *old = <const real *>pack.old
    cdef const real *gains = <const real *>pack.notes
    cdef const Independent *sensor = read(pack) if pack.correlated else &pack.whole
    copy_rows(n, n + 1, <const real *>pack.later, later)
    unpack(n, old, filtered)
    cdef real alarm = adjoint_step(
        n, m, &pack.back_pattern, <real *>pack.back, <const real *>pack.zeros, <real *>sensor.H,
        gains, gains + m * n, gains + m * (n + 1), old, filtered, work, row_work, later,
        <real *>pack.earlier, x, P)
    repack(n, x, P, <real *>pack.new)
    record_estimates(n, pack, x, P)
    return all_pass(pack, alarm)


cdef inline bint unrolled(int n, Pack *pack) noexcept nogil:
    cdef int m = pack.m
    if n <= 2 and m == 1:  # a step this short feels a loop over the components
        return step_back(n, 1, pack) if pack.notes else step(n, 1, pack)
    return n <= KALMITE_LARGEST and (step_back(n, m, pack) if pack.notes else step(n, m, pack))


cdef bint size_1(Pack *pack) noexcept nogil: return unrolled(1, pack)
cdef bint size_2(Pack *pack) noexcept nogil: return unrolled(2, pack)
cdef bint size_3(Pack *pack) noexcept nogil: return unrolled(3, pack)
cdef bint size_4(Pack *pack) noexcept nogil: return unrolled(4, pack)
cdef bint size_5(Pack *pack) noexcept nogil: return unrolled(5, pack)
cdef bint size_6(Pack *pack) noexcept nogil: return unrolled(6, pack)
cdef bint size_7(Pack *pack) noexcept nogil: return unrolled(7, pack)
cdef bint size_8(Pack *pack) noexcept nogil: return unrolled(8, pack)
cdef bint size_9(Pack *pack) noexcept nogil: return unrolled(9, pack)
cdef bint size_10(Pack *pack) noexcept nogil: return unrolled(10, pack)
cdef bint size_11(Pack *pack) noexcept nogil: return unrolled(11, pack)
cdef bint size_12(Pack *pack) noexcept nogil: return unrolled(12, pack)


cdef Kernel kernel_for(int n) noexcept nogil:
    cdef Kernel[MOST_STATES] sizes = [
        size_1, size_2, size_3, size_4, size_5, size_6,
        size_7, size_8, size_9, size_10, size_11, size_12,
    ]
    return sizes[n - 1] if n <= KALMITE_LARGEST else NULL


cdef Lanes functions = Lanes(WIDTH, kernel_for, broadcast, separate_lanes, expect, sweep,
                             run_chunks)
table = PyCapsule_New(&functions, "kalmite.table", NULL)
