# The work of a bank's calls on its selected tracks, shared among threads where that pays.

cdef struct Task:  # one call's arguments, with a row for each selected track
    const Arguments *given  # NULL for no predict
    Entry z, R  # z is left out for no update
    const Detections *detections  # if not NULL, measure these instead


# In nanoseconds. A shorter job keeps the GIL, which would take longer than that to win back.
cdef double BRIEF = 2e5


@cython.final
cdef class BankWorkers:
    """All of a call's changes are made, or none. Its caller must hold the bank's lock."""

    cdef readonly object threads
    cdef object model
    cdef Tracks tracks
    cdef bint loaded  # whether the batch's filter holds the P that all of a call's tracks share
    cdef FilterBatch filters  # the calling thread's
    cdef list batches  # of all threads
    cdef Task task
    cdef double lane_cost, factored_cost

    def __cinit__(self, model, threads):
        cdef int n = model._dynamics.n
        cdef int m = model._sensor.m
        self.model, self.filters = model, FilterBatch(Source(model), m)
        self.tracks, self.batches, self.threads = Tracks(self.filters), [self.filters], threads
        self.lane_cost = step_cost(self.filters.lanes, n, m)
        self.factored_cost = 100 + 30.0 * n * m + 0.5 * n * n * n

    cdef int step(self, const Arguments *given, Entry z, Entry R) except -1:
        """Predict, update or both."""
        self.task.given, self.task.z, self.task.R, self.task.detections = given, z, R, NULL
        self.tracks.reserve_spare()
        try:
            self.execute(self.lane_cost)
        except BaseException:
            self.settle(False)
            raise
        self.tracks.commit()
        self.settle(True)
        return 0

    cdef int measure(self, z, Entry R, out) except -1:
        """Write to `out` the distances to the rows of z, which all have the same gaps."""
        cdef int m = self.filters.pack.m
        cdef int width = self.filters.width
        cdef Detections detections = Detections(len(z), data_of(z), NULL, data_of(out))
        packed = new_array(2, detections.count + width, m)
        pack_detections(&detections, m, width, data_of(packed))
        detections.packed = data_of(packed)
        self.task.given, self.task.R, self.task.detections = NULL, R, &detections
        self.task.z = Entry(detections.z, m, 0)
        self.tracks.reserve_spare()
        return self.execute(self.lane_cost + detections.count * (0.5 + 0.15 * m * m / width))

    cdef int execute(self, double cost) except -1:
        """Do the task, which takes about `cost` nanoseconds for each track."""
        cdef Tracks tracks = self.tracks
        cdef FilterBatch first = self.filters
        cost *= tracks.pack_count * tracks.width
        cost += min(tracks.factored, tracks.row_count) * self.factored_cost
        if cost < BRIEF:
            return 0 if self.work(first, 0, tracks.pack_count) else self.complain(first)
        threads, size = plan(tracks.pack_count, cost, self.threads)
        while len(self.batches) < threads:
            self.batches.append(FilterBatch(Source(self.model), first.pack.m))
        share(self.piece, tracks.pack_count, threads, size)
        return 0

    def piece(self, int thread, Py_ssize_t start, Py_ssize_t stop):
        cdef bint done
        cdef FilterBatch filters = self.batches[thread]
        with nogil:
            done = self.work(filters, start, stop)
        if not done:
            self.complain(filters)

    cdef bint work(self, FilterBatch filters, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t k
        cdef const Detections *detections = self.task.detections
        filters.pack.z, filters.pack.z_onward = self.task.z.data, self.task.z.onward
        if not filters.set_transition(self.task.given):
            return False
        if filters.pack.z and not filters.set_sensor(left_out(), self.task.R):
            return False
        for k in range(start, stop):
            factors = aim(self.tracks, filters, k)
            if not (measure_pack(filters, factors, detections) if detections
                    else advance(filters, factors, factors)):
                return False
        return True

    cdef int complain(self, FilterBatch filters) except -1:
        if filters.row < 0:
            return filters.complain("")
        ids = self.tracks.selected_ids()
        return filters.complain(f"row {filters.row} (id {ids[filters.row]}): ")

    cdef void settle(self, bint succeeded) noexcept:
        """Commit or discard the factors that the call has made."""
        for filters in self.batches:
            if succeeded:
                self.tracks.factored += (<FilterBatch>filters).commit_factors()
            else:
                (<FilterBatch>filters).discard_factors()

    # ---- Given states. ----

    cdef object add(self, Entry x, Entry P, Py_ssize_t count):
        """Make `count` new tracks, and return their ids."""
        cdef Py_ssize_t row
        cdef Tracks tracks = self.tracks
        cdef cnp.npy_intp length = count
        tracks.make_room(count)
        self.loaded = False
        ids = cnp.PyArray_SimpleNew(1, &length, cnp.NPY_INT64)
        try:
            for row in range(count):
                if not all_finite(at(x, row).data, x.size):
                    fail(NOT_FINITE, "x0", f"row {row}: ")
                copy_lane(x.size, at(x, row).data, 1,
                          lane_of(tracks, tracks.now, tracks.used + row), tracks.width)
                self.write_P(P, row, tracks.used + row, tracks.now, "P0")
        except BaseException:
            self.settle(False)
            raise
        self.settle(True)
        for row in range(count):
            (<int64_t *>data_of(ids))[row] = tracks.next_id
            tracks.enrol(tracks.next_id)
        return ids

    cdef int set_P(self, Entry P) except -1:
        """Give all tracks, which must be selected, a new P."""
        cdef int slot
        cdef Tracks tracks = self.tracks
        tracks.reserve_spare()
        self.loaded = False
        try:
            for slot in range(tracks.used):
                if tracks.rows[slot] >= 0:
                    self.write_P(P, tracks.rows[slot], slot, tracks.spare, "P")
        except BaseException:
            self.settle(False)
            raise
        tracks.commit()
        self.settle(True)
        return 0

    cdef int write_P(self, Entry P, Py_ssize_t row, int slot, double *states,
                     const char *name) except -1:
        """Write a slot of `states` from its present x and a row of P."""
        cdef int i
        cdef Status status
        cdef FilterBatch filters = self.filters
        cdef int n = filters.pack.n
        cdef int width = filters.width
        cdef const double *x = lane_of(self.tracks, self.tracks.now, slot)
        cdef double *lane = lane_of(self.tracks, states, slot)
        if self.tracks.slots.factors[slot] and self.tracks.slots.factors[slot].unknown:
            if is_shown(at(P, row), n, width, x):  # which says less than the factors do
                copy_lane(state_size(n), x, width, lane, width)
                return 0
        if P.onward and are_variances(at(P, row), n) and not self.tracks.slots.factors[slot]:
            copy_lane(n, x, width, lane, width)
            copy_lane(lowest_at(n) - n, filters.pack.zeros, 0, lane + n * width, width)
            for i in range(n):
                lane[P_at(n, i, i) * width] = at(P, row).data[i * (P.size > 1)]
                lane[(lowest_at(n) + i) * width] = lane[P_at(n, i, i) * width]
            return 0
        copy_lane(n, x, width, filters.filter.now.x, 1)
        if P.onward or not self.loaded:
            filters.filter.now.factored, self.loaded = False, True  # it holds some other track
            status = set_P(filters.filter, at(P, row))
            if status != OK:
                fail(status, name, f"row {row}: " if P.onward else "")
        if not filters.store(filters.filter.now, lane, self.tracks.slots.factors + slot):
            filters.complain("")
        return 0


cdef inline bint is_shown(Entry P, int n, int width, const double *lane) noexcept:
    """Whether P is the matrix that a lane shows."""
    cdef int i
    for i in range(n * n if P.size == n * n else 0):
        if P.data[i] != lane[P_at(n, i // n, i % n) * width]:
            return False
    return P.size == n * n


cdef inline bint are_variances(Entry P, int n) noexcept:
    """Whether P is a valid, finite diagonal, which needs no factors."""
    cdef int i
    for i in range(P.size if P.size <= n else 0):
        if not 0.0 <= P.data[i] < INFINITY:
            return False
    return P.size <= n


# ---- Squared Mahalanobis distances from each lane to many measurements with the same gaps. ----

cdef struct Detections:
    Py_ssize_t count
    const double *z  # count by m
    const double *packed  # the same in packs, with zeros for gaps
    double *out  # rows by count


cdef inline void pack_detections(const Detections *detections, int m, int width,
                                 double *out) noexcept nogil:
    cdef Py_ssize_t k
    cdef int i
    cdef double z
    for k in range((detections.count + width - 1) & -width):
        for i in range(m):
            z = detections.z[k * m + i] if k < detections.count else 0.0
            out[(k & -width) * m + i * width + (k & (width - 1))] = 0.0 if isnan(z) else z


cdef inline bint measure_pack(FilterBatch filters, Factors **factors,
                              const Detections *detections) noexcept nogil:
    """Fill the rows of the batch's pack."""
    cdef int lane, row
    cdef double *out
    cdef Pack *pack = &filters.pack
    cdef bint valid = not pack.uneven or filters.fill_noises()
    if valid:
        filters.lanes.expect(pack, &filters.ellipsoid)
    for lane in range(filters.width):
        row = pack.rows[lane]
        if row < 0:
            continue
        out = detections.out + row * detections.count
        if not (valid and pack.error_gain[lane] < LIMIT):  # S is singular, infinite or inexact
            if not filters.single_out(row):
                return False
            filters.fetch(pack.old + lane, factors[lane], filters.filter.now)
            if not expect_alone(filters, lane):
                one_by_one(filters, row, detections, out)
                continue
        filters.lanes.sweep(pack, &filters.ellipsoid, lane, detections.packed, detections.count,
                            out)
    return True


cdef Status trial_update(FilterBatch filters, double *gains, Step *trial) noexcept nogil:
    """Update the filter's belief with the source's measurement, on factors, and keep nothing."""
    trial[0] = filters.filter.trial
    trial.old, trial.transition, trial.gains = filters.filter.now, NULL, gains
    trial.components = &filters.source.sensor.measurement.components
    return filters.filter.table.factored_step(trial)


cdef bint expect_alone(FilterBatch filters, int lane) noexcept nogil:
    """One lane of `expect`, from an update's gains. False if no ellipsoid describes the track."""
    cdef int i, j, k
    cdef int read = 0
    cdef int n = filters.pack.n
    cdef int m = filters.pack.m
    cdef int width = filters.width
    cdef int stride = filters.filter.stride
    cdef const double *z = filters.pack.z
    cdef const Components *components = &filters.source.sensor.measurement.components
    cdef const Given *given = &filters.source.sensor.measurement.given
    cdef Ellipsoid *out = &filters.ellipsoid
    cdef double *L = out.L + lane
    cdef double *gains = filters.gains
    cdef Step trial
    if trial_update(filters, gains, &trial) != OK:
        return False
    for i in range(m):
        read += not isnan(z[i])
    # A component that meets an unknown state costs nothing, so if all do, every distance is zero.
    if trial.scored != read and trial.old.unknown - trial.new.unknown != read:
        return False
    for i in range(m):
        out.centre[i * width + lane] = dot(n, given.H + i * stride, trial.old.x, 1, 0.0)
        out.precision[i * width + lane] = 1.0 / components.s[i] if trial.scored else 0.0
        if isnan(z[i]):
            out.precision[i * width + lane] = 0.0
        for j in range(i):  # how far each innovation moves what the later components expect
            L[(i * m + j) * width] = dot(n, components.H + i * stride, gains + j * stride, 1, 0.0)
    # Those were the independent components, so R's own factor multiplies theirs.
    for i in range(m - 1 if given.R else 0, 0, -1):
        for k in range(i):
            if not isnan(z[k]):
                for j in range(k):
                    L[(i * m + j) * width] += given.L[i * m + k] * L[(k * m + j) * width]
                L[(i * m + k) * width] += given.L[i * m + k]
    return True


cdef void one_by_one(FilterBatch filters, int row, const Detections *detections,
                     double *out) noexcept nogil:
    """Each distance as an update's nis. A detection that no update would take is infinitely far."""
    cdef Py_ssize_t k
    cdef int m = filters.pack.m
    cdef Step trial
    for k in range(detections.count):
        load_linear(filters.source, &filters.given, row, False, detections.z + k * m)
        out[k] = trial.nis if trial_update(filters, NULL, &trial) == OK else INFINITY
