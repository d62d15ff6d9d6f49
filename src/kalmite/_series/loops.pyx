"""The compiled passes over series. __init__.py lists the parts."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, M_LN2, NAN, copysign, exp, fabs, fmax, isfinite, isnan, log, sqrt
from libc.stdint cimport int64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from kalmite._base.inputs cimport Entry, as_covariance, at, data_of, fail, wanted
from kalmite._base.memory cimport allocate, carve, doubles_in, release
from kalmite._engine.core cimport (
    Arguments, Factors, FilterBatch, Source, aim_at_row, begin_smoothing, close_history,
    copy_belief, copy_runs, filter_for, free_filter, keep_row, load_belief, make_robust, new_filter,
    open_history, open_smoother, own_gains, read_P, record_update, reserve_components,
    save_estimate, start_filter, step_back, variance_of,
)
from kalmite._engine.filter cimport (
    Filter, GateState, History, Measurement, Row, Score, Smoother, add_variance, log_density,
    row_size, score_update, total_of,
)
from kalmite._engine.step cimport advance, load, load_linear, step, step_cost
from kalmite._isa.dispatch cimport lanes_for
from kalmite._isa.pack cimport (
    MOST_LANES, Lanes, LaneScore, P_at, Pack, copy_lane, lowest_at, record_lane, state_size,
    unpack_P,
)
from kalmite._isa.table cimport (
    BACKWARDS, NOT_FINITE, OK, RAISED, Belief, Components, Outputs, Status, Transition, lowest_of,
)
from kalmite.kernels.linalg cimport copy, dot
from kalmite.kernels.student_t cimport Lattice, Mixed, lattice_for, mix_updates
from kalmite.kernels.target cimport LIMIT, ROUNDING

from kalmite import _storage
from kalmite._base.inputs import locate

cnp.import_array()

include "rows.pxi"
include "convergence.pxi"
include "forward.pxi"
include "backward.pxi"
include "batch.pxi"
include "parallel.pxi"
include "pseudo_measurements.pxi"
