cimport cython
from libc.stdint cimport uint64_t

from kalmite._engine.engine cimport Engine
from kalmite._engine.sensor cimport Sensor
from kalmite._robust.runs cimport Component, Runs
from kalmite._robust.update cimport RobustUpdate


@cython.final
cdef class GatedUpdate(RobustUpdate):
    # Set before an update to tell sensors apart by this number, and not by their H.
    # 0: by H. 1: the model's own function.
    cdef uint64_t tag
    cdef double probability
    cdef double patience  # 0: worked out for each run
    cdef Runs runs
    cdef object migrated  # the `StoredRuns` of a pickle of format 1, or None
    cdef int n
    cdef int capacity  # in components
    cdef int stamp  # it and `reads` are kept up only while there is a run
    cdef int *reads  # see kernels/gate.pxd
    cdef Component **holders  # of the measurement's runs
    cdef double *limits  # by the number of components; 0 until it is needed
    # What `judge` takes and gives, and the work of finding it:
    cdef double *H
    cdef double *PH
    cdef double *hPh
    cdef double *y
    cdef double *variances
    cdef double *counted
    cdef double *widening
    cdef double *spreads
    cdef double *work

    cdef inline double limit(self, int components) noexcept nogil
    cdef inline void note_taken(self, Sensor sensor, double distance, int scored) noexcept nogil
    cdef void consider(self, Engine engine, Sensor sensor, double distance,
                       int scored) noexcept nogil
    cdef void describe(self, Engine engine, Sensor sensor) noexcept nogil
    cdef int count(self, Sensor sensor, double limit) noexcept nogil
    cdef bint take_jump(self, Engine engine, Sensor sensor, double limit) noexcept nogil
    cdef void resume(self, Engine engine, Sensor sensor) noexcept
