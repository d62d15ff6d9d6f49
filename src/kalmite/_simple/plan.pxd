cimport cython

from kalmite._engine.dynamics cimport Dynamics
from kalmite._isa.table cimport ConstantGain, Rows, Table


@cython.final
cdef class Plan:
    cdef ConstantGain rule
    cdef const Table *table
    cdef Dynamics dynamics
    cdef object model, K
    cdef int stride
    cdef double *block

    cdef int add_controls(self, u, Py_ssize_t count, Rows *rows) except -1
    cdef int blame(self, const Rows *rows, bint series) except -1
    cdef object advance(self, Rows rows, double *x, waiting, bint series, bint share)
    cdef object place(self, Rows row, double *x, waiting)
