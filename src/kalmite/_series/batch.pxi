# The forward and the backward loop for lanes, with one series in each.

def lanes_of(int n, int m):
    """How many series of this size go at once (0 if it has no lanes), and `step_cost`."""
    lanes = lanes_for(n, m)
    return lanes.width if lanes.kernel_for(n) else 0, step_cost(lanes, n, m)


cpdef Py_ssize_t lane_row_size(int n, int m) noexcept:
    """How many numbers a batch that smooths keeps for each row of each lane."""
    return state_size(n) + m * (n + 2)


@cython.final
cdef class SeriesBatch:
    """Filters or smooths z, (series, rows, m), into `arrays`, which are as for `Forward`.

    `job` is that of any one series. u is None, or (series, rows, k) to take the place of the job's.
    `starts` is None, or each series' start as `record_end` wrote it.
    Call `clear`, then `start_lane` from lane 0 on, then `filter_to`. One thread uses it.
    """

    cdef int width
    cdef SeriesRows series  # for the arguments of each row, which the lanes share
    cdef FilterBatch filters
    cdef Filter *start  # holds the first belief
    cdef object owners  # of what the pointers below point into
    cdef const double *starts
    cdef double *ends
    # Lane k's row `row` is entry origin + rows[k] * spacing + row of z, u and the outputs.
    cdef const double *z
    cdef const double *u  # NULL unless the lanes have controls of their own
    cdef Py_ssize_t origin, spacing
    cdef Py_ssize_t row  # the next one
    cdef bint fresh  # row 0 has nothing to predict
    cdef bint smooths
    cdef int rows[MOST_LANES]
    cdef int used_lanes
    # The pack's state at the start and after each row, and its lanes' factors. Unless the batch
    # smooths, two states take turns and there is one set of factors.
    cdef double *states
    cdef Factors **factors
    cdef Py_ssize_t place_mask, place_size
    cdef Py_ssize_t held  # how many of the factors are not NULL
    cdef Smoother *smoothers  # for each lane, when it goes alone
    cdef double *adjoints  # two packs of r and M

    def __cinit__(self, job, z, u, starts, dict arrays not None, bint smooth):
        cdef int lane
        self.series = SeriesRows(job, None)
        cdef int n = self.series.n
        cdef int m = self.series.m
        self.filters = FilterBatch(self.series.source, m)
        if job.gate is not None:
            self.filters.add_gates(job.gate)
        self.start = new_filter(n)
        self.series.start(self.start)
        self.width, self.spacing = self.filters.width, self.series.count
        self.owners, self.z, self.fresh = (z, u, starts, arrays), data_of(z), self.start.fresh
        self.u = NULL if u is None else data_of(u)
        self.starts, self.ends = NULL if starts is None else data_of(starts), wanted(arrays, "end")
        cdef Pack *pack = &self.filters.pack
        pack.out = outputs_in(arrays, self.filters.gains)
        pack.noted, self.smooths = smooth or pack.out.y or pack.out.S, smooth
        cdef Py_ssize_t places = self.series.count + 2 if smooth else 2
        self.place_mask, self.place_size = -1 if smooth else 1, lane_row_size(n, m) * self.width
        self.states = allocate(places * self.place_size + 2 * (n + 1) * n * self.width)
        self.adjoints = self.states + places * self.place_size
        self.factors = <Factors **>allocate(places * self.width)
        if smooth:
            self.smoothers = <Smoother *>allocate(self.width * doubles_in(sizeof(Smoother)))
            for lane in range(self.width):
                open_smoother(self.smoothers + lane, self.start, m, not self.series.steady)

    def __dealloc__(self):
        cdef int lane
        for lane in range(self.width if self.smoothers else 0):
            release(self.smoothers[lane].block)
        release(<double *>self.smoothers)
        free_factors(self.factors, self.held)
        release(<double *>self.factors)
        release(self.states)
        free_filter(self.start)

    def run(self, Py_ssize_t first, Py_ssize_t last, Py_ssize_t begin, Py_ssize_t end, out):
        """Do the series from `first` to `last`, and write their log-likelihoods to `out`.

        Only the rows from `begin` to `end` are done, so one pack's series may take several calls.
        Returns the first series of a pack that met an error, or else `last`.
        """
        cdef int lane, count
        cdef bint going = True
        cdef double *log_likelihoods = data_of(out)
        with nogil:
            while first < last:
                count = min(self.width, last - first)
                if begin == 0:
                    self.clear()
                    for lane in range(count):
                        going &= self.start_lane(lane, first + lane,
                                                 self.first_belief(first + lane), NULL)
                if not (going and self.filter_to(end)):
                    break
                for lane in range(count if self.ends else 0):
                    self.record_end(lane, first + lane)
                if self.smooths and end == self.series.count and not self.smooth():
                    break
                for lane in range(count):
                    log_likelihoods[first + lane] = self.log_likelihood_of(lane)
                first += count
        return first

    cdef void clear(self) noexcept nogil:
        """Empty the lanes, and go back to row 0."""
        cdef int lane
        self.filters.discard_factors()
        free_factors(self.factors, self.held)
        self.row = self.held = self.used_lanes = 0
        for lane in range(self.width):
            self.rows[lane] = -1
        self.clear_scores()

    cdef void clear_scores(self) noexcept nogil:
        cdef int lane
        cdef LaneScore *score = &self.filters.pack.score
        for lane in range(self.width):
            score.nis[lane] = score.scored[lane] = score.exponent[lane] = 0.0
            score.fraction[lane], self.filters.redone[lane] = 1.0, Score(0.0, 0.0, 1.0, 0.0)

    cdef bint start_lane(self, int lane, int row, const Belief *belief,
                         const GateState *gate) noexcept nogil:
        """Start a lane on the rows that begin `row` spacings into z. `gate` is as in `set_gate`."""
        if self.filters.pack.gated:
            self.filters.set_gate(lane, gate)
        self.rows[lane], self.used_lanes = row, lane + 1
        if not self.filters.store(belief, self.states + lane, self.factors + lane):
            return False
        self.held += self.filters.commit_factors()
        return True

    cdef bint filter_to(self, Py_ssize_t stop) noexcept nogil:
        """Filter up to a row.

        False if any lane meets an error: the filter of that one series will name it.
        """
        cdef int m = self.series.m
        cdef Pack *pack = &self.filters.pack
        cdef bint varying = self.series.given.moves or not self.series.steady
        cdef Py_ssize_t first = self.row
        pack.rows, pack.z_onward, pack.steps = self.rows, self.spacing * m, self.spacing
        pack.scores, pack.notes = True, NULL
        cdef bint records = pack.out.x or pack.out.P or pack.out.updates
        pack.recorded = self.used_lanes if records and not self.smooths else 0
        while self.row < stop:
            if (varying or self.row <= max(first, 1)) and not self.load():
                return False
            pack.old, pack.new = state_at(self, self.row), state_at(self, self.row + 1)
            pack.row = self.origin + self.row
            pack.z = self.z + pack.row * m
            targets = factors_at(self, self.row + 1)
            if not advance(self.filters, factors_at(self, self.row), targets):
                return False
            if self.filters.pending:
                self.held += self.filters.commit_factors()
            self.row += 1
        return True

    cdef bint load(self) noexcept nogil:
        """Give the filters the next row's arguments."""
        cdef Py_ssize_t row = self.row
        cdef Arguments given = self.series.given
        if self.series.times and self.series.load_time(row) != OK:
            return False
        given.F, given.Q = at(given.F, row), at(given.Q, row)
        given.B, given.u = at(given.B, row), at(given.u, row)
        if self.u:
            given.u.data = self.u + (self.origin + row) * given.u.size
            given.u.onward = self.spacing * given.u.size
        cdef bint moves = row or (self.series.predict_first and not self.fresh)
        if not self.filters.set_transition(&given if moves else NULL):
            return False
        # A row's H and R may be NaN at its gaps, which only a single filter allows.
        cdef bint whole = self.filters.set_sensor(at(given.H, row), at(given.R, row))
        self.filters.all_alone = not (whole and self.filters.kernel)
        return True

    cdef const Belief *first_belief(self, Py_ssize_t index) noexcept nogil:
        cdef int i
        cdef int n = self.series.n
        for i in range(n + 2 if self.starts else 0):
            copy(n, self.starts + (index * (n + 2) + i) * n,
                 self.start.now.x + i * self.start.stride)
        return self.start.now

    cdef bint smooth(self) noexcept nogil:
        """Smooth, once every row is filtered. A lane leaves the adjoint form only where it must."""
        cdef int lane
        cdef int n = self.series.n
        cdef Pack *pack = &self.filters.pack
        cdef Py_ssize_t size = (n + 1) * n * self.width
        cdef bint varying = self.series.given.moves or not self.series.steady
        cdef bint informed[MOST_LANES]
        memset(self.adjoints, 0, 2 * size * sizeof(double))
        pack.new, pack.recorded = state_at(self, self.row), self.used_lanes
        pack.row = self.row - 1
        for lane in range(self.used_lanes):
            record_lane(n, self.width, pack, lane)
            informed[lane] = factors_at(self, self.row)[lane] != NULL
            begin_smoothing(self.smoothers + lane,
                            factors_at(self, self.row)[lane].unknown if informed[lane] else 0)
        pack.new = state_at(self, self.row + 1)
        while self.row > 1:
            self.row -= 1
            if varying and not self.load():
                return False
            pack.old, pack.z = state_at(self, self.row), self.z + self.row * self.series.m
            pack.notes = state_at(self, self.row + 1) + state_size(n) * self.width
            pack.later = self.adjoints + (self.row & 1) * size
            pack.earlier = self.adjoints + (~self.row & 1) * size
            pack.row = self.row - 1
            if self.filters.all_alone or not self.filters.kernel(pack):
                for lane in range(self.used_lanes):
                    if self.filters.all_alone or not pack.error_gain[lane] < LIMIT:
                        if not self.back_alone(lane, informed[lane]):
                            return False
                        informed[lane] = not self.smoothers[lane].adjoint_form
        return True

    cdef bint back_alone(self, int lane, bint informed) noexcept nogil:
        """Take one lane back a row in information form, which it may be in already."""
        cdef Smoother *smoother = self.smoothers + lane
        cdef int i
        cdef int n = self.series.n
        cdef int width = self.width
        cdef int stride = self.start.stride
        cdef Pack *pack = &self.filters.pack
        cdef Belief *filtered = self.filters.filter.now
        cdef Row row
        self.filters.fetch(state_at(self, self.row + 1) + lane,
                           factors_at(self, self.row + 1)[lane], self.filters.filter.prior)
        row.belief = self.filters.filter.prior[0]
        if not informed:
            memset(smoother.adjoint, 0, (n + 1) * stride * sizeof(double))
            for i in range(n + 1):
                copy_lane(n, pack.later + i * n * width + lane, width,
                          smoother.adjoint + i * stride, 1)
            self.start.table.to_information(n, &row.belief, smoother.adjoint, &smoother.later)
        self.belief_of(lane, filtered)
        smoother.adjoint_form = False
        if not self.filters.single_out(self.rows[lane]) or step_back(
                smoother, &row, self.series.source.transition,
                &self.series.source.sensor.measurement.components, filtered) != OK:
            return False
        for i in range(n + 1):
            copy_lane(n, smoother.adjoint + i * stride, 1, pack.earlier + i * n * width + lane,
                      width)
        if not smoother.adjoint_form:  # so that the kernel fails this lane again
            pack.earlier[lane] = NAN
        self.filters.show(smoother.smoothed, pack.new + lane)
        record_lane(n, width, pack, lane)
        return True

    cdef inline void record_end(self, int lane, Py_ssize_t index) noexcept nogil:
        """`record_end` for a lane."""
        cdef int n = self.series.n
        cdef const double *state = state_at(self, self.row) + lane
        cdef double *end = self.ends + index * (n + 2) * n
        copy_lane(n, state, self.width, end, 1)
        unpack_P(n, state, self.width, n, end + n)
        copy_lane(n, state + lowest_at(n) * self.width, self.width, end + (n + 1) * n, 1)
        if factors_at(self, self.row)[lane]:
            end[0] = NAN

    cdef void belief_of(self, int lane, Belief *out) noexcept nogil:
        """What a lane believes before the next row."""
        self.filters.fetch(state_at(self, self.row) + lane, factors_at(self, self.row)[lane], out)

    cdef double log_likelihood_of(self, int lane) noexcept nogil:
        cdef const LaneScore *score = &self.filters.pack.score
        cdef double logs = log(score.fraction[lane]) + M_LN2 * score.exponent[lane]
        return (log_density(score.nis[lane], logs, score.scored[lane])
                + total_of(&self.filters.redone[lane]))


cdef void free_factors(Factors **factors, Py_ssize_t held) noexcept nogil:
    while held:
        held -= factors[0] != NULL
        free(factors[0])
        factors[0] = NULL
        factors += 1


cdef inline double *state_at(SeriesBatch batch, Py_ssize_t row) noexcept nogil:
    """The pack's state before a row."""
    return batch.states + (row & batch.place_mask) * batch.place_size


cdef inline Factors **factors_at(SeriesBatch batch, Py_ssize_t row) noexcept nogil:
    """Each lane's factors before a row: NULL unless it is factored."""
    return batch.factors + (row if batch.place_mask < 0 else 0) * batch.width
