cimport cython

from kalmite._engine.diagnostics cimport Score
from kalmite._engine.engine cimport Engine
from kalmite._isa.table cimport Status
from kalmite._robust.update cimport RobustUpdate
from kalmite._series.convergence cimport ConvergenceTest
from kalmite._series.log cimport Log
from kalmite._series.record cimport Record, Verdicts


@cython.final
cdef class Forward:
    cdef Log log
    cdef Engine engine
    cdef RobustUpdate robust  # None without a gate or heavy tails
    cdef Record record
    cdef Verdicts verdicts
    cdef dict arrays  # that the record points into
    cdef Score score
    cdef Py_ssize_t row  # the next one
    cdef ConvergenceTest convergence  # None if P must be stepped on every row
    cdef bint settled
    cdef Py_ssize_t run, next_look  # in whole readings since the last gap
    cdef double *block

    cdef int advance_in_lanes(self) except -1
    cdef inline bint may_converge(self) noexcept nogil
    cdef inline void unsettle(self) noexcept nogil
    cdef int advance(self, Py_ssize_t stop) except -1
    cdef Status advance_to(self, Py_ssize_t stop) noexcept nogil
    cdef Status step(self) noexcept nogil
    cdef Status robust_step(self) noexcept nogil
    cdef inline void score_update(self) noexcept nogil
    cdef void advance_steadily(self, Py_ssize_t stop) noexcept nogil


cdef inline Py_ssize_t rows_between_signals(int n, int m) noexcept nogil:
    """A few milliseconds of work."""
    return 1 + 20_000_000 // (200 + (<Py_ssize_t>n + m) * (n + m) * (n + m))
