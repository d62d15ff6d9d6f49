"""The first readings that a filter takes, and the motions between them, kept for refit.pyx."""

cimport numpy as cnp
from libc.math cimport isnan
from libc.string cimport memcpy

from kalmite._base.inputs cimport data_of
from kalmite._engine.engine cimport attempt
from kalmite._isa.table cimport OK
from kalmite.kernels.linalg cimport clear, copy

import numpy as np

from kalmite import _storage
from kalmite._base.inputs import as_floats

cnp.import_array()

cdef enum:
    LARGEST = 64  # states. Beyond that, the fit would stall one step for seconds


cdef class History:
    def __cinit__(self, int n, *_):
        self.n, self.over = n, n > LARGEST
        if self.over:
            return
        self.origin, self.work = Engine(n), Engine(n)
        self.stride = self.work.stride
        self.motion_array = np.zeros((READINGS, 2 * n + 1, self.stride))
        self.scratch_array = np.zeros((2 * n + 4, self.stride))
        self.motions, self.scratch = data_of(self.motion_array), data_of(self.scratch_array)

    cdef int reserve(self, int m) except -1:
        """Make room for a reading of m components after the last that leaves the record short."""
        if self.over or READINGS + m <= self.capacity:
            return 0
        components = np.zeros((READINGS + m, sizeof(Reading) // sizeof(double)))
        rows = np.zeros((READINGS + m, 4, self.stride))
        if self.count:
            memcpy(data_of(components), self.components, self.count * sizeof(Reading))
            memcpy(data_of(rows), self.rows, self.count * 4 * self.stride * sizeof(double))
        self.components, self.rows = <Reading *>data_of(components), data_of(rows)
        self.reading_array, self.row_array, self.capacity = components, rows, READINGS + m
        return 0

    cdef void interrupt(self) noexcept nogil:
        """A fit to the readings so far would undo what the user has assigned."""
        self.over |= self.count > 0

    cdef Transition transition(self, int k) noexcept nogil:
        cdef int square = self.n * self.stride
        cdef double *F = self.motions + k * (2 * square + self.stride)
        return Transition(F, F + square, F + 2 * square, -1, NULL, NULL)

    cdef void note_motion(self, const Transition *transition) noexcept nogil:
        """Record a predict. Those with no reading between them merge into one."""
        cdef int i, j
        cdef int n = self.n
        cdef int stride = self.stride
        if self.over or not self.count:
            return
        cdef Transition kept = self.transition(self.moves - self.open)
        cdef double *F = <double *>kept.F
        cdef double *Q = <double *>kept.Q
        cdef double *offset = <double *>kept.offset
        if not self.open:
            copy(n * stride, transition.F, F)
            copy(n * stride, transition.Q, Q)
            if transition.offset:
                copy(n, transition.offset, offset)
            self.moves, self.open = self.moves + 1, True
            return
        # B u and Q move as x and P do.
        copy(n, offset, self.work.now.x)
        copy(n * stride, Q, self.work.now.P)
        clear(n, self.work.now.lowest)
        self.work.now.factored = False
        self.over = attempt(self.work, transition, NULL) != OK
        copy(n, self.work.step.new.x, offset)
        copy(n * stride, self.work.step.new.P, Q)
        cdef const double *left = kept.F if self.work.table.width > 1 else transition.F
        cdef const double *right = transition.F if self.work.table.width > 1 else kept.F
        for i in range(n):
            apply(self, right, True, left + i * stride, self.scratch + i * stride)
        for i in range(n):
            for j in range(n):
                F[i * stride + j] = self.scratch[i * stride + j]

    cdef void note_readings(self, const Belief *prior, const Components *components,
                            int outliers) noexcept nogil:
        cdef int i
        cdef double *h
        cdef Reading *kept
        if self.over:
            return
        if not self.count:
            self.origin.copy_belief(prior, self.origin.now)
        self.outliers += outliers
        for i in range(components.m):
            if not isnan(components.z[i]):
                kept, h = self.components + self.count, self.rows + 4 * self.count * self.stride
                kept.z, kept.r, kept.moves = components.z[i], components.r[i], self.moves
                copy(self.n, components.H + i * self.stride, h)
                self.over |= kept.r == 0.0  # an exact reading has no residual to weigh
                self.count, self.open = self.count + 1, False

    cdef dict save(self):
        cdef int n = self.n
        if self.over or not self.count:
            return {"over": self.over, "count": 0}
        return {
            "over": False,
            "count": self.count,
            "open": self.open,
            "outliers": self.outliers,
            "origin": self.origin.save(self.origin.now),
            "motions": turned(self, self.motion_array[: self.moves, :, :n]),
            "readings": self.reading_array[: self.count, :3].copy(),
            "H": self.row_array[: self.count, 0, :n].copy(),
        }

    cdef int load(self, saved) except -1:
        cdef int n = self.n
        self.over |= bool(saved["over"])
        if self.over or not saved["count"]:
            return 0
        cdef int count = saved["count"]
        cdef bint unread = saved["open"]
        motions, components, H = [as_floats(saved[key], key) for key in ("motions", "readings",
                                                                         "H")]
        if not (
            0 < count < READINGS and motions.shape[1:] == (2 * n + 1, n)
            and components.shape == (count, 3) and H.shape == (count, n)
            and np.isin(np.diff(components[:, 2], prepend=0), (0, 1)).all() and components[0, 2] == 0
            and components[count - 1, 2] + unread == len(motions)
        ):
            raise ValueError("the pickled state is damaged: the kept readings do not fit together")
        self.reserve(1)
        self.origin.load(_storage.fields(saved["origin"]), self.origin.now)
        self.motion_array[: len(motions), :, :n] = turned(self, motions)
        self.reading_array[:count, :3], self.row_array[:count, 0, :n] = components, H
        self.count, self.moves, self.open = count, len(motions), unread
        self.outliers = saved["outliers"]
        return 0


cdef object turned(History history, motions):
    """A copy with each F turned from the kernels' layout to the usual one, or back."""
    other = motions.copy()
    if history.work.table.width > 1:
        other[:, : history.n] = motions[:, : history.n].transpose(0, 2, 1)
    return other
