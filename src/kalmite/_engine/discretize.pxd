cimport cython


cdef struct Term:  # coefficient * dt ** power, added at an index of F, Q and B laid end to end
    int index
    int power
    double coefficient


@cython.final
cdef class Discretizer:
    cdef int n, controls, stride
    cdef bint transposed
    cdef double dt  # the model's own
    cdef Py_ssize_t work_size
    cdef Py_ssize_t term_count  # -1 if the dynamics are no polynomial in dt
    cdef const Term *terms
    cdef const double *A
    cdef const double *W
    cdef const double *B
    cdef tuple owners

    cdef void fill(self, double dt, double *work, double *out) noexcept nogil
    cdef void integrate(self, double dt, double *work, double *out) noexcept nogil
