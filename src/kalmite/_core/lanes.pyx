# The kernels for a pack of filters, one in each lane, compiled once for each instruction set.

from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport INFINITY, NAN
from libc.string cimport memcpy

from kalmite._core.pack cimport (
    MOST_LANES, Ellipsoid, Independent, Kernel, Lanes, P_at, Pack, low_at, report, state_size,
)
from kalmite.kernels.algebra cimport copy, copy_rows, dot, subtract
from kalmite.kernels.decorrelate cimport decorrelate, substitute
from kalmite.kernels.kalman cimport growth, overflow, predict, risk, sensitivity, update
from kalmite.kernels.target cimport (
    LIMIT, WIDTH, convert, exponents, fractions, gather, real, splat, total, where_less, where_read,
)

cdef extern from *:
    const int KALMITE_LARGEST  # the most states for which this build has a kernel

cdef enum:
    ROOM = 12  # no less than KALMITE_LARGEST


cdef void broadcast(int height, int width, const double *A, int down, int across,
                    double *out) noexcept nogil:
    cdef int i, j
    for i in range(height):
        for j in range(width):
            (<real *>out)[i * width + j] = splat(A[i * down + j * across])


cdef void separate(Pack *pack, const double *z, Independent *out) noexcept nogil:
    """Make the pack's readings independent, for the gaps in z."""
    cdef int i
    cdef int n = pack.n
    cdef int m = pack.m
    cdef const real *gaps = <const real *>z
    cdef real *r = <real *>out.r
    cdef real *counted = <real *>pack.work + 4 * m
    memcpy(out.H, pack.H, m * n * sizeof(real))
    if pack.correlated:
        memcpy(out.L, pack.R, m * m * sizeof(real))
        decorrelate(n, m, gaps, <real *>out.L, <real *>out.H, r)
    else:
        for i in range(m):
            r[i] = where_read(gaps[i], (<real *>pack.variances)[i], splat(1.0))
    for i in range(m):
        counted[i] = where_read(gaps[i], r[i], splat(INFINITY))
    sensitivity(n, m, <real *>out.H, counted, <real *>out.weights)


cdef const Independent *whiten(Pack *pack, const real *z, real *out) noexcept nogil:
    """The independent readings that z amounts to, and their sensor."""
    cdef int i
    cdef int m = pack.m
    cdef Independent *sensor = &pack.whole
    cdef real *gaps = <real *>pack.work + 3 * m
    cdef real some = splat(NAN)
    cdef real probe = splat(0.0)
    # Any sensor suits a lane that reads nothing. Giving it the whole one, whatever the other
    # lanes need, means that no lane's result depends on its neighbours.
    for i in range(m):
        some = where_read(z[i], z[i], some)
    for i in range(m):
        gaps[i] = z[i] if pack.uneven else where_read(some, z[i], splat(0.0))
        probe += where_read(gaps[i], splat(0.0), splat(1.0))
    if pack.uneven or total(probe) != 0.0:
        sensor = &pack.own
        separate(pack, <double *>gaps, sensor)
    if pack.correlated:
        substitute(m, <real *>sensor.L, <real *>sensor.r, z, out)
    else:
        copy(m, z, out)
    return sensor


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


cdef inline bint step(int n, Pack *pack) noexcept nogil:
    """Predict, update or both, for a literal n."""
    cdef int i, j
    cdef int m = pack.m
    cdef int idle = 0
    cdef real x[ROOM]
    cdef real P[ROOM * ROOM]
    cdef real before[ROOM * ROOM]
    cdef real work[ROOM * ROOM]
    cdef real row_work[3 * ROOM]
    cdef ptrdiff_t offsets[MOST_LANES]
    cdef const real *old = <const real *>pack.old
    cdef real *new = <real *>pack.new
    cdef real *z = <real *>pack.work
    cdef real *s = z + 2 * m
    cdef const Independent *sensor = &pack.whole
    cdef real rows = convert(pack.rows)
    cdef real danger = splat(0.0)
    cdef real nis = splat(0.0)
    if pack.z:
        for j in range(WIDTH):
            offsets[j] = max(pack.rows[j], 0) * pack.z_onward
        for i in range(m):
            z[i] = gather(pack.z + i, offsets)
        if pack.correlated or pack.uneven:
            sensor = whiten(pack, z, z + m)
            z += m

    for i in range(n):
        for j in range(n):
            before[i * n + j] = old[P_at(n, i, j)]
    if pack.moves:
        predict(n, <real *>pack.F, <real *>pack.Q, old, before, work, x, P)
        if pack.pushed:
            subtract(n, splat(-1.0), <real *>pack.push, x)
    else:
        copy(n, old, x)
        copy_rows(n, n, before, P)
    if pack.z:
        danger = risk(n, <real *>sensor.weights, P)
        nis = update(n, m, <real *>sensor.H, <real *>sensor.r, z, row_work, x, P, s)
    danger += growth(n, old + low_at(n), before, P, new + low_at(n)) + overflow(n, x, P)
    for i in range(n):
        new[i] = x[i]
        for j in range(i + 1):
            new[P_at(n, i, j)] = P[i * n + j]

    for j in range(WIDTH):
        idle |= pack.rows[j]
    if idle < 0:
        keep_idle(pack)
        danger = where_less(rows, splat(0.0), splat(0.0), danger)
    if pack.scores:
        add_score(pack, z, s, nis, danger)
    if pack.x_out:
        for j in range(WIDTH):
            if pack.rows[j] >= 0:
                report(n, WIDTH, pack, j)
    (<real *>pack.danger)[0] = danger
    return total(where_less(danger, splat(LIMIT), splat(0.0), splat(1.0))) == 0.0


