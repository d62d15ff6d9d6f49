cimport cython
from libc.stdint cimport int64_t, uint64_t

from kalmite._core.engine cimport Engine
from kalmite._core.sensor cimport Sensor
from kalmite._robust.guard cimport Guard

cdef enum:
    RECORDS = 64  # the most sensors that a gate remembers


cdef struct Record:  # of one sensor, or of one kind of sensor
    uint64_t key
    int64_t expiry  # the record with the lowest is the next to make room
    int64_t total  # of its rejections
    int counts[2]  # see kernels/gate.pxd


@cython.final
cdef class Gate(Guard):
    # Set before an update to tell sensors apart by this number, and not by their H. 0: by H.
    cdef uint64_t tag
    cdef double probability
    cdef int64_t updates
    cdef int used
    cdef Record records[RECORDS]  # the first is for whole readings of the model's own sensor
    cdef int capacity  # in readings
    cdef double *limits  # by the number of components; 0 until it is needed
    cdef double *scratch  # two readings
    cdef double *innovations  # the last rejected one of each record

    cdef int resize(self, int m) except -1
    cdef double limit(self, int components) noexcept nogil
    cdef int find(self, uint64_t key) noexcept nogil
    cdef int admit(self, uint64_t key) noexcept nogil
    cdef int identify(self, Sensor sensor, int *judge) noexcept nogil
    cdef bint count(self, Engine engine, Sensor sensor, int record, double limit) noexcept nogil
