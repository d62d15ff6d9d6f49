# A user's f or h: called on copies of x, with everything that comes back checked and copied.

cdef struct SlopeEstimate:  # of one output's slope along one direction, while the steps shrink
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
    """A function or a matrix, and the keywords that it gets."""

    cdef object target  # a callable, a matrix or None
    cdef bint is_function
    cdef str name
    cdef dict arguments  # for this call, or None
    cdef frozenset names  # of its keywords; None until some are passed
    cdef bint takes_others
    cdef int n
    cdef bint is_compiled
    cdef Evaluator evaluator  # of the last compiled target
    cdef bint is_bound  # whether that has this call's arguments

    cdef int aim(self, target) except -1:
        if target is not self.target:
            compiled = type(target) is CompiledFunction
            if compiled and (self.evaluator is None or self.evaluator.function is not target):
                self.evaluator = Evaluator(target, self.n)
            self.target, self.is_function, self.names = target, callable(target), None
            self.is_compiled, self.is_bound = compiled, False
        return 0

    cdef int learn_keywords(self) except -1:
        if self.names is None:
            self.names, self.takes_others = keywords_of(self.target)
        return 0

    cdef inline int bind(self) except -1:
        if not self.is_bound:
            self.evaluator.bind(self.arguments)
            self.is_bound = True
        return 0


cdef int route(dict arguments, Function f, Function h) except -1:
    """Give each keyword to the functions that name it. Either half may be None.

    One that takes any keyword gets them all, but for those that only the other half names.
    """
    cdef Callee callee
    cdef Function half
    cdef bint taken, available
    if share(arguments, f, h):
        return 0
    halves = [half for half in (f, h) if half is not None]
    for half in halves:
        half.callee.learn_keywords()
        half.given_jacobian.learn_keywords()
    for key, value in arguments.items():
        taken = False
        for half in halves:
            available = names(half, key) or not names(h if half is f else f, key)
            for callee in (half.callee, half.given_jacobian):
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


cdef inline bint share(dict arguments, Function f, Function h) except -1:
    """Compiled functions pick out their own keywords, so they need no dictionaries of their own."""
    if not (takes_any_dictionary(f) and takes_any_dictionary(h)):
        return False
    for key in arguments:
        if not (f is not None and key in f.callee.names or h is not None and key in h.callee.names):
            return False
    if f is not None:
        f.callee.arguments = arguments
    if h is not None:
        h.callee.arguments = arguments
    return True


cdef inline bint takes_any_dictionary(Function half) except -1:
    if half is None:
        return True
    half.callee.learn_keywords()
    return ((half.callee.is_compiled or not half.callee.is_function)
            and not half.given_jacobian.is_function)


cdef inline bint names(Function half, key) except -1:
    return half is not None and (key in half.callee.names or key in half.given_jacobian.names)


