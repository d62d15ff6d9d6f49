# The kernels for a pack of filters, one in each lane, compiled once for each instruction set.

from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport INFINITY, NAN
from libc.string cimport memcpy

from kalmite._isa.lane_sensors cimport broadcast, expect, separate, sweep
from kalmite._isa.pack cimport (
    MOST_LANES, MOST_STATES, Independent, Kernel, Lanes, P_at, Pack, low_at, state_size,
)
from kalmite._isa.sparse cimport sparse_predict
from kalmite.kernels.algebra cimport copy, copy_rows, inner, subtract
from kalmite.kernels.decorrelate cimport substitute
from kalmite.kernels.kalman cimport growth, overflow, predict, risk, update_one
from kalmite.kernels.reverse cimport backward_update, cancellation
from kalmite.kernels.target cimport (
    LIMIT, WIDTH, convert, exponents, fractions, gather, real, splat, total, where_less, where_read,
)

cdef extern from *:
    const int KALMITE_LARGEST  # the most states for which this build has a kernel

cdef extern from "kalmite/_isa/transpose.h" nogil:
    void transpose "kalmite_transpose" (const double *A, int down, double *out, int across)
    void prefetch "kalmite_prefetch" (const double *address)


cdef const Independent *whiten(Pack *pack) noexcept nogil:
    """Make the readings in `work` independent, and return their sensor."""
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
        some = where_read(z[i], z[i], some)
    for i in range(m):
        gaps[i] = z[i] if pack.uneven else where_read(some, z[i], splat(0.0))
        probe += where_read(gaps[i], splat(0.0), splat(1.0))
    if pack.uneven or total(probe) != 0.0:
        sensor = &pack.own
        separate(pack, <double *>gaps, sensor)
    if pack.correlated:
        substitute(m, <real *>sensor.L, z, out)
    return sensor


cdef inline const Independent *read(Pack *pack) noexcept nogil:
    """Put each lane's independent readings at the start of `work`, and return their sensor."""
    cdef int i
    cdef ptrdiff_t offsets[MOST_LANES]
    for i in range(WIDTH):
        offsets[i] = max(pack.rows[i], 0) * pack.z_onward
    for i in range(pack.m):
        (<real *>pack.work)[i] = gather(pack.z + i, offsets)
    return whiten(pack) if pack.correlated or pack.uneven else &pack.whole


cdef inline void add_score(Pack *pack, const real *z, const real *s, real nis,
                           real danger) noexcept nogil:
    cdef int i
    cdef real variance
    cdef real scored = splat(0.0)
    cdef real product = (<real *>pack.score.fraction)[0]
    cdef real exponent = (<real *>pack.score.exponent)[0]
    for i in range(pack.m):
        variance = where_less(danger, splat(LIMIT), s[i], splat(1.0))
        product = product * variance
        exponent += exponents(product)
        product = fractions(product)
        scored += where_read(z[i], splat(1.0), splat(0.0))
    (<real *>pack.score.fraction)[0] = product
    (<real *>pack.score.exponent)[0] = exponent
    (<real *>pack.score.nis)[0] += where_less(danger, splat(LIMIT), nis, splat(0.0))
    (<real *>pack.score.scored)[0] += where_less(danger, splat(LIMIT), scored, splat(0.0))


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
    for i in range(WIDTH):
        square[i] = A[min(i, count - 1)]
    transpose(<double *>square, WIDTH, <double *>square, WIDTH)
    for lane in range(WIDTH):
        if rows[lane] >= 0:
            memcpy(out + rows[lane] * size, square + lane, count * sizeof(double))
            if size >= 16:  # shorter rows leave the processor time to fetch ahead by itself
                prefetch(out + rows[lane] * size + max(size, 32))


