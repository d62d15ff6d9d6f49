from kalmite._base.inputs cimport check
from kalmite._engine.core cimport Sensor, Source, reserve_components, resume_runs
from kalmite._engine.filter cimport Filter, Measurement
from kalmite._engine.step cimport step


cdef class OnlineFilter:
    cdef readonly object model
    cdef Filter *filter
    cdef Source source
    cdef Sensor last  # holds the last update's measurement, for its diagnostics
    cdef object setting  # the gate or the noise as the user gave it, or None
    cdef object stored_runs  # what a gate has yet to resume from a pickle of format 1, or None
    cdef bint updated
    cdef list explanations  # K, y and S of the last update, once someone has asked
    cdef list snapshots
    cdef object __weakref__

    cdef int assign(self, name, value) except -1
    cdef int adopt(self, OnlineFilter new) except -1


cdef OnlineFilter started(model, linear, Source source, x0, P0, gate, noise)
cdef OnlineFilter restored(saved, linear, Source source)


cdef inline Filter *ready(OnlineFilter kf) except NULL:
    if not kf.filter:
        raise ValueError(f"this filter has no model: {type(kf).__name__}.__init__ was never called")
    return kf.filter


cdef inline object noise_of(OnlineFilter kf):
    return kf.setting if kf.filter and kf.filter.student else None


cdef inline int take_step(OnlineFilter kf, Source source, bint update) except -1:
    """`step` with what the source has loaded, and keep the measurement for the diagnostics."""
    cdef Measurement *measurement = &source.sensor.measurement if update else NULL
    if update and kf.setting is not None:
        reserve_components(kf.filter, measurement.components.m)
        if kf.stored_runs is not None:
            kf.stored_runs = resume_runs(kf.filter, source.sensor, kf.stored_runs)
    check(step(kf.filter, source.transition, measurement), NULL)
    if update:
        source.sensor, kf.last, kf.updated = kf.last, source.sensor, True
        if kf.explanations is not None:
            kf.explanations = None
    return 0
