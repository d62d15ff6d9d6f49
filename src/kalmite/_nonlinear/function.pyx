"""A user's f or h: called on copies of x, with everything that comes back checked and copied."""

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport isfinite, isnan, sqrt

from kalmite._core.inputs cimport Entry, as_matrix, as_vector, floats, is_clean
from kalmite._core.memory cimport allocate, carve, release
from kalmite._core.snapshots cimport snapshot
from kalmite.kernels.target cimport ROUNDING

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
        cdef int room = sizeof(Estimate) // sizeof(double) + 1
        if m > self.capacity:
            cursor = allocate((3 * self.n + m + 9 + room) * m)
            release(self.value)
            self.value = carve(&cursor, m)
            self.z = carve(&cursor, m)
            self.variances = carve(&cursor, m)
            self.noise = carve(&cursor, m)
            self.behind = carve(&cursor, m)
            self.spare = carve(&cursor, m)
            self.rise = carve(&cursor, m)
            self.bend = carve(&cursor, m)
            self.resolved = <bint *>carve(&cursor, m)
            self.estimates = <Estimate *>carve(&cursor, room * m)
            self.slope = carve(&cursor, m * self.n)
            self.rises = carve(&cursor, m * self.n)
            self.bends = carve(&cursor, m * self.n)
            self.residue, self.capacity = cursor, m
        self.m = m
        return 0

    cdef void centre(self, const double *x, const double *P, int stride) noexcept:
        """Set x and its deviations."""
        cdef int i
        for i in range(self.n):
            self.x[i], self.deviations[i] = x[i], sqrt(P[i * stride + i])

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

    cdef int change(self, int k, double step, double *out) except -1:
        """How far the outputs move from their value over a step along direction k."""
        cdef int i
        for i in range(self.n):
            self.point[i] = self.x[i] + step * self.directions[k * self.n + i]
        self.evaluate(self.point, out)
        for i in range(self.m):
            out[i] -= self.value[i]
        return 0

    @cython.cdivision(True)
    cdef double probe(self, int k, double step, double *rise, double *bend,
                      double back) except -1.0:
        """Fit a parabola to x, a step along direction k, and `back` times that step the other way.

        Returns the step as float64 could make it.
        """
        cdef int i
        cdef double ahead, behind
        step = representable(step, self.x[k])
        cdef double retreat = representable(back * step, self.x[k])
        cdef double stretch = step / retreat
        cdef double weight = 2.0 * step / (step + retreat)
        cdef double span = step + retreat
        cdef bint even = back == 1.0
        back = retreat / step
        self.change(k, step, rise)
        self.change(k, -retreat, self.behind)
        for i in range(0 if even else self.m):
            ahead = self.value[i] + rise[i]
            self.resolved[i] |= rise[i] != 0.0 and ahead != <float>ahead
        for i in self.angles:
            # A cut between the probes shows as a bend. Without one, even many turns are real.
            if fabs(rise[i] + stretch * self.behind[i]) > M_PI:
                rise[i], self.behind[i] = wrap(rise[i]), wrap(self.behind[i])
        for i in range(self.m):
            ahead, behind = rise[i], stretch * self.behind[i]
            rise[i] = (ahead * back - behind) / span
            bend[i] = weight * (ahead + behind)
        return step

    cdef double try_probe(self, int k, double step, double *rise, double *bend,
                          double back) except -1.0:
        """A `probe` that returns 0 if the function fails on either side."""
        cdef double size = fabs(self.x[k])
        try:
            # A domain mostly ends at zero or a round number. Elsewhere, spare errstate's cost.
            if step < min(size, self.widths[k] + 1e-5 * size) and size != <float>size:
                return self.probe(k, step, rise, bend, back)
            with np.errstate(all="ignore"):
                return self.probe(k, step, rise, bend, back)
        except Exception:
            return 0.0

    cdef double trial(self, int k, double step) except -1.0:
        """A `probe` into `rise` and `bend` that makes do with one side. 0 if neither is defined."""
        cdef int i
        cdef double side
        with np.errstate(all="ignore"):
            try:
                return self.probe(k, step, self.rise, self.bend, 1.0)
            except Exception:
                step = representable(step, self.x[k])
            for side in (step, -step):
                try:
                    self.change(k, side, self.rise)
                except Exception:
                    continue
                for i in self.angles:
                    self.rise[i] = wrap(self.rise[i])
                for i in range(self.m):
                    self.rise[i], self.bend[i] = self.rise[i] / side, 0.0
                return step
        return 0.0

    cdef double trial_within_domain(self, int k, double step) except -1.0:
        """The longest `trial` up to this step that works. With none, the function's error."""
        cdef double taken
        while step > self.shortest_step(k):
            taken = self.trial(k, step)
            if taken:
                return taken
            step /= 12.0
        return self.probe(k, step, self.rise, self.bend, 1.0)

    cdef double shortest_step(self, int k) noexcept:
        return max(1e3 * ROUNDING * fabs(self.x[k]), 1e-30 * min(self.widths[k], 1.0))

    cdef double reach(self, int k) noexcept:
        """State k's deviation, but not so far that a loop which wraps an angle would never end."""
        return min(self.widths[k], 1e6 * max(fabs(self.x[k]), 1.0))

    cdef bint is_coarse(self) except -1:
        """Whether an output that no probe has resolved moves over a long step, as in float32."""
        cdef int i
        cdef bint resolved = True
        for i in range(self.m):
            resolved &= self.resolved[i] or isnan(self.z[i])
        if resolved:
            return False
        for i in range(self.n):  # in unequal shares, which do not cancel
            self.point[i] = self.x[i] + (1.0 + 1.0 / (i + M_PI)) * (
                max(self.reach(i), fabs(self.x[i]) / 16.0) if self.widths[i] else 0.0)
        try:
            with np.errstate(all="ignore"):
                self.evaluate(self.point, self.rise)
        except Exception:
            return True
        for i in range(self.m):
            if not self.resolved[i] and self.rise[i] != self.value[i]:
                return True
        return False


cdef inline double representable(double step, double x) noexcept:
    """About `step`, such that adding it to x or taking it away is exact."""
    return (fabs(x) + max(step, DBL_EPSILON * fabs(x))) - fabs(x)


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
