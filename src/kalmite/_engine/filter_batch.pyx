"""Steps packs of filters: all lanes at once, and then each lane that failed, alone."""

cimport cython
from libc.math cimport INFINITY, NAN, log
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from kalmite._base.inputs cimport at, fail, left_out, load_covariance
from kalmite._base.memory cimport allocate, carve, release
from kalmite._engine.diagnostics cimport log_density
from kalmite._engine.engine cimport attempt
from kalmite._engine.sensor cimport take
from kalmite._isa.augmented cimport copy_augmented
from kalmite._isa.dispatch cimport lanes_for
from kalmite._isa.pack cimport Independent, P_at, copy_lane, lowest_at, report, state_size, unpack_P
from kalmite._isa.table cimport NO_MEMORY, OK, Augmented, Components, Transition
from kalmite.kernels.sparse cimport Pattern
from kalmite.kernels.target cimport LIMIT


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
    """One thread's tools for packs of a model's filters, with m readings.

    Call `set_transition` and `set_sensor`, then `advance` any number of packs, and then `keep` or
    `discard` the factors that they made. Nothing that the packs started from is changed till then.
    """

    def __cinit__(self, Dynamics dynamics not None, Sensor sensor not None, int m):
        cdef int n = dynamics.n
        cdef Pack *pack = &self.pack
        self.lanes = lanes_for(n, m)
        self.kernel, self.width = self.lanes.kernel_for(n), self.lanes.width
        self.engine = Engine(n)
        self.engine.step.weights, self.engine.step.Q = sensor.components.weights, dynamics.transition.Q
        self.dynamics, self.sensor = dynamics.variation(), sensor.variation()
        self.sensor.reserve(m, True)
        self.by_engine = self.kernel == NULL
        cdef int width = self.width
        self.block = allocate((4 * n * n + 3 * n * m + 4 * m * m + 3 * n + 11 * m + 5) * width
                              + m * self.engine.stride)
        cdef double *cursor = self.block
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
        self.gains = cursor

    def __dealloc__(self):
        self.discard()
        release(self.block)

    cdef bint failed(self, Status status, const char *culprit, int row) noexcept nogil:
        self.status, self.culprit, self.row = status, culprit, row
        return False

    cdef int complain(self, str where) except -1:
        """Raise the error for the last call that returned False."""
        return fail(self.status, self.culprit, where)

    # ---- Arguments. ----

    cdef bint set_transition(self, const Overrides *overrides) noexcept nogil:
        """Take a predict's arguments, or NULL for no predict, and check those that all share."""
        cdef Pack *pack = &self.pack
        pack.moves, self.moves_apart = overrides != NULL, False
        if not overrides:
            return True
        self.overrides = overrides[0]
        cdef bint usual = not (overrides.dt.data or overrides.F.data or overrides.Q.data
                               or overrides.u.data)
        if usual and self.usual_transition:
            return True
        cdef Overrides shared = overrides[0]
        shared.dt, shared.F = if_shared(overrides.dt), if_shared(overrides.F)
        shared.Q, shared.u = if_shared(overrides.Q), if_shared(overrides.u)
        cdef Status status = self.dynamics.vary(&shared, 0)
        if status != OK:
            return self.failed(status, self.dynamics.culprit, -1)
        self.usual_transition = usual
        if not self.kernel:
            return True
        cdef const Transition *transition = &self.dynamics.transition
        cdef int n = pack.n
        cdef int stride = self.dynamics.stride
        cdef bint transposed = self.dynamics.table.width > 1
        self.lanes.broadcast(n, n, transition.F, 1 if transposed else stride,
                             stride if transposed else 1, pack.F)
        find_pattern(n, self.width, pack.F, overrides.dt.onward or overrides.F.onward,
                     &pack.pattern)
        if pack.noted:
            self.lanes.broadcast(n, n, transition.F, stride if transposed else 1,
                                 1 if transposed else stride, pack.back)
            find_pattern(n, self.width, pack.back, False, &pack.back_pattern)
        if overrides.Q.onward:
            memset(pack.Q, 0, n * n * self.width * sizeof(double))
        else:
            self.lanes.broadcast(n, n, transition.Q, stride, 1, pack.Q)
        if transition.offset:
            self.lanes.broadcast(1, n, transition.offset, 0, 1, pack.offset)
        pack.has_offset = overrides.u.data != NULL
        self.moves_apart = (overrides.dt.onward or overrides.F.onward or overrides.Q.onward
                            or overrides.u.onward)
        return True

    cdef bint set_sensor(self, Entry H, Entry R) noexcept nogil:
        """Take an update's H, which all share, and its R. Check them if they are shared."""
        cdef Pack *pack = &self.pack
        cdef int m = pack.m
        cdef bint usual = not (H.data or R.data)
        self.H, self.R = H, R
        if usual and self.usual_sensor:
            return True
        cdef Status status = self.sensor.vary(m, H, if_shared(R), pack.zeros)
        if status != OK:
            return self.failed(status, self.sensor.culprit, -1)
        self.usual_sensor, pack.uneven = usual, R.onward != 0
        self.lanes.broadcast(m, pack.n, self.sensor.given.H, self.sensor.stride, 1, pack.H)
        if pack.uneven:
            return True
        pack.correlated = self.sensor.given.R != NULL
        if pack.correlated:
            self.lanes.broadcast(m, m, self.sensor.given.R, m, 1, pack.R)
        self.lanes.broadcast(1, m, self.sensor.given.variances, 0, 1, pack.variances)
        self.lanes.separate(pack, pack.zeros, &pack.whole)
        return True

    cdef bint fill_transitions(self) noexcept nogil:
        """Give each lane its own row's motion. False if one is bad, which `redo` will name."""
        cdef int i, lane, row
        cdef int n = self.pack.n
        cdef int width = self.width
        cdef int stride = self.dynamics.stride
        cdef bint transposed = self.dynamics.table.width > 1
        cdef const Overrides *overrides = &self.overrides
        cdef const Transition *transition = &self.dynamics.transition
        cdef bint own_F = overrides.dt.onward or overrides.F.onward
        cdef bint only_variances = overrides.Q.size <= n and not (own_F or overrides.u.onward)
        cdef double variance
        for lane in range(width):
            row = self.pack.rows[lane]
            if row < 0:
                continue
            if only_variances:  # as box trackers have, so it gets a short cut
                for i in range(n):
                    variance = at(overrides.Q, row).data[i * (overrides.Q.size > 1)]
                    self.pack.Q[i * (n + 1) * width + lane] = variance
                    if variance < 0.0:
                        return False
                continue
            if self.dynamics.vary(overrides, row) != OK:
                return False
            for i in range(n if own_F else 0):
                copy_lane(n, transition.F + i * (1 if transposed else stride),
                          stride if transposed else 1, self.pack.F + i * n * width + lane, width)
            for i in range(n if overrides.dt.onward or overrides.Q.onward else 0):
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
            if row >= 0 and self.R.size <= m:
                copy_lane(m, at(self.R, row).data, self.R.size > 1, pack.variances + lane,
                          self.width)
            elif row >= 0:
                if load_covariance(at(self.R, row), m, m, pack.z + row * pack.z_onward, R,
                                   &diagonal) != OK:
                    return False
                copy_lane(m, R, m + 1, pack.variances + lane, self.width)
                copy_lane(m * m, R, 1, pack.R + lane, self.width)
                pack.correlated |= not diagonal
        return True

    # ---- One lane at a time. ----

    cdef bint redo(self, Factors **factors, Factors **homes, bint everyone) noexcept nogil:
        """Step the lanes that failed, or `everyone`, just as a KalmanFilter would."""
        cdef int i, lane, row
        cdef Status status
        cdef double logs
        cdef Pack *pack = &self.pack
        cdef const Transition *transition = &self.dynamics.transition if pack.moves else NULL
        cdef const Components *components = &self.sensor.components if pack.z else NULL
        for lane in range(self.width):
            row = pack.rows[lane]
            if row < 0 and everyone:
                copy_lane(state_size(pack.n), pack.old + lane, self.width, pack.new + lane,
                          self.width)
            if row < 0 or (not everyone and pack.error_gain[lane] < LIMIT):
                continue
            if not self.single_out(row):
                return False
            self.fetch(pack.old + lane, factors[lane], self.engine.now)
            status = attempt(self.engine, transition, components)
            if status != OK:
                return self.failed(status, NULL, row)
            if not self.store(self.engine.step.new, pack.new + lane, homes + lane):
                return False
            if lane < pack.reported:
                report(pack.n, self.width, pack, lane)
            if pack.noted:  # the notes are void, so the way back must fail here too
                pack.new[state_size(pack.n) * self.width + lane] = NAN
            if pack.scores:
                logs = self.engine.step.log_excess
                for i in range(pack.m):
                    logs += log(components.s[i])
                self.redone[lane] += log_density(self.engine.step.nis, logs,
                                                 self.engine.step.scored)
        return True

    cdef bint single_out(self, int row) noexcept nogil:
        """Give `dynamics` and `sensor` one row's motion and readings, if the pack has them."""
        cdef Status status = self.dynamics.vary(&self.overrides, row) if self.pack.moves else OK
        if status != OK:
            return self.failed(status, self.dynamics.culprit, row)
        if self.pack.z:
            status = take(self.sensor, self.pack.m, self.H, at(self.R, row),
                          self.pack.z + row * self.pack.z_onward)
        return status == OK or self.failed(status, self.sensor.culprit, row)

    cdef void fetch(self, const double *lane, const Factors *factors, Belief *out) noexcept nogil:
        """Turn a lane's state, and its factors if it has any, into one of the engine's beliefs."""
        cdef int n = self.pack.n
        copy_lane(n, lane, self.width, out.x, 1)
        out.factored, out.unknown = factors != NULL, factors.unknown if factors else 0
        if factors:
            memcpy(out.lowest, factors + 1, factors.size * sizeof(double))
            out.log_scale = factors.log_scale
            copy_augmented(augmented_in(factors) if factors.augmented else NULL, out)
        else:
            unpack_P(n, lane, self.width, self.engine.stride, out.P)
            copy_lane(n, lane + lowest_at(n) * self.width, self.width, out.lowest, 1)

    cdef void show(self, const Belief *belief, double *lane) noexcept nogil:
        """Write x and P to a lane as users see them, even if the factors are what counts."""
        cdef int i
        cdef int n = self.pack.n
        cdef int stride = self.engine.stride
        cdef const double *P = belief.P
        if belief.factored and belief.unknown:
            self.engine.read_P(belief, self.engine.step.work)
            P, stride = self.engine.step.work, n
        copy_lane(n, belief.x, 1, lane, self.width)
        for i in range(n):
            copy_lane(i + 1, P + i * stride, 1, lane + P_at(n, i, 0) * self.width, self.width)

    cdef bint store(self, const Belief *belief, double *lane, Factors **home) noexcept nogil:
        """The inverse of `fetch`."""
        cdef int n = self.pack.n
        self.show(belief, lane)
        copy_lane(n, belief.lowest, 1, lane + lowest_at(n) * self.width, self.width)
        if belief.factored:  # so that `growth` fails the lane, and the kernel needs no other test
            lane[lowest_at(n) * self.width] = -INFINITY
        return not (belief.factored or home[0]) or self.store_factors(belief, home)

    cdef bint store_factors(self, const Belief *belief, Factors **home) noexcept nogil:
        cdef int size = 0
        cdef size_t more = belief.augmented.size if belief.factored and belief.augmented else 0
        if belief.factored:
            size = (belief.E + self.engine.stride if belief.unknown else belief.A) - belief.lowest
        cdef Factors *factors = <Factors *>malloc(sizeof(Factors) + size * sizeof(double) + more)
        if factors == NULL:
            return self.failed(NO_MEMORY, NULL, -1)
        factors[0] = Factors(home, self.waiting, belief.unknown, belief.log_scale, more > 0, size)
        memcpy(factors + 1, belief.lowest, size * sizeof(double))
        if more:
            memcpy(augmented_in(factors), belief.augmented, more)
        self.waiting = factors
        return True

    cdef Py_ssize_t keep(self) noexcept nogil:
        """Put the stored factors in their homes. Returns how many more lanes now have some."""
        cdef Py_ssize_t gained = 0
        cdef Factors *factors
        while self.waiting:
            factors, self.waiting = self.waiting, self.waiting.next
            gained += (factors.size != 0) - (factors.home[0] != NULL)
            free(factors.home[0])
            factors.home[0] = factors if factors.size else NULL
            if not factors.size:
                free(factors)
        return gained

    cdef void discard(self) noexcept nogil:
        cdef Factors *factors
        while self.waiting:
            factors, self.waiting = self.waiting, self.waiting.next
            free(factors)
