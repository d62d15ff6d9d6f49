"""A user's f or h: called on copies of x, with everything that comes back checked and copied."""

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport isfinite, isnan

from kalmite._core.inputs cimport Entry, as_matrix, as_vector, floats, is_clean
from kalmite._core.memory cimport allocate, carve, release
from kalmite._core.snapshots cimport snapshot

import numpy as np

from kalmite._nonlinear.keywords import keywords_of

cnp.import_array()


@cython.final
cdef class Callee:
    """A function or a matrix, and the keywords that it gets."""

    cdef int aim(self, target) except -1:
        if target is not self.target:
            self.target, self.is_function, self.names = target, callable(target), None
        return 0

    cdef int learn_keywords(self) except -1:
        if self.names is None:
            self.names, self.takes_others = keywords_of(self.target)
        return 0


cdef int route(dict arguments, Function f, Function h) except -1:
    """Give each keyword to the functions that name it. Either half may be None.

    One that takes any keyword gets them all, but for those that only the other half names.
    """
    cdef Callee callee
    cdef Function half
    cdef bint taken, available
    halves = [half for half in (f, h) if half is not None]
    for half in halves:
        half.callee.learn_keywords()
        half.jacobian.learn_keywords()
    for key, value in arguments.items():
        taken = False
        for half in halves:
            available = names(half, key) or not names(h if half is f else f, key)
            for callee in (half.callee, half.jacobian):
                if key in callee.names or (callee.takes_others and available):
                    if callee.arguments is None:
                        callee.arguments = {}
                    callee.arguments[key], taken = value, True
        if not taken:
            raise TypeError(" and ".join([
                f"{half.callee.name[0]} takes no keyword {key!r}" if half.callee.is_function
                else f"{half.callee.name[0]} is a matrix, which has no use for {key!r}"
                for half in halves
            ]))
    return 0


cdef inline bint names(Function half, key) except -1:
    return half is not None and (key in half.callee.names or key in half.jacobian.names)


@cython.final
cdef class Function:
    """One half of a nonlinear filter, with room to linearise it. One call at a time may use it."""

    def __cinit__(self, str name not None, str space not None, int n):
        cdef int k
        self.callee, self.jacobian = Callee(), Callee()
        self.callee.name, self.jacobian.name = f"{name}(x)", f"{name.upper()}(x)"
        self.space, self.n, self.angles, self.pool = space, n, (), [None, None]
        self.x = allocate((4 * n + 7) * n)
        cdef double *cursor = self.x + n
        self.deviations = carve(&cursor, n)
        self.widths = carve(&cursor, n)
        self.steps = carve(&cursor, n)
        self.point = carve(&cursor, n)
        self.directions = carve(&cursor, n * n)
        self.work = cursor
        for k in range(n):
            self.directions[k * n + k] = 1.0

    def __dealloc__(self):
        release(self.x)
        release(self.value)

    cdef void forget_arguments(self) noexcept:
        self.callee.arguments = self.jacobian.arguments = None

    cdef int resize(self, int m) except -1:
        """Expect m outputs."""
        cdef double *cursor
        if m > self.capacity:
            cursor = allocate((3 * self.n + m + 9) * m)
            release(self.value)
            self.value = carve(&cursor, m)
            self.z = carve(&cursor, m)
            self.variances = carve(&cursor, m)
            self.noise = carve(&cursor, m)
            self.behind = carve(&cursor, m)
            self.spare = carve(&cursor, 4 * m)
            self.slope = carve(&cursor, m * self.n)
            self.rises = carve(&cursor, m * self.n)
            self.bends = carve(&cursor, m * self.n)
            self.residue, self.capacity = cursor, m
        self.m = m
        return 0

    cdef object invoke(self, Callee callee, const double *x):
        """Call a function on an array that it may change or keep. Returns what `floats` makes."""
        array = snapshot(self.pool, x, self.n)
        try:
            if callee.arguments is None:
                result = callee.target(array)
            else:
                result = callee.target(array, **callee.arguments)
        except Exception as error:
            add_note(error, f"raised by {callee.name} at x = {listed(x, self.n)}")
            raise
        if is_clean(result):
            return result
        if result is None:
            raise ValueError(f"{callee.name} must return numbers, got None")
        return floats(result, callee.name)

    cdef int evaluate(self, const double *x, double *out) except -1:
        cdef Entry entry
        result = self.invoke(self.callee, x)
        # Under any other name, a plain 0 would stand for m zeros.
        try:
            as_vector(result, "z", self.m, -1, &entry)
        except ValueError:
            raise ValueError(
                f"{self.callee.name} must have shape ({self.m},), as {self.space} has, "
                f"got {getattr(result, 'shape', ()) or 'a scalar'}"
            ) from None
        return keep(self, entry.data, 1, self.callee.name, x, out)

    cdef int differentiate(self) except -1:
        """Set the slope from the user's Jacobian."""
        cdef Entry entry
        matrix = self.jacobian.target
        if self.jacobian.is_function:
            matrix = self.invoke(self.jacobian, self.x)
        as_matrix(matrix, self.jacobian.name, self.m, self.n, -1, &entry)
        return keep(self, entry.data, self.n, self.jacobian.name, self.x, self.slope)

    cdef double probe(self, int k, double step, double *rise, double *bend) except -1.0:
        """Take central differences along direction k. Returns the step as float64 could make it."""
        cdef int i
        cdef double ahead, behind
        cdef double size = fabs(self.x[k])
        cdef const double *direction = self.directions + k * self.n
        step = (size + max(step, DBL_EPSILON * size)) - size
        for i in range(self.n):
            self.point[i] = self.x[i] + step * direction[i]
        self.evaluate(self.point, rise)
        for i in range(self.n):
            self.point[i] = self.x[i] - step * direction[i]
        self.evaluate(self.point, self.behind)
        for i in range(self.m):
            rise[i] -= self.value[i]
            self.behind[i] -= self.value[i]
        for i in self.angles:
            # A cut between the probes shows as a bend. Without one, even many turns are real.
            if fabs(rise[i] + self.behind[i]) > M_PI:
                rise[i], self.behind[i] = wrap(rise[i]), wrap(self.behind[i])
        for i in range(self.m):
            ahead, behind = rise[i], self.behind[i]
            rise[i], bend[i] = (ahead - behind) / (2.0 * step), ahead + behind
        return step

    cdef double venture(self, int k, double step, double *rise, double *bend) except -1.0:
        """A `probe` so far out that the function may not be defined. Returns 0 if it is not."""
        try:
            with np.errstate(all="ignore"):
                return self.probe(k, step, rise, bend)
        except Exception:
            return 0.0


cdef int keep(Function function, const double *rows, int width, str name, const double *x,
              double *out) except -1:
    """Copy a row for each output. Those of missing readings become zeros."""
    cdef int i, j
    cdef bint ignored
    for i in range(function.m):
        ignored = isnan(function.z[i])
        for j in range(i * width, (i + 1) * width):
            out[j] = 0.0 if ignored else rows[j]
            if not isfinite(out[j]):
                raise ValueError(
                    f"{name} must be finite, got {'NaN' if isnan(out[j]) else 'infinity'} "
                    f"at x = {listed(x, function.n)}"
                )
    return 0


cdef list listed(const double *x, int n):
    return [x[i] for i in range(n)]


def add_note(error, str note):
    """`error.add_note(note)`, which Python 3.10 lacks."""
    vars(error).setdefault("__notes__", []).append(note)
