cimport cython

from kalmite._engine.engine cimport Engine
from kalmite._isa.table cimport (
    AdjointStep, BackwardInformation, Belief, Components, Status, Transition,
)


cdef struct Filtered:  # what the filter left behind at a row
    Belief belief
    double *gains
    double *y
    double *s


@cython.final
cdef class Backward:
    cdef Engine engine
    cdef const Belief *smoothed  # of the row that the pass stands at
    cdef bint quick  # which of the two forms holds what later rows say
    cdef int undetermined  # how many directions of the state no row at all determines
    cdef AdjointStep reverse
    cdef BackwardInformation later
    cdef bint varying  # whether F and Q change from row to row
    cdef bint have_back
    cdef double *back
    cdef double *adjoint  # the quick form's r and M
    cdef Filtered combined
    cdef double *block

    cdef void begin(self, int unknown) noexcept nogil
    cdef Status step_back(self, const Filtered *row, const Transition *transition,
                          const Components *components, const Belief *before) noexcept nogil
    cdef void count_lost(self, const Transition *transition, const Belief *filtered) noexcept nogil
    cdef Status combine(self, const Belief *filtered) noexcept nogil
    cdef bint step_quickly(self, const Filtered *row, const Components *components,
                           const double *back, const Belief *filtered) noexcept nogil
