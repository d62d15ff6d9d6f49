"""A nonlinear filter's pass over a series, which leaves a trail: the linear model that it met."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, isinf
from libc.string cimport memcpy

from kalmite._base.inputs cimport Entry, as_covariance, at, data_of, new_array
from kalmite._engine.diagnostics cimport Score, add_variance, total_of
from kalmite._engine.engine cimport Engine
from kalmite._isa.table cimport Transition
from kalmite._nonlinear.function cimport Callee, Function, route, wrap
from kalmite._nonlinear.linearize cimport Linearizer
from kalmite._nonlinear.tangent cimport find_tangent
from kalmite._online.base cimport OnlineFilter, advance, started, was_rejected
from kalmite._robust.gate cimport GatedUpdate
from kalmite._series.record cimport Verdicts, record_giving_way, verdicts_in, wanted
from kalmite.kernels.linalg cimport dot

import numpy as np

from kalmite import _storage
from kalmite._nonlinear.function import add_note

cnp.import_array()


@cython.final
cdef class Trail:
    """Filters a `Run` of one series into those of these `arrays` that are given, each by row:

    x, P, x_prior; and the F, Q, push, H and z with which a linear filter would take the same steps.
    That filter never wraps an angle, so the turns that are taken off one go into the next push.
    A gate also fills the `waited` and `jump` of `Verdicts`.
    """

    cdef readonly list rejected  # the row, y, S and nis of each reading that the gate kept out
    cdef object run
    cdef dict arrays
    cdef OnlineFilter kf
    cdef Linearizer linearizer
    cdef Entry Q, R
    cdef Score score
    cdef Verdicts verdicts
    cdef int n, m
    cdef double *x
    cdef double *P
    cdef double *x_prior
    cdef double *F
    cdef double *full_Q
    cdef double *offset
    cdef double *H
    cdef double *z

    def __cinit__(self, run, dict arrays not None):
        if getattr(run.u, "ndim", 0) and len(run.u) not in (1, len(run.z)):
            raise ValueError(
                f"u must have one entry for each of the {len(run.z)} rows, got shape {run.u.shape}"
            )
        self.run, self.arrays, self.rejected = run, arrays, []
        self.kf = OnlineFilter()
        self.kf.adopt(started(run.model, run.model._linear, None, None, run.gate, None))
        self.linearizer = linearizer_for(run, run.points)
        if run.start is not None:
            self.kf.engine.load(_storage.fields(run.start), self.kf.engine.now)
        if run.gate is not None:
            (<GatedUpdate?>self.kf.robust).tag = self.linearizer.h.callee.is_function
        self.n, self.m = self.kf.engine.n, run.z.shape[1]
        as_covariance(run.Q, "Q", self.n, len(run.z), &self.Q)
        as_covariance(run.R, "R", self.m, len(run.z), &self.R)
        self.score, self.verdicts = Score(0.0, 0.0, 1.0, 0.0), verdicts_in(arrays)
        self.x, self.P, self.z = wanted(arrays, "x"), wanted(arrays, "P"), wanted(arrays, "z")
        self.x_prior, self.offset = wanted(arrays, "x_prior"), wanted(arrays, "push")
        self.F, self.full_Q, self.H = wanted(arrays, "F"), wanted(arrays, "Q"), wanted(arrays, "H")

    def finish(self):
        """Filter every row. Returns the log-likelihood, and the last belief as a `Run`'s start."""
        cdef Py_ssize_t row = 0
        cdef bint predict_first = self.run.predict_first
        cdef const double *z = data_of(self.run.z)
        try:
            for row in range(len(self.run.z)):
                pass_input(self.linearizer, self.run.u, row)
                if row or predict_first:
                    self.predict(row)
                self.update(row, z + row * self.m)
                PyErr_CheckSignals()
        except Exception as error:
            locate(error, f"row {row}: ")
            raise
        return total_of(&self.score), self.kf.engine.save(self.kf.engine.now)

    cdef int predict(self, Py_ssize_t row) except -1:
        cdef int i
        cdef int n = self.n
        cdef Engine engine = self.kf.engine
        cdef Function f = self.linearizer.f
        cdef const Transition *transition = self.linearizer.transition(engine, at(self.Q, row))
        cdef const double *F = f.slope if f.callee.is_function else data_of(f.callee.target)
        cdef double *offset = self.offset + row * n
        for i in range(n if self.offset else 0):  # it comes in as the turns taken off x
            f.point[i] = engine.now.x[i] - offset[i]
        self.linearizer.predict(engine, transition)
        for i in range(n if self.offset else 0):
            offset[i] = engine.now.x[i] - dot(n, F + i * n, f.point, 1, 0.0)
        for i in range(n if self.full_Q else 0):
            memcpy(self.full_Q + (row * n + i) * n, transition.Q + i * engine.stride,
                   n * sizeof(double))
        keep(self.F, row, F, n * n)
        return 0

    cdef int update(self, Py_ssize_t row, const double *z) except -1:
        cdef int i
        cdef int n = self.n
        cdef int m = self.m
        cdef OnlineFilter kf = self.kf
        cdef Engine engine = kf.engine
        keep(self.x_prior, row, engine.now.x, n)
        self.linearizer.expect(m, at(self.R, row), z)
        self.linearizer.observe(kf, engine)
        advance(kf, engine, NULL, True)
        keep(self.H, row, self.linearizer.h.slope, m * n)
        keep(self.z, row, kf.last.z, m)
        if not was_rejected(kf):
            self.score.nis += kf.last_nis
            self.score.scored += kf.last_scored
            self.score.logs += kf.last_excess
            for i in range(m):
                add_variance(&self.score, kf.last.components.s[i])
        else:
            self.score.logs -= 2.0 * kf.robust.log_likelihood
            if self.z:
                self.rejected.append((row, kf.y, kf.S, kf.nis))
        if kf.robust is not None:
            record_giving_way(&self.verdicts, kf.robust, n, row)
        if self.offset:
            for i in self.linearizer.f.angles:
                self.offset[(row + 1) * n + i] = wrap(engine.now.x[i]) - engine.now.x[i]
        self.linearizer.wrap_state(engine)
        keep(self.x, row, engine.now.x, n)
        if self.P:
            engine.read_P(engine.now, self.P + row * n * n)
        return 0


