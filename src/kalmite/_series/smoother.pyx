"""The smoother's passes over one series.

The way back needs each row's filtered belief, factors and gains. To store them would take several
times the memory of the result, so a first pass keeps one belief for each block of rows, and each
block is filtered again, onto a tape that stays in the cache, just before it is smoothed.
"""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.math cimport sqrt

from kalmite._base.memory cimport allocate, carve, release
from kalmite._engine.diagnostics cimport Score, total_of
from kalmite._engine.engine cimport Engine
from kalmite._isa.augmented cimport drop_augmented
from kalmite._isa.table cimport OK, Status, belief_rows, lay_belief, padded
from kalmite._series.backward cimport Backward, Filtered
from kalmite._series.forward cimport Forward, rows_between_signals
from kalmite._series.log cimport Log, load
from kalmite._series.record cimport Record, record_estimate, record_in

cnp.import_array()

cdef enum:
    TAPE_DOUBLES = 1 << 16


@cython.final
cdef class Smoother:
    """Smooths a `Job` of one series into the estimates' `arrays`, which a `Record` describes."""

    cdef Forward forward
    cdef Backward backward
    cdef Log log
    cdef Engine engine
    cdef Record record
    cdef dict arrays
    cdef Py_ssize_t block_rows, blocks
    cdef Py_ssize_t row  # the way back has smoothed this one
    cdef Filtered *tape  # one block's rows
    cdef Filtered *starts  # the belief before each block
    cdef double *block

    def __init__(self, job, dict arrays):
        cdef Py_ssize_t i
        self.forward = Forward(job, {})
        self.log, self.engine = self.forward.log, self.forward.engine
        self.backward = Backward(self.engine, self.log.m, not self.log.steady)
        cdef int n = self.log.n
        cdef int m = self.log.m
        cdef int stride = self.engine.stride
        cdef Py_ssize_t size = (belief_rows(n) + m) * stride + padded(self.engine.table, 2 * m)
        cdef Py_ssize_t rows = self.log.rows
        self.block_rows = max(1, min(rows, max(TAPE_DOUBLES // size, <Py_ssize_t>sqrt(rows))))
        self.blocks = (rows + self.block_rows - 1) // self.block_rows
        self.tape = <Filtered *>PyMem_Calloc(self.block_rows + self.blocks, sizeof(Filtered))
        if not self.tape:
            raise MemoryError()
        self.starts = self.tape + self.block_rows
        self.block = allocate((self.block_rows + self.blocks) * size + (2 * m + 2) * stride)
        cdef double *cursor = self.block
        for i in range(self.block_rows + self.blocks):
            lay_belief(n, stride, carve(&cursor, belief_rows(n) * stride), &self.tape[i].belief)
            self.tape[i].gains = carve(&cursor, m * stride)
            self.tape[i].y = carve(&cursor, padded(self.engine.table, 2 * m))
            self.tape[i].s = self.tape[i].y + m
        self.arrays, self.record = arrays, record_in(arrays, cursor)

    def __dealloc__(self):
        cdef Py_ssize_t i
        for i in range(self.block_rows + self.blocks if self.tape else 0):
            drop_augmented(&self.tape[i].belief)
        release(self.block)
        PyMem_Free(self.tape)

    def finish(self):
        """Smooth every row, and return the log-likelihood."""
        cdef Py_ssize_t block, first
        cdef Status status = OK
        cdef bint fresh = self.engine.fresh
        cdef Score score = self.forward.score
        cdef Py_ssize_t stretch = 1 + rows_between_signals(self.log.n, self.log.m) // 4
        cdef Py_ssize_t stop = self.log.rows
        for block in range(self.blocks):
            self.forward.advance(block * self.block_rows)
            self.engine.copy_belief(self.engine.now, &self.starts[block].belief)
        self.row = self.log.rows
        for block in range(self.blocks - 1, -1, -1):
            first = self.forward.row = block * self.block_rows
            self.engine.copy_belief(&self.starts[block].belief, self.engine.now)
            self.engine.fresh = fresh and block == 0
            while self.forward.row < stop and status == OK:
                with nogil:
                    status = self.fill_tape(first, min(stop, self.forward.row + stretch))
                PyErr_CheckSignals()
            if status != OK:
                self.log.complain(status, self.forward.row)
            if stop == self.log.rows:
                score = self.forward.score
            while self.row > max(first - 1, 0):
                with nogil:
                    status = self.smooth_to(block, max(first - 1, 0, self.row - stretch))
                if status != OK:
                    self.log.complain(status, self.row)
                PyErr_CheckSignals()
            stop = first
        return total_of(&score)

    cdef Status fill_tape(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef int i
        cdef Status status = OK
        cdef Filtered *slot = self.tape + self.forward.row - first
        while self.forward.row < stop and status == OK:
            self.engine.step.gains, self.engine.step.y = slot.gains, slot.y
            if self.engine.now.factored:  # only the quick form uses them
                self.engine.step.gains = self.engine.step.y = NULL
            status = self.forward.step()
            self.engine.copy_belief(self.engine.now, &slot.belief)
            for i in range(self.log.m):
                slot.s[i] = self.log.sensor.components.s[i]
            slot += 1
        return status

    cdef Status smooth_to(self, Py_ssize_t block, Py_ssize_t stop) noexcept nogil:
        """Smooth back to a row of this block, or to the last row of the block before."""
        cdef Status status
        cdef const Filtered *at = self.tape + self.row - block * self.block_rows
        cdef const Filtered *before
        while self.row > stop:
            before = at - 1 if at > self.tape else self.starts + block
            if self.row == self.log.rows:
                self.backward.begin(before.belief.unknown if before.belief.factored else 0)
                status = self.backward.combine(&before.belief)
            else:
                load(self.log, self.row)
                status = self.backward.step_back(at, self.log.transition,
                                                 &self.log.sensor.components, &before.belief)
            self.row, at = self.row - 1, before
            if status != OK:
                return status
            record_estimate(&self.record, self.engine, self.backward.smoothed, False, self.log,
                            self.row)
        return OK
