# The steps of the filters of floats: one with every check, and a run of many.

cdef enum Phase:
    BLANK  # __init__ was never called
    FRESH  # nothing is known, so the next predict has nothing to move
    UNKNOWN
    RUNNING


cdef struct State:
    double x[3]  # see `size_of`. While nothing is known, x[0] is a placeholder
    double prior[2]  # x[0] and x[1] before the last update
    double z, gain  # of the last update
    int phase
    bint updated


cdef struct ScalarJob:
    Py_ssize_t rows
    ScalarSeries series
    Py_ssize_t row  # the next to take, or the one that failed
    const char *culprit


cdef const Lanes *lanes = lanes_for(1, 1)


cdef Status checked_step(Kind kind, const Coefficients *coeffs, State *state, const double *u,
                         const double *z, const char **culprit) noexcept nogil:
    """Predict unless u is NULL, then update unless z is. On failure nothing changes."""
    cdef State new = state[0]
    cdef bint reads = z != NULL and not isnan(z[0])
    if u:
        culprit[0] = "q" if isfinite(u[0]) else "u"
        if not (isfinite(u[0]) and isfinite(coeffs.q)):
            return NOT_FINITE
        if coeffs.q < 0.0:
            return NEGATIVE
    if reads:
        culprit[0] = "r"
        if isinf(z[0]):
            return INFINITE_Z
        if not 0.0 <= coeffs.r < INFINITY:
            return NEGATIVE if coeffs.r < 0.0 else NOT_FINITE

    if u and (new.phase == RUNNING or (new.phase == UNKNOWN and kind == KALMAN)):
        recurrence_predict(kind, coeffs, u, new.x)
        if coeffs.f == 0.0 and kind == KALMAN:  # the past is forgotten, known or not
            new.phase = RUNNING
    new.phase = max(new.phase, UNKNOWN)
    if z:
        new.prior[0], new.prior[1] = new.x[0], new.x[1] if new.phase == RUNNING else INFINITY
        new.z, new.gain, new.updated = z[0], 0.0, True
    if reads and new.phase != RUNNING:
        start(kind, coeffs, &new)
    elif reads and kind == KALMAN and coeffs.r == 0.0 and coeffs.h * new.x[1] == 0.0:
        if denies(z[0], coeffs.h * new.x[0]):
            return CONTRADICTION
    elif reads:
        recurrence_update(kind, coeffs, z[0], new.x, &new.gain)
    if not all_finite(new.x, 3):
        return OVERFLOW
    state[0] = new
    return OK


cdef void start(Kind kind, const Coefficients *coeffs, State *state) noexcept nogil:
    """Take the first measurement at its word."""
    if coeffs.h == 0.0:
        return
    state.x[0], state.gain, state.phase = state.z / coeffs.h, 1.0 / coeffs.h, RUNNING
    if kind == KALMAN:
        state.x[1] = coeffs.r / coeffs.h / coeffs.h
    else:
        state.prior[0] = state.x[0]


cdef inline Py_ssize_t plain_rows(Kind kind, Coefficients coeffs, State *state,
                                  const ScalarJob *job, Py_ssize_t row) noexcept nogil:
    """Step from `row` until a row needs care, and return that row."""
    cdef State now = state[0]
    cdef ScalarSeries series = job.series
    while row < job.rows:
        if kind == KALMAN:
            coeffs.q, coeffs.r = entry(series.q, row), entry(series.r, row)
            if coeffs.q < 0.0 or coeffs.r < 0.0:
                break
        if not plain_step(kind, &coeffs, &now, entry(series.u, row), series.z[row]):
            break
        series.out[row] = now.x[0]
        row += 1
    state[0] = now
    return row


cdef Py_ssize_t in_chunks(Kind kind, const Coefficients *coeffs, State *state, const ScalarJob *job,
                          Py_ssize_t row) noexcept nogil:
    """Step through most rows from `row` on, or through none if one needs care. Returns the next.

    The last row is always left, so that it sets the diagnostics.
    """
    cdef State new = state[0]
    # A chunk's summary starts sure of its x, and with a large f that error would cost digits.
    if kind == KALMAN and fabs(coeffs.f) > 1.1:
        return row
    cdef Py_ssize_t after = lanes.run_chunks(kind, <const double *>coeffs, new.x, &job.series, row,
                                             job.rows - 1)
    if not all_finite(new.x, 3):
        return row
    state[0] = new
    return after


cdef Status work(Kind kind, Coefficients coeffs, State *state, ScalarJob *given,
                 Py_ssize_t stop) noexcept nogil:
    """Step through the job's rows before `stop`, or up to the first bad one."""
    cdef Status status
    cdef Py_ssize_t row = given.row
    cdef bint tried = False
    cdef double u
    cdef double[2] variances = [coeffs.q, coeffs.r]
    cdef ScalarJob job = given[0]
    job.rows = min(job.rows, stop)
    if not job.series.q.data:
        job.series.q = Column(&variances[0], 0)
    if not job.series.r.data:
        job.series.r = Column(&variances[1], 0)
    if kind == EXPONENTIAL and coeffs.f == coeffs.h == 1.0 and coeffs.gain[0] != 1.0:
        if job.rows and job.series.u.onward == 0 and job.series.u.data[0] == 0.0:
            kind = AVERAGE
    while row < job.rows:
        if state.phase == RUNNING and not tried:
            row, tried = in_chunks(kind, &coeffs, state, &job, row), True
        if kind == AVERAGE:
            row = plain_rows(AVERAGE, coeffs, state, &job, row)
        elif kind == EXPONENTIAL:
            row = plain_rows(EXPONENTIAL, coeffs, state, &job, row)
        elif kind == KALMAN:
            row = plain_rows(KALMAN, coeffs, state, &job, row)
        elif kind == ALPHA_BETA:
            row = plain_rows(ALPHA_BETA, coeffs, state, &job, row)
        else:
            row = plain_rows(ALPHA_BETA_GAMMA, coeffs, state, &job, row)
        if row < job.rows:
            u = entry(job.series.u, row)
            coeffs.q, coeffs.r = entry(job.series.q, row), entry(job.series.r, row)
            status = checked_step(kind, &coeffs, state, &u, job.series.z + row, &given.culprit)
            if status != OK:
                given.row = row
                return status
            job.series.out[row] = estimate_in(kind, state)
            row += 1
    given.row = row
    return OK


cdef inline double estimate_in(Kind kind, const State *state) noexcept nogil:
    """Only KALMAN has a P to say that its x is a placeholder, so the others give NaN."""
    return state.x[0] if state.phase == RUNNING or kind == KALMAN else NAN


cdef inline bint plain_step(Kind kind, const Coefficients *coeffs, State *state, double u,
                            double z) noexcept nogil:
    """The usual step. If it returns false, nothing has changed, and `checked_step` must decide."""
    cdef int i
    cdef double[3] x
    cdef double x_prior, P_prior
    cdef double gain = 0.0
    cdef double everything = -0.0
    for i in range(size_of(kind)):
        x[i] = state.x[i]
    recurrence_predict(kind, coeffs, &u, x)
    x_prior, P_prior = x[0], x[1] if kind == KALMAN else 0.0
    recurrence_update(kind, coeffs, z, x, &gain)
    for i in range(size_of(kind)):
        everything += x[i]
    if state.phase != RUNNING or not isfinite(everything):
        return False
    for i in range(size_of(kind)):
        state.x[i] = x[i]
    state.prior[0], state.z, state.updated = x_prior, z, True
    if kind == KALMAN:
        state.prior[1], state.gain = P_prior, gain
    return True