cdef inline void keep_idle(Pack *pack) noexcept nogil:
    """Put back the lanes that sit this step out."""
    cdef int i
    cdef const real *old = <const real *>pack.old
    cdef real *new = <real *>pack.new
    cdef real rows = convert(pack.rows)
    for i in range(state_size(pack.n)):
        new[i] = where_less(rows, splat(0.0), old[i], new[i])


cdef inline bint unrolled(int n, Pack *pack) noexcept nogil:
    return n <= KALMITE_LARGEST and step(n, pack)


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
    cdef Kernel[ROOM] sizes = [
        size_1, size_2, size_3, size_4, size_5, size_6,
        size_7, size_8, size_9, size_10, size_11, size_12,
    ]
    return sizes[n - 1] if n <= KALMITE_LARGEST else NULL


# ---- Distances. ----

cdef void expect(Pack *pack, Ellipsoid *out) noexcept nogil:
    """Each lane's H x and the factors of S = H P H' + R, for the gaps in the one row of z."""
    cdef int i, j, k
    cdef int n = pack.n
    cdef int m = pack.m
    cdef const real *state = <const real *>pack.old
    cdef const real *H = <real *>pack.H
    cdef const real *row
    cdef real *S = <real *>out.L
    cdef real *pivots = <real *>out.precision
    cdef real *z = <real *>pack.work
    cdef real *sizes = z + m
    cdef real *Ph = <real *>pack.own.weights
    cdef real danger = splat(0.0)
    cdef real h, size
    broadcast(1, m, pack.z, 0, 1, <double *>z)
    if pack.uneven:  # nothing has checked these R yet, and only a valid one has finite weights
        separate(pack, <double *>z, &pack.own)
        for k in range(n):
            danger += Ph[k] - Ph[k]
    for i in range(m):
        (<real *>out.centre)[i] = dot(n, H + i * n, state, 1, splat(0.0))
        size = splat(0.0)
        for k in range(n):
            h, row = H[i * n + k], state + P_at(n, k, 0)
            Ph[k] = dot(k + 1, H + i * n, row, 1, splat(0.0))
            subtract(k, -h, row, Ph)
            size += h * h * row[k]
        for j in range(i + 1):
            S[i * m + j] = dot(n, H + j * n, Ph, 1, splat(0.0))
            if pack.correlated:
                S[i * m + j] += (<real *>pack.R)[i * m + j]
        if not pack.correlated:
            S[i * m + i] += (<real *>pack.variances)[i]
        sizes[i] = size + S[i * m + i]
    decorrelate(0, m, z, S, NULL, pivots)
    for i in range(m):
        pivots[i] = where_read(z[i], splat(1.0) / pivots[i], splat(0.0))
        danger += where_read(z[i], sizes[i] * pivots[i], splat(0.0))
    (<real *>pack.danger)[0] = danger


cdef inline void sweep_of(int m, const Ellipsoid *around, int lane, const real *z,
                          Py_ssize_t count, real *y, double *out) noexcept nogil:
    cdef int i, j
    cdef Py_ssize_t done = 0
    cdef real distance
    cdef const double *centre = around.centre + lane
    cdef const double *L = around.L + lane
    cdef const double *precision = around.precision + lane
    while done < count:
        distance = splat(0.0)
        for i in range(m):
            y[i] = z[i] - splat(centre[i * WIDTH])
            for j in range(i):
                y[i] -= splat(L[(i * m + j) * WIDTH]) * y[j]
            distance += y[i] * splat(precision[i * WIDTH]) * y[i]
        distance = where_less(distance, splat(INFINITY), distance, splat(INFINITY))  # never NaN
        if done + WIDTH <= count:
            (<real *>(out + done))[0] = distance
        else:
            y[0] = distance
            memcpy(out + done, y, (count - done) * sizeof(double))
        z += m
        done += WIDTH


cdef void sweep(Pack *pack, const Ellipsoid *around, int lane, const double *z, Py_ssize_t count,
                double *out) noexcept nogil:
    """The squared distances of `count` readings from one lane's ellipsoid.

    Here the readings fill the lanes: z holds them in packs, with zeros for gaps.
    """
    cdef real y[4]
    if pack.m == 1:
        sweep_of(1, around, lane, <const real *>z, count, y, out)
    elif pack.m == 2:
        sweep_of(2, around, lane, <const real *>z, count, y, out)
    elif pack.m == 3:
        sweep_of(3, around, lane, <const real *>z, count, y, out)
    elif pack.m == 4:
        sweep_of(4, around, lane, <const real *>z, count, y, out)
    else:
        sweep_of(pack.m, around, lane, <const real *>z, count, <real *>pack.work, out)


cdef Lanes functions = Lanes(WIDTH, kernel_for, broadcast, separate, expect, sweep)
table = PyCapsule_New(&functions, "kalmite.table", NULL)
