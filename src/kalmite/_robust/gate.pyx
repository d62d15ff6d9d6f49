"""The gate of kernels/gate.pxd around an engine, with a record for each sensor."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, isfinite, isnan
from libc.string cimport memcpy

from kalmite._core.engine cimport attempt, commit
from kalmite._core.inputs cimport LARGEST, Entry, as_matrix, as_number, floats, unpadded
from kalmite._core.memory cimport allocate, release
from kalmite._core.table cimport OK, Belief, Motion, Readings, Status
from kalmite._robust.chi_squared cimport quantile
from kalmite.kernels.decorrelate cimport substitute
from kalmite.kernels.gate cimport count_rejection, forget_rejections, recentre, widen

cnp.import_array()

cdef enum:
    GRACE = 4096  # updates by which a sensor that has come back outlasts one that was seen once


cdef double checked(gate) except -1.0:
    cdef double probability
    if isinstance(gate, bool):
        raise TypeError(f"gate must be a probability such as 0.999, or None, got {gate}")
    as_number(gate, "gate", &probability)
    if not 0.0 < probability < 1.0:
        raise ValueError(
            f"gate must be a probability between 0 and 1, such as 0.999, got {probability}"
        )
    return probability


def limit(gate, int components):
    """The largest ``y' S^-1 y`` that a gate lets through, for a reading of so many components."""
    if not 1 <= components <= LARGEST:
        raise ValueError(f"components must be from 1 to {LARGEST}, got {components}")
    return quantile(checked(gate), components)


cdef inline uint64_t mixed(uint64_t key, uint64_t word) noexcept nogil:
    key = (key ^ word) * 0x9E3779B97F4A7C15ULL
    return key ^ (key >> 32)


cdef inline uint64_t key_of(Sensor sensor, const double *z, uint64_t tag,
                            bint exact) noexcept nogil:
    """A hash of the gaps in z and of the tag or else H: its values if `exact`, or its zeros."""
    cdef int i, j
    cdef double entry
    cdef uint64_t word
    cdef uint64_t key = mixed(mixed(1 + exact, tag), sensor.readings.m)
    for i in range(sensor.readings.m):
        key = mixed(key, 2 if isnan(z[i]) else 3)
        for j in range(0 if tag or isnan(z[i]) else sensor.n):
            entry = sensor.given.H[i * sensor.stride + j]
            word = entry != 0.0
            if exact and word:
                memcpy(&word, &entry, sizeof(word))
            key = mixed(key, word)
    return key


