# A series row by row: its arguments on the way in, and its outputs on the way out.

@cython.final
cdef class SeriesRows:
    """The compiled form of one series' `Job`, with every shape checked. One thread reads it."""

    cdef object job
    cdef Source source
    cdef Py_ssize_t count
    cdef int n, m
    cdef const double *z
    cdef Arguments given
    cdef const double *nominal  # the job's, or NULL
    cdef const double *times  # NULL, or one for each row, after the start's own if `lead`
    cdef bint whole_times  # they are really int64, and `ticks` of them make one unit of time
    cdef double ticks
    cdef bint lead
    cdef bint predict_first
    cdef bint steady  # whether F, Q, H and R are the same for every row
    cdef double dt

    def __cinit__(self, job, Source source):
        self.job, self.source = job, source or Source(job.model)
        z, u, t, F, Q, B, H, R = job.z, job.u, job.t, job.F, job.Q, job.B, job.H, job.R
        self.count, self.z, self.n = len(z), data_of(z), self.source.dynamics.n
        self.given.m = self.m = z.shape[1]
        if self.source.estimate:
            as_covariance(R, "R", self.m, self.count, &self.given.R)
        else:
            self.source.sensor.describe(H, R, self.count, &self.given)
            self.source.sensor.measurement.sensor = job.sensor
            self.steady = t is None and F is None and Q is None and H is None and R is None
        if self.m != self.given.m:
            raise ValueError(
                f"z must have {self.given.m} components in a row, as H has, got {self.m}"
            )
        self.source.describe(None if t is None else 0.0, F, Q, B, u, self.count, &self.given)
        self.predict_first = job.predict_first
        if job.nominal is not None:
            self.nominal, self.steady = data_of(job.nominal), False
        if t is not None:
            self.lead = job.start is not None
            if t.shape != (self.count + self.lead,):
                raise ValueError(
                    f"t must have one time for each of the {self.count} rows, got shape "
                    f"{(len(t) - self.lead, *t.shape[1:])}"
                )
            self.times, self.ticks = data_of(t), job.ticks
            self.whole_times = cnp.PyArray_ISINTEGER(t)
            self.given.dt = Entry(&self.dt, 1, 0)
            self.predict_first = self.lead

    cdef inline Status load(self, Filter *filter, Py_ssize_t row) except RAISED nogil:
        """Have the source load a row."""
        cdef Status status = self.load_time(row) if self.times else OK
        if status != OK:
            return status
        if self.nominal:
            filter.trial.nominal = self.nominal + row * self.n
        return load(self.source, filter, &self.given, row, row or self.predict_first,
                    self.z + row * self.m)

    cdef inline Status load_time(self, Py_ssize_t row) noexcept nogil:
        """Set `dt` for a row."""
        cdef Py_ssize_t k = row + self.lead
        cdef const int64_t *whole = <const int64_t *>self.times
        self.source.culprit = "t"
        if k == 0:
            return OK if self.whole_times or isfinite(self.times[0]) else NOT_FINITE
        if self.whole_times:
            self.dt = (whole[k] - whole[k - 1]) / self.ticks
        else:
            self.dt = self.times[k] - self.times[k - 1]
        return NOT_FINITE if not isfinite(self.dt) else BACKWARDS if self.dt < 0.0 else OK

    cdef int complain(self, Status status, Py_ssize_t row) except -1:
        if status == BACKWARDS:
            raise ValueError(f"row {row}: t must not go back, got a step of {self.dt}")
        return fail(status, self.source.culprit, f"row {row}: ")

    cdef int start(self, Filter *filter) except -1:
        """Give a filter the job's first belief."""
        if self.job.start is None:
            x0, P0 = self.job.model._start()
            return start_filter(filter, x0, P0)
        load_belief(filter, _storage.fields(self.job.start[0]), filter.now)
        filter.fresh = self.job.start[1]
        return 0

    cdef inline double given_variance(self, Py_ssize_t row, int i) noexcept nogil:
        cdef Entry R = at(self.given.R, row)
        if not R.data:
            return self.source.sensor.base.measurement.given.variances[i]
        return R.data[i * (self.m + 1) if R.size > self.m else i * (R.size > 1)]


