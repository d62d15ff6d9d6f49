# The forward loop for one series, of any model and any noise.

cdef enum:
    FIRST_LOOK = 24

cdef frozenset IN_LANES = frozenset(["x", "P", "y", "S", "nis", "rejected", "end"])


@cython.final
cdef class Forward:
    """Filters a `Job` of one series into `arrays`, which are named as in Outputs.

    "end" is filled by `record_end`. A nonlinear `source` takes the place of the job's matrices.
    """

    cdef SeriesRows series
    cdef Filter *filter
    cdef Outputs out
    cdef dict arrays  # that the outputs point into
    cdef Score score
    cdef Py_ssize_t row  # the next one
    cdef ConvergenceTest convergence  # None if P must be stepped on every row
    cdef bint settled
    cdef bint plain  # whether there is neither a gate nor heavy tails
    cdef Py_ssize_t streak, next_look  # in whole measurements since the last gap

    def __cinit__(self, job, dict arrays not None, Source source=None):
        self.series = SeriesRows(job, source)
        self.filter = filter_for(self.series.source)
        self.series.start(self.filter)
        self.plain = job.gate is None and job.noise is None
        if not self.plain:
            make_robust(self.filter, self.series.source, job.gate, job.noise)
            reserve_components(self.filter, self.series.m)
        self.series.source.take_over(self.filter)
        self.arrays, self.out = arrays, outputs_in(arrays, NULL)
        self.out.work = allocate((2 * self.series.m + 2) * self.filter.stride)
        self.score, self.next_look = Score(0.0, 0.0, 1.0, 0.0), FIRST_LOOK
        if self.plain and self.series.steady and not self.out.updates:
            if self.series.count > 4 * FIRST_LOOK:
                self.convergence = ConvergenceTest(self.series.n, self.filter.stride, self.series.m)

    def __dealloc__(self):
        release(self.out.work)
        free_filter(self.filter)

    def finish(self):
        """Filter the rows that are left, and return the log-likelihood of them all."""
        if self.series.steady and self.series.count > 4 * FIRST_LOOK:
            self.advance_in_lanes()
        self.advance(self.series.count)
        record_end(self.filter, wanted(self.arrays, "end"))
        return total_of(&self.score)

    def state(self):
        """Where the filter stands, as a `Job`'s start."""
        return save_estimate(self.series.source, self.filter), self.filter.fresh

    cdef int advance(self, Py_ssize_t stop) except -1:
        """Filter up to a row, letting other threads and Ctrl-C in if that takes long."""
        cdef Status status = OK
        cdef Py_ssize_t stretch = rows_between_signals(self.series.n, self.series.m)
        if self.series.source.estimate or stop - self.row < stretch // 256:
            try:
                status = self.advance_to(stop)
            except Exception as error:
                locate(error, f"row {self.row}: ")
                raise
        while self.row < stop and status == OK:
            with nogil:
                status = self.advance_to(min(stop, self.row + stretch))
            PyErr_CheckSignals()
        return 0 if status == OK else self.series.complain(status, self.row)

    cdef Status advance_to(self, Py_ssize_t stop) except RAISED nogil:
        cdef Status status
        while self.row < stop:
            if self.settled:
                self.advance_steadily(stop)
                continue
            status = self.filter_row()
            if status != OK:
                return status
            if self.convergence is None:
                continue
            if self.filter.update.scored < self.series.m:
                self.unsettle()
                continue
            self.streak += 1
            if self.streak == self.next_look:
                self.next_look += self.streak // 3
                self.settled = self.convergence.has_settled(
                    self.filter, self.streak, self.series.source.transition,
                    &self.series.source.sensor.measurement.components)
        return OK

    cdef Status filter_row(self) except RAISED nogil:
        """Load the next row, step, and record."""
        cdef Filter *filter = self.filter
        cdef Measurement *measurement = &self.series.source.sensor.measurement
        cdef Status status = self.series.load(filter, self.row)
        if status == OK:
            status = step(filter, self.series.source.transition, measurement)
        if status != OK:
            return status
        score_update(&self.score, &filter.update, &measurement.components)
        record_estimate(&self.out, filter, filter.now, self.plain, self.series, self.row)
        if self.out.updates:
            record_update(&self.out, filter, measurement, self.row)
            record_noises(&self.out, filter, self.series, self.row)
        if self.series.source.estimate:
            self.series.source.correct(filter)
        self.row += 1
        return OK

    # ---- Two short cuts, for a model that is the same on every row. ----

    cdef int advance_in_lanes(self) except -1:
        """Hand a long series to a `ParallelInTime`, for as long as that pays."""
        cdef ParallelInTime parallel = None
        cdef int n = self.series.n
        cdef const Lanes *lanes = lanes_for(n, self.series.m)
        cdef Py_ssize_t shortest = lanes.width * shortest_stretch(n)
        cdef Py_ssize_t pause = 16
        if self.series.count < shortest or lanes.width < 4 or not lanes.kernel_for(n):
            return 0
        if self.filter.student or self.series.given.B.data or not IN_LANES.issuperset(self.arrays):
            return 0
        while self.series.count - self.row > shortest + pause:
            if self.filter.now.factored or self.row == 0 or (n > 6 and self.may_converge()):
                self.advance(self.row + pause)  # larger filters do better with fixed gains
                pause *= 2
                continue
            if parallel is None:
                parallel = ParallelInTime(self.series.job, self.arrays)
            with nogil:
                self.row = parallel.advance(self.filter, self.row, self.series.count)
            self.score.logs -= 2.0 * parallel.log_likelihood
            if self.convergence is not None:
                self.unsettle()
            PyErr_CheckSignals()
            if not parallel.length:
                break
        return 0

    cdef inline bint may_converge(self) noexcept nogil:
        return self.convergence is not None and (self.settled or self.row < 64
                                                 or self.streak > self.row // 2)

    cdef inline void unsettle(self) noexcept nogil:
        self.settled, self.streak, self.next_look, self.convergence.since = False, 0, FIRST_LOOK, 0

    cdef void advance_steadily(self, Py_ssize_t stop) noexcept nogil:
        """Move x alone, until a row has a gap or a fault. That one is left for `filter_row`."""
        cdef int i
        cdef int n = self.series.n
        cdef int m = self.series.m
        cdef double nis
        cdef double *x = self.filter.now.x
        cdef double *moved = self.filter.trial.new.x
        cdef Outputs out = self.out
        out.P = NULL
        while self.row < stop:
            self.settled = load_linear(self.series.source, &self.series.given, self.row, True,
                                       self.series.z + self.row * m) == OK
            if self.settled:
                nis = self.filter.table.steady_state_step(
                    n, self.series.source.transition,
                    &self.series.source.sensor.measurement.components, self.convergence.gains,
                    self.convergence.precisions, x, moved)
                self.settled = isfinite(nis)
            if not self.settled:
                self.unsettle()
                return
            memcpy(x, moved, self.filter.stride * sizeof(double))
            self.score.nis += nis
            self.score.scored += m
            for i in range(m):
                add_variance(&self.score, self.convergence.s[i])
            record_estimate(&out, self.filter, self.filter.now, True, self.series, self.row)
            if self.out.P:
                memcpy(self.out.P + self.row * n * n, self.out.P + (self.row - 1) * n * n,
                       n * n * sizeof(double))
            self.row += 1


cdef inline Py_ssize_t rows_between_signals(int n, int m) noexcept nogil:
    """A few milliseconds of work."""
    return 1 + 20_000_000 // (200 + (<Py_ssize_t>n + m) * (n + m) * (n + m))
