"""The passes over many series, one in each lane."""

cimport cython
cimport numpy as cnp
from libc.math cimport M_LN2, NAN, log
from libc.stdlib cimport free
from libc.string cimport memset

from kalmite._base.inputs cimport at, data_of
from kalmite._base.memory cimport allocate, release
from kalmite._engine.diagnostics cimport log_density
from kalmite._engine.dynamics cimport Overrides
from kalmite._engine.filter_batch cimport advance, step_cost
from kalmite._isa.dispatch cimport lanes_for
from kalmite._isa.pack cimport Pack, Score, copy_lane, report, state_size
from kalmite._isa.table cimport OK
from kalmite._series.backward cimport Filtered
from kalmite._series.log cimport load_transition
from kalmite._series.record cimport wanted
from kalmite.kernels.target cimport LIMIT

cnp.import_array()


def lanes_of(int n, int m):
    """How many series of this size go at once (0 if it has no lanes), and `step_cost`."""
    lanes = lanes_for(n, m)
    return lanes.width if lanes.kernel_for(n) else 0, step_cost(lanes, n, m)


cpdef Py_ssize_t tape_size(int n, int m) noexcept:
    """How many numbers a batch that smooths keeps for each row of each lane."""
    return state_size(n) + m * (n + 2)


@cython.final
cdef class SeriesBatch:
    """Filters or smooths z, (series, rows, m), into the x and P of `arrays`, if it has them.

    `job` is that of any one series. u is None, or (series, rows, k) to take the place of the job's.
    Call `clear`, then `start_lane` from lane 0 on, then `filter_to`. One thread uses it.
    """

    def __init__(self, job, z, u, dict arrays, bint smooth=False):
        cdef int lane
        self.log = Log(job)
        self.filters = FilterBatch(job.model._dynamics, job.model._sensor, self.log.m)
        if self.log.moving:  # so that a row's dt is turned into F and Q only once
            self.filters.dynamics = self.log.dynamics
        self.start = Engine(self.log.n)
        x0, P0 = job.model._start()
        self.start.start(x0, P0)
        self.width, self.spacing, self.fresh = self.filters.width, self.log.rows, self.start.fresh
        self.owners, self.z, self.u = (z, u, arrays), data_of(z), NULL if u is None else data_of(u)
        self.x, self.P = wanted(arrays, "x"), wanted(arrays, "P")
        cdef int n = self.log.n
        cdef Py_ssize_t places = self.log.rows + 2 if smooth else 2
        self.place_mask = -1 if smooth else 1
        self.place_size = tape_size(n, self.log.m) * self.width
        self.tape = allocate(places * self.place_size + 2 * (n + 1) * n * self.width)
        self.adjoints = self.tape + places * self.place_size
        self.factors = <Factors **>allocate(places * self.width)
        self.filters.pack.noted = smooth
        if smooth:
            varying = not self.log.steady
            self.backwards = [Backward(self.start, self.log.m, varying) for _ in range(self.width)]
            for lane in range(self.width):
                self.pointers[lane] = <PyObject *>self.backwards[lane]

    def __dealloc__(self):
        free_factors(self.factors, self.held)
        release(<double *>self.factors)
        release(self.tape)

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
                        going &= self.start_lane(lane, first + lane, self.start.now)
                if not (going and self.filter_to(end, True)):
                    break
                if self.filters.pack.noted and end == self.log.rows and not self.smooth():
                    break
                for lane in range(count):
                    log_likelihoods[first + lane] = self.log_likelihood_of(lane)
                first += count
        return first

    cdef void clear(self) noexcept nogil:
        """Empty the lanes, and go back to row 0."""
        cdef int lane
        self.filters.discard()
        free_factors(self.factors, self.held)
        self.row = self.held = self.used_lanes = 0
        for lane in range(self.width):
            self.rows[lane] = -1
        self.clear_scores()

    cdef void clear_scores(self) noexcept nogil:
        cdef int lane
        cdef Score *score = &self.filters.pack.score
        for lane in range(self.width):
            score.nis[lane] = score.scored[lane] = score.exponent[lane] = 0.0
            score.fraction[lane], self.filters.redone[lane] = 1.0, 0.0

    cdef bint start_lane(self, int lane, int row, const Belief *belief) noexcept nogil:
        """Start a lane from a belief, on the readings that begin `row` spacings into z."""
        self.rows[lane], self.used_lanes = row, lane + 1
        if not self.filters.store(belief, self.tape + lane, self.factors + lane):
            return False
        self.held += self.filters.keep()
        return True

    cdef bint filter_to(self, Py_ssize_t stop, bint record) noexcept nogil:
        """Filter up to a row. Unless `record`, these rows leave no x, P or log-likelihood.

        False if any lane meets an error: the filter of that one series will name it.
        """
        cdef int m = self.log.m
        cdef Pack *pack = &self.filters.pack
        cdef bint varying = self.log.moving or not self.log.steady
        cdef Py_ssize_t first = self.row
        pack.rows, pack.z_onward, pack.steps = self.rows, self.spacing * m, self.spacing
        pack.scores, pack.notes = record, NULL
        pack.reported = self.used_lanes if record and (self.x or self.P) and not pack.noted else 0
        while self.row < stop:
            if (varying or self.row <= max(first, 1)) and not self.load():
                return False
            pack.old, pack.new = state_at(self, self.row), state_at(self, self.row + 1)
            pack.z = self.z + self.row * m
            aim_at(self, self.row)
            homes = factors_at(self, self.row + 1)
            if not advance(self.filters, factors_at(self, self.row), homes):
                return False
            if self.filters.waiting:
                self.held += self.filters.keep()
            self.row += 1
        return True

    cdef bint load(self) noexcept nogil:
        """Give the filters the next row's arguments."""
        cdef Py_ssize_t row = self.row
        cdef Overrides overrides = self.log.overrides
        if load_transition(self.log, row) != OK:
            return False
        overrides.F, overrides.Q = at(overrides.F, row), at(overrides.Q, row)
        overrides.B, overrides.u = at(overrides.B, row), at(overrides.u, row)
        if self.u:
            overrides.u.data = self.u + row * overrides.u.size
            overrides.u.onward = self.spacing * overrides.u.size
        cdef bint moves = self.log.transition and not (row == 0 and self.fresh)
        if not self.filters.set_transition(&overrides if moves else NULL):
            return False
        # A row's H and R may be NaN where its readings are missing, which only the engine allows.
        cdef bint whole = self.filters.set_sensor(at(self.log.H, row), at(self.log.R, row))
        self.filters.by_engine = not (whole and self.filters.kernel)
        return True

    cdef bint smooth(self) noexcept nogil:
        """Smooth, once every row is filtered. A lane leaves the quick form only where it must."""
        cdef int lane
        cdef int n = self.log.n
        cdef Pack *pack = &self.filters.pack
        cdef Py_ssize_t size = (n + 1) * n * self.width
        cdef bint varying = self.log.moving or not self.log.steady
        cdef bint careful[MOST_LANES]
        memset(self.adjoints, 0, 2 * size * sizeof(double))
        pack.new, pack.reported = state_at(self, self.row), self.used_lanes
        aim_at(self, self.row - 1)
        for lane in range(self.used_lanes):
            report(n, self.width, pack, lane)
            careful[lane] = factors_at(self, self.row)[lane] != NULL
            (<Backward>self.pointers[lane]).begin(
                factors_at(self, self.row)[lane].unknown if careful[lane] else 0)
        pack.new = state_at(self, self.row + 1)
        while self.row > 1:
            self.row -= 1
            if varying and not self.load():
                return False
            pack.old, pack.z = state_at(self, self.row), self.z + self.row * self.log.m
            pack.notes = state_at(self, self.row + 1) + state_size(n) * self.width
            pack.later = self.adjoints + (self.row & 1) * size
            pack.earlier = self.adjoints + (~self.row & 1) * size
            aim_at(self, self.row - 1)
            if self.filters.by_engine or not self.filters.kernel(pack):
                for lane in range(self.used_lanes):
                    if self.filters.by_engine or not pack.error_gain[lane] < LIMIT:
                        if not self.back_alone(lane, <Backward>self.pointers[lane], careful[lane]):
                            return False
                        careful[lane] = not (<Backward>self.pointers[lane]).quick
        return True

    cdef bint back_alone(self, int lane, Backward backward, bint careful) noexcept nogil:
        """Take one lane back a row in the careful form, which it is in already if `careful`."""
        cdef int i
        cdef int n = self.log.n
        cdef int width = self.width
        cdef int stride = self.start.stride
        cdef Pack *pack = &self.filters.pack
        cdef Belief *filtered = self.filters.engine.now
        cdef Filtered row
        self.filters.fetch(state_at(self, self.row + 1) + lane,
                           factors_at(self, self.row + 1)[lane], self.filters.engine.prior)
        row.belief = self.filters.engine.prior[0]
        if not careful:
            memset(backward.adjoint, 0, (n + 1) * stride * sizeof(double))
            for i in range(n + 1):
                copy_lane(n, pack.later + i * n * width + lane, width,
                          backward.adjoint + i * stride, 1)
            self.start.table.to_information(n, &row.belief, backward.adjoint, &backward.later)
        self.belief_of(lane, filtered)
        backward.quick = False
        if not self.filters.single_out(self.rows[lane]) or backward.step_back(
                &row, &self.filters.dynamics.transition, &self.filters.sensor.components, filtered) != OK:
            return False
        for i in range(n + 1):
            copy_lane(n, backward.adjoint + i * stride, 1, pack.earlier + i * n * width + lane,
                      width)
        if not backward.quick:  # so that the kernel fails this lane again
            pack.earlier[lane] = NAN
        self.filters.show(backward.smoothed, pack.new + lane)
        report(n, width, pack, lane)
        return True

    cdef void belief_of(self, int lane, Belief *out) noexcept nogil:
        """What a lane believes before the next row."""
        self.filters.fetch(state_at(self, self.row) + lane, factors_at(self, self.row)[lane], out)

    cdef double log_likelihood_of(self, int lane) noexcept nogil:
        cdef const Score *score = &self.filters.pack.score
        cdef double logs = log(score.fraction[lane]) + M_LN2 * score.exponent[lane]
        return log_density(score.nis[lane], logs, score.scored[lane]) + self.filters.redone[lane]


cdef inline void aim_at(SeriesBatch batch, Py_ssize_t row) noexcept nogil:
    """Have the pack report to a row of x and P."""
    cdef int n = batch.log.n
    batch.filters.pack.x_out = batch.x + row * n if batch.x else NULL
    batch.filters.pack.P_out = batch.P + row * n * n if batch.P else NULL


cdef void free_factors(Factors **factors, Py_ssize_t held) noexcept nogil:
    while held:
        held -= factors[0] != NULL
        free(factors[0])
        factors[0] = NULL
        factors += 1
