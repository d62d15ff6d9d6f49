# Packs of filters: all lanes at once, and then each lane that failed, alone.

cdef inline Entry if_shared(Entry entry) noexcept nogil:
    return left_out() if entry.onward else entry


cdef inline Augmented *augmented_in(const Factors *factors) noexcept nogil:
    return <Augmented *>(<double *>(factors + 1) + factors.size)


cdef Independent carve_sensor(double **cursor, int n, int m, int width) noexcept:
    cdef Independent sensor
    sensor.H, sensor.r = carve(cursor, m * n * width), carve(cursor, m * width)
    sensor.weights, sensor.L = carve(cursor, n * width), carve(cursor, m * m * width)
    return sensor


cdef void find_pattern(int n, int width, const double *F, bint full, Pattern *out) noexcept nogil:
    """The pattern of the first lane's F, or of a `full` matrix."""
    cdef int i, k, count
    cdef int terms = 0
    for i in range(n):
        count = 0
        for k in range(n):
            out.columns[i][count] = k
            count += full or F[(i * n + k) * width] != 0.0
        out.counts[i] = count
        terms += count
    out.dense = 4 * terms > 3 * n * n


@cython.final
cdef class FilterBatch:
    """One thread's tools for packs of a model's filters, for measurements of m components.

    Call `set_transition` and `set_sensor`, `advance` any number of packs, and then call
    `commit_factors` or `discard_factors`. Nothing that the packs started from changes till then.
    """

    def __cinit__(self, Source source not None, int m):
        cdef int n = source.dynamics.n
        cdef Pack *pack = &self.pack
        self.lanes = lanes_for(n, m)
        self.kernel, self.width = self.lanes.kernel_for(n), self.lanes.width
        self.source, self.filter, self.given.m = source, filter_for(source), m
        source.varied = source.varied or source.dynamics.variation()
        source.sensor.reserve(m, True)
        self.all_alone = self.kernel == NULL
        cdef int width = self.width
        cdef double *cursor = allocate((4 * n * n + 3 * n * m + 4 * m * m + 3 * n + 11 * m + 6)
                                       * width + (2 * m + 2) * self.filter.stride + m + 1)
        pack.n, pack.m, pack.error_gain = n, m, carve(&cursor, width)
        pack.F, pack.Q = carve(&cursor, n * n * width), carve(&cursor, n * n * width)
        pack.offset, pack.work = carve(&cursor, n * width), carve(&cursor, 5 * m * width)
        pack.H, pack.variances = carve(&cursor, m * n * width), carve(&cursor, m * width)
        pack.R = carve(&cursor, m * m * width)
        pack.whole = carve_sensor(&cursor, n, m, width)
        pack.own = carve_sensor(&cursor, n, m, width)
        pack.score.nis, pack.score.scored = carve(&cursor, width), carve(&cursor, width)
        pack.score.fraction, pack.score.exponent = carve(&cursor, width), carve(&cursor, width)
        self.ellipsoid.centre = carve(&cursor, m * width)
        self.ellipsoid.precision = carve(&cursor, m * width)
        self.ellipsoid.L = carve(&cursor, m * m * width)
        pack.back = carve(&cursor, n * n * width)
        pack.zeros = carve(&cursor, (n * n + m) * width)
        pack.gate_alarm, pack.factor = carve(&cursor, width), self.ellipsoid.L
        self.gains = carve(&cursor, (2 * m + 2) * self.filter.stride)
        pack.limits = cursor

    def __dealloc__(self):
        cdef int lane
        self.discard_factors()
        for lane in range(MOST_LANES):
            free_gate(self.gates[lane])
        free_filter(self.filter)
        release(self.pack.error_gain)

    cdef int add_gates(self, gate) except -1:
        """Give each lane its own state of a user's gate. The lanes must keep the model's H."""
        cdef int i
        for i in range(self.width):
            open_gate(&self.gates[i], gate, self.source.sensor.base)
        for i in range(1, self.pack.m + 1):
            self.pack.limits[i] = gate_limit(self.gates[0], i)
        self.pack.gated, self.pack.limits[0] = True, INFINITY
        return 0

    cdef void set_gate(self, int lane, const GateState *gate) noexcept nogil:
        """Start a lane's gate from the runs of another, or from none for NULL."""
        copy_runs(gate, self.gates[lane])
        self.pack.gate_alarm[lane] = LIMIT * self.gates[lane].runs.running

    cdef bint failed(self, Status status, const char *culprit, int row) noexcept nogil:
        self.status, self.culprit, self.row = status, culprit, row
        return False

    cdef int complain(self, str where) except -1:
        """Raise the error for the last call that returned False."""
        return fail(self.status, self.culprit, where)

    # ---- Arguments. ----

    cdef bint set_transition(self, const Arguments *given) noexcept nogil:
        """Take a predict's arguments, or NULL for no predict, and check those that all share."""
        cdef Pack *pack = &self.pack
        pack.moves, self.moves_apart = given != NULL, False
        if not given:
            return True
        self.given.moves = given.moves
        cdef bint usual = not given.moves
        if usual and self.usual_transition:
            return True
        self.given.dt, self.given.F, self.given.Q = given.dt, given.F, given.Q
        self.given.B, self.given.u = given.B, given.u
        cdef Arguments shared = given[0]
        shared.dt, shared.F = if_shared(given.dt), if_shared(given.F)
        shared.Q, shared.u = if_shared(given.Q), if_shared(given.u)
        cdef Status status = self.source.varied.vary(&shared, 0)
        if status != OK:
            return self.failed(status, self.source.varied.culprit, -1)
        self.usual_transition = usual
        if not self.kernel:
            return True
        cdef const Transition *transition = &self.source.varied.transition
        cdef int n = pack.n
        cdef int stride = self.filter.stride
        cdef int down = F_down(self.filter.table, n)
        cdef int across = F_across(self.filter.table, n)
        self.lanes.broadcast(n, n, transition.F, down, across, pack.F)
        find_pattern(n, self.width, pack.F, given.dt.onward or given.F.onward, &pack.pattern)
        if pack.noted:
            self.lanes.broadcast(n, n, transition.F, across, down, pack.back)
            find_pattern(n, self.width, pack.back, False, &pack.back_pattern)
        if given.Q.onward:
            memset(pack.Q, 0, n * n * self.width * sizeof(double))
        else:
            self.lanes.broadcast(n, n, transition.Q, stride, 1, pack.Q)
        if transition.offset:
            self.lanes.broadcast(1, n, transition.offset, 0, 1, pack.offset)
        pack.has_offset = given.u.data != NULL
        self.moves_apart = given.dt.onward or given.F.onward or given.Q.onward or given.u.onward
        return True

    cdef bint set_sensor(self, Entry H, Entry R) noexcept nogil:
        """Take an update's H, which all share, and its R. Check them if they are shared."""
        cdef Pack *pack = &self.pack
        cdef int m = pack.m
        cdef const Given *given = &self.source.sensor.measurement.given
        cdef bint usual = not (H.data or R.data)
        self.given.H, self.given.R = H, R
        if usual and self.usual_sensor:
            return True
        cdef Status status = self.source.sensor.vary(m, H, if_shared(R), pack.zeros)
        if status != OK:
            return self.failed(status, self.source.sensor.culprit, -1)
        self.usual_sensor, pack.uneven = usual, R.onward != 0
        self.lanes.broadcast(m, pack.n, given.H, self.source.sensor.stride, 1, pack.H)
        if pack.uneven:
            return True
        pack.correlated = given.R != NULL
        if pack.correlated:
            self.lanes.broadcast(m, m, given.R, m, 1, pack.R)
        self.lanes.broadcast(1, m, given.variances, 0, 1, pack.variances)
        self.lanes.separate(pack, pack.zeros, &pack.whole)
        return True

    cdef bint fill_transitions(self) noexcept nogil:
        """Give each lane its own row's transition. False if one is bad, which `redo` will name."""
        cdef int i, lane, row
        cdef int n = self.pack.n
        cdef int width = self.width
        cdef int stride = self.filter.stride
        cdef int down = F_down(self.filter.table, n)
        cdef int across = F_across(self.filter.table, n)
        cdef const Arguments *given = &self.given
        cdef const Transition *transition = &self.source.varied.transition
        cdef bint own_F = given.dt.onward or given.F.onward
        cdef bint only_variances = given.Q.size <= n and not (own_F or given.u.onward)
        cdef double variance
        for lane in range(width):
            row = self.pack.rows[lane]
            if row < 0:
                continue
            if only_variances:  # as box trackers have, so it gets a short cut
                for i in range(n):
                    variance = at(given.Q, row).data[i * (given.Q.size > 1)]
                    self.pack.Q[i * (n + 1) * width + lane] = variance
                    if variance < 0.0:
                        return False
                continue
            if self.source.varied.vary(given, row) != OK:
                return False
            for i in range(n if own_F else 0):
                copy_lane(n, transition.F + i * down, across, self.pack.F + i * n * width + lane,
                          width)
            for i in range(n if given.dt.onward or given.Q.onward else 0):
                copy_lane(i + 1, transition.Q + i * stride, 1, self.pack.Q + i * n * width + lane,
                          width)
            if transition.offset:
                copy_lane(n, transition.offset, 1, self.pack.offset + lane, width)
        return True

    cdef bint fill_noises(self) noexcept nogil:
        """Give each lane its own row's R. One that is not positive definite will fail there."""
        cdef int lane, row
        cdef Pack *pack = &self.pack
        cdef int m = pack.m
        cdef bint diagonal
        cdef double *R = pack.own.L
        pack.correlated = False
        for lane in range(self.width):
            row = pack.rows[lane]
            if row >= 0 and self.given.R.size <= m:
                copy_lane(m, at(self.given.R, row).data, self.given.R.size > 1,
                          pack.variances + lane, self.width)
            elif row >= 0:
                if load_covariance(at(self.given.R, row), m, m, pack.z + row * pack.z_onward, R,
                                   &diagonal) != OK:
                    return False
                copy_lane(m, R, m + 1, pack.variances + lane, self.width)
                copy_lane(m * m, R, 1, pack.R + lane, self.width)
                pack.correlated |= not diagonal
        return True

    # ---- One lane at a time. ----

    cdef bint redo(self, Factors **factors, Factors **targets, bint everyone) noexcept nogil:
        """Give the lanes that failed, or `everyone`, the `step` of a single filter."""
        cdef int lane, row
        cdef Status status
        cdef Pack *pack = &self.pack
        cdef Filter *filter = self.filter
        cdef Measurement *measurement = &self.source.sensor.measurement if pack.z else NULL
        for lane in range(self.width):
            row = pack.rows[lane]
            if row < 0 and everyone:
                copy_lane(state_size(pack.n), pack.old + lane, self.width, pack.new + lane,
                          self.width)
            if row < 0 or (not everyone and pack.error_gain[lane] < LIMIT):
                continue
            if not self.single_out(row):
                return False
            self.fetch(pack.old + lane, factors[lane], filter.now)
            filter.gate = self.gates[lane]
            if filter.gate:
                filter.gate.runs.updates = pack.row
            status = step(filter, self.source.transition, measurement)
            if filter.gate:  # while it has a run, it must see every measurement
                pack.gate_alarm[lane] = LIMIT * filter.gate.runs.running
            if status == OK and lane < pack.recorded and pack.out.updates:
                record_update(&pack.out, filter, measurement, row * pack.steps + pack.row)
            filter.gate = NULL
            if status != OK:
                return self.failed(status, NULL, row)
            if not self.store(filter.now, pack.new + lane, targets + lane):
                return False
            if lane < pack.recorded:
                record_lane(pack.n, self.width, pack, lane)
            if pack.noted:  # the notes are void, so the way back must fail here too
                pack.new[state_size(pack.n) * self.width + lane] = NAN
            if pack.scores:
                score_update(&self.redone[lane], &filter.update, &measurement.components)
        return True

    cdef bint single_out(self, int row) noexcept nogil:
        """Have the source load one row's transition and measurement, if the pack has them."""
        cdef const double *z = self.pack.z + row * self.pack.z_onward if self.pack.z else NULL
        cdef Status status = load_linear(self.source, &self.given, row, self.pack.moves, z)
        return status == OK or self.failed(status, self.source.culprit, row)

    cdef void fetch(self, const double *lane, const Factors *factors, Belief *out) noexcept nogil:
        """Turn a lane's state, and its factors if it has any, into one of the filter's beliefs."""
        cdef int n = self.pack.n
        copy_lane(n, lane, self.width, out.x, 1)
        out.factored, out.unknown = factors != NULL, factors.unknown if factors else 0
        if factors:
            memcpy(out.highest, factors + 1, factors.size * sizeof(double))
            out.log_scale = factors.log_scale
            copy_augmented(augmented_in(factors) if factors.augmented else NULL, out)
        else:
            unpack_P(n, lane, self.width, self.filter.stride, out.P)
            copy_lane(n, lane + lowest_at(n) * self.width, self.width, lowest_of(out), 1)

    cdef void show(self, const Belief *belief, double *lane) noexcept nogil:
        """Write x and P to a lane as users see them, even if the factors are what counts."""
        cdef int i
        cdef int n = self.pack.n
        cdef int stride = self.filter.stride
        cdef const double *P = belief.P
        if belief.factored and belief.unknown:
            read_P(self.filter, belief, self.filter.trial.work)
            P, stride = self.filter.trial.work, n
        copy_lane(n, belief.x, 1, lane, self.width)
        for i in range(n):
            copy_lane(i + 1, P + i * stride, 1, lane + P_at(n, i, 0) * self.width, self.width)

    cdef bint store(self, const Belief *belief, double *lane, Factors **target) noexcept nogil:
        """The inverse of `fetch`."""
        cdef int n = self.pack.n
        self.show(belief, lane)
        copy_lane(n, lowest_of(belief), 1, lane + lowest_at(n) * self.width, self.width)
        if belief.factored:  # so that `growth_alarm` fails the lane, with no test of its own
            lane[lowest_at(n) * self.width] = -INFINITY
        return not (belief.factored or target[0]) or self.store_factors(belief, target)

    cdef bint store_factors(self, const Belief *belief, Factors **target) noexcept nogil:
        cdef int size = 0
        cdef size_t more = belief.augmented.size if belief.factored and belief.augmented else 0
        if belief.factored:
            size = (belief.E + self.filter.stride if belief.unknown else belief.A) - belief.highest
        cdef Factors *factors = <Factors *>malloc(sizeof(Factors) + size * sizeof(double) + more)
        if factors == NULL:
            return self.failed(NO_MEMORY, NULL, -1)
        factors[0] = Factors(target, self.pending, belief.unknown, belief.log_scale, more > 0, size)
        memcpy(factors + 1, belief.highest, size * sizeof(double))
        if more:
            memcpy(augmented_in(factors), belief.augmented, more)
        self.pending = factors
        return True

    cdef Py_ssize_t commit_factors(self) noexcept nogil:
        """Put the pending factors in their targets. Returns how many more lanes now have some."""
        cdef Py_ssize_t gained = 0
        cdef Factors *factors
        while self.pending:
            factors, self.pending = self.pending, self.pending.next
            gained += (factors.size != 0) - (factors.target[0] != NULL)
            free(factors.target[0])
            factors.target[0] = factors if factors.size else NULL
            if not factors.size:
                free(factors)
        return gained

    cdef void discard_factors(self) noexcept nogil:
        cdef Factors *factors
        while self.pending:
            factors, self.pending = self.pending, self.pending.next
            free(factors)
