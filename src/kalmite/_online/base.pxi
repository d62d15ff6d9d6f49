# What the linear, extended and unscented filters share: the state, diagnostics and pickles.

cdef Outputs NO_OUTPUTS

cdef enum:
    GAIN, INNOVATION, COVARIANCE


cdef class OnlineFilter:
    """A filter that takes one measurement at a time. Subclasses say how it predicts and updates."""

    def __dealloc__(self):
        free_filter(self.filter)

    @property
    def x(self):
        """The estimate, (n,). Assign a whole new value to change it."""
        cdef int i
        with cython.critical_section(self):
            x = new_array(1, ready(self).n, 0)
            for i in range(self.filter.n):
                data_of(x)[i] = estimate_of(self.source, self.filter)[i]
        return frozen(x)

    @x.setter
    def x(self, value):
        cdef Entry x
        value = floats(NAN if value is None else value, "x")
        with cython.critical_section(self):
            as_vector(value, "x", ready(self).n, -1, &x)
            if not all_finite(x.data, x.size):
                fail(NOT_FINITE, "x")
            memcpy(estimate_of(self.source, self.filter), x.data, x.size * sizeof(double))
            interrupt_refit(self.filter)

    @property
    def P(self):
        """The estimate's covariance, (n, n), with ``inf`` for states that are still unknown."""
        with cython.critical_section(self):
            P = new_array(2, ready(self).n, self.filter.n)
            read_P(self.filter, self.filter.now, data_of(P))
        return frozen(P)

    @P.setter
    def P(self, value):
        cdef Entry P
        value = floats(NAN if value is None else value, "P")
        with cython.critical_section(self):
            as_covariance(value, "P", ready(self).n, -1, &P)
            check(set_P(self.filter, P), "P")
            interrupt_refit(self.filter)

    @property
    def K(self):
        """The last update's gain, (n, m), with zeros for missing components."""
        return explained(self, GAIN)

    @property
    def y(self):
        """The last update's innovation, z less its prediction, (m,), with NaN where missing."""
        return explained(self, INNOVATION)

    @property
    def S(self):
        """The covariance of `y`, (m, m), with NaN for missing components."""
        return explained(self, COVARIANCE)

    @property
    def nis(self):
        """The last update's normalised innovation squared, ``y' S^-1 y``."""
        with cython.critical_section(self):
            return self.filter.update.nis if self.updated else None

    @property
    def log_likelihood(self):
        """The log of the last measurement's density, given those before it.

        A rejected measurement scores the density at the edge of the gate.
        """
        cdef Score score = Score(0.0, 0.0, 1.0, 0.0)
        with cython.critical_section(self):
            if not self.updated:
                return None
            score_update(&score, &self.filter.update, &self.last.measurement.components)
        return total_of(&score)

    @property
    def rejected(self):
        """Whether the gate kept the last measurement out. Its y, S and nis show why; K is zero."""
        with cython.critical_section(self):
            return self.filter.update.rejected if self.updated else None

    @property
    def rejections(self):
        """How many measurements the gate has rejected so far from the sensor of the last update."""
        with cython.critical_section(self):
            return self.filter.gate.rejections if self.filter and self.filter.gate else 0

    @property
    def gate(self):
        """The gate as it was given: a probability, a `Gate` or None."""
        with cython.critical_section(self):
            return self.setting if self.filter and self.filter.gate else None

    @property
    def noise(self):
        """The `StudentT` of the measurements, or None if they are Gaussian."""
        with cython.critical_section(self):
            return noise_of(self)

    def __setattr__(self, name, value):
        self.assign(name, value)

    def __repr__(self):
        return f"<{type(self).__name__} with x={self.x.tolist()}>"

    def copy(self):
        """An independent filter that continues exactly as this one would."""
        return copy.copy(self)

    def __reduce__(self):
        last = robust = None
        cdef Measurement *held
        with cython.critical_section(self):
            now, fresh = save_estimate(self.source, ready(self)), self.filter.fresh
            if self.filter.gate:
                robust = save_robust(self.filter) | {"gate": self.setting, "noise": None}
                robust["migrated"] = saved_runs(self.stored_runs)
            elif self.filter.student:
                robust = save_robust(self.filter) | {"gate": None, "noise": self.setting}
            if self.updated:
                H, R = self.last.matrices()
                held = &self.last.measurement
                last = {
                    "prior": save_belief(self.filter, self.filter.prior),
                    "z": [held.z[i] for i in range(held.components.m)],
                    "H": H,
                    "R": R,
                    "s": [held.components.s[i] for i in range(held.components.m)],
                    "nis": self.filter.update.nis,
                    "scored": self.filter.update.scored,
                    "log_excess": self.filter.update.log_excess,
                }
        return _storage.pack(self, model=self.model, now=now, fresh=fresh, last=last, guard=robust)

    cdef int assign(self, name, value) except -1:
        if name in ("F", "Q", "B", "H", "R", "dt"):
            raise AttributeError(
                f"a filter has no {name} to set: pass {name}= for one step, or make a filter from "
                f"another model, as in {type(self).__name__}(kf.model.replace(R=4.0), kf.x, kf.P)"
            )
        return PyObject_GenericSetAttr(self, name, value)

    cdef int adopt(self, OnlineFilter new) except -1:
        """Take over the whole state of a filter that nobody else holds."""
        new.source.take_over(new.filter)
        with cython.critical_section(self):
            # Dropping the old model may run Python code, which must not meet half of each state.
            old = self.model, self.source, self.setting, self.snapshots, self.explanations
            self.snapshots, self.explanations = [None, None], None
            self.model, self.source, self.last = new.model, new.source, new.last
            self.setting, self.stored_runs, self.updated = new.setting, new.stored_runs, new.updated
            self.filter, new.filter = new.filter, self.filter
        del old
        return 0


