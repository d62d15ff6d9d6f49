cimport cython

from kalmite._base.inputs cimport Entry
from kalmite._isa.table cimport OK, Belief, Components, JosephStep, Status, Step, Table, Transition


@cython.final
cdef class Engine:
    cdef Step step  # its `prior` and `new` are the spare beliefs, which `attempt` fills
    cdef Belief *now
    cdef Belief *prior  # what the last update started from
    cdef bint fresh  # nothing is known, so the next predict has nothing to move
    cdef JosephStep quick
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


cdef inline Status attempt(Engine engine, const Transition *transition,
                           const Components *components) noexcept nogil:
    """Predict, update or both into the spare beliefs. Nothing changes until `commit`."""
    cdef Step *step = &engine.step
    step.old, step.transition, step.components, step.log_excess = engine.now, transition, components, 0.0
    if not engine.now.factored and engine.quick(step):
        return OK
    if engine.fresh:
        step.transition = NULL
    return engine.table.factored_step(step)


cdef inline void commit(Engine engine) noexcept nogil:
    """Keep the outcome of the last `attempt`."""
    cdef Step *step = &engine.step
    engine.now, step.new = step.new, engine.now
    if step.components and step.transition:
        engine.prior, step.prior = step.prior, engine.prior
    elif step.components:
        engine.prior, step.new = step.new, engine.prior
    engine.fresh = False