@cython.final
cdef class Gate(Guard):
    """A sensor is an H with a pattern of gaps.

    If H is new on every call, no sensor is ever rejected twice, and the gate would never recover.
    So a sensor's first reading is judged by the record of its kind: all the first readings whose
    H had zeros in the same places.
    """

    def __cinit__(self, gate, Sensor sensor not None):
        self.probability = checked(gate)
        self.gate, self.gaussian, self.used = self.probability, True, 1
        self.resize(sensor.m)
        self.records[0].key = key_of(sensor, self.scratch, 0, True)

    def __dealloc__(self):
        release(self.limits)

    cdef int reserve(self, Sensor sensor, int m) except -1:
        return self.resize(m) if m > self.capacity else 0

    cdef int resize(self, int m) except -1:
        cdef int i
        cdef double *block = allocate((RECORDS + 3) * m + 1)
        for i in range(self.used if self.limits else 0):
            memcpy(block + 1 + (3 + i) * m, self.innovations + i * self.capacity,
                   self.capacity * sizeof(double))
        release(self.limits)
        self.limits, self.scratch, self.innovations = block, block + 1 + m, block + 1 + 3 * m
        self.capacity = m
        return 0

    cdef Status advance(self, Engine engine, const Motion *motion, Sensor sensor) noexcept nogil:
        cdef int judge
        cdef Status status = attempt(engine, motion, NULL if sensor is None else &sensor.readings)
        if status != OK:
            return status
        if sensor is None:
            commit(engine)
            return OK
        cdef double distance = engine.step.nis
        cdef int scored = engine.step.scored
        cdef bint outside = scored > 0 and not distance <= self.limit(scored)
        if outside and motion:
            status = attempt(engine, motion, NULL)
            if status != OK:
                return status
        if motion or not outside:
            commit(engine)

        cdef int own = self.identify(sensor, &judge)
        self.widened = 1.0
        if outside:
            if own != judge:
                self.count(engine, sensor, own, self.limit(scored))
            if self.count(engine, sensor, judge, self.limit(scored)):
                if recover(engine, &sensor.readings, max(distance, 1.0)):
                    outside, self.widened = False, max(distance, 1.0)
        if outside:
            engine.copy_belief(engine.now, engine.prior)
            engine.step.nis, engine.step.scored = distance, scored
            self.records[own].total += 1
        elif scored:
            forget_rejections(self.records[own].counts)
            forget_rejections(self.records[judge].counts)
        self.rejected, self.rejections = outside, self.records[own].total
        self.gaussian, self.log_likelihood = not outside, 0.0
        return OK

    cdef double limit(self, int components) noexcept nogil:
        if self.limits[components] == 0.0:
            self.limits[components] = quantile(self.probability, components)
        return self.limits[components]

    cdef int find(self, uint64_t key) noexcept nogil:
        """The record with this key, or -1."""
        cdef int i
        for i in range(self.used):
            if self.records[i].key == key:
                self.records[i].expiry = self.updates + GRACE
                return i
        return -1

    cdef int admit(self, uint64_t key) noexcept nogil:
        """A blank record for this key."""
        cdef int i
        cdef int place = self.used
        if self.used < RECORDS:
            self.used += 1
        else:
            place = 1
            for i in range(2, RECORDS):
                if self.records[i].expiry < self.records[place].expiry:
                    place = i
        self.records[place].key, self.records[place].expiry = key, self.updates
        self.records[place].total = 0
        forget_rejections(self.records[place].counts)
        return place

    cdef int identify(self, Sensor sensor, int *judge) noexcept nogil:
        """The record of this reading's sensor. `judge` is the one whose counts decide."""
        cdef int i
        cdef uint64_t key, kind
        cdef bint usual = not (self.tag or sensor.varied)
        for i in range(sensor.readings.m):
            usual &= not isnan(sensor.z[i])
        judge[0] = 0
        if usual:
            return 0
        self.updates += 1
        key = key_of(sensor, sensor.z, self.tag, True)
        judge[0] = self.find(key)
        if judge[0] >= 0:
            return judge[0]
        kind = key_of(sensor, sensor.z, self.tag, False)
        judge[0] = self.find(kind)
        if judge[0] < 0:
            judge[0] = self.admit(kind)
            self.records[judge[0]].expiry += GRACE
        return self.admit(key)

    cdef bint count(self, Engine engine, Sensor sensor, int record, double limit) noexcept nogil:
        """Count a rejection from the predicted state, and say whether it is time to recover."""
        cdef int i
        cdef int m = sensor.readings.m
        cdef int *counts = self.records[record].counts
        cdef double *previous = self.innovations + record * self.capacity
        cdef double apart = INFINITY
        cdef Readings moved = sensor.readings
        for i in range(m):  # the kernel's rows are not padded
            recentre(sensor.n, 1, sensor.given.H + i * sensor.stride, sensor.z + i, engine.now.x,
                     previous + i, self.scratch + i)
        moved.z = self.scratch
        if sensor.given.R:
            substitute(m, sensor.given.L, moved.r, self.scratch, self.scratch + m)
            moved.z = self.scratch + m
        if counts[0] and attempt(engine, NULL, &moved) == OK:
            apart = engine.step.nis
        return count_rejection(apart, limit, counts)

    cdef dict save(self, Engine engine):
        cdef int i
        saved = Guard.save(self, engine)
        saved["updates"] = self.updates
        saved["records"] = [self.records[i] for i in range(self.used)]
        saved["innovations"] = unpadded(self.innovations, self.used, self.capacity,
                                        self.capacity, 1)
        return saved

    cdef int load(self, Engine engine, saved) except -1:
        cdef int i
        cdef Entry entry
        cdef list records = list(saved["records"])
        Guard.load(self, engine, saved)
        innovations = floats(saved["innovations"], "innovations")
        if not 1 <= len(records) <= RECORDS or innovations is None:
            raise ValueError("the pickled state is damaged: the gate's records are incomplete")
        cdef int m = as_matrix(innovations, "the pickled state is damaged: innovations",
                               len(records), -1, -1, &entry)
        self.reserve(None, m)
        self.updates, self.used = saved["updates"], len(records)
        for i in range(self.used):
            self.records[i] = records[i]
            memcpy(self.innovations + i * self.capacity, entry.data + i * m, m * sizeof(double))
        return 0


cdef bint recover(Engine engine, const Readings *readings, double distance) noexcept nogil:
    """Update from the prediction with its P widened. If that overflows, change nothing."""
    cdef int i
    cdef Belief *wide = engine.prior
    if not isfinite(distance):
        return False
    engine.copy_belief(engine.now, wide)
    widen(engine.stride, engine.n, distance, wide.P)
    for i in range(engine.n):
        if not isfinite(wide.P[i * engine.stride + i]):
            return False
    if wide.factored:
        widen(engine.n, 1, distance, wide.D)
    engine.now, engine.prior = wide, engine.now
    if attempt(engine, NULL, readings) != OK:
        engine.now, engine.prior = engine.prior, wide
        return False
    commit(engine)
    return True
