"""The simple forms. __init__.py lists the parts."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_Check, PyFloat_CheckExact
from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_CheckExact
from cpython.object cimport PyObject
from libc.math cimport INFINITY, NAN, fabs, isfinite, isinf, isnan
from libc.string cimport memcmp, memcpy, memset

from kalmite._base.inputs cimport (
    Entry, all_finite, as_matrix, as_measurement, as_vector, data_of, fail, floats, frozen,
    is_clean, may_have_labels, new_array,
)
from kalmite._base.memory cimport allocate, carve, release, snapshot
from kalmite._engine.core cimport Arguments, Dynamics
from kalmite._isa.dispatch cimport lanes_for, table_for
from kalmite._isa.pack cimport Lanes
from kalmite._isa.recurrences cimport (
    Coefficients, entry, recurrence_predict, recurrence_update, size_of,
)
from kalmite._isa.table cimport (
    ALPHA_BETA, ALPHA_BETA_GAMMA, AVERAGE, CONTRADICTION, EXPONENTIAL, INFINITE_Z, KALMAN, NEGATIVE,
    NOT_FINITE, OK, OVERFLOW, Column, ConstantGain, GainRows, Kind, ScalarSeries, Status, Table,
    padded,
)
from kalmite.kernels.fixed_gain cimport denies

import copy

import numpy as np

from kalmite import _storage
from kalmite._base.inputs import as_floats, number
from kalmite._labels.alignment import check_run
from kalmite._model import require_model
from kalmite._simple.gains import (
    Waiting, check_gain, check_tracker, scalar_gain, time_step, tracker_gains, unknown_states,
    variance,
)

cnp.import_array()

include "steps.pxi"
include "scalar_filter.pxi"
include "one_state.pxi"
include "trackers.pxi"
include "steady.pxi"
