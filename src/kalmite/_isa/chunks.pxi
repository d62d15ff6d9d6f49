# `run` for the simple forms.
#
# Each step waits for the one before it, so a plain loop leaves the processor idle. Here a stretch
# of rows is cut into chunks, one to a lane, and takes three passes:
#
#   summarise   all chunks at once: how does the state after a chunk depend on the state before it?
#   link        one chunk at a time: the state before each
#   replay      all chunks at once: the ordinary steps, from those states
#
# Nothing is truncated, so this holds for any gain and any gaps, and differs from the plain loop
# only by rounding.

cdef enum:
    LONGEST = 32  # rows in a chunk
    GROUPS = 4  # vectors of chunks that are in flight together


cdef struct Dealt:  # the rows of a stretch, with each chunk in a lane
    real z[LONGEST * GROUPS]
    real u[LONGEST * GROUPS]
    real q[LONGEST * GROUPS]
    real r[LONGEST * GROUPS]


cdef struct Summary:  # of the chunks in one vector
    real end[3]  # the state after a chunk, had it been at the origin before
    # Column j is what a unit of state j before the chunk adds to that. KALMAN has only the first,
    # and keeps in the second the measurements' log-likelihood of that x: slope, and curvature.
    real columns[3][3]


cdef inline void summarise(Kind kind, const Coefficients *coeffs, real z, const real *u,
                           Summary *summary) noexcept nogil:
    """Extend the summaries by one row."""
    cdef int j
    cdef real gain, y, seen, precision
    recurrence_predict(kind, coeffs, u, summary.end)
    if kind == KALMAN:
        summary.columns[0][0] *= coeffs.f
        seen = coeffs.h * summary.columns[0][0]
        y = innovation(z, coeffs.h * summary.end[0])
        precision = splat(1.0) / scalar_update(coeffs.h, coeffs.r, z, summary.end, summary.end + 1,
                                               &gain)
        summary.columns[0][0] *= where_present(z, coeffs.r * precision, splat(1.0))
        precision = where_present(z, precision, splat(0.0))
        summary.columns[1][0] += seen * precision * y
        summary.columns[1][1] += seen * precision * seen
    else:
        recurrence_update(kind, coeffs, z, summary.end, &gain)
        for j in range(size_of(kind)):
            recurrence_predict(kind, coeffs, NULL, summary.columns[j])
            recurrence_update(kind, coeffs, where_present(z, splat(0.0), z), summary.columns[j],
                              &gain)


cdef inline double lane_value(const real *lanes, int index) noexcept nogil:
    return (<const double *>lanes)[index]


cdef inline void link(Kind kind, const Summary *summary, int index, double origin,
                      double *x) noexcept nogil:
    """Carry x across one chunk. Only KALMAN has an origin other than zero."""
    cdef int i, j
    cdef double[3] after
    cdef double carried, surprise, start
    for i in range(size_of(kind)):
        after[i] = lane_value(&summary.end[i], index)
    if kind == KALMAN:
        carried = lane_value(&summary.columns[0][0], index)
        surprise = 1.0 + x[1] * lane_value(&summary.columns[1][1], index)
        start = x[0] - origin + x[1] * lane_value(&summary.columns[1][0], index)
        after[0] += carried * (start / surprise)
        after[0] += surprise - surprise  # an overflow must show
        after[1] += carried * carried * (x[1] / surprise)
    else:
        for j in range(size_of(kind)):
            for i in range(size_of(kind)):
                after[i] += lane_value(&summary.columns[j][i], index) * x[j]
    for i in range(size_of(kind)):
        x[i] = after[i]


cdef inline double origin_for(double h, double x, const double *z, int rows) noexcept nogil:
    """x if the last of these measurements is still near it, or else zero.

    A summary that started from zero would lose digits on its way to measurements far from there.
    """
    while rows > 1 and isnan(z[rows - 1]):
        rows -= 1
    return x if fabs(z[rows - 1] - h * x) < 1e-3 * fabs(h * x) else 0.0


