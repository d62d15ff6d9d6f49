# The part of lanes.pyx that needs no literal n: a pack's sensors, gate, y, S and distances.

cdef void broadcast(int height, int width, const double *A, int down, int across,
                    double *out) noexcept nogil:
    cdef int i, j
    for i in range(height):
        for j in range(width):
            (<real *>out)[i * width + j] = splat(A[i * down + j * across])


cdef void separate_lanes(Pack *pack, const double *z, Independent *out) noexcept nogil:
    """Make the pack's components independent, for the gaps in z."""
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
        for i in range(m):  # where so much has cancelled R may be singular, so the lane must fail
            r[i] = where_present(gaps[i], where_less(
                splat(LIMIT) * r[i], (<real *>pack.variances)[i], splat(0.0), r[i]), r[i])
    else:
        for i in range(m):
            r[i] = where_present(gaps[i], (<real *>pack.variances)[i], splat(1.0))
    for i in range(m):
        counted[i] = where_present(gaps[i], r[i], splat(INFINITY))
    sensitivity(n, m, <real *>out.H, counted, <real *>out.weights)


cdef real gate_alarm(const Pack *pack, real nis) noexcept nogil:
    """LIMIT or more for each lane whose gate must look at this update, else 0."""
    cdef int i
    cdef real count = splat(0.5)
    cdef real limit = splat(pack.limits[0])
    for i in range(pack.m):
        count += where_present((<real *>pack.work)[i], splat(1.0), splat(0.0))
    for i in range(1, pack.m + 1):
        limit = where_less(splat(i), count, splat(pack.limits[i]), limit)
    return where_less(nis, limit, (<real *>pack.gate_alarm)[0], splat(LIMIT))


cdef inline void scatter(const Pack *pack, real value, int size, int k, double *out) noexcept nogil:
    """Write entry k of an output that has `size` of them in a row."""
    cdef int lane
    for lane in range(pack.recorded):
        if pack.rows[lane] >= 0:
            out[(pack.rows[lane] * pack.steps + pack.row) * size + k] = (<double *>&value)[lane]


cdef void record_updates(const Pack *pack, const Independent *sensor, real nis) noexcept nogil:
    """Write each lane's y, S, nis and `rejected`, from the notes of the step that has just run.

    With the independent innovations e, of variances s, y = T e and S = T diag(s) T'. T is the
    factor of R times the unit triangle of h . gain: how far each moves what later ones expect.
    """
    cdef int i, j, k
    cdef int n = pack.n
    cdef int m = pack.m
    cdef const real *gains = <real *>pack.new + state_size(n)
    cdef const real *e = gains + m * n
    cdef const real *s = e + m
    cdef real *T = <real *>pack.factor
    cdef real value
    if pack.out.nis:
        scatter(pack, nis, 1, 0, pack.out.nis)
    for i in range(pack.recorded if pack.out.rejected else 0):
        if pack.rows[i] >= 0:
            pack.out.rejected[pack.rows[i] * pack.steps + pack.row] = False
    if not (pack.out.y or pack.out.S):
        return
    for i in range(m):
        T[i * m + i] = splat(1.0)
        for j in range(i):
            T[i * m + j] = dot(n, <real *>sensor.H + i * n, gains + j * n, 1, splat(0.0))
    for i in range(m - 1 if pack.correlated else 0, 0, -1):
        for k in range(i):
            value = where_present(e[k], (<real *>sensor.L)[i * m + k], splat(0.0))
            axpy(k + 1, value, T + k * m, T + i * m)
    for i in range(m if pack.out.y else 0):
        value = e[i]
        for j in range(i):
            value += where_present(e[j], T[i * m + j] * e[j], splat(0.0))
        scatter(pack, value, m, i, pack.out.y)
    for i in range(m if pack.out.S else 0):
        for j in range(i + 1):
            value = where_present(e[i], where_present(e[j], splat(0.0), e[j]), e[i])
            for k in range(j + 1):
                value += T[i * m + k] * s[k] * T[j * m + k]
            scatter(pack, value, m * m, i * m + j, pack.out.S)
            if j < i:
                scatter(pack, value, m * m, j * m + i, pack.out.S)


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
    cdef real error_gain = splat(0.0)
    cdef real h, size
    broadcast(1, m, pack.z, 0, 1, <double *>z)
    if pack.uneven:  # nothing has checked these R yet, and only a valid one has finite weights
        separate_lanes(pack, <double *>z, &pack.own)
        for k in range(n):
            error_gain += Ph[k] - Ph[k]
    for i in range(m):
        (<real *>out.centre)[i] = dot(n, H + i * n, state, 1, splat(0.0))
        size = splat(0.0)
        for k in range(n):
            h, row = H[i * n + k], state + P_at(n, k, 0)
            Ph[k] = dot(k + 1, H + i * n, row, 1, splat(0.0))
            axpy(k, h, row, Ph)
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
        pivots[i] = where_present(z[i], splat(1.0) / pivots[i], splat(0.0))
        error_gain += where_present(z[i], sizes[i] * pivots[i], splat(0.0))
    (<real *>pack.error_gain)[0] = error_gain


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


cdef inline void sweep(Pack *pack, const Ellipsoid *around, int lane, const double *z,
                       Py_ssize_t count, double *out) noexcept nogil:
    """The squared distances of `count` measurements from one lane's ellipsoid.

    Here the measurements fill the lanes: z holds them in packs, with zeros for gaps.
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
