from kalmite._engine.engine cimport Engine
from kalmite._isa.table cimport Belief, Components, Transition
from kalmite.kernels.linalg cimport dot

cdef enum:
    READINGS = 32  # components


cdef struct Reading:
    double z, r
    double moves  # how many motions lie before it
    # What the last pass used and found:
    double given[2]  # the reading, then one that stands for what it says about the log-scale
    double variances[2]
    double filtered[2]  # h . x and the log-scale
    double residual, uncertainty, log_scale  # z - h . x, its variance, and so on, when smoothed


cdef class History:
    cdef int n, stride
    cdef bint over  # done or given up
    cdef int count, capacity  # of readings
    cdef int outliers  # the readings that the filter has all but ignored
    cdef int moves  # of motions
    cdef bint open  # whether the last motion has had no reading after it
    cdef Engine origin  # `now` is the belief before the first reading
    cdef Engine work
    cdef object motion_array, reading_array, row_array, scratch_array
    cdef double *motions  # each has the rows of F, then of Q, then B u
    cdef Reading *components
    cdef double *rows  # for each reading: h, the log-scale's h, then P times each, when filtered
    cdef double *scratch

    cdef int reserve(self, int m) except -1
    cdef void interrupt(self) noexcept nogil
    cdef void note_motion(self, const Transition *transition) noexcept nogil
    cdef void note_readings(self, const Belief *prior, const Components *components,
                            int outliers) noexcept nogil
    cdef Transition transition(self, int k) noexcept nogil
    cdef dict save(self)
    cdef int load(self, saved) except -1


cdef inline void apply(History history, const double *F, bint transpose, const double *v,
                       double *out) noexcept nogil:
    """out = A v or A' v, for the matrix A whose rows are stored at F."""
    cdef int i
    for i in range(history.n):
        out[i] = (dot(history.n, v, F + i, history.stride, 0.0) if transpose
                  else dot(history.n, v, F + i * history.stride, 1, 0.0))
