"""The filter's pass over many series, one in each lane."""

cimport cython
cimport numpy as cnp
from libc.math cimport M_LN2, log
from libc.stdlib cimport free

from kalmite._core.diagnostics cimport log_density
from kalmite._core.dispatch cimport lanes_for
from kalmite._core.dynamics cimport Change
from kalmite._core.inputs cimport at, data_of
from kalmite._core.log cimport load_motion
from kalmite._core.memory cimport allocate, release
from kalmite._core.pack cimport Pack, Score, state_size
from kalmite._core.record cimport wanted
from kalmite._core.stepper cimport advance, step_cost
from kalmite._core.table cimport OK

cnp.import_array()


def lanes_of(int n, int m):
    """How many series of this size go at once (0 if it has no lanes), and `step_cost`."""
    lanes = lanes_for(n, m)
    return lanes.width if lanes.kernel_for(n) else 0, step_cost(lanes, n, m)


@cython.final
cdef class Convoy:
    """Filters the series in z, (series, rows, m), into the x and P of `arrays`, if it has them.

    `job` is that of any one series. u is None, or (series, rows, k) to take the place of the job's.
    `clear` the lanes, `seat` a series in each, and `drive` them. One thread uses it at a time.
    """

    def __init__(self, job, z, u, dict arrays):
        self.log = Log(job)
        self.stepper = Stepper(job.model._dynamics, job.model._sensor, self.log.m)
        if self.log.moving:  # so that a row's dt is turned into F and Q only once
            self.stepper.dynamics = self.log.dynamics
        self.start = Engine(self.log.n)
        x0, P0 = job.model._start()
        self.start.start(x0, P0)
        self.width, self.spacing, self.fresh = self.stepper.width, self.log.rows, self.start.fresh
        self.owners, self.z, self.u = (z, u, arrays), data_of(z), NULL if u is None else data_of(u)
        self.x, self.P = wanted(arrays, "x"), wanted(arrays, "P")
        self.block = allocate(2 * state_size(self.log.n) * self.width)
        self.now, self.spare = self.block, self.block + state_size(self.log.n) * self.width

    def __dealloc__(self):
        cdef int lane
        for lane in range(MOST_LANES):
            free(self.factors[lane])
        release(self.block)

    def filter(self, Py_ssize_t first, Py_ssize_t last, Py_ssize_t begin, Py_ssize_t end, out):
        """Filter the series from `first` to `last`, and write their log-likelihoods to `out`.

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
                        going &= self.seat(lane, first + lane, self.start.now)
                if not (going and self.drive(end, True)):
                    break
                for lane in range(count):
                    log_likelihoods[first + lane] = self.log_likelihood_of(lane)
                first += count
        return first

    cdef void clear(self) noexcept nogil:
        """Empty the lanes, and go back to row 0."""
        cdef int lane
        cdef Score *score = &self.stepper.pack.score
        self.stepper.discard()
        self.row = 0
        for lane in range(self.width):
            self.rows[lane], score.fraction[lane] = -1, 1.0
            score.nis[lane] = score.scored[lane] = score.exponent[lane] = 0.0
            self.stepper.redone[lane] = 0.0

    cdef bint seat(self, int lane, int row, const Belief *belief) noexcept nogil:
        """Start a lane from a belief, on the readings that begin `row` spacings into z."""
        self.rows[lane] = row
        if not self.stepper.store(belief, self.now + lane, self.factors + lane):
            return False
        self.stepper.keep()
        return True

    cdef bint drive(self, Py_ssize_t stop, bint record) noexcept nogil:
        """Filter up to a row. Unless `record`, these rows leave no x, P or log-likelihood.

        False if any lane meets an error: the filter of that one series will name it.
        """
        cdef int n = self.log.n
        cdef int m = self.log.m
        cdef Pack *pack = &self.stepper.pack
        cdef bint varying = self.log.moving or not self.log.steady
        cdef Py_ssize_t first = self.row
        pack.rows, pack.z_onward, pack.steps = self.rows, self.spacing * m, self.spacing
        pack.scores = record
        while self.row < stop:
            if (varying or self.row <= max(first, 1)) and not self.load():
                return False
            pack.old, pack.new, pack.z = self.now, self.spare, self.z + self.row * m
            pack.x_out = self.x + self.row * n if record and self.x else NULL
            pack.P_out = self.P + self.row * n * n if record and self.P else NULL
            if not advance(self.stepper, self.factors):
                return False
            if self.stepper.waiting:
                self.stepper.keep()
            self.now, self.spare = self.spare, self.now
            self.row += 1
        return True

    cdef bint load(self) noexcept nogil:
        """Give the stepper the next row's arguments."""
        cdef Py_ssize_t row = self.row
        cdef Change change = self.log.change
        if load_motion(self.log, row) != OK:
            return False
        change.F, change.Q, change.B = at(change.F, row), at(change.Q, row), at(change.B, row)
        change.u = at(change.u, row)
        if self.u:
            change.u.data = self.u + row * change.u.size
            change.u.onward = self.spacing * change.u.size
        cdef bint moves = self.log.motion and not (row == 0 and self.fresh)
        if not self.stepper.set_motion(&change if moves else NULL):
            return False
        # A row's H and R may be NaN where its readings are missing, which only the engine allows.
        cdef bint whole = self.stepper.set_sensor(at(self.log.H, row), at(self.log.R, row))
        self.stepper.by_engine = not (whole and self.stepper.kernel)
        return True

    cdef void belief_of(self, int lane, Belief *out) noexcept nogil:
        self.stepper.fetch(self.now + lane, self.factors[lane], out)

    cdef double log_likelihood_of(self, int lane) noexcept nogil:
        cdef const Score *score = &self.stepper.pack.score
        cdef double logs = log(score.fraction[lane]) + M_LN2 * score.exponent[lane]
        return log_density(score.nis[lane], logs, score.scored[lane]) + self.stepper.redone[lane]