cdef void deal_chunks(int groups, int length, const double *rows, real *lanes) noexcept nogil:
    """Put row t of the chunks of group g in lanes[t * groups + g]. The last squares may overlap."""
    cdef int g, square, t
    for g in range(groups):
        for square in range((length + WIDTH - 1) // WIDTH):
            t = min(square * WIDTH, length - WIDTH)
            transpose(rows + g * WIDTH * length + t, length, <double *>(lanes + t * groups + g),
                      groups * WIDTH)


cdef void collect(int groups, int length, const real *lanes, double *rows) noexcept nogil:
    """The inverse of `deal_chunks`."""
    cdef int g, square, t
    for g in range(groups):
        for square in range((length + WIDTH - 1) // WIDTH):
            t = min(square * WIDTH, length - WIDTH)
            transpose(<const double *>(lanes + t * groups + g), groups * WIDTH,
                      rows + g * WIDTH * length + t, length)


cdef void deal_column(int groups, int length, Column column, Py_ssize_t first, double least,
                      real *lanes) noexcept nogil:
    """`deal_chunks`, or fill only lanes[0] if all rows are alike. Below `least` is made NaN."""
    cdef int i
    if column.onward:
        deal_chunks(groups, length, column.data + first, lanes)
    else:
        lanes[0] = splat(column.data[0])
    if least > -INFINITY:
        for i in range(groups * length if column.onward else 1):
            lanes[i] = where_less(lanes[i], splat(least), splat(NAN), lanes[i])


cdef inline real load_row(Kind kind, const ScalarSeries *series, const Dealt *dealt, int index,
                          Coefficients *coeffs) noexcept nogil:
    """Put a row's variances into the coefficients, and return its control."""
    if kind == KALMAN:
        coeffs.q, coeffs.r = dealt.q[index * series.q.onward], dealt.r[index * series.r.onward]
    return dealt.u[index * series.u.onward]


cdef inline void stretch(Kind kind, int groups, int length, Coefficients *coeffs, double *x,
                         const ScalarSeries *series, Py_ssize_t first) noexcept nogil:
    """Step through groups * WIDTH chunks of `length` rows."""
    cdef int g, i, j, t
    cdef const double *z = series.z + first
    cdef double *out = series.out + first
    cdef int n = size_of(kind)
    cdef double origin = 0.0
    cdef real gain, control
    cdef real faults = splat(0.0)
    cdef Dealt dealt
    cdef real[GROUPS][3] starts, states
    cdef Summary[GROUPS] summaries, finished  # copies, so that the working ones stay in registers
    deal_chunks(groups, length, z, dealt.z)
    deal_column(groups, length, series.u, first, -INFINITY, dealt.u)
    if kind == KALMAN:
        origin = origin_for(lane_value(&coeffs.h, 0), x[0], z, groups * WIDTH * length)
        deal_column(groups, length, series.q, first, 0.0, dealt.q)
        deal_column(groups, length, series.r, first, 0.0, dealt.r)

    for g in range(groups):
        for i in range(n):
            summaries[g].end[i] = splat(0.0 if i else origin)
            for j in range(n):
                summaries[g].columns[j][i] = splat(i == j and not (kind == KALMAN and j))
    for t in range(length):
        for g in range(groups):
            prefetch(z + ((length + t) * groups + g) * WIDTH)
            prefetch(out + (t * groups + g) * WIDTH)
            control = load_row(kind, series, &dealt, t * groups + g, coeffs)
            summarise(kind, coeffs, dealt.z[t * groups + g], &control, &summaries[g])

    for g in range(groups):
        for i in range(n):
            finished[g].end[i] = summaries[g].end[i]
            for j in range(n):
                finished[g].columns[j][i] = summaries[g].columns[j][i]
    for g in range(groups):
        for j in range(WIDTH):
            for i in range(n):
                (<double *>&starts[g][i])[j] = x[i]
            link(kind, &finished[g], j, origin, x)

    for g in range(groups):
        for i in range(n):
            states[g][i] = starts[g][i]
    for t in range(length):
        for g in range(groups):
            control = load_row(kind, series, &dealt, t * groups + g, coeffs)
            recurrence_predict(kind, coeffs, &control, states[g])
            recurrence_update(kind, coeffs, dealt.z[t * groups + g], states[g], &gain)
            dealt.z[t * groups + g] = states[g][0]
    collect(groups, length, dealt.z, out)
    # A state can overflow in the middle of a chunk, although its summary does not.
    for g in range(groups):
        for i in range(n):
            faults += states[g][i] - states[g][i]
    if total(faults) != 0.0:
        x[0] = NAN


cdef inline Py_ssize_t stretches(Kind kind, int groups, const double *plain, double *state,
                                 ScalarSeries series, Py_ssize_t row,
                                 Py_ssize_t stop) noexcept nogil:
    """Stretches of `groups` vectors while the rows last, and then of one."""
    cdef int i, length
    cdef Coefficients coeffs
    cdef double[3] x
    for i in range(sizeof(Coefficients) // sizeof(real)):
        (<real *>&coeffs)[i] = splat(plain[i])
    for i in range(size_of(kind)):
        x[i] = state[i]
    while stop - row >= groups * WIDTH * WIDTH:
        length = min((stop - row) // (groups * WIDTH), LONGEST)
        stretch(kind, groups, length, &coeffs, x, &series, row)
        row += groups * WIDTH * length
    if stop - row >= WIDTH * WIDTH:
        length = (stop - row) // WIDTH
        stretch(kind, 1, length, &coeffs, x, &series, row)
        row += WIDTH * length
    for i in range(size_of(kind)):
        state[i] = x[i]
    return row


cdef Py_ssize_t run_chunks(Kind kind, const double *coeffs, double *x, const ScalarSeries *series,
                           Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    if WIDTH == 1:
        return first
    if kind == AVERAGE:
        return stretches(AVERAGE, 4, coeffs, x, series[0], first, stop)
    if kind == EXPONENTIAL:
        return stretches(EXPONENTIAL, 4, coeffs, x, series[0], first, stop)
    if kind == ALPHA_BETA:
        return stretches(ALPHA_BETA, 4, coeffs, x, series[0], first, stop)
    if kind == ALPHA_BETA_GAMMA:
        return stretches(ALPHA_BETA_GAMMA, 2, coeffs, x, series[0], first, stop)
    return stretches(KALMAN, 4, coeffs, x, series[0], first, stop)
