# The storage of a belief in augmented form (de Jong 1991):
#
#     state = x + X' d + N(0, P)
#
# x and P are the belief given d, and what the measurements say about d is a triangle of equations
# (see kernels/least_squares.pxd). The first `unknown` entries of d have no prior, and any others
# have a very wide one. It is one block of memory with no pointers, kept only while it is needed.

from libc.math cimport NAN
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy

from kalmite._isa.table cimport Augmented, Belief, belief_rows, lay_belief
from kalmite.kernels.least_squares cimport equation_length

cdef enum:
    OWN_ROWS = 6  # from `shown` up to X


cdef struct Parts:  # of an Augmented
    Belief given  # the belief given d
    double *shown  # the estimate as it was last worked out, to tell when x has been assigned
    double *E  # of the unknown entries, as in kernels/diffuse.pxd
    double *scales  # of the unknown entries: the sum of their sizes in all the equations
    double *inherited  # of those too: the largest size whose rounding error a gain has put into X
    double *sensitivity  # the largest h^2 / s that any component has had, for each state
    double *recent  # the same, for the latest update
    double *X  # `count` rows
    double *triangle  # `count` equations, of which the j-th is zero past coefficient j


cdef inline Parts parts_of(int n, int stride, Augmented *augmented) noexcept nogil:
    cdef Parts parts
    lay_belief(n, stride, <double *>(augmented + 1), &parts.given)
    parts.given.factored, parts.given.unknown, parts.given.augmented = True, 0, NULL
    parts.shown = parts.given.x + belief_rows(n) * stride
    parts.E, parts.scales = parts.shown + stride, parts.shown + 2 * stride
    parts.inherited = parts.shown + 3 * stride
    parts.sensitivity, parts.recent = parts.shown + 4 * stride, parts.shown + 5 * stride
    parts.X = parts.shown + OWN_ROWS * stride
    parts.triangle = parts.X + augmented.count * stride
    return parts


cdef inline Augmented *new_augmented(int n, int stride, int unknown, int count) noexcept nogil:
    """One with all its numbers zero, or NULL if there is no memory. `free` it."""
    cdef size_t doubles = (belief_rows(n) + OWN_ROWS + count) * stride
    doubles += count * equation_length(count)
    cdef size_t size = sizeof(Augmented) + doubles * sizeof(double)
    cdef Augmented *augmented = <Augmented *>calloc(size, 1)
    if augmented:
        augmented.size, augmented.unknown, augmented.count = size, unknown, count
    return augmented


cdef inline void drop_augmented(Belief *belief) noexcept nogil:
    if belief.augmented:
        free(belief.augmented)
        belief.augmented = NULL


cdef inline bint copy_augmented(const Augmented *source, Belief *target) noexcept nogil:
    """Give a belief its own copy of `source`, which may be NULL.

    If there is no memory it returns false, and spoils x so that no step can go on from it.
    """
    cdef void *block = realloc(target.augmented, source.size) if source else NULL
    if not block:
        drop_augmented(target)
        if source:
            target.x[0] = NAN
        return not source
    target.augmented = <Augmented *>memcpy(block, source, source.size)
    return True
