"""The gate of kernels/gate.pxd around an engine."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree
from libc.math cimport INFINITY, NAN, isfinite, isnan, log
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from kalmite._base.inputs cimport LARGEST
from kalmite._base.memory cimport allocate, carve, release
from kalmite._engine.diagnostics cimport covariance_of, innovation, log_density, spread_of
from kalmite._engine.engine cimport attempt, commit
from kalmite._isa.table cimport OK, Belief, Status, Transition
from kalmite._robust.chi_squared cimport quantile
from kalmite._robust.runs cimport PLACES, is_running
from kalmite.kernels.gate cimport (
    GATE_JUMP, GATE_REJECT, RUN_AGREEING, RUN_DISTANCE, RUN_LENGTH, RUN_REJECTED, RUN_SHIFT,
    explain, is_off, is_poor, judge, next_stamp, note_pass, note_reads,
)

from kalmite._robust.gating import Gate, as_probability

cnp.import_array()


cdef double probability_of(gate) except -1.0:
    return gate.probability if isinstance(gate, Gate) else as_probability(gate, "gate")


def limit(gate, int components):
    """The largest ``y' S^-1 y`` that a gate lets through, for so many components."""
    if not 1 <= components <= LARGEST:
        raise ValueError(f"components must be from 1 to {LARGEST}, got {components}")
    return quantile(probability_of(gate), components)


