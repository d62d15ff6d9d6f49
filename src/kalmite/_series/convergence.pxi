# Notice when P has stopped changing, so that a series can go on with fixed gains.

# How far P may move, as a correlation, in a time that more than halves every error. It is then
# within twice this of its limit.
cdef double STILL = 3e-14


@cython.final
cdef class ConvergenceTest:
    """Looks at P now and then, in a streak of whole measurements of a constant model."""

    cdef int m
    cdef Py_ssize_t since  # how long that streak was at the last look, or 0
    cdef double *block
    cdef double *P  # at the last look
    cdef double *D
    cdef double *gains
    cdef double *s
    cdef double *precisions
    cdef double *zeros
    cdef double *probe

    def __cinit__(self, int n, int stride, int m):
        self.m = m
        self.block = allocate((n + m + 3) * stride + 3 * m)
        cdef double *cursor = self.block
        self.P, self.D = carve(&cursor, n * stride), carve(&cursor, stride)
        self.gains, self.probe = carve(&cursor, m * stride), carve(&cursor, 2 * stride)
        self.s, self.precisions, self.zeros = cursor, cursor + m, cursor + 2 * m

    def __dealloc__(self):
        release(self.block)

    cdef bint has_settled(self, Filter *filter, Py_ssize_t streak, const Transition *transition,
                          const Components *components) noexcept nogil:
        """Look again, after `streak` such steps. If so, `gains`, `s` and `precisions` are set."""
        cdef int i
        cdef const Belief *now = filter.now
        if self.since and self.stood_still(filter):
            own_gains(filter, now, transition, components, self.gains)
            for i in range(self.m):
                self.s[i], self.precisions[i] = components.s[i], 1.0 / components.s[i]
            if self.forgets(filter, streak - self.since, transition, components):
                return True
        memcpy(self.P, now.P, filter.n * filter.stride * sizeof(double))
        memcpy(self.D, now.D, filter.n * sizeof(double))
        self.since = streak
        return False

    cdef bint stood_still(self, Filter *filter) noexcept nogil:
        cdef int i, j
        cdef int stride = filter.stride
        cdef const Belief *now = filter.now
        cdef double *std = self.probe
        if now.factored and (now.unknown or now.augmented):
            return False
        for i in range(filter.n):
            std[i] = sqrt(now.P[i * stride + i])
            if now.factored and fabs(now.D[i] - self.D[i]) > STILL * now.D[i]:
                return False
            for j in range(i + 1):
                if fabs(now.P[i * stride + j] - self.P[i * stride + j]) > STILL * std[i] * std[j]:
                    return False
        return True

    cdef bint forgets(self, Filter *filter, Py_ssize_t steps, const Transition *transition,
                      const Components *components) noexcept nogil:
        """Whether these steps shrink an error in any state. If not, P was only moving slowly."""
        cdef int i, j
        cdef int n = filter.n
        cdef int stride = filter.stride
        cdef const double *P = filter.now.P
        cdef double *error = self.probe
        cdef double *spare = self.probe + stride
        cdef double left = 0.0
        cdef Transition unforced = transition[0]
        cdef Components silent = components[0]
        unforced.offset, silent.z = NULL, self.zeros
        for j in range(n):
            memset(error, 0, n * sizeof(double))
            error[j] = sqrt(P[j * stride + j])
            for _ in range(steps):
                filter.table.steady_state_step(n, &unforced, &silent, self.gains,
                                               self.precisions, error, spare)
                error, spare = spare, error
            for i in range(n):
                if error[i] != 0.0 and P[i * stride + i] > 0.0:
                    left += error[i] * error[i] / P[i * stride + i]
            if not left < 0.5:
                return False
        return True