cdef Outputs outputs_in(dict arrays, double *work) except *:
    """`arrays` maps some of the names in Outputs to clean arrays. "rejected" holds bool."""
    cdef Outputs out
    memset(&out, 0, sizeof(out))
    out.x, out.P, out.work = wanted(arrays, "x"), wanted(arrays, "P"), work
    if len(arrays) == (out.x != NULL) + (out.P != NULL) + ("end" in arrays):
        return out
    out.z_mean, out.z_variance = wanted(arrays, "z_mean"), wanted(arrays, "z_variance")
    out.Hx_variance, out.scales = wanted(arrays, "Hx_variance"), wanted(arrays, "scales")
    out.x_prior, out.P_prior = wanted(arrays, "x_prior"), wanted(arrays, "P_prior")
    out.K, out.y, out.S = wanted(arrays, "K"), wanted(arrays, "y"), wanted(arrays, "S")
    out.nis, out.rejected = wanted(arrays, "nis"), <unsigned char *>wanted(arrays, "rejected")
    out.waited, out.jump = wanted(arrays, "waited"), wanted(arrays, "jump")
    out.Q, out.R = wanted(arrays, "Q"), wanted(arrays, "R")
    out.updates = bool(arrays.keys() - {"x", "P", "end", "z_mean", "z_variance", "Hx_variance"})
    return out


cdef inline void record_estimate(const Outputs *out, Filter *filter, const Belief *belief,
                                 bint mirrored, SeriesRows series, Py_ssize_t row) noexcept nogil:
    """x and P, and the measurement that they imply. A plain update leaves P `mirrored`."""
    cdef int i
    cdef int n = series.n
    if out.x:
        for i in range(n):
            out.x[row * n + i] = belief.x[i]
    if out.P and (belief.factored or not mirrored):
        read_P(filter, belief, out.P + row * n * n)
    elif out.P:
        for i in range(n):
            copy(n, belief.P + i * filter.stride, out.P + (row * n + i) * n)
    if out.z_mean or out.z_variance or out.Hx_variance:
        record_implied(out, filter, belief, series, row)


cdef void record_implied(const Outputs *out, Filter *filter, const Belief *belief,
                         SeriesRows series, Py_ssize_t row) noexcept nogil:
    cdef int i
    cdef int n = series.n
    cdef int m = series.m
    cdef const double *h
    cdef double r, Hx_variance
    for i in range(m):  # the sensor blanks a row's own H and R at its gaps, so read them afresh
        h = series.source.sensor.base.measurement.given.H + i * filter.stride
        if series.given.H.data:
            h = at(series.given.H, row).data + i * n
        if out.z_mean:
            out.z_mean[row * m + i] = dot(n, h, belief.x, 1, 0.0)
        if out.z_variance or out.Hx_variance:
            Hx_variance = variance_of(filter, belief, h, out.work)
            if out.Hx_variance:
                out.Hx_variance[row * m + i] = Hx_variance
            if out.z_variance:
                r = series.given_variance(row, i)
                if filter.student and filter.student.index >= 0:
                    r *= exp(2.0 * belief.x[filter.student.index])
                out.z_variance[row * m + i] = r + Hx_variance


cdef void record_noises(const Outputs *out, Filter *filter, SeriesRows series,
                        Py_ssize_t row) noexcept nogil:
    """The row's Q and the diagonal of its R, as they were given."""
    cdef int i, j
    cdef int n = series.n
    cdef const Transition *transition = series.source.transition
    for i in range(series.m if out.scales else 0):
        out.scales[row * series.m + i] = series.given_variance(row, i)
    for i in range(n if out.Q else 0):
        for j in range(i + 1):
            out.Q[(row * n + i) * n + j] = out.Q[(row * n + j) * n + i] = (
                transition.Q[i * filter.stride + j] if transition else 0.0)


cdef void record_end(Filter *filter, double *end) noexcept nogil:
    """x, P and the lowest variances, from which a forecast goes on. NaN first if P will not do."""
    cdef int n = filter.n
    if end:
        copy(n, filter.now.x, end)
        read_P(filter, filter.now, end + n)
        copy(n, lowest_of(filter.now), end + (n + 1) * n)
        if filter.now.factored:
            end[0] = NAN