@cython.final
cdef class GatedUpdate(RobustUpdate):
    """One filter's gate."""

    def __cinit__(self, gate, Sensor sensor not None):
        self.probability = probability_of(gate)
        self.gate = gate if isinstance(gate, Gate) else self.probability
        self.patience = (gate.patience or 0.0) if isinstance(gate, Gate) else 0.0
        self.n, self.gaussian, self.runs = sensor.n, True, Runs(sensor.n, sensor.m)
        self.reads = <int *>PyMem_RawCalloc(self.n, sizeof(int))
        if not self.reads:
            raise MemoryError()
        self.reserve(sensor, sensor.m)

    def __dealloc__(self):
        release(self.limits)
        PyMem_RawFree(self.reads)

    cdef int reserve(self, Sensor sensor, int m) except -1:
        if m <= self.capacity:
            return 0
        cdef int n = self.n
        cdef int row = sensor.stride
        cdef double *cursor = allocate(1 + m * (4 + 2 * n + 2 * row + self.runs.size) + 5 * row)
        release(self.limits)
        self.capacity, self.limits = m, carve(&cursor, 1 + m)
        self.holders = <Component **>carve(&cursor, m)
        self.H, self.PH = carve(&cursor, m * n), carve(&cursor, m * n)
        self.hPh, self.y = carve(&cursor, m), carve(&cursor, m)
        self.variances, self.widening = carve(&cursor, row), carve(&cursor, row)
        self.counted, self.spreads = carve(&cursor, m * self.runs.size), carve(&cursor, 2 * m * row)
        self.work = cursor
        return 0

    cdef Status advance(self, Engine engine, const Transition *transition,
                        Sensor sensor) noexcept nogil:
        cdef Status status = attempt(engine, transition, NULL
                                     if sensor is None else &sensor.components)
        if status != OK:
            return status
        if sensor is None:
            commit(engine)
            return OK
        cdef double distance = engine.step.nis
        cdef int scored = engine.step.scored
        cdef bint outside = scored > 0 and not distance <= self.limit(scored)
        if outside and transition:
            status = attempt(engine, transition, NULL)
            if status != OK:
                return status
        if transition or not outside:
            commit(engine)
        self.runs.updates += 1
        self.rejected, self.gaussian, self.jump, self.waited = False, True, NULL, 0
        if self.migrated is not None:
            with gil:
                self.resume(engine, sensor)
        if outside:
            self.consider(engine, sensor, distance, scored)
        elif self.runs.running or self.tag or sensor.varied:
            self.rejections = self.runs.identify(sensor, self.tag, 0, False, self.holders)
            self.note_taken(sensor, distance, scored)
        else:
            self.rejections = self.runs.components[<int>PLACES].total
        return OK

    cdef inline double limit(self, int components) noexcept nogil:
        if self.limits[components] == 0.0:
            self.limits[components] = quantile(self.probability, components)
        return self.limits[components]

    cdef inline void note_taken(self, Sensor sensor, double distance, int scored) noexcept nogil:
        """Tell the runs that are going on of a measurement that the filter took."""
        cdef int i
        cdef const double *h
        cdef bint again, denies
        if not self.runs.running:
            return
        cdef double limit = self.limit(max(scored, 1))
        cdef bint poor = is_poor(sensor.components.m, sensor.z, distance)
        self.stamp = next_stamp(self.stamp)
        for i in range(sensor.components.m):
            h = sensor.given.H + i * sensor.stride
            note_reads(self.n, 1, h, sensor.z + i, self.stamp, self.reads)
            if distance <= limit and is_running(self.holders[i]):
                self.runs.read(self.holders[i], self.counted)
                again = self.counted[<int>RUN_REJECTED] == 0.0
                denies = note_pass(self.n, h, sensor.given.variances[i], poor, limit,
                                   self.patience, self.counted)
                # No jump precedes two passes in a row, or one that cancels all agreement.
                if denies and (again or self.counted[<int>RUN_AGREEING] == 0.0):
                    self.holders[i].start = 0
                self.runs.write(self.holders[i], self.counted)

    cdef void consider(self, Engine engine, Sensor sensor, double distance,
                       int scored) noexcept nogil:
        """Reject a measurement that did not pass, or give way. The engine is at the prediction."""
        cdef int i
        cdef int m = sensor.components.m
        cdef int verdict = GATE_REJECT
        cdef double limit = self.limit(scored)
        cdef double logs = 0.0
        for i in range(m):
            logs += log(sensor.components.s[i])
        self.rejections = self.runs.identify(sensor, self.tag, 1, True, self.holders)
        if isfinite(distance):
            self.describe(engine, sensor)
            verdict = self.count(sensor, limit)
        if verdict == GATE_JUMP and self.take_jump(engine, sensor, limit):
            self.jump = self.widening
            memset(self.counted, 0, self.runs.size * sizeof(double))
            for i in range(m):
                self.runs.write(self.holders[i], self.counted)
        elif verdict == GATE_REJECT or attempt(engine, NULL, &sensor.components) != OK:
            engine.copy_belief(engine.now, engine.prior)
            engine.step.nis, engine.step.scored = distance, scored
            self.rejected, self.gaussian, self.waited = True, False, 0
            self.log_likelihood = log_density(limit, logs, scored)
            return
        commit(engine)
        self.rejections = self.runs.identify(sensor, self.tag, -1, False, self.holders)
        self.note_taken(sensor, distance, scored)

    cdef void describe(self, Engine engine, Sensor sensor) noexcept nogil:
        """Work out what `judge` takes. A component of infinite variance counts as missing."""
        cdef int i, j
        cdef int n = self.n
        cdef int m = sensor.components.m
        cdef int row = engine.stride
        cdef const Belief *belief = engine.now
        cdef const double *h
        cdef double *unit = self.work
        cdef double *spread = self.work + row
        cdef double covariance
        innovation(belief, sensor, self.y)
        for i in range(m):
            h = sensor.given.H + i * row
            memcpy(self.H + i * n, h, n * sizeof(double))
            spread_of(n, row, belief, h, self.spreads + 2 * i * row)
            self.hPh[i] = max(0.0, covariance_of(n, belief, h, self.spreads + 2 * i * row,
                                                 self.spreads + 2 * i * row))
            if not isfinite(self.hPh[i]):
                self.y[i] = NAN
        if not belief.factored:  # then the spread of h is P h
            for j in range(n):
                self.variances[j] = belief.P[j * row + j]
            for i in range(m):
                memcpy(self.PH + i * n, self.spreads + 2 * i * row, n * sizeof(double))
            return
        for j in range(n):
            unit[j] = 1.0
            spread_of(n, row, belief, unit, spread)
            self.variances[j] = covariance_of(n, belief, unit, spread, spread)
            for i in range(m):
                covariance = covariance_of(n, belief, unit, spread, self.spreads + 2 * i * row)
                self.PH[i * n + j] = covariance if isfinite(covariance) else 0.0
                # A state that is known only in a sum is as free to jump as the whole sum.
                if not (isfinite(self.variances[j]) or isnan(self.y[i])) and self.H[i * n + j]:
                    self.variances[j] = self.hPh[i] / self.H[i * n + j] / self.H[i * n + j]
            if not isfinite(self.variances[j]):
                self.variances[j] = 0.0
            unit[j] = 0.0

    cdef int count(self, Sensor sensor, double limit) noexcept nogil:
        """`judge`, on the holders' runs. If the gate gives way, note how long it has waited."""
        cdef int i
        cdef int m = sensor.components.m
        cdef int size = self.runs.size
        cdef int64_t now = self.runs.updates
        cdef Component *holder
        for i in range(m):
            holder = self.holders[i]
            self.runs.read(holder, self.counted + i * size)
            if holder and not (is_running(holder) and holder.start):
                holder.start = now
        cdef int verdict = judge(self.n, m, self.H, self.PH, self.hPh, sensor.given.variances,
                                 self.y, self.variances, self.reads, False, limit, self.patience,
                                 self.counted, self.widening)
        cdef int64_t latest = 0  # the start that all the components share
        for i in range(m):
            holder = self.holders[i]
            self.runs.write(holder, self.counted + i * size)
            if holder and verdict != GATE_REJECT:
                if is_off(m, i, self.y, self.hPh, sensor.given.variances, limit):
                    self.waited = max(self.waited, 1 + now - holder.start)
                latest, holder.start = max(latest, holder.start), 0
        if latest:
            self.waited = max(self.waited, 1 + now - latest)
        return verdict

    cdef bint take_jump(self, Engine engine, Sensor sensor, double limit) noexcept nogil:
        """Attempt the update with the widening as process noise, and say whether it passes."""
        cdef int j
        cdef int size = self.n * engine.stride
        cdef double *F = <double *>PyMem_RawCalloc(2 * size, sizeof(double))
        if not F:
            return False
        for j in range(self.n):
            F[j * engine.stride + j] = 1.0
            F[size + j * engine.stride + j] = self.widening[j]
        cdef Transition transition
        memset(&transition, 0, sizeof(transition))
        transition.F, transition.Q, transition.rank = F, F + size, -1
        cdef bint passes = True
        for j in range(self.n):
            passes &= isfinite(self.widening[j])
        passes = (passes and attempt(engine, &transition, &sensor.components) == OK
                  and engine.step.nis <= limit)
        PyMem_RawFree(F)
        return passes

    cdef void resume(self, Engine engine, Sensor sensor) noexcept:
        """Take over what a pickle of format 1 holds about this sensor."""
        cdef int i
        cdef int m = sensor.components.m
        cdef double *run = self.counted
        found = self.migrated.claim(sensor.matrices()[0], [sensor.z[i] for i in range(m)], self.tag)
        if self.migrated.is_spent():
            self.migrated = None
        if found is None:
            return
        total, length, agreeing, innovations = found
        self.runs.identify(sensor, self.tag, total, True, self.holders)
        self.describe(engine, sensor)
        for i in range(min(m, len(innovations)) if length else 0):
            memset(run, 0, self.runs.size * sizeof(double))
            run[<int>RUN_LENGTH], run[<int>RUN_AGREEING] = length, agreeing
            run[<int>RUN_DISTANCE] = INFINITY  # format 1 takes no measurement for wild
            explain(self.n, self.H + i * self.n, self.variances, innovations[i], run + RUN_SHIFT)
            self.runs.write(self.holders[i], run)

    cdef dict save(self, Engine engine):
        cdef int j
        saved = RobustUpdate.save(self, engine)
        saved["updates"], saved["runs"] = self.runs.updates, self.runs.save()
        saved["stamp"], saved["reads"] = self.stamp, [self.reads[j] for j in range(self.n)]
        saved["migrated"] = None if self.migrated is None else self.migrated.save()
        return saved

    cdef int load(self, Engine engine, saved) except -1:
        cdef int j
        RobustUpdate.load(self, engine, saved)
        if "records" in saved or saved["migrated"] is not None:
            from kalmite._robust.stored_runs import StoredRuns
            self.migrated = StoredRuns.load(saved)
        if "records" not in saved:
            self.runs.updates, self.stamp = saved["updates"], saved["stamp"]
            self.runs.load(saved["runs"])
            for j in range(self.n):
                self.reads[j] = saved["reads"][j]
        return 0
