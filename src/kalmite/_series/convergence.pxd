cimport cython

from kalmite._engine.engine cimport Engine
from kalmite._isa.table cimport Components, Transition


@cython.final
cdef class ConvergenceTest:
    cdef Engine engine
    cdef int m
    cdef Py_ssize_t since  # how long the run of whole readings was at the last look, or 0
    cdef double *block
    cdef double *P  # at the last look
    cdef double *D
    cdef double *gains
    cdef double *s
    cdef double *precisions
    cdef double *zeros
    cdef double *probe

    cdef bint has_settled(self, Py_ssize_t run, const Transition *transition,
                          const Components *components) noexcept nogil
    cdef bint stood_still(self) noexcept nogil
    cdef bint forgets(self, Py_ssize_t steps, const Transition *transition,
                      const Components *components) noexcept nogil
