cimport cython
from libc.math cimport M_PI, fabs, remainder


@cython.final
cdef class Callee:
    cdef object target  # a callable, a matrix or None
    cdef bint is_function
    cdef str name
    cdef dict arguments  # for this call, or None
    cdef frozenset names  # of its keywords; None until some are passed
    cdef bint takes_others

    cdef int aim(self, target) except -1
    cdef int learn_keywords(self) except -1


@cython.final
cdef class Function:
    # What the caller sets before it linearises.
    cdef Callee callee, jacobian
    cdef tuple angles  # which outputs wrap
    cdef double *z  # the reading, or zeros: outputs are ignored where it is NaN
    cdef bint exact  # whether an exact sensor will see the outcome
    cdef bint careful  # whether the belief is on the careful path
    cdef double *variances  # of the readings of the outputs, or infinity
    cdef double *x
    cdef double *deviations  # of x

    # The outcome: callee(x + d) is about value + slope d + N(0, residue).
    cdef double *value
    cdef double *slope  # m by n
    cdef double *residue  # m by m

    # Probes go both ways from x along each of n directions. Direction k is 1 at k and 0 before it.
    cdef double *directions
    cdef double *widths  # the deviation of x along each
    cdef double *steps  # how far the probes went; 0 if there were none
    cdef double *rises  # n by m: the slope of each output along each direction
    cdef double *bends  # n by m: the second differences
    cdef double *noise  # the rounding error of each output
    cdef double *spare  # 4 m numbers
    cdef double *work  # 3 n + 2 rows of n

    cdef str space  # what an output is like: "x" or "z"
    cdef int n, m, capacity
    cdef double *point
    cdef double *behind
    cdef list pool

    cdef void forget_arguments(self) noexcept
    cdef int resize(self, int m) except -1
    cdef object invoke(self, Callee callee, const double *x)
    cdef int evaluate(self, const double *x, double *out) except -1
    cdef int differentiate(self) except -1
    cdef double probe(self, int k, double step, double *rise, double *bend) except -1.0
    cdef double venture(self, int k, double step, double *rise, double *bend) except -1.0


cdef int route(dict arguments, Function f, Function h) except -1


cdef inline double wrap(double angle) noexcept nogil:
    """The same angle, from -pi to pi."""
    return angle if fabs(angle) <= M_PI else remainder(angle, 2.0 * M_PI)
