"""The lock of an object whose calls let other threads run, where a critical section would lapse."""

cimport cython

import os
from weakref import WeakSet

cdef object locks = WeakSet()


@cython.final
@cython.auto_pickle(False)
cdef class Mutex:
    pass


@cython.final
cdef class Lock:
    """It is free in a forked process, unless the thread that forked holds it."""

    def __cinit__(self):
        self.mutex = Mutex()
        locks.add(self)


def _after_fork():
    cdef Lock lock
    for lock in locks:
        # A mutex may be taken though it has no holder yet, so all are replaced.
        if lock.holder != PyThread_get_thread_ident():
            lock.abandoned |= lock.holder != 0
            lock.mutex, lock.holder = Mutex(), 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
