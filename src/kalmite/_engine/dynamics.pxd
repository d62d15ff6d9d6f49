cimport cython

from kalmite._base.inputs cimport Entry
from kalmite._engine.discretize cimport Discretizer
from kalmite._isa.table cimport Status, Table, Transition


cdef struct Overrides:  # the arguments of one predict, or of one for each row
    Entry dt, F, Q, B, u


@cython.final
cdef class Dynamics:
    cdef Transition transition  # what the kernels read
    cdef const char *culprit  # the argument behind the last bad status
    cdef const Table *table
    cdef readonly int n, controls
    cdef int stride
    cdef const double *B
    cdef object B_array
    cdef tuple arrays
    cdef Discretizer discretizer
    cdef Dynamics base  # the model's, of which this is a variation
    cdef double *block
    cdef double *timed  # the discretizer's output for `timed_dt`
    cdef double timed_dt
    cdef double *own_F
    cdef double *own_Q
    cdef double *own_G
    cdef double *own_w
    cdef double *own_offset
    cdef double *work

    cdef Dynamics variation(self)
    cdef int reserve(self) except -1
    cdef int describe(self, dt, F, Q, B, u, Py_ssize_t rows, Overrides *out) except -1
    cdef Status vary(self, const Overrides *overrides, Py_ssize_t row) noexcept nogil
    cdef Status load_F(self, const double *F) noexcept nogil
    cdef Status load_Q(self, Entry Q) noexcept nogil
    cdef Status load_dt(self, double dt, const double **B) noexcept nogil