@cython.final
cdef class Function:
    """One half of a nonlinear filter, with room to linearise it. One call at a time may use it."""

    # What the caller sets before it linearises.
    cdef Callee callee, given_jacobian
    cdef tuple angles  # which outputs wrap
    cdef double *z  # the measurement, or zeros: outputs are ignored where it is NaN
    cdef bint exact  # whether an exact sensor will see the outcome
    cdef bint factored  # whether the belief is factored
    cdef double *variances  # of the noise on each output, or infinity
    cdef double *x
    cdef double *deviations  # of x

    # The outcome: callee(x + d) is about value + jacobian d + N(0, added_covariance).
    cdef double *value
    cdef double *jacobian  # m by n
    cdef double *added_covariance  # m by m
    cdef bint jumps  # whether a slope grows without bound as the step shrinks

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
    cdef SlopeEstimate *estimates  # m of them
    cdef double *spare  # m numbers
    cdef double *work  # 3 n + 2 rows of n

    cdef str space  # what an output is like: "x" or "z"
    cdef int n, m, capacity
    cdef double *point
    cdef double *ahead  # the changes over the last probe's two steps
    cdef double *behind
    cdef list pool
    cdef object errstate  # while NumPy's warnings are off, else None

    def __cinit__(self, str name not None, str space not None, int n):
        cdef int k
        self.callee, self.given_jacobian = Callee(), Callee()
        self.callee.name, self.given_jacobian.name = f"{name}(x)", f"{name.upper()}(x)"
        self.callee.n = self.given_jacobian.n = n
        self.space, self.n, self.angles, self.pool = space, n, (), [None, None]
        self.x = allocate((4 * n + 8) * n)
        cdef double *cursor = self.x + n
        self.deviations = carve(&cursor, n)
        self.widths = carve(&cursor, n)
        self.steps = carve(&cursor, n)
        self.hides = <bint *>carve(&cursor, n)
        self.point = carve(&cursor, n)
        self.directions = carve(&cursor, n * n)
        self.work = cursor
        for k in range(n):
            self.directions[k * n + k] = 1.0

    def __dealloc__(self):
        release(self.x)
        release(self.value)

    cdef void forget_arguments(self) noexcept:
        self.callee.arguments = self.given_jacobian.arguments = None
        self.callee.is_bound = False

    cdef int resize(self, int m) except -1:
        """Expect m outputs."""
        cdef double *cursor
        cdef int room = sizeof(SlopeEstimate) // sizeof(double) + 1
        if m > self.capacity:
            cursor = allocate((3 * self.n + m + 10 + room) * m)
            release(self.value)
            self.value = carve(&cursor, m)
            self.z = carve(&cursor, m)
            self.variances = carve(&cursor, m)
            self.noise = carve(&cursor, m)
            self.ahead = carve(&cursor, m)
            self.behind = carve(&cursor, m)
            self.spare = carve(&cursor, m)
            self.rise = carve(&cursor, m)
            self.bend = carve(&cursor, m)
            self.resolved = <bint *>carve(&cursor, m)
            self.estimates = <SlopeEstimate *>carve(&cursor, room * m)
            self.jacobian = carve(&cursor, m * self.n)
            self.rises = carve(&cursor, m * self.n)
            self.bends = carve(&cursor, m * self.n)
            self.added_covariance, self.capacity = cursor, m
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
            elif callee.is_compiled:  # its arguments may be shared
                result = callee.target(array, **{key: it for key, it in callee.arguments.items()
                                                 if key in callee.names})
            else:
                result = callee.target(array, **callee.arguments)
        except Exception as error:
            error.add_note(f"raised by {callee.name} at x = {listed(x, self.n)}")
            raise
        if is_clean(result):
            return result
        if result is None:
            raise ValueError(f"{callee.name} must return numbers, got None")
        return floats(result, callee.name)

    cdef int evaluate(self, const double *x, double *out) except -1:
        cdef Entry entry
        if self.runs_tape():
            self.callee.evaluator.evaluate(x, out)
            return copy_outputs(self, out, 1, self.callee.name, x, out)
        result = self.invoke(self.callee, x)
        # Under any other name, a plain 0 would stand for m zeros.
        try:
            as_vector(result, "z", self.m, -1, &entry)
        except ValueError:
            raise ValueError(
                f"{self.callee.name} must have shape ({self.m},), as {self.space} has, "
                f"got {getattr(result, 'shape', ()) or 'a scalar'}"
            ) from None
        return copy_outputs(self, entry.data, 1, self.callee.name, x, out)

    cdef inline bint runs_tape(self) except -1:
        """Whether the function is compiled, with m outputs. If so, it has its inputs after this."""
        if not (self.callee.is_compiled and self.callee.evaluator.function.m == self.m):
            return False
        return self.callee.bind() == 0

    cdef bint take_exact_tangent(self) except -1:
        """Set the value and the Jacobian from the tape, unless differences would do better."""
        cdef int i
        if self.given_jacobian.target is not None or not self.runs_tape():
            return False
        if not self.callee.evaluator.linearize(self.x, self.deviations, self.value, self.jacobian):
            return False
        for i in range(self.m):
            if isnan(self.z[i]):
                self.value[i] = 0.0
                memset(self.jacobian + i * self.n, 0, self.n * sizeof(double))
        return all_finite(self.value, self.m) and all_finite(self.jacobian, self.m * self.n)

    cdef int differentiate(self) except -1:
        """Set `jacobian` from the user's own."""
        cdef Entry entry
        cdef Callee given = self.given_jacobian
        matrix = self.invoke(given, self.x) if given.is_function else given.target
        as_matrix(matrix, given.name, self.m, self.n, -1, &entry)
        return copy_outputs(self, entry.data, self.n, given.name, self.x, self.jacobian)

    cdef double change(self, int k, double step, double *out) except? 0.0:
        """How far the outputs move over a step along direction k.

        Returns the step as float64 could make it, so that adding it to x was exact.
        """
        cdef int i
        cdef double size = fabs(self.x[k])
        cdef double *point = self.point
        cdef const double *x = self.x
        cdef const double *value = self.value
        cdef const double *direction = self.directions + k * self.n
        step = copysign((size + max(fabs(step), DBL_EPSILON * size)) - size, step)
        for i in range(self.n):
            point[i] = x[i] + step * direction[i]
        self.evaluate(point, out)
        for i in range(self.m):
            out[i] -= value[i]
        return step

    @cython.cdivision(True)
    cdef int fit_parabola(self, int k, double step, double back, double *rise,
                          double *bend) except -1:
        """Join the `change` over a step, which is in `ahead`, to one over a step back."""
        cdef int i
        cdef double ahead, behind
        back = -self.change(k, -back, self.behind)
        cdef double stretch = step / back
        cdef double weight = 2.0 * step / (step + back)
        for i in self.angles:
            # A cut between the probes shows as a bend. Without one, even many turns are real.
            if fabs(self.ahead[i] + stretch * self.behind[i]) > M_PI:
                self.ahead[i], self.behind[i] = wrap(self.ahead[i]), wrap(self.behind[i])
        for i in range(self.m):
            ahead, behind = self.ahead[i], stretch * self.behind[i]
            rise[i] = (ahead / stretch - behind) / (step + back)
            bend[i] = weight * (ahead + behind)
        return 0

    cdef double probe(self, int k, double step, double *rise, double *bend) except -1.0:
        """Take central differences along direction k. Returns the step, as `change` does."""
        step = self.change(k, step, self.ahead)
        self.fit_parabola(k, step, step, rise, bend)
        return step

    cdef double try_probe(self, int k, double step) except -1.0:
        """A `probe` into `rise` and `bend` that returns 0 if the function fails on either side."""
        self.silence_near_edge(k, step)
        try:
            return self.probe(k, step, self.rise, self.bend)
        except Exception:
            return 0.0

    cdef int silence(self) except -1:
        """Turn NumPy's warnings off until `end_silence`. It costs as much as two short calls."""
        if self.errstate is None:
            errstate = np.errstate(all="ignore")
            errstate.__enter__()
            self.errstate = errstate
        return 0

    @cython.cdivision(True)
    cdef int silence_near_edge(self, int k, double step) except -1:
        """`silence` if a step is long, or passes zero or a round number, where domains end."""
        cdef double size = fabs(self.x[k])
        cdef double digit
        if step < min(size, self.widths[k] + 1e-5 * size):
            digit = pow(10.0, floor(log10(size)) - 1.0)
            if fabs(size - digit * floor(size / digit + 0.5)) > step:
                return 0
        return self.silence()

    cdef int end_silence(self) except -1:
        errstate, self.errstate = self.errstate, None
        if errstate is not None:
            errstate.__exit__(None, None, None)
        return 0

    cdef double reach(self, int k, double deviations) noexcept:
        """A step for state k, but not so long that a loop which wraps an angle would never end."""
        return min(deviations * self.widths[k], 1e6 * max(fabs(self.x[k]), 1.0))


cdef int copy_outputs(Function function, const double *rows, int width, str name, const double *x,
                      double *out) except -1:
    """Copy a row for each output. Those of missing components become zeros."""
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


cdef inline double wrap(double angle) noexcept nogil:
    """The same angle, from -pi to pi."""
    return angle if fabs(angle) <= M_PI else remainder(angle, 2.0 * M_PI)
