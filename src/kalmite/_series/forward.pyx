"""The filter's pass over one series."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport isfinite
from libc.string cimport memcpy

from kalmite._base.memory cimport allocate, release
from kalmite._engine.diagnostics cimport add_variance, total_of
from kalmite._engine.engine cimport attempt, commit
from kalmite._isa.dispatch cimport lanes_for
from kalmite._isa.pack cimport Lanes
from kalmite._isa.table cimport OK
from kalmite._robust.update cimport robust_update_for
from kalmite._series.log cimport load
from kalmite._series.parallel cimport ParallelInTime, shortest_stretch
from kalmite._series.record cimport (
    record_estimate, record_in, record_update, record_verdict, verdicts_in,
)

from kalmite import _storage

cnp.import_array()

cdef enum:
    FIRST_LOOK = 24


@cython.final
cdef class Forward:
    """Filters a `Job` of one series into `arrays`, which a `Record` describes."""

    def __init__(self, job, dict arrays):
        self.log = Log(job)
        self.engine = Engine(self.log.n)
        self.engine.step.weights = self.log.sensor.base.components.weights
        if job.start is None:
            x0, P0 = job.model._start()
            self.engine.start(x0, P0)
        else:
            self.engine.load(_storage.fields(job.start[0]), self.engine.now)
            self.engine.fresh = job.start[1]
        self.block = allocate((2 * self.log.m + 2) * self.engine.stride)
        self.arrays, self.record = arrays, record_in(arrays, self.block)
        self.score = Score(0.0, 0.0, 1.0, 0.0)
        self.next_look = FIRST_LOOK
        self.robust = robust_update_for(job.gate, job.noise, self.engine, job.model._sensor)
        if self.robust is not None:
            self.robust.reserve(self.log.sensor, self.log.m)
            self.verdicts = verdicts_in(arrays)
            if job.noise is not None and job.noise.log_scale is not None:
                self.record.log_scale = job.noise.log_scale
        elif self.log.steady and self.log.rows > 4 * FIRST_LOOK and not self.record.updates:
            self.convergence = ConvergenceTest(self.engine, self.log.m)

    def __dealloc__(self):
        release(self.block)

    def finish(self):
        """Filter the rows that are left, and return the log-likelihood of them all."""
        if self.convergence is not None and not self.log.overrides.B.data:
            self.advance_in_lanes()
        self.advance(self.log.rows)
        return total_of(&self.score)

    def state(self):
        """Where the filter stands, as a `Job`'s start."""
        return self.engine.save(self.engine.now), self.engine.fresh

    cdef int advance_in_lanes(self) except -1:
        """Hand a long series to a `ParallelInTime`, for as long as that pays."""
        cdef ParallelInTime parallel = None
        cdef int n = self.log.n
        cdef const Lanes *lanes = lanes_for(n, self.log.m)
        cdef Py_ssize_t shortest = lanes.width * shortest_stretch(n)
        cdef Py_ssize_t pause = 16
        if self.log.rows < shortest or lanes.width < 4:
            return 0
        if not lanes.kernel_for(n) or self.arrays.keys() - {"x", "P"}:
            return 0
        while self.log.rows - self.row > shortest + pause:
            if self.engine.now.factored or self.row == 0 or (n > 6 and self.may_converge()):
                self.advance(self.row + pause)  # larger filters do better with fixed gains
                pause *= 2
                continue
            if parallel is None:
                parallel = ParallelInTime(self.log.job, self.arrays)
            with nogil:
                self.row = parallel.advance(self.engine, self.row, self.log.rows)
            self.score.logs -= 2.0 * parallel.log_likelihood
            self.unsettle()
            PyErr_CheckSignals()
            if not parallel.length:
                break
        return 0

    cdef inline bint may_converge(self) noexcept nogil:
        return self.settled or self.row < 64 or self.run > self.row // 2

    cdef inline void unsettle(self) noexcept nogil:
        self.settled, self.run, self.next_look, self.convergence.since = False, 0, FIRST_LOOK, 0

    cdef int advance(self, Py_ssize_t stop) except -1:
        """Filter up to a row, letting other threads and Ctrl-C in if that takes long."""
        cdef Status status = OK
        cdef Py_ssize_t stretch = rows_between_signals(self.log.n, self.log.m)
        if stop - self.row < stretch // 256:
            status = self.advance_to(stop)
        while self.row < stop and status == OK:
            with nogil:
                status = self.advance_to(min(stop, self.row + stretch))
            PyErr_CheckSignals()
        if status != OK and self.robust is not None and self.robust.refusal:
            self.robust.fail(status, f"row {self.row}: ")
        return 0 if status == OK else self.log.complain(status, self.row)

    cdef Status advance_to(self, Py_ssize_t stop) noexcept nogil:
        cdef Status status
        while self.row < stop:
            if self.settled:
                self.advance_steadily(stop)
                continue
            status = self.step() if self.robust is None else self.robust_step()
            if status != OK:
                return status
            if self.convergence is None:
                continue
            if self.engine.step.scored < self.log.m:
                self.unsettle()
                continue
            self.run += 1
            if self.run == self.next_look:
                self.next_look += self.run // 3
                self.settled = self.convergence.has_settled(self.run, self.log.transition,
                                                            &self.log.sensor.components)
        return OK

    cdef Status step(self) noexcept nogil:
        """Filter the next row."""
        cdef Status status = load(self.log, self.row)
        if status == OK:
            status = attempt(self.engine, self.log.transition, &self.log.sensor.components)
        if status != OK:
            return status
        commit(self.engine)
        self.score_update()
        record_estimate(&self.record, self.engine, self.engine.now, True, self.log, self.row)
        if self.record.updates:
            record_update(&self.record, self.engine, self.log, self.row)
        self.row += 1
        return OK

    cdef Status robust_step(self) noexcept nogil:
        """Filter the next row through the gate, or with heavy tails."""
        cdef Status status = load(self.log, self.row)
        if status == OK:
            status = self.robust.advance(self.engine, self.log.transition, self.log.sensor)
        if status != OK:
            return status
        if self.robust.gaussian:
            self.score_update()
        else:
            self.score.logs -= 2.0 * self.robust.log_likelihood
        record_estimate(&self.record, self.engine, self.engine.now, False, self.log, self.row)
        if self.record.updates:
            record_update(&self.record, self.engine, self.log, self.row)
        record_verdict(&self.verdicts, self.robust, self.engine, self.log, self.row)
        self.row += 1
        return OK

    cdef inline void score_update(self) noexcept nogil:
        cdef int i
        self.score.nis += self.engine.step.nis
        self.score.scored += self.engine.step.scored
        self.score.logs += self.engine.step.log_excess
        for i in range(self.log.m):
            add_variance(&self.score, self.log.sensor.components.s[i])

    cdef void advance_steadily(self, Py_ssize_t stop) noexcept nogil:
        """Move x alone, until a row has a gap or a fault. That one is left for `step`."""
        cdef int i
        cdef int n = self.log.n
        cdef double nis
        cdef double *x = self.engine.now.x
        cdef double *moved = self.engine.step.new.x
        cdef Record record = self.record
        record.P = NULL
        while self.row < stop:
            self.settled = load(self.log, self.row) == OK
            if self.settled:
                nis = self.engine.table.steady_state_step(
                    n, self.log.transition, &self.log.sensor.components, self.convergence.gains,
                    self.convergence.precisions, x, moved)
                self.settled = isfinite(nis)
            if not self.settled:
                self.unsettle()
                return
            memcpy(x, moved, self.engine.stride * sizeof(double))
            self.score.nis += nis
            self.score.scored += self.log.m
            for i in range(self.log.m):
                add_variance(&self.score, self.convergence.s[i])
            record_estimate(&record, self.engine, self.engine.now, True, self.log, self.row)
            if self.record.P:
                memcpy(self.record.P + self.row * n * n, self.record.P + (self.row - 1) * n * n,
                       n * n * sizeof(double))
            self.row += 1
