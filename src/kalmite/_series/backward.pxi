# The backward loop for one series.
#
# The way back needs each row's filtered belief, factors and gains. To store them would take several
# times the memory of the result, so a first pass keeps one belief for each block of rows, and each
# block is filtered again, into a history that stays in the cache, just before it is smoothed.

cdef enum:
    BLOCK_DOUBLES = 1 << 16


@cython.final
cdef class Backward:
    """Smooths a `Job` of one series into the estimates' `arrays`, which are as for `Forward`."""

    cdef Forward forward
    cdef SeriesRows series
    cdef Smoother smoother
    cdef Outputs out
    cdef dict arrays
    cdef History history  # one block's rows, and then the belief before each block
    cdef Py_ssize_t block_rows, blocks
    cdef Py_ssize_t row  # the way back has smoothed this one

    def __cinit__(self, job, dict arrays not None):
        self.forward = Forward(job, {})
        self.series = self.forward.series
        cdef Filter *filter = self.forward.filter
        cdef Py_ssize_t rows = self.series.count
        cdef Py_ssize_t cached = BLOCK_DOUBLES // row_size(filter, self.series.m)
        self.block_rows = max(1, min(rows, max(cached, <Py_ssize_t>sqrt(rows))))
        self.blocks = (rows + self.block_rows - 1) // self.block_rows
        open_history(&self.history, filter, self.block_rows + self.blocks, self.series.m)
        open_smoother(&self.smoother, filter, self.series.m, not self.series.steady)
        self.arrays, self.out = arrays, outputs_in(arrays, self.forward.out.work)

    def __dealloc__(self):
        close_history(&self.history)
        release(self.smoother.block)

    def finish(self):
        """Smooth every row, and return the log-likelihood."""
        cdef Py_ssize_t block, first
        cdef Status status = OK
        cdef Filter *filter = self.forward.filter
        cdef Row *starts = self.history.rows + self.block_rows
        cdef bint fresh = filter.fresh
        cdef Score score = self.forward.score
        cdef Py_ssize_t stretch = 1 + rows_between_signals(self.series.n, self.series.m) // 4
        cdef Py_ssize_t stop = self.series.count
        for block in range(self.blocks):
            self.forward.advance(block * self.block_rows)
            copy_belief(filter, filter.now, &starts[block].belief)
        self.row = stop
        for block in range(self.blocks - 1, -1, -1):
            first = self.forward.row = block * self.block_rows
            copy_belief(filter, &starts[block].belief, filter.now)
            filter.fresh = fresh and block == 0
            while self.forward.row < stop and status == OK:
                with nogil:
                    status = self.filter_to(first, min(stop, self.forward.row + stretch))
                PyErr_CheckSignals()
            if status != OK:
                self.series.complain(status, self.forward.row)
            if stop == self.series.count:
                score = self.forward.score
                record_end(filter, wanted(self.arrays, "end"))
            while self.row > max(first - 1, 0):
                with nogil:
                    status = self.smooth_to(block, max(first - 1, 0, self.row - stretch))
                if status != OK:
                    self.series.complain(status, self.row)
                PyErr_CheckSignals()
            stop = first
        return total_of(&score)

    cdef Status filter_to(self, Py_ssize_t first, Py_ssize_t stop) except RAISED nogil:
        """Filter into the history, whose block begins at row `first`."""
        cdef Status status = OK
        cdef Row *row = self.history.rows + self.forward.row - first
        while self.forward.row < stop and status == OK:
            aim_at_row(self.forward.filter, row)
            status = self.forward.filter_row()
            keep_row(self.forward.filter, &self.series.source.sensor.measurement.components, row)
            row += 1
        return status

    cdef Status smooth_to(self, Py_ssize_t block, Py_ssize_t stop) except RAISED nogil:
        """Smooth back to a row of this block, or to the last row of the block before."""
        cdef Status status
        cdef Filter *filter = self.forward.filter
        cdef const Row *rows = self.history.rows
        cdef const Row *row = rows + self.row - block * self.block_rows
        cdef const Row *before
        while self.row > stop:
            before = row - 1 if row > rows else rows + self.block_rows + block
            if self.row < self.series.count:
                self.series.load(filter, self.row)
            if self.series.nominal:
                filter.trial.nominal = self.series.nominal + (self.row - 1) * self.series.n
            status = step_back(&self.smoother, row if self.row < self.series.count else NULL,
                               self.series.source.transition,
                               &self.series.source.sensor.measurement.components, &before.belief)
            self.row, row = self.row - 1, before
            if status != OK:
                return status
            record_estimate(&self.out, filter, self.smoother.smoothed, False, self.series, self.row)
        return OK
