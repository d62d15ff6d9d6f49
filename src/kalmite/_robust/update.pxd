from kalmite._engine.engine cimport Engine
from kalmite._engine.sensor cimport Sensor
from kalmite._isa.table cimport Status, Transition


cdef class RobustUpdate:
    cdef readonly object gate, noise  # as the user gave them
    # About the last update:
    cdef bint rejected
    cdef Py_ssize_t rejections  # of its sensor, so far
    cdef const double *jump  # the n variances that a gate added to its prior P, or NULL
    cdef Py_ssize_t waited  # if a gate gave way, the updates from the run's first to this one
    cdef bint gaussian  # whether its density is the usual one; if not, this is its logarithm:
    cdef double log_likelihood
    cdef const char *refusal  # what to say about the last bad status, or NULL for the usual words

    cdef int reserve(self, Sensor sensor, int m) except -1
    cdef Status advance(self, Engine engine, const Transition *transition,
                        Sensor sensor) noexcept nogil
    cdef void interrupt(self) noexcept nogil
    cdef int fail(self, Status status, str where) except -1
    cdef dict save(self, Engine engine)
    cdef int load(self, Engine engine, saved) except -1


cdef RobustUpdate robust_update_for(gate, noise, Engine engine, Sensor sensor)
