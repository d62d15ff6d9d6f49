"""The smoother's way back through the rows: the quick form where it keeps its digits, and the
careful form elsewhere. See kernels/smoother.pxd and kernels/smoother.pxd."""

cimport cython
from libc.string cimport memset

from kalmite._base.memory cimport allocate, carve, release
from kalmite._isa.table cimport OK, Step


@cython.final
cdef class Backward:
    """Starts at the last row, with `begin` and `combine`. It works in an engine's spare beliefs."""

    def __cinit__(self, Engine engine, int m, bint varying):
        cdef int n = engine.n
        cdef int stride = engine.stride
        cdef BackwardInformation *later = &self.later
        self.engine, self.varying = engine, varying
        self.block = allocate((12 * n + 2 * m + 19) * stride + 2 * (n + m))
        cdef double *cursor = self.block
        self.back = carve(&cursor, n * stride)
        self.adjoint = carve(&cursor, (n + 1) * stride)
        self.reverse.n, self.reverse.new = n, carve(&cursor, (n + 1) * stride)
        self.reverse.zeros = carve(&cursor, n * stride)
        self.reverse.work = carve(&cursor, (2 * n + 3) * stride)
        self.combined.gains = carve(&cursor, n * stride)
        self.combined.y, self.combined.s = carve(&cursor, stride), carve(&cursor, stride)
        later.H, later.r = carve(&cursor, n * stride), carve(&cursor, stride)
        later.z, later.sensitivity = carve(&cursor, stride), carve(&cursor, stride)
        later.M, later.variances = carve(&cursor, 2 * n * stride), carve(&cursor, stride)
        later.A, later.units = carve(&cursor, 2 * (n + m + 1) * stride), carve(&cursor, 4 * stride)
        later.values, later.weights = carve(&cursor, n + m), carve(&cursor, n + m)
        later.reach = carve(&cursor, 2 * stride)
        later.units[2 * stride] = 1.0
        later.moved = True

    def __dealloc__(self):
        release(self.block)

    cdef void begin(self, int unknown) noexcept nogil:
        """Stand at the last row, where the filter has this many unknown directions left."""
        self.later.m, self.later.exact, self.undetermined = 0, False, unknown

    cdef Status step_back(self, const Filtered *row, const Transition *transition,
                          const Components *components, const Belief *before) noexcept nogil:
        """Go from a row, with its motion and readings, to the filtered belief before it."""
        cdef int i, j
        cdef int stride = self.engine.stride
        if self.quick and not before.factored:
            for i in range(self.engine.n if self.varying or not self.have_back else 0):
                for j in range(self.engine.n):
                    self.back[i * stride + j] = transition.F[j * stride + i]
            self.have_back = True
            if self.step_quickly(row, components, self.back, before):
                return OK
        if self.quick:
            self.engine.table.to_information(self.engine.n, &row.belief, self.adjoint, &self.later)
        self.later.filtered = &row.belief
        self.later.unknown = before.factored and before.unknown
        if self.later.unknown:
            self.count_lost(transition, before)
        self.engine.table.information_step(self.engine.n, transition, components, &self.later)
        self.later.moved = self.varying
        return self.combine(before)

    cdef bint step_quickly(self, const Filtered *row, const Components *components,
                           const double *back, const Belief *filtered) noexcept nogil:
        cdef AdjointStep *step = &self.reverse
        step.m, step.H, step.back = components.m, components.H, back
        step.gains, step.y, step.s = row.gains, row.y, row.s
        step.old, step.filtered, step.smoothed = self.adjoint, filtered, self.engine.step.prior
        if not self.engine.table.adjoint_step(step):
            return False
        self.adjoint, step.new, self.smoothed = step.new, self.adjoint, step.smoothed
        return True

    cdef void count_lost(self, const Transition *transition, const Belief *filtered) noexcept nogil:
        """No row determines the unknown directions that this motion takes to zero.

        With those that are left at the end, that tells how many the hindsight cannot see. It could
        not tell by itself: its rounding errors look like readings with a very large variance.
        """
        cdef Step step = self.engine.step
        if filtered.unknown > self.undetermined:
            step.old, step.transition, step.components = filtered, transition, NULL
            if self.engine.table.factored_step(&step) == OK:
                self.undetermined += max(filtered.unknown - step.new.unknown, 0)

    cdef Status combine(self, const Belief *filtered) noexcept nogil:
        """Update a filtered belief with the careful form, and go on in the quick one if it can."""
        cdef BackwardInformation *later = &self.later
        cdef Components components = Components(later.m, later.H, later.r, later.sensitivity,
                                                later.z, self.combined.s)
        cdef Step step = self.engine.step
        step.old, step.transition, step.components = filtered, NULL, &components
        step.hindsight, step.reach = later.exact, later.reach
        step.gains, step.y, self.smoothed = self.combined.gains, self.combined.y, step.new
        self.quick = False
        if not filtered.factored and self.engine.quick(&step):
            memset(self.adjoint, 0, (step.n + 1) * self.engine.stride * sizeof(double))
            self.quick = self.step_quickly(&self.combined, &components, NULL, filtered)
            return OK
        step.gains, step.y, step.undetermined = NULL, NULL, self.undetermined
        return self.engine.table.factored_step(&step)
