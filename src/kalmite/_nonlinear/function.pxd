cimport cython
from libc.math cimport M_PI, fabs, remainder


cdef struct Estimate:  # of one output's slope along one direction, while the steps shrink
    double rise, bend  # at the last step
    double gap  # between the last two steps' slopes
    double side  # the gentler of the forward and the backward slope, or 0 if that is flat
    double scale  # the size of the slopes at the longest step
    double secant  # over the longest step, or 0 if one side is flat
    double least  # the smallest change that a step has made
    double error  # of the best slope so far
    bint flat  # whether the output stands still near x
    bint converged
    bint precise  # whether float64's rounding explains most of that error
    bint done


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
    cdef bint jumps  # whether the slope grows without bound as the step shrinks

    # Probes go both ways from x along each of n directions. Direction k is 1 at k and 0 before it.
    cdef double *directions
    cdef double *widths  # the deviation of x along each
    cdef double *steps  # how far the probes went; 0 if there were none
    cdef double *rises  # n by m: the slope of each output along each direction
    cdef double *bends  # n by m: the second differences
    cdef double *noise  # the rounding error of each output
    cdef bint *resolved  # whether a first step has moved each output off float32's numbers
    cdef bint *hides  # whether each state moves an output over a long step but not a short one
    cdef double *rise  # of the last trial
    cdef double *bend
    cdef Estimate *estimates  # m of them
    cdef double *spare  # m numbers
    cdef double *work  # 3 n + 2 rows of n

    cdef str space  # what an output is like: "x" or "z"
    cdef int n, m, capacity
    cdef double *point
    cdef double *ahead  # the changes over the last probe's two steps
    cdef double *behind
    cdef list pool
    cdef object errstate  # while NumPy's warnings are off, else None

    cdef void forget_arguments(self) noexcept
    cdef int resize(self, int m) except -1
    cdef void centre(self, const double *x, const double *P, int stride) noexcept
    cdef object invoke(self, Callee callee, const double *x)
    cdef int evaluate(self, const double *x, double *out) except -1
    cdef int differentiate(self) except -1
    cdef double change(self, int k, double step, double *out) except? 0.0
    cdef int fit_parabola(self, int k, double step, double back, double *rise,
                          double *bend) except -1
    cdef double probe(self, int k, double step, double *rise, double *bend) except -1.0
    cdef double try_probe(self, int k, double step) except -1.0
    cdef int silence(self) except -1
    cdef int silence_near_edge(self, int k, double step) except -1
    cdef int end_silence(self) except -1
    cdef double reach(self, int k, double deviations) noexcept


cdef int route(dict arguments, Function f, Function h) except -1


cdef inline double wrap(double angle) noexcept nogil:
    """The same angle, from -pi to pi."""
    return angle if fabs(angle) <= M_PI else remainder(angle, 2.0 * M_PI)
