"""What a filter calls in place of `attempt` and `commit` when it has a gate or heavy tails."""

from kalmite._base.inputs cimport fail
from kalmite._isa.table cimport OK


cdef class RobustUpdate:
    """One filter's gate or heavy-tailed update, with whatever it remembers between steps."""

    cdef int reserve(self, Sensor sensor, int m) except -1:
        """Make room for m readings, before the sensor takes them."""
        return 0

    cdef Status advance(self, Engine engine, const Transition *transition,
                        Sensor sensor) noexcept nogil:
        """Predict unless `transition` is NULL, update unless `sensor` is None, and commit.

        On failure nothing changes. After an update, `engine.prior`, the sensor and the `nis` and
        `scored` of `engine.step` describe it, as they do after `commit`.
        """
        return OK

    cdef void interrupt(self) noexcept nogil:
        """Learn that the user has assigned to x or P."""

    cdef int fail(self, Status status, str where) except -1:
        """Raise the error for what `advance` returned."""
        if self.refusal:
            raise ValueError(where + self.refusal.decode())
        return fail(status, NULL, where)

    cdef dict save(self, Engine engine):
        return {
            "gate": self.gate,
            "noise": self.noise,
            "rejected": self.rejected,
            "rejections": self.rejections,
            "log_likelihood": None if self.gaussian else self.log_likelihood,
        }

    cdef int load(self, Engine engine, saved) except -1:
        """The inverse of `save`, into a new one of the same gate and noise."""
        self.rejected, self.rejections = saved["rejected"], saved["rejections"]
        self.gaussian = saved["log_likelihood"] is None
        self.log_likelihood = 0.0 if self.gaussian else saved["log_likelihood"]
        return 0


cdef RobustUpdate robust_update_for(gate, noise, Engine engine, Sensor sensor):
    """The update for a user's `gate` and `noise`, or None. The engine must have been started."""
    if gate is not None and noise is not None:
        raise ValueError(
            "gate and noise cannot be combined: the gate's limit holds for Gaussian noise alone, "
            "and StudentT discounts outliers by itself"
        )
    if gate is not None:
        from kalmite._robust.gate import GatedUpdate
        return GatedUpdate(gate, sensor)
    if noise is not None:
        from kalmite._robust.student import Student
        return Student(noise, engine, sensor)
    return None
