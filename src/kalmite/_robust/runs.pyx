"""A gate's memory: which sensor a component belongs to, and its run of rejections."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree
from libc.math cimport isnan
from libc.string cimport memcpy, memset

from kalmite._base.inputs cimport Entry, as_vector, floats
from kalmite.kernels.gate cimport run_size

cnp.import_array()

cdef enum:
    GRACE = 65536  # updates by which a component that came back, or was rejected, outlasts others

cdef enum:  # how closely a key describes a component
    BY_VALUES  # of its h
    BY_NOISE  # the zeros of its h, and its variance
    BY_ZEROS


cdef inline uint64_t mixed(uint64_t key, uint64_t word) noexcept nogil:
    key = (key ^ word) * 0x9E3779B97F4A7C15ULL
    return key ^ (key >> 32)


cdef inline uint64_t bits_of(double value) noexcept nogil:
    cdef uint64_t word = 0
    if value != 0.0:
        memcpy(&word, &value, sizeof(word))
    return word


cdef inline uint64_t key_of(Sensor sensor, int i, uint64_t tag, int level) noexcept nogil:
    """A hash of component i, which a tag tells apart in the place of its h. It is never 0."""
    cdef int j
    cdef const double *h = sensor.given.H + i * sensor.stride
    cdef uint64_t key = mixed(tag, (<uint64_t>(1 + level) << 60) + (<uint64_t>i << 48)
                              + (<uint64_t>sensor.components.m << 36))
    for j in range(0 if tag else sensor.n):
        key = mixed(key, bits_of(h[j]) if level == BY_VALUES else h[j] != 0.0)
    if level == BY_NOISE:
        key = mixed(key, bits_of(sensor.given.variances[i]))
    return key | 1


@cython.final
cdef class Runs:
    """A component is known by its row of H and its place in z, so gaps in z do not hide it.

    If H is new on every call, no component is ever rejected twice. So a new one carries on the run
    of its kind: those before it with zeros in the same places and the same variance, or with any
    variance if that is new too.

    The table has a fixed size. A component in a run keeps its place there, and others make room.
    """

    def __cinit__(self, int n, int m):
        self.m, self.size = m, run_size(n)
        self.components = <Component *>PyMem_RawCalloc(PLACES + m, sizeof(Component))
        if not self.components:
            raise MemoryError()

    def __dealloc__(self):
        cdef int i
        for i in range(PLACES + self.m if self.components else 0):
            if self.components[i].run:
                PyMem_RawFree(self.components[i].run)
        PyMem_RawFree(self.components)

    cdef inline bint is_own(self, Sensor sensor, uint64_t tag) noexcept nogil:
        """Whether this is the model's own sensor. The tag of the model's function h is 1."""
        cdef int i, j
        if sensor.components.m != self.m or tag > 1:
            return False
        for i in range(0 if tag or sensor.given.H == sensor.base.given.H else self.m):
            for j in range(i * sensor.stride, i * sensor.stride + sensor.n):
                if sensor.given.H[j] != sensor.base.given.H[j] and not isnan(sensor.z[i]):
                    return False
        return True

    cdef int64_t identify(self, Sensor sensor, uint64_t tag, int64_t rejections,
                          bint outside, Component **holders) noexcept nogil:
        """Find what holds the run of each component that was read, or NULL if there is no room.

        Adds `rejections` to the sensor's total, and returns that.
        """
        cdef int i
        cdef int64_t total = 0
        cdef Component *own = self.components + PLACES
        if self.is_own(sensor, tag):
            for i in range(self.m):
                holders[i] = NULL if isnan(sensor.z[i]) else own + i
            own.total += rejections
            return own.total
        for i in range(sensor.components.m):
            holders[i] = own = NULL
            if not isnan(sensor.z[i]):
                holders[i] = self.holder_of(sensor, i, tag, outside, &own)
            if own:
                own.total += rejections
                total = max(total, own.total)
        return total

    cdef inline Component *holder_of(self, Sensor sensor, int i, uint64_t tag, bint outside,
                                     Component **own) noexcept nogil:
        """The closest description of component i that has been seen before holds its run.

        A component that was new when a kind's run came to it stays with that run. `own` becomes
        the component's own place.
        """
        cdef int level
        cdef uint64_t key
        cdef uint64_t narrower = 0
        cdef bint new = True
        cdef Component *holder = NULL
        cdef Component *place
        for level in range(1 if tag else 1 + BY_ZEROS):
            key = key_of(sensor, i, tag, level)
            place = self.find(key)
            if new:
                new = place == NULL
                if new:
                    place = self.admit(key)
                if place:
                    holder, place.heir = place, narrower
                    if outside or not new:
                        self.prolong(place)
            elif not place or place.heir != narrower:
                break
            elif is_running(place):
                holder = place
            if level == BY_VALUES:
                own[0] = place
            if not new and (is_running(holder) or not self.running):
                break
            narrower = key
        return holder

    cdef inline void prolong(self, Component *component) noexcept nogil:
        component.expiry = self.updates + GRACE * (1 + is_running(component))

    cdef inline Component *find(self, uint64_t key) noexcept nogil:
        cdef int i
        cdef Component *ways = self.components + (key >> 32) % (PLACES // WAYS) * WAYS
        for i in range(WAYS):
            if ways[i].key == key:
                return ways + i
        return NULL

    cdef Component *admit(self, uint64_t key) noexcept nogil:
        """A blank place for this key, or NULL while all that it may take are in live runs."""
        cdef int i
        cdef Component *ways = self.components + (key >> 32) % (PLACES // WAYS) * WAYS
        cdef Component *place = ways
        cdef int64_t expiry = place.expiry
        for i in range(1, WAYS):
            if ways[i].expiry < expiry:
                place, expiry = ways + i, ways[i].expiry
        if expiry > self.updates + GRACE:
            return NULL
        if place.run:
            self.running -= is_running(place)
            PyMem_RawFree(place.run)
        place[0] = Component(key, 0, self.updates, 0, 0, NULL)
        return place

    cdef void read(self, const Component *holder, double *run) noexcept nogil:
        if is_running(holder):
            memcpy(run, holder.run, self.size * sizeof(double))
        else:
            memset(run, 0, self.size * sizeof(double))

    cdef void write(self, Component *holder, const double *run) noexcept nogil:
        """Store a run. With no holder or no memory it is lost, and the gate only rejects."""
        if holder and not holder.run:
            holder.run = <double *>PyMem_RawCalloc(self.size, sizeof(double))
        if holder and holder.run:
            self.running -= is_running(holder)
            memcpy(holder.run, run, self.size * sizeof(double))
            self.running += is_running(holder)
            self.prolong(holder)

    cdef list save(self):
        cdef int i, j
        cdef Component *c
        saved = []
        for i in range(PLACES + self.m):
            c = self.components + i
            if c.key or c.expiry or c.total:
                run = [c.run[j] for j in range(self.size if is_running(c) else 0)]
                saved.append((i, c.key, c.heir, c.expiry, c.total, c.start, run))
        return saved

    cdef int load(self, saved) except -1:
        """The inverse of `save`, into a new table."""
        cdef int i
        cdef Component *c
        cdef Entry entry
        for i, key, heir, expiry, total, start, run in saved:
            if not 0 <= i < PLACES + self.m or len(run) not in (0, self.size):
                raise ValueError("the pickled state is damaged: the gate's runs do not fit")
            c = self.components + i
            if run:
                values = floats(run, "the pickled state is damaged: a run")
                as_vector(values, "the pickled state is damaged: a run", self.size, -1, &entry)
                self.write(c, entry.data)
            c.key, c.heir, c.expiry, c.total, c.start = key, heir, expiry, total, start
        return 0
