# cython: cdivision=True
# Least squares by Givens rotations without square roots (Gentleman 1973), with a running account
# of each coefficient's rounding error, so that rank can be judged in any units. Not in C.
#
# An equation a . d = value in `width` unknowns is stored as HEAD numbers, then a, then each
# coefficient's `size`: the square of the terms that it was made from. Its rounding error is about
# 1e-16 of the root of that.

from libc.math cimport INFINITY, sqrt
from libc.string cimport memcpy

from kalmite.kernels.linalg cimport difference
from kalmite.kernels.target cimport ROUNDING

cdef extern from *:
    # A sum under this fraction of its terms may be nothing but rounding noise.
    const double FAINT "1e-13"
    # Only a sum over this fraction determines anything. One in between is kept, and may add up.
    const double SEEN "1e-11"
    # Information below this is dropped, because its variance would overflow.
    const double LEAST_WEIGHT "1e-250"


cdef enum:
    WEIGHT  # 1 / variance, or 0 if the equation is empty
    IS_EXACT  # 1 if the weight is multiplied by infinity
    VALUE
    RESPONSE  # the derivative of the value by the latest measurement
    VALUE_SIZE
    HEAD


cdef inline int equation_length(int width) noexcept nogil:
    return HEAD + 2 * width


cdef inline void copy_equation(int count, int width, const double *equation, int new_width,
                               double *out) noexcept nogil:
    """Copy the first `count` coefficients of an equation to one of another width."""
    memcpy(out, equation, (HEAD + count) * sizeof(double))
    memcpy(out + HEAD + new_width, equation + HEAD + width, count * sizeof(double))


cdef inline void subtract_equation(int width, double f, const double *other,
                                   double *equation) noexcept nogil:
    """equation -= f other."""
    cdef int k
    equation[VALUE] -= f * other[VALUE]
    for k in range(HEAD, HEAD + width if f != 0.0 else 0):
        equation[k] = difference(equation[k], f * other[k], ROUNDING)
        equation[width + k] += (f * other[k]) ** 2


cdef inline void scale_equation(int width, double f, double *equation) noexcept nogil:
    """Multiply both sides by f, which leaves what the equation says as it is."""
    cdef int k
    equation[WEIGHT] = equation[WEIGHT] / f / f
    equation[VALUE] *= f
    equation[RESPONSE] *= f
    equation[VALUE_SIZE] *= f * f
    for k in range(HEAD, HEAD + width):
        equation[k] *= f
        equation[width + k] *= f * f


cdef inline void rotate_into(int width, int j, double tolerance, double *equation,
                             double *pivot) noexcept nogil:
    """Take unknown j out of an equation, into a pivot whose coefficient j is 1 unless it is empty.

    With f = a[j]: equation, pivot = equation - f pivot, keep pivot + take equation. Coefficients
    that cancel to under `tolerance` become zero.
    """
    cdef int k
    cdef double *a = equation + HEAD
    cdef double *p = pivot + HEAD
    if equation[WEIGHT] < 1e-20:  # or a run of faint pivots would take it out of range
        scale_equation(width, sqrt(equation[WEIGHT]), equation)
    cdef double f = a[j]
    cdef double total = pivot[WEIGHT] + equation[WEIGHT] * f * f
    cdef double keep = 1.0
    cdef double take = 0.0
    cdef double after, size, noise
    if total < LEAST_WEIGHT:
        a[j] = 0.0
        return
    if equation[IS_EXACT] and not pivot[IS_EXACT]:
        keep, take = 0.0, 1.0 / f
        equation[WEIGHT], pivot[WEIGHT] = pivot[WEIGHT] / f / f, equation[WEIGHT] * f * f
        equation[IS_EXACT], pivot[IS_EXACT] = 0.0, 1.0
    elif not pivot[IS_EXACT]:
        keep, take = pivot[WEIGHT] / total, equation[WEIGHT] * f / total
        equation[WEIGHT], pivot[WEIGHT] = equation[WEIGHT] * keep, total
    for k in range(VALUE, RESPONSE + 1):
        equation[k], pivot[k] = equation[k] - f * pivot[k], keep * pivot[k] + take * equation[k]
    equation[VALUE_SIZE], pivot[VALUE_SIZE] = (
        equation[VALUE_SIZE] + f * f * pivot[VALUE_SIZE],
        keep * keep * pivot[VALUE_SIZE] + take * take * equation[VALUE_SIZE],
    )
    noise = SEEN * SEEN if equation[IS_EXACT] else tolerance * tolerance
    for k in range(width):
        after, size = a[k] - f * p[k], a[width + k] + f * f * p[width + k]
        p[k] = keep * p[k] + take * a[k]
        p[width + k] = max(keep * keep * p[width + k] + take * take * a[width + k], p[k] * p[k])
        a[k], a[width + k] = after if after * after > noise * size else 0.0, size
    a[j], p[j] = 0.0, 1.0


