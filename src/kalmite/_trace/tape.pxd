cimport cython


@cython.final
cdef class Tape:
    cdef int inputs, first, size  # in registers; `first` is that of the first step
    cdef int run_count, output_count
    cdef const int *runs  # the operation and the length of each
    cdef const int *operands  # three registers for each step
    cdef const int *outputs
    cdef object constants
    cdef tuple arrays  # that the pointers point into

    cdef double *new_registers(self) except NULL
    cdef void run(self, double *registers) noexcept nogil


@cython.final
cdef class CompiledFunction:
    cdef readonly str name
    cdef readonly int n, m
    cdef readonly tuple inputs  # the name, shape and default of each
    cdef tuple frozen  # the names of the parameters that were fixed at their defaults
    cdef tuple sizes  # of the inputs
    cdef Tape values  # its outputs are a failure code and the values
    cdef Tape tangent  # the same, then `hidden_slope` and the Jacobian's entries
    cdef const int *places  # of those entries in the Jacobian; the rest are zero
    cdef object place_array
    cdef tuple failures
    cdef bint has_guards  # whether `hidden_slope` depends on the deviations


@cython.final
cdef class Evaluator:
    cdef CompiledFunction function
    cdef double *for_values
    cdef double *for_tangent

    cdef int bind(self, dict arguments) except -1
    cdef int evaluate(self, const double *x, double *value) except -1
    cdef bint linearize(self, const double *x, const double *deviations, double *value,
                        double *jacobian) noexcept nogil
