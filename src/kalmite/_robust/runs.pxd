cimport cython
from libc.stdint cimport int64_t, uint64_t

from kalmite._engine.sensor cimport Sensor
from kalmite.kernels.gate cimport RUN_LENGTH

cdef enum:
    WAYS = 16  # the places in the table that one key may take
    PLACES = 32 * WAYS


cdef struct Component:  # of a sensor, or of a kind of sensor
    uint64_t key  # 0 in an empty place
    uint64_t heir  # of a kind: the key of the last newcomer to it
    int64_t expiry  # the lowest is the next to make room
    int64_t total  # of its rejections
    int64_t start  # the update at which its run began
    double *run  # see kernels/gate.pxd; NULL until it is first rejected


@cython.final
cdef class Runs:
    cdef int m  # of the model's own sensor
    cdef int size  # of a run
    cdef int running  # how many components are in a run
    cdef int64_t updates
    cdef Component *components  # PLACES of the table, then the model's own m

    cdef inline bint is_own(self, Sensor sensor, uint64_t tag) noexcept nogil
    cdef int64_t identify(self, Sensor sensor, uint64_t tag, int64_t rejections,
                          bint outside, Component **holders) noexcept nogil
    cdef inline Component *holder_of(self, Sensor sensor, int i, uint64_t tag, bint outside,
                                     Component **own) noexcept nogil
    cdef inline void prolong(self, Component *component) noexcept nogil
    cdef inline Component *find(self, uint64_t key) noexcept nogil
    cdef Component *admit(self, uint64_t key) noexcept nogil
    cdef void read(self, const Component *holder, double *run) noexcept nogil
    cdef void write(self, Component *holder, const double *run) noexcept nogil
    cdef list save(self)
    cdef int load(self, saved) except -1


cdef inline bint is_running(const Component *component) noexcept nogil:
    return component and component.run and component.run[<int>RUN_LENGTH] > 0.0
