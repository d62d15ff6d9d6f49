cimport cython

from kalmite._base.inputs cimport Entry
from kalmite._engine.dynamics cimport Dynamics
from kalmite._engine.engine cimport Engine
from kalmite._engine.sensor cimport Sensor
from kalmite._isa.table cimport Transition
from kalmite._nonlinear.function cimport Function
from kalmite._online.base cimport OnlineFilter


@cython.final
cdef class Linearizer:
    cdef Function f, h
    cdef double reach, excess  # see unscented.pxd; a reach of 0 stands for tangents
    cdef Dynamics dynamics, varied
    cdef object model_h, model_H
    cdef tuple model_angles
    cdef int model_m  # 0 if the model leaves it to the readings
    cdef Sensor sensor  # the model's
    cdef Entry H, R  # for this update, where they are not the model's

    cdef bint linearise(self, Function g, Engine engine) except -1
    cdef bint take_sigma_points(self, Function g, Engine engine) except -1
    cdef const Transition *transition(self, Engine engine, Entry Q) except NULL
    cdef int predict(self, Engine engine, const Transition *transition) except -1
    cdef void wrap_state(self, Engine engine) noexcept
    cdef int choose(self, h, H) except -1
    cdef int measure(self, z, R, angles, const double *x) except -1
    cdef int expect(self, int m, Entry R, const double *z) except -1
    cdef void note_variances(self, Entry R) noexcept
    cdef int observe(self, OnlineFilter kf, Engine engine) except -1
    cdef bint iterate(self, OnlineFilter kf, Engine engine) except -1
    cdef int hold_linear(self, OnlineFilter kf, const double *x, bint curved) except -1
    cdef double period(self, int i, const double *row) except -1.0
