"""The smoother's passes over one series.

The backward pass needs each row's filtered belief, factors and all. To store them would take three
times the memory of the result, so a first pass keeps one belief for each block of rows, and each
block is filtered again, onto a tape that stays in the cache, just before it is smoothed.
"""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.math cimport INFINITY, sqrt

from kalmite._core.diagnostics cimport Score, total_of
from kalmite._core.engine cimport Engine, attempt, belief_rows, lay_belief
from kalmite._core.forward cimport Forward, rows_between_signals
from kalmite._core.log cimport Log, load
from kalmite._core.memory cimport allocate, carve, release
from kalmite._core.record cimport Record, record_estimate, record_in
from kalmite._core.table cimport CONTRADICTION, OK, Belief, Hindsight, Readings, Status
from kalmite.kernels.target cimport EXACT, ROUNDING

cnp.import_array()

cdef enum:
    TAPE_DOUBLES = 1 << 16


@cython.final
cdef class Smoother:
    """Smooths a `Job` of one series into the estimates' `arrays`, which a `Record` describes."""

    cdef Forward forward
    cdef Log log
    cdef Engine engine
    cdef Record record
    cdef dict arrays
    cdef Hindsight later
    cdef Readings readings  # the hindsight, as an update takes it
    cdef Py_ssize_t block_rows, blocks, row
    cdef Belief *tape  # block_rows beliefs, and then the one that each block starts from
    cdef double *block

    def __init__(self, job, dict arrays):
        cdef Py_ssize_t i
        self.forward = Forward(job, {})
        self.log, self.engine = self.forward.log, self.forward.engine
        cdef int n = self.log.n
        cdef int m = self.log.m
        cdef int stride = self.engine.stride
        cdef Py_ssize_t size = belief_rows(n) * stride
        cdef Py_ssize_t rows = self.log.rows
        self.block_rows = max(1, min(rows, max(TAPE_DOUBLES // size, <Py_ssize_t>sqrt(rows))))
        self.blocks = (rows + self.block_rows - 1) // self.block_rows
        self.tape = <Belief *>PyMem_Calloc(self.block_rows + self.blocks, sizeof(Belief))
        if not self.tape:
            raise MemoryError()
        self.block = allocate((self.block_rows + self.blocks) * size
                              + (5 * n + 4 * m + 13) * stride + 2 * (n + m))
        cdef double *cursor = self.block
        for i in range(self.block_rows + self.blocks):
            lay_belief(n, stride, carve(&cursor, size), self.tape + i)
        self.arrays, self.record = arrays, record_in(arrays, carve(&cursor, (2 * m + 2) * stride))

        cdef Hindsight *later = &self.later
        later.H, later.r = carve(&cursor, n * stride), carve(&cursor, stride)
        later.z, later.sensitivity = carve(&cursor, stride), carve(&cursor, stride)
        later.M, later.variances = carve(&cursor, 2 * n * stride), carve(&cursor, stride)
        later.A, later.units = carve(&cursor, 2 * (n + m + 1) * stride), carve(&cursor, 4 * stride)
        self.readings = Readings(0, later.H, later.r, later.sensitivity, later.z,
                                 carve(&cursor, stride))
        later.values, later.weights = carve(&cursor, n + m), carve(&cursor, n + m)
        later.units[2 * stride] = 1.0
        later.tolerance = EXACT if self.engine.now.unknown else ROUNDING
        later.moved = True

    def __dealloc__(self):
        release(self.block)
        PyMem_Free(self.tape)

    def finish(self):
        """Smooth every row, and return the log-likelihood."""
        cdef Py_ssize_t block
        cdef Status status = OK
        cdef Belief *starts = self.tape + self.block_rows
        cdef bint fresh = self.engine.fresh
        cdef Score score = self.forward.score
        cdef Py_ssize_t stretch = 1 + rows_between_signals(self.log.n, self.log.m) // 4
        for block in range(self.blocks):
            self.forward.advance(block * self.block_rows)
            self.engine.copy_belief(self.engine.now, starts + block)
        self.row = self.log.rows
        for block in range(self.blocks - 1, -1, -1):
            self.engine.copy_belief(starts + block, self.engine.now)
            self.engine.fresh = fresh and block == 0
            self.forward.row = block * self.block_rows
            while self.forward.row < self.row and status == OK:
                with nogil:
                    status = self.fill_tape(min(self.row, self.forward.row + stretch))
                PyErr_CheckSignals()
            if status != OK:
                self.log.complain(status, self.forward.row)
            if block == self.blocks - 1:
                score = self.forward.score
            while self.row > block * self.block_rows:
                with nogil:
                    status = self.retreat_to(max(block * self.block_rows, self.row - stretch))
                if status != OK:
                    self.log.complain(status, self.row)
                PyErr_CheckSignals()
        return total_of(&score)

    cdef Status fill_tape(self, Py_ssize_t stop) noexcept nogil:
        cdef Status status = OK
        cdef Belief *slot = self.tape + self.forward.row % self.block_rows
        while self.forward.row < stop and status == OK:
            status = self.forward.step()
            self.engine.copy_belief(self.engine.now, slot)
            slot += 1
        return status

    cdef Status retreat_to(self, Py_ssize_t stop) noexcept nogil:
        cdef Status status
        cdef Belief *filtered = self.tape + (self.row - 1) % self.block_rows
        while self.row > stop:
            self.row -= 1
            status = self.combine(filtered)
            if status != OK:
                return status
            record_estimate(&self.record, self.engine, self.engine.step.new, self.log, self.row)
            if self.row:
                load(self.log, self.row)
                self.engine.table.retreat(self.log.n, self.log.motion, &self.log.sensor.readings,
                                          &self.later)
                self.later.moved = not self.log.steady
            filtered -= 1
        return OK

    cdef Status combine(self, Belief *filtered) noexcept nogil:
        """Update a filtered belief with the hindsight, into the engine's spare."""
        cdef int i
        cdef Status status
        cdef Belief *own = self.engine.now
        self.readings.m, self.engine.now = self.later.m, filtered
        status = attempt(self.engine, NULL, &self.readings)
        self.engine.now = own
        if status == CONTRADICTION:  # only by rounding: the filter has accepted every reading
            self.engine.refresh(filtered, own)
            own.factored = True
            for i in range(self.log.n):
                own.peak[i] = INFINITY
            status = attempt(self.engine, NULL, &self.readings)
        return status
