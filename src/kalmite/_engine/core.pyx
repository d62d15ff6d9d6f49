"""One filter and a pack of them, and what they are stepped with. __init__.py lists the parts."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_RawCalloc, PyMem_RawFree
from libc.math cimport (
    INFINITY, M_PI, NAN, copysign, erfc, exp, fabs, fmax, isfinite, isinf, isnan, log, log1p, sqrt,
)
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from kalmite._base.inputs cimport (
    LARGEST, all_finite, as_covariance, as_matrix, as_number, as_vector, at, check, data_of, fail,
    floats, frozen, left_out, load_covariance, new_array, unpadded,
)
from kalmite._base.memory cimport allocate, carve, doubles_in, release
from kalmite._engine.filter cimport (
    PLACES, WAYS, Given, Residual, RunHolder, Runs, StudentState, Update, attempt, commit,
    log_density, row_size, score_update,
)
from kalmite._engine.step cimport estimate_of, load_linear, step
from kalmite._isa.augmented cimport (
    OWN_ROWS, Parts, copy_augmented, drop_augmented, new_augmented, parts_of,
)
from kalmite._isa.dispatch cimport lanes_for, table_for
from kalmite._isa.pack cimport (
    Independent, P_at, copy_lane, lowest_at, record_lane, state_size, unpack_P,
)
from kalmite._isa.table cimport (
    BACKWARDS, CORRELATED, INDEFINITE, INFINITE_Z, NEGATIVE, NO_MEMORY, NOT_FINITE, OK, OVERFLOW,
    UNKNOWN_SCALE, AdjointStep, Augmented, BackwardInformation, F_across, F_down, Step, belief_rows,
    lay_belief, lowest_of, padded, work_rows,
)
from kalmite.kernels.diffuse cimport error_size, find_largest
from kalmite.kernels.gate cimport (
    GATE_JUMP, GATE_REJECT, RUN_AGREEING, RUN_DISTANCE, RUN_LENGTH, RUN_REJECTED, RUN_SHIFT,
    explain, is_off, is_poor, judge, next_stamp, note_pass, note_reads, run_size,
)
from kalmite.kernels.kalman cimport control
from kalmite.kernels.least_squares cimport SEEN, equation_length
from kalmite.kernels.linalg cimport axpy, clear, copy, dot, project, scale
from kalmite.kernels.student_scale cimport ScalarPosterior, ScalarPrior, scalar_posterior
from kalmite.kernels.student_t cimport lattice_for
from kalmite.kernels.target cimport EXACT, LIMIT, ROUNDING, Pattern

import numpy as np

from kalmite import _storage
from kalmite._base.inputs import as_floats

cnp.import_array()

include "belief.pxi"
include "storage.pxi"
include "discretize.pxi"
include "dynamics.pxi"
include "sensor.pxi"
include "diagnostics.pxi"
include "history.pxi"
include "runs.pxi"
include "gate.pxi"
include "refit.pxi"
include "student.pxi"
include "batch.pxi"


@cython.no_gc
cdef class Source:
    """Supplies one filter's steps from a model, and from arguments that take the place of its own.

    A nonlinear source overrides `linearize` and `correct`. It works in error-state form: it keeps
    the nominal state, and the filter's x is the error about that. So the kernels see Jacobians and
    residuals, and the filter's `trial.nominal` only tells them the scale of rounding errors.
    """

    def __init__(self, model):
        self.dynamics, self.sensor = model._dynamics, (<Sensor?>model._sensor).variation()

    cdef int describe(self, dt, F, Q, B, u, Py_ssize_t rows, Arguments *out) except -1:
        """`Dynamics.describe`, and make room for a predict with these arguments."""
        self.dynamics.describe(dt, F, Q, B, u, rows, out)
        if out.moves and self.varied is None:
            self.varied = self.dynamics.variation()
        return 0

    cdef Status linearize(self, Filter *filter, const Arguments *given, Py_ssize_t row,
                          bint predict, const double *z) except RAISED nogil:
        """`load`, at the filter's belief. Neither that nor the estimate changes."""
        return load_linear(self, given, row, predict, z)

    cdef void correct(self, Filter *filter) noexcept nogil:
        """After a step, move the error into the estimate."""

    cdef void take_over(self, Filter *filter) noexcept:
        """If the source keeps the estimate, take it from a filter that has just been started."""
        if self.estimate:
            copy(filter.n, filter.now.x, self.estimate)
            clear(filter.n, filter.now.x)
            filter.trial.nominal = self.estimate
