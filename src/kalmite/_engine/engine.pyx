"""One filter's belief, and the spare copies that let a failed step change nothing."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, copysign, fabs, isfinite, isnan
from libc.string cimport memcpy, memset

from kalmite._base.inputs cimport (
    all_finite, as_covariance, as_matrix, as_number, as_vector, data_of, fail, floats,
    load_covariance, new_array, unpadded,
)
from kalmite._base.memory cimport allocate, carve, release
from kalmite._isa.augmented cimport (
    OWN_ROWS, Parts, copy_augmented, drop_augmented, new_augmented, parts_of,
)
from kalmite._isa.dispatch cimport table_for
from kalmite._isa.table cimport INDEFINITE, NOT_FINITE, belief_rows, lay_belief, padded, work_rows
from kalmite.kernels.least_squares cimport equation_length
from kalmite.kernels.target cimport EXACT

from kalmite import _storage

cnp.import_array()


def checked_start(int n, x0, P0):
    """x0 and P0 as read-only arrays of full shape. P0 stays None if it is."""
    cdef Engine engine = Engine(n)
    engine.start(x0, P0)
    x = unpadded(engine.now.x, 1, n, 0, 1)[0]
    if P0 is None:
        return x, None
    P = new_array(2, n, n)
    engine.read_P(engine.now, data_of(P))
    P.flags.writeable = False
    return x, P


@cython.final
cdef class Engine:
    """`attempt` a step, then `commit` it. Both are in engine.pxd, so that they inline."""

    def __cinit__(self, int n):
        cdef int i
        self.n, self.table = n, table_for(n)
        self.stride = padded(self.table, n)
        self.quick = self.table.joseph_step_for(n)
        self.block = allocate((4 * belief_rows(n) + work_rows(n)) * self.stride)
        cdef double *cursor = self.block
        for i in range(4):
            lay_belief(n, self.stride, carve(&cursor, belief_rows(n) * self.stride),
                       &self.beliefs[i])
        self.now, self.prior = &self.beliefs[0], &self.beliefs[1]
        self.step.new, self.step.prior = &self.beliefs[2], &self.beliefs[3]
        self.step.n, self.step.work = n, cursor

    def __dealloc__(self):
        cdef int i
        for i in range(4):
            drop_augmented(&self.beliefs[i])
        release(self.block)

    cdef int start(self, x0, P0) except -1:
        """Begin from x0 (None: zeros) and P0 (None: nothing is known)."""
        cdef Entry x, P
        x0 = floats(0.0 if x0 is None else x0, "x0")
        variances = floats(INFINITY if P0 is None else P0, "P0")
        as_vector(x0, "x0", self.n, -1, &x)
        as_covariance(variances, "P0", self.n, -1, &P)
        cdef Status status = self.set_x(x.data)
        if status != OK:
            fail(status, "x0")
        status = self.set_P(P)
        if status != OK:
            fail(status, "P0")
        self.fresh = P0 is None
        return 0

    cdef Status set_x(self, const double *x) noexcept nogil:
        if not all_finite(x, self.n):
            return NOT_FINITE
        memcpy(self.now.x, x, self.n * sizeof(double))
        return OK

    cdef Status set_P(self, Entry P) noexcept nogil:
        """An infinite variance marks an unknown state. On failure nothing changes.

        Infinities cannot say which mixes of unknown states are known, so a P that only repeats
        what the belief shows leaves it as it is.
        """
        cdef int i, j
        cdef int n = self.n
        cdef bint diagonal
        cdef double entry
        cdef bint full = P.size > n
        cdef Belief *given = self.step.prior
        cdef Belief *new = self.step.new
        cdef double *gaps = given.lowest  # NaN for unknown states, whose rows of P say nothing
        if self.shows(self.now, P):
            return OK
        for i in range(n):
            gaps[i] = 0.0
            if P.data[i * (n + 1) if full else i * (P.size > 1)] == INFINITY:
                gaps[i] *= INFINITY
        for i in range(n if full else 0):
            for j in range(n):
                entry = P.data[i * n + j]
                if isnan(entry) or not (isfinite(entry) or isnan(gaps[i]) and isnan(gaps[j])):
                    return NOT_FINITE
        memset(given.P, 0, n * self.stride * sizeof(double))
        cdef Status status = load_covariance(P, n, self.stride, gaps, given.P, &diagonal)
        if status != OK:
            return status
        if not diagonal and self.table.pivoted_ldl(n, given.P, self.step.work, new.A, new.E) < 0:
            return INDEFINITE
        memcpy(given.x, self.now.x, self.stride * sizeof(double))
        given.factored = False
        status = self.refresh(given, new)
        if status != OK:
            return status
        memcpy(new.P, given.P, n * self.stride * sizeof(double))  # so that it reads back exactly
        memset(new.A, 0, n * self.stride * sizeof(double))
        for i in range(n):
            if gaps[i] != 0.0:
                new.A[new.unknown * self.stride + i] = new.E[new.unknown] = 1.0
                new.unknown += 1
                new.factored = True
        self.now, self.step.new = new, self.now
        self.fresh = False
        return OK

    cdef Status refresh(self, const Belief *belief, Belief *out) noexcept nogil:
        """Copy a belief so that both its P and its factors are up to date."""
        cdef Step step = self.step
        step.transition, step.components, step.old, step.new = NULL, NULL, belief, out
        return self.table.factored_step(&step)

    cdef void copy_belief(self, const Belief *source, Belief *target) noexcept nogil:
        cdef int rows = belief_rows(self.n) if source.factored else self.n + 2
        memcpy(target.x, source.x, rows * self.stride * sizeof(double))
        target.factored, target.unknown = source.factored, source.unknown
        if source.factored:
            target.log_scale = source.log_scale
            copy_augmented(source.augmented, target)

    cdef void read_P(self, const Belief *belief, double *out) noexcept nogil:
        """Write P, n by n, with infinities where unknown directions reach."""
        cdef int i, j, k
        cdef int n = self.n
        cdef double term, total, size
        cdef const double *row
        for i in range(n):
            for j in range(i + 1):
                out[i * n + j] = out[j * n + i] = belief.P[i * self.stride + j]
        if not (belief.factored and belief.unknown):
            return
        for i in range(n):
            for j in range(i + 1):
                total = size = 0.0
                for k in range(belief.unknown):
                    row = belief.A + k * self.stride
                    term = belief.E[k] * row[i] * row[j]
                    total += term
                    size += fabs(term)
                if fabs(total) > EXACT * size:
                    out[i * n + j] = out[j * n + i] = copysign(INFINITY, total)

    cdef bint shows(self, const Belief *belief, Entry P) noexcept nogil:
        """Whether a belief has unknown states, and `read_P` gives this P."""
        cdef int i
        if not (belief.factored and belief.unknown and P.size == self.n * self.n):
            return False
        self.read_P(belief, self.step.work)
        for i in range(P.size):
            if self.step.work[i] != P.data[i]:
                return False
        return True

    cdef dict save(self, const Belief *belief):
        """A belief as arrays that do not depend on the instruction set."""
        cdef int n = self.n
        saved = {"x": unpadded(belief.x, 1, n, 0, 1)}
        if belief == self.now or not belief.factored:
            saved["P"] = unpadded(belief.P, n, n, self.stride, 1)
        if belief == self.now or belief.factored:
            saved["low"] = unpadded(belief.lowest, 1, n, 0, 1)
        if belief.factored:
            saved["U"] = unpadded(belief.U, n, n, self.stride, 1)
            saved["D"] = unpadded(belief.D, 1, n, 0, 1)
            saved["peak"] = unpadded(belief.peak, 1, n, 0, 1)
        if belief.factored and belief.unknown:
            saved["A"] = unpadded(belief.A, belief.unknown, n, self.stride, 1)
            saved["E"] = unpadded(belief.E, 1, belief.unknown, 0, 1)
            saved["log_scale"] = belief.log_scale
        if belief.factored and belief.augmented:
            saved["augmented"] = save_augmented(self, belief)
        return saved

    cdef int load(self, object saved, Belief *belief) except -1:
        """The inverse of `save`. It checks everything that a kernel relies on."""
        cdef int i, j
        cdef int n = self.n
        memset(belief.x, 0, belief_rows(n) * self.stride * sizeof(double))
        belief.factored, belief.unknown, belief.log_scale = "U" in saved, 0, 0.0
        drop_augmented(belief)
        load_rows(saved, "x", 1, n, self.stride, belief.x)
        if belief == self.now or not belief.factored:
            load_rows(saved, "P", n, n, self.stride, belief.P)
        if belief == self.now or belief.factored:
            load_rows(saved, "low", 1, n, self.stride, belief.lowest)
        if belief.factored:
            load_rows(saved, "U", n, n, self.stride, belief.U)
            load_rows(saved, "D", 1, n, self.stride, belief.D)
            load_rows(saved, "peak", 1, n, self.stride, belief.peak)
        if belief.factored and "A" in saved:
            belief.unknown = max(1, min(len(saved["A"]), n))
            load_rows(saved, "A", belief.unknown, n, self.stride, belief.A)
            load_rows(saved, "E", 1, belief.unknown, self.stride, belief.E)
            as_number(saved.get("log_scale", 0.0), "log_scale", &belief.log_scale)
        if belief.factored and "augmented" in saved:
            load_augmented(self, _storage.fields(saved["augmented"]), belief)
        for i in range(n):
            if min(belief.P[i * self.stride + i], belief.D[i], belief.E[i]) < 0.0:
                raise ValueError("the pickled state is damaged: it holds a negative variance")
            for j in range(i, n if belief.factored else 0):
                if belief.U[i * self.stride + j] != (i == j):
                    raise ValueError("the pickled state is damaged: U is not unit triangular")
        return 0


cdef dict save_augmented(Engine engine, const Belief *belief):
    cdef int n = engine.n
    cdef int count = belief.augmented.count
    cdef Parts parts = parts_of(n, engine.stride, belief.augmented)
    return {
        "given": engine.save(&parts.given),
        "rows": unpadded(parts.shown, OWN_ROWS + count, n, engine.stride, 1),
        "triangle": unpadded(parts.triangle, count, equation_length(count),
                             equation_length(count), 1),
        "unknown": belief.augmented.unknown,
        "varied": belief.augmented.varied,
        "wide": belief.augmented.wide,
        "calm": belief.augmented.calm,
        "rank": belief.augmented.rank,
        "residual": belief.augmented.residual,
        "log_information": belief.augmented.log_information,
    }


cdef int load_augmented(Engine engine, saved, Belief *belief) except -1:
    cdef int n = engine.n
    cdef int unknown = whole_number(saved, "unknown")
    cdef int count = len(saved["triangle"])
    if not (0 <= unknown <= n and max(unknown, 1) <= count <= unknown + n):
        raise ValueError("the pickled state is damaged: its unknowns do not fit its states")
    belief.augmented = new_augmented(n, engine.stride, unknown, count)
    if not belief.augmented:
        raise MemoryError()
    cdef Parts parts = parts_of(n, engine.stride, belief.augmented)
    given = _storage.fields(saved["given"])
    engine.load({key: given[key] for key in ("x", "low", "U", "D", "peak")}, &parts.given)
    load_rows(saved, "rows", OWN_ROWS + count, n, engine.stride, parts.shown)
    load_rows(saved, "triangle", count, equation_length(count), equation_length(count),
              parts.triangle)
    belief.augmented.varied = bool(saved["varied"])
    belief.augmented.wide = whole_number(saved, "wide")
    belief.augmented.calm = whole_number(saved, "calm")
    belief.augmented.rank = whole_number(saved, "rank")
    as_number(saved["residual"], "residual", &belief.augmented.residual)
    return as_number(saved["log_information"], "log_information", &belief.augmented.log_information)


cdef int whole_number(saved, str key) except -1:
    if type(saved[key]) is not int or not 0 <= saved[key] < 2**30:
        raise ValueError(f"the pickled state is damaged: {key} is {saved[key]!r}")
    return saved[key]


cdef int load_rows(object saved, str key, int height, int width, int stride,
                   double *out) except -1:
    cdef int i
    cdef Entry entry
    array = floats(saved.get(key), key)
    as_matrix(array, f"the pickled state is damaged: {key}", height, width, -1, &entry)
    if array is None or not all_finite(entry.data, entry.size):
        raise ValueError(f"the pickled state is damaged: {key} is missing or not finite")
    for i in range(height):
        memcpy(out + i * stride, entry.data + i * width, width * sizeof(double))
    return 0
