# What the other parts use of core.pyx.

cimport cython

from kalmite._base.inputs cimport Entry
from kalmite._engine.filter cimport Filter, GateState, History, Measurement, Row, Score, Smoother
from kalmite._isa.pack cimport MOST_LANES, Ellipsoid, Kernel, Lanes, Pack
from kalmite._isa.table cimport RAISED, Belief, Components, Outputs, Status, Table, Transition


cdef struct Arguments:  # those of one step, or of one for each row. Most may be left out
    bint moves  # whether any from dt to u was given. If not, they are not set
    Entry dt, F, Q, B, u
    int m
    Entry H, R


cdef struct Term:  # coefficient * dt ** power, added at an index of F, Q and B laid end to end
    int index
    int power
    double coefficient


cdef struct Factors:  # what a factored lane keeps beside its state
    # The belief's rows follow this, from `highest` on, and then its Augmented if it has one.
    Factors **target  # where `commit_factors` will put it
    Factors *next  # of those that wait for `commit_factors`
    int unknown
    double log_scale
    bint augmented
    int size  # of the rows, in doubles; 0 says that the lane is no longer factored


@cython.final
cdef class Discretizer:
    cdef int n, controls, stride
    cdef bint transposed
    cdef double dt  # the model's own
    cdef Py_ssize_t work_size
    cdef Py_ssize_t term_count  # -1 if the dynamics are no polynomial in dt
    cdef const Term *terms
    cdef const double *A
    cdef const double *W
    cdef const double *B
    cdef tuple owners

    cdef void fill(self, double dt, double *work, double *out) noexcept nogil
    cdef void integrate(self, double dt, double *work, double *out) noexcept nogil


@cython.final
cdef class Dynamics:
    cdef Transition transition  # what the kernels read
    cdef const char *culprit  # the argument behind the last bad status
    cdef const Table *table
    cdef readonly int n, controls
    cdef int stride
    cdef const double *B
    cdef object B_array
    cdef tuple arrays
    cdef Discretizer discretizer
    cdef Dynamics base  # the model's, of which this is a variation
    cdef double *block
    cdef double *timed  # the discretizer's output for `timed_dt`
    cdef double timed_dt
    cdef double *own_F
    cdef double *own_Q
    cdef double *own_G
    cdef double *own_w
    cdef double *own_offset
    cdef double *work

    cdef Dynamics variation(self)
    cdef int reserve(self) except -1
    cdef int describe(self, dt, F, Q, B, u, Py_ssize_t rows, Arguments *out) except -1
    cdef Status vary(self, const Arguments *given, Py_ssize_t row) noexcept nogil
    cdef Status load_F(self, const double *F) noexcept nogil
    cdef Status load_Q(self, Entry Q) noexcept nogil
    cdef Status load_dt(self, double dt, const double **B) noexcept nogil


@cython.final
@cython.no_gc
cdef class Sensor:
    cdef Measurement measurement
    cdef const char *culprit  # the argument behind the last bad status
    cdef readonly int n, m
    cdef int stride
    cdef int capacity  # of z, in components
    cdef Sensor base  # the model's, of which this is a variation
    cdef tuple arrays  # a model's `matrices`, once asked for
    cdef double *own  # room for an H and R of that size, or NULL

    cpdef tuple matrices(self)
    cdef Sensor variation(self)
    cdef int reserve(self, int m, bint matrices) except -1
    cdef int describe(self, H, R, Py_ssize_t rows, Arguments *out) except -1
    cdef Status vary(self, int m, Entry H, Entry R, const double *z) noexcept nogil


@cython.no_gc
cdef class Source:
    cdef Dynamics dynamics  # the model's
    cdef Dynamics varied  # for predicts with arguments; None until there is one
    cdef Sensor sensor  # holds the measurement, after `load`
    cdef const Transition *transition  # after `load`; NULL for no predict
    cdef const char *culprit  # the argument behind the last bad status
    cdef double *estimate  # NULL unless the source is nonlinear, and so owns the nominal state

    cdef int describe(self, dt, F, Q, B, u, Py_ssize_t rows, Arguments *out) except -1
    cdef Status linearize(self, Filter *filter, const Arguments *given, Py_ssize_t row,
                          bint predict, const double *z) except RAISED nogil
    cdef void correct(self, Filter *filter) noexcept nogil
    cdef void take_over(self, Filter *filter) noexcept


