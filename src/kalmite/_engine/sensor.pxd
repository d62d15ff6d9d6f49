cimport cython
from libc.math cimport isnan

from kalmite._base.inputs cimport Entry
from kalmite._isa.table cimport OK, Components, Status, Table
from kalmite.kernels.singular_noise cimport separate_values


cdef struct Given:  # H and R as the user gave them
    const double *H  # as the kernels' rows
    const double *variances
    const double *R  # m by m with no padding; NULL if it is diagonal
    const double *L  # from `separate`, if there is an R


@cython.final
cdef class Sensor:
    cdef Components components  # what the kernels read
    cdef Given given
    cdef double *z  # the reading as it was given
    cdef double *whitened
    cdef bint varied  # whether `components` and `given` differ from the base's
    cdef const char *culprit  # the argument behind the last bad status
    cdef const Table *table
    cdef readonly int n, m
    cdef int stride
    cdef Sensor base  # the model's, of which this is a variation
    cdef tuple arrays  # a model's `matrices`, once asked for
    cdef int capacity  # of z, in readings
    cdef double *own  # room for an H and R of that size, or NULL

    cpdef tuple matrices(self)
    cdef Sensor variation(self)
    cdef int reserve(self, int m, bint matrices) except -1
    cdef int describe(self, H, R, Py_ssize_t rows, Entry *H_out, Entry *R_out) except -1
    cdef Status vary(self, int m, Entry H, Entry R, const double *z) noexcept nogil


cdef inline Status take(Sensor sensor, int m, Entry H, Entry R, const double *z) noexcept nogil:
    """Make `sensor.components` hold a copy of z. H and R may be left out.

    The sensor must have room for m readings, and for matrices if any is given or R is correlated.
    """
    cdef int i
    cdef bint gaps = False
    cdef Status status
    for i in range(m):
        sensor.z[i] = z[i]
        gaps |= isnan(z[i])
    if H.data or R.data or sensor.varied or (sensor.given.R and gaps):
        status = sensor.vary(m, H, R, sensor.z)
        if status != OK:
            return status
    if sensor.given.R:
        separate_values(sensor.n, m, sensor.stride, sensor.given.L, sensor.components.H,
                        sensor.components.r, sensor.z, sensor.whitened)
    return OK