cdef inline bint sum_information(int width, int count, const double *equations, bint exact,
                                 double *information) noexcept nogil:
    """What the exact equations, or the others, say about each unknown, beyond rounding error.

    Returns whether there are any such equations.
    """
    cdef int i, k
    cdef bint found = False
    cdef double square, weight
    cdef const double *a
    for k in range(width):
        information[k] = 0.0
    for i in range(count):
        a = equations + i * equation_length(width)
        if a[WEIGHT] != 0.0 and (a[IS_EXACT] != 0.0) == exact:
            weight, found = a[WEIGHT], True
            for k in range(width):
                square = a[HEAD + k] * a[HEAD + k]
                square = square if square > SEEN * SEEN * a[HEAD + width + k] else 0.0
                information[k] += weight * square
    return found


cdef inline int best_column(int width, const double *information, const double *scales,
                            const double *variances) noexcept nogil:
    """The unknown with the most information beside its scale, or -1 if none has any.

    Among nearly equal ones it is that with the most information, times `variances` if given.
    """
    cdef int k
    cdef int best = -1
    cdef double most = 0.0
    cdef double least = 2.0 * width * LEAST_WEIGHT
    for k in range(width):
        if information[k] > least and information[k] / scales[k] >= most:
            best, most = k, information[k] / scales[k]
    for k in range(width if best >= 0 else 0):
        if information[k] > least and information[k] / scales[k] > most / 4:
            if information[k] * (variances[k] / variances[best] if variances else 1.0) > (
                    information[best]):
                best = k
    return best


cdef inline void make_pivot(int width, int count, int j, double *equations) noexcept nogil:
    """Bring the equation that says most about unknown j to the front, with a coefficient of 1."""
    cdef int i, k
    cdef double *a
    cdef double *best = equations
    cdef double f
    cdef double most = 0.0
    for i in range(count):
        a = equations + i * equation_length(width)
        f = a[WEIGHT] * a[HEAD + j] * a[HEAD + j]
        if f > 0.0 and (f > most or a[IS_EXACT]):
            best, most = a, INFINITY if a[IS_EXACT] else f
    for k in range(equation_length(width)):
        equations[k], best[k] = best[k], equations[k]
    scale_equation(width, 1.0 / equations[HEAD + j], equations)
    equations[HEAD + j] = 1.0


cdef inline int reveal_rank(int width, int count, int most, const double *scales,
                            const double *variances, double *work, double *equations,
                            int *columns) noexcept nogil:
    """Triangularize `count` equations with column pivoting (Businger and Golub 1965), in place.

    Returns the rank, which is at most `most`. That many come first, the i-th with a coefficient of
    1 in `columns[i]` and zeros in the earlier pivots' columns. `scales` and `variances` are for
    `best_column`, and work holds `width` numbers.
    """
    cdef int i, j, k, rank
    cdef double size
    cdef double *pivot
    cdef double *equation
    for rank in range(min(count, most)):
        pivot, j = equations + rank * equation_length(width), -1
        if sum_information(width, count - rank, pivot, True, work):
            j = best_column(width, work, scales, variances)
        if j < 0:
            sum_information(width, count - rank, pivot, False, work)
            j = best_column(width, work, scales, variances)
        if j < 0:
            return rank
        columns[rank] = j
        make_pivot(width, count - rank, j, pivot)
        for i in range(1, count - rank):
            equation = pivot + i * equation_length(width)
            if equation[HEAD + j] != 0.0 and equation[WEIGHT] != 0.0:
                rotate_into(width, j, ROUNDING, equation, pivot)
        for i in range(1, count - rank):  # an error in column j would have gone into the others
            equation = pivot + i * equation_length(width)
            size = equation[HEAD + width + j]
            for k in range(HEAD, HEAD + width if size != 0.0 and equation[WEIGHT] != 0.0 else 0):
                equation[width + k] = max(equation[width + k], pivot[k] * size * pivot[k])
    return min(count, most)