cdef inline void report(int size, const real *A, const ptrdiff_t *rows, double *out) noexcept nogil:
    cdef int k
    cdef int whole = size - size % WIDTH
    for k in range(size // WIDTH):
        deal(WIDTH, A + k * WIDTH, rows, size, out + k * WIDTH)
    if whole < size:
        deal(size - whole, A + whole, rows, size, out + whole)


cdef inline bint finish(int n, Pack *pack, const real *x, const real *P,
                        real danger) noexcept nogil:
    """Report x and P where the pack asks for them, and say whether every lane passed."""
    cdef int lane
    cdef ptrdiff_t rows[MOST_LANES]
    danger = where_less(convert(pack.rows), splat(0.0), splat(0.0), danger)
    (<real *>pack.danger)[0] = danger
    if pack.reported:
        for lane in range(WIDTH):
            rows[lane] = pack.rows[lane] * pack.steps if lane < pack.reported else -1
        if pack.x_out:
            report(n, x, rows, pack.x_out)
        if pack.P_out:
            report(n * n, P, rows, pack.P_out)
    return total(where_less(danger, splat(LIMIT), splat(0.0), splat(1.0))) == 0.0


cdef inline bint step(int n, Pack *pack) noexcept nogil:
    """Predict, update or both, for a literal n."""
    cdef int i
    cdef int m = pack.m
    cdef int idle = 0
    cdef real x[MOST_STATES]
    cdef real P[MOST_STATES * MOST_STATES]
    cdef real before[MOST_STATES * MOST_STATES]
    cdef real work[MOST_STATES * MOST_STATES]
    cdef real row_work[3 * MOST_STATES]
    cdef const real *old = <const real *>pack.old
    cdef const real *h
    cdef real *new = <real *>pack.new
    cdef real *notes = new + state_size(n)
    cdef real *z = <real *>pack.work
    cdef real *s = z + 2 * m
    cdef const Independent *sensor = read(pack) if pack.z else NULL
    cdef real danger = splat(0.0)
    cdef real nis = splat(0.0)
    cdef real y
    unpack(n, old, before)
    if pack.moves:
        sparse_predict(n, &pack.pattern, <real *>pack.F, <real *>pack.Q, old, before, work, x, P)
        if pack.pushed:
            subtract(n, splat(-1.0), <real *>pack.push, x)
    else:
        copy(n, old, x)
        copy_rows(n, n, before, P)
    if sensor:
        danger = risk(n, <real *>sensor.weights, P)
        for i in range(m):
            h = <real *>sensor.H + i * n
            y = z[i] - inner(n, h, x, splat(-0.0))
            nis += update_one(n, h, (<real *>sensor.r)[i], z[i], row_work, x, P, s + i)
            if pack.noted:
                copy(n, row_work + n, notes)
                notes[n] = where_read(z[i], y, splat(0.0))
                notes[n + 1] = where_read(z[i], s[i], splat(INFINITY))
                notes += n + 2
    danger += growth(n, old + low_at(n), before, P, new + low_at(n)) + overflow(n, x, P)
    repack(n, x, P, new)
    for i in range(WIDTH):
        idle |= pack.rows[i]
    if idle < 0:
        keep_idle(pack)
    if pack.scores:
        add_score(pack, z, s, nis, danger)
    return finish(n, pack, x, P, danger)


cdef void keep_idle(Pack *pack) noexcept nogil:
    """Put back the lanes that sit this step out."""
    cdef int i
    cdef const real *old = <const real *>pack.old
    cdef real *new = <real *>pack.new
    cdef real rows = convert(pack.rows)
    for i in range(state_size(pack.n)):
        new[i] = where_less(rows, splat(0.0), old[i], new[i])


cdef inline bint step_back(int n, Pack *pack) noexcept nogil:
    """The smoother's quick form (see kernels/reverse.pxd), from a row to the one before it."""
    cdef int i
    cdef real r[MOST_STATES]
    cdef real M[MOST_STATES * MOST_STATES]
    cdef real x[MOST_STATES]
    cdef real P[MOST_STATES * MOST_STATES]
    cdef real filtered[MOST_STATES * MOST_STATES]
    cdef real work[MOST_STATES * MOST_STATES]
    cdef real row_work[2 * MOST_STATES]
    cdef const real *old = <const real *>pack.old
    cdef const real *notes
    cdef real *earlier = <real *>pack.earlier
    cdef const Independent *sensor = read(pack) if pack.correlated else &pack.whole
    copy(n, <const real *>pack.later, r)
    copy_rows(n, n, <const real *>pack.later + n, M)
    for i in range(pack.m - 1, -1, -1):
        notes = <const real *>pack.notes + i * (n + 2)
        backward_update(n, <real *>sensor.H + i * n, notes, notes[n], notes[n + 1], row_work, r, M)
    sparse_predict(n, &pack.back_pattern, <real *>pack.back, <const real *>pack.zeros, r, M, work,
                   earlier, earlier + n)
    unpack(n, old, filtered)
    predict(n, filtered, filtered, earlier, earlier + n, work, x, P)
    subtract(n, splat(-1.0), old, x)
    repack(n, x, P, <real *>pack.new)
    return finish(n, pack, x, P, cancellation(n, earlier + n, filtered, P) + overflow(n, x, P))


cdef inline bint unrolled(int n, Pack *pack) noexcept nogil:
    return n <= KALMITE_LARGEST and (step_back(n, pack) if pack.notes else step(n, pack))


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


cdef Lanes functions = Lanes(WIDTH, kernel_for, broadcast, separate, expect, sweep)
table = PyCapsule_New(&functions, "kalmite.table", NULL)