@cython.final
cdef class FilterBatch:
    cdef Pack pack
    cdef const Lanes *lanes
    cdef Kernel kernel
    cdef int width
    cdef Filter *filter  # for a lane that goes alone
    cdef Source source
    cdef Arguments given  # in these, `onward` leads to the next filter's entry
    cdef bint all_alone  # whether every lane must go alone
    cdef bint moves_apart  # whether the lanes have transitions of their own
    cdef bint usual_transition, usual_sensor  # whether the pack holds the model's
    cdef Ellipsoid ellipsoid
    cdef double *gains  # m of the filter's rows
    cdef GateState *gates[MOST_LANES]
    cdef Score redone[MOST_LANES]  # of the steps that each lane made alone
    cdef Factors *pending
    # Why the last call returned False.
    cdef Status status
    cdef const char *culprit
    cdef int row

    cdef int add_gates(self, gate) except -1
    cdef void set_gate(self, int lane, const GateState *gate) noexcept nogil
    cdef bint failed(self, Status status, const char *culprit, int row) noexcept nogil
    cdef int complain(self, str where) except -1
    cdef bint set_transition(self, const Arguments *given) noexcept nogil
    cdef bint set_sensor(self, Entry H, Entry R) noexcept nogil
    cdef bint fill_transitions(self) noexcept nogil
    cdef bint fill_noises(self) noexcept nogil
    cdef bint redo(self, Factors **factors, Factors **targets, bint everyone) noexcept nogil
    cdef bint single_out(self, int row) noexcept nogil
    cdef void fetch(self, const double *lane, const Factors *factors, Belief *out) noexcept nogil
    cdef void show(self, const Belief *belief, double *lane) noexcept nogil
    cdef bint store(self, const Belief *belief, double *lane, Factors **target) noexcept nogil
    cdef bint store_factors(self, const Belief *belief, Factors **target) noexcept nogil
    cdef Py_ssize_t commit_factors(self) noexcept nogil
    cdef void discard_factors(self) noexcept nogil


# belief.pxi
cdef Filter *new_filter(int n) except NULL
cdef Filter *filter_for(Source source) except NULL
cdef void free_filter(Filter *filter) noexcept
cdef int start_filter(Filter *filter, x0, P0) except -1
cdef int make_robust(Filter *filter, Source source, gate, noise) except -1
cdef int reserve_components(Filter *filter, int m) except -1
cdef Status set_P(Filter *filter, Entry P) noexcept nogil
cdef void copy_belief(Filter *filter, const Belief *source, Belief *target) noexcept nogil
cdef void read_P(Filter *filter, const Belief *belief, double *out) noexcept nogil

# storage.pxi
cdef dict save_belief(Filter *filter, const Belief *belief)
cdef int load_belief(Filter *filter, object saved, Belief *belief) except -1
cdef dict save_estimate(Source source, Filter *filter)
cdef dict save_robust(Filter *filter)
cdef object load_robust(Filter *filter, saved)
cdef object resume_runs(Filter *filter, Sensor sensor, stored)

# gate.pxi and student.pxi
cdef Status gated_step(Filter *filter, const Transition *transition,
                       Measurement *measurement) noexcept nogil
cdef void copy_runs(const GateState *source, GateState *target) noexcept nogil
cdef Status student_step(Filter *filter, const Transition *transition,
                         Measurement *measurement) noexcept nogil

# diagnostics.pxi
cdef double variance_of(Filter *filter, const Belief *belief, const double *h,
                        double *work) noexcept nogil
cdef void own_gains(Filter *filter, const Belief *prior, const Transition *transition,
                    const Components *components, double *gains) noexcept nogil
cdef void record_update(const Outputs *out, Filter *filter, const Measurement *measurement,
                        Py_ssize_t row) noexcept nogil

# history.pxi
cdef int open_history(History *history, Filter *filter, Py_ssize_t rows, int m) except -1
cdef void close_history(History *history) noexcept
cdef void aim_at_row(Filter *filter, Row *row) noexcept nogil
cdef void keep_row(Filter *filter, const Components *components, Row *row) noexcept nogil
cdef int open_smoother(Smoother *smoother, Filter *filter, int m, bint varying) except -1
cdef void begin_smoothing(Smoother *smoother, int unknown) noexcept nogil
cdef Status step_back(Smoother *smoother, const Row *row, const Transition *transition,
                      const Components *components, const Belief *before) noexcept nogil