cdef Linearizer linearizer_for(run, tuple points):
    cdef Linearizer linearizer = Linearizer(run.model, *points)
    linearizer.choose(None, None)
    route(run.arguments if run.u is None else run.arguments | {"u": None}, linearizer.f,
          linearizer.h)
    return linearizer


cdef int pass_input(Linearizer linearizer, u, Py_ssize_t row) except -1:
    """Give a row's u to the functions that take it."""
    cdef Callee callee
    if u is not None:
        by_row = getattr(u, "ndim", 0)
        for callee in (linearizer.f.callee, linearizer.f.jacobian, linearizer.h.callee,
                       linearizer.h.jacobian):
            if callee.arguments and "u" in callee.arguments:
                callee.arguments["u"] = u[row % len(u)].copy() if by_row else float(u)
    return 0


def reading_size(run):
    """The model's m. If it leaves that open, h has to be called."""
    if run.model._m:
        return run.model._m
    cdef Linearizer linearizer = linearizer_for(run, ())
    x = run.model.x0 if run.start is None else run.start["x"]
    pass_input(linearizer, run.u if np.size(run.u) else 0.0, 0)
    linearizer.measure(None, None, None, data_of(x))
    return linearizer.h.m


def implied_readings(run, x, P):
    """z_mean, which is h of each row's x, and z_variance, which comes from its tangent there."""
    cdef int i
    cdef Py_ssize_t row = 0
    cdef Linearizer linearizer = linearizer_for(run, ())
    cdef Function h = linearizer.h
    cdef int n = h.n
    cdef int m = run.z.shape[1]
    cdef const double *covariance
    cdef Entry R
    means, variances = new_array(2, len(x), m), new_array(2, len(x), m)
    if not h.callee.is_function:
        h.jacobian.aim(h.callee.target)
        h.callee.aim(h.callee.target.dot)
    as_covariance(run.R, "R", m, len(x), &R)
    h.resize(m)
    try:
        for row in range(len(x)):
            covariance = data_of(P) + row * n * n
            h.centre(data_of(x) + row * n, covariance, n)
            pass_input(linearizer, run.u, row)
            linearizer.note_variances(at(R, row))
            try:
                find_tangent(h)
            finally:
                h.end_silence()
            for i in h.angles:
                h.value[i] = wrap(h.value[i])
            keep(data_of(means), row, h.value, m)
            for i in range(m):
                h.variances[i] += quadratic(n, h.slope + i * n, covariance)
            keep(data_of(variances), row, h.variances, m)
            PyErr_CheckSignals()
    except Exception as error:
        locate(error, f"row {row}: ")
        raise
    return {"z_mean": means, "z_variance": variances}


cdef double quadratic(int n, const double *h, const double *P) noexcept:
    """h' P h, where P may hold infinities."""
    cdef int i, j
    cdef double total = 0.0
    for i in range(n):
        for j in range(n):
            if h[i] != 0.0 and h[j] != 0.0:
                if isinf(P[i * n + j]):
                    return INFINITY
                total += h[i] * P[i * n + j] * h[j]
    return max(total, 0.0)


cdef inline void keep(double *rows, Py_ssize_t row, const double *values, int size) noexcept:
    if rows:
        memcpy(rows + row * size, values, size * sizeof(double))


def locate(error, str where):
    """Say where an error arose: in its message if it is ours, and else in a note."""
    if type(error) in (ValueError, TypeError) and not hasattr(error, "__notes__"):
        error.args = (f"{where}{error}",)
    else:
        add_note(error, f"in {where.rstrip(':, ')}")