cdef OnlineFilter started(model, linear, Source source, x0, P0, gate, noise):
    """The state before the first step, to `adopt`. `linear` is the `Model` with the start."""
    cdef OnlineFilter new = OnlineFilter.__new__(OnlineFilter)
    new.model, new.source, new.filter = model, source, filter_for(source)
    new.last = source.sensor.base.variation()
    x0, P0 = linear._start(x0, P0)
    start_filter(new.filter, x0, P0)
    set_robust(new, gate, noise)
    return new


cdef object saved_runs(stored):
    return stored and stored.save()


cdef int set_robust(OnlineFilter kf, gate, noise) except -1:
    if gate is None and noise is None:
        return 0
    make_robust(kf.filter, kf.source, gate, noise)
    kf.setting = gate if hasattr(gate, "patience") else noise or kf.filter.gate.probability
    return 0


cdef OnlineFilter restored(saved, linear, Source source):
    """The state that `__reduce__` saved, to `adopt`."""
    try:
        return loaded(saved, linear, source)
    except (ValueError, MemoryError):
        raise
    except Exception as error:  # a field of the wrong kind may fail in any way
        raise ValueError(f"the pickled state is damaged: {error}") from None


cdef OnlineFilter loaded(saved, linear, Source source):
    cdef Entry s
    cdef Arguments given
    cdef OnlineFilter new = started(saved["model"], linear, source, None, 0.0, None, None)
    cdef Filter *filter = new.filter
    load_belief(filter, _storage.fields(saved["now"]), filter.now)
    filter.fresh = saved["fresh"] and filter.now.factored
    if saved["guard"] is not None:
        robust = _storage.fields(saved["guard"])
        set_robust(new, robust["gate"], robust["noise"])
        if new.setting is not None:
            new.stored_runs = load_robust(filter, robust)
    if saved["last"] is not None:
        last = _storage.fields(saved["last"])
        load_belief(filter, _storage.fields(last["prior"]), filter.prior)
        z, H, R = floats(last["z"], "z"), floats(last["H"], "H"), floats(last["R"], "R")
        new.last.describe(H, R, -1, &given)
        status = hold(new.last, &given, 0, as_measurement(z, given.m))
        check(status, new.last.culprit)
        variances = floats(last["s"] or NAN, "s")
        as_vector(variances, "s", given.m, -1, &s)
        memcpy(new.last.measurement.components.s, s.data, s.size * sizeof(double))
        filter.update.nis, filter.update.scored, new.updated = last["nis"], last["scored"], True
        filter.update.log_excess = last.get("log_excess", 0.0)  # which format 1 lacks
    return new


cdef object explained(OnlineFilter kf, int which):
    """K, y or S of the last update, worked out when it is first asked for."""
    cdef int m
    cdef Outputs out = NO_OUTPUTS
    with cython.critical_section(kf):
        if not kf.updated:
            return None
        if kf.explanations is None:
            kf.explanations = [None, None, None]
        if kf.explanations[which] is not None:
            return kf.explanations[which]
        m = kf.last.measurement.components.m
        if which == INNOVATION:
            found = new_array(1, m, 0)
            out.y = data_of(found)
        else:
            found = new_array(2, kf.filter.n if which == GAIN else m, m)
            work = new_array(2, 2 * m, kf.filter.stride)
            out.K = data_of(found) if which == GAIN else NULL
            out.S, out.work = NULL if which == GAIN else data_of(found), data_of(work)
        record_update(&out, kf.filter, &kf.last.measurement, 0)
        kf.explanations[which] = frozen(found)
        return found
