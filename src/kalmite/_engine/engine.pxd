cimport cython

from kalmite._base.inputs cimport Entry
from kalmite._isa.table cimport OK, Belief, Motion, Quick, Readings, Status, Step, Table


@cython.final
cdef class Engine:
    cdef Step step  # its `prior` and `new` are the spare beliefs, which `attempt` fills
    cdef Belief *now
    cdef Belief *prior  # what the last update started from
    cdef bint fresh  # nothing is known, so the next predict has nothing to move
    cdef Quick quick
    cdef const Table *table
    cdef int n, stride
    cdef Belief beliefs[4]
    cdef double *block

    cdef int start(self, x0, P0) except -1
    cdef Status set_x(self, const double *x) noexcept nogil
    cdef Status set_P(self, Entry P) noexcept nogil
    cdef void copy_belief(self, const Belief *source, Belief *target) noexcept nogil
    cdef void read_P(self, const Belief *belief, double *out) noexcept nogil
    cdef Status refresh(self, const Belief *belief, Belief *out) noexcept nogil
    cdef bint shows(self, const Belief *belief, Entry P) noexcept nogil
    cdef dict save(self, const Belief *belief)
    cdef int load(self, object saved, Belief *belief) except -1


cdef inline Status attempt(Engine engine, const Motion *motion,
                           const Readings *readings) noexcept nogil:
    """Predict, update or both into the spare beliefs. Nothing changes until `commit`."""
    cdef Step *step = &engine.step
    step.old, step.motion, step.readings, step.log_excess = engine.now, motion, readings, 0.0
    if not engine.now.factored and engine.quick(step):
        return OK
    if engine.fresh:
        step.motion = NULL
    return engine.table.careful(step)


cdef inline void commit(Engine engine) noexcept nogil:
    """Keep the outcome of the last `attempt`."""
    cdef Step *step = &engine.step
    engine.now, step.new = step.new, engine.now
    if step.readings and step.motion:
        engine.prior, step.prior = step.prior, engine.prior
    elif step.readings:
        engine.prior, step.new = step.new, engine.prior
    engine.fresh = False
