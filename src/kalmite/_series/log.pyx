"""A recorded series, read row by row into the motions and readings that the kernels take."""

cimport cython
cimport numpy as cnp

from kalmite._base.inputs cimport data_of, fail

cnp.import_array()


@cython.final
cdef class Log:
    """The compiled form of one series' `Job`, with every shape checked. One thread reads it."""

    def __init__(self, job):
        cdef Dynamics dynamics = job.model._dynamics
        cdef Sensor sensor = job.model._sensor
        self.job, self.n = job, dynamics.n
        z, u, t, F, Q, B, H, R = job.z, job.u, job.t, job.F, job.Q, job.B, job.H, job.R
        self.rows, self.z = len(z), data_of(z)
        self.sensor = sensor.variation()
        self.m = self.sensor.describe(H, R, self.rows, &self.H, &self.R)
        if z.shape[1] != self.m:
            raise ValueError(f"z must have {self.m} readings in a row, as H has, got {z.shape[1]}")
        self.steady = t is None and F is None and Q is None and H is None and R is None
        self.moving = not (t is None and F is None and Q is None and B is None and u is None)
        self.dynamics = dynamics.variation() if self.moving else dynamics
        self.dynamics.describe(None if t is None else 0.0, F, Q, B, u, self.rows, &self.overrides)
        self.predict_first = job.predict_first
        if t is not None:
            self.lead = job.start is not None
            if t.shape != (self.rows + self.lead,):
                raise ValueError(
                    f"t must have one time for each of the {self.rows} rows, got shape "
                    f"{(len(t) - self.lead, *t.shape[1:])}"
                )
            self.times, self.ticks = data_of(t), job.ticks
            self.whole_times = cnp.PyArray_ISINTEGER(t)
            self.overrides.dt = Entry(&self.dt, 1, 0)
            self.predict_first = self.lead

    cdef int complain(self, Status status, Py_ssize_t row) except -1:
        if status == BACKWARDS:
            raise ValueError(f"row {row}: t must not go back, got a step of {self.dt}")
        return fail(status, self.culprit, f"row {row}: ")
