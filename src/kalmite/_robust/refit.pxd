cimport cython

from kalmite._isa.table cimport Belief
from kalmite._robust.history cimport History


@cython.final
cdef class Refit(History):
    cdef int index  # of the log-scale, or -1
    cdef double dof

    cdef void replace(self, Belief *belief) noexcept nogil
    cdef double begin(self) noexcept nogil
    cdef bint forward(self) noexcept nogil
    cdef double backward(self) noexcept nogil
