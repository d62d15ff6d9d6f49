cimport cython
from cpython.pythread cimport PyThread_get_thread_ident


@cython.final
cdef class Mutex:
    cdef cython.pymutex native


@cython.final
cdef class Lock:
    cdef Mutex mutex  # an object of its own, so that a forked process can replace it
    cdef long holder  # a thread, or 0
    cdef bint abandoned  # by a thread that a fork left behind. The next holder must tidy up
    cdef object __weakref__


cdef inline int acquire(Lock lock, str refusal) except -1:
    """Wait for the lock. Its own holder would wait for ever, and gets an error instead."""
    cdef long thread = PyThread_get_thread_ident()
    if lock.holder == thread:
        raise RuntimeError(refusal)
    lock.mutex.native.acquire()
    lock.holder = thread
    return 0


cdef inline void unlock(Lock lock) noexcept:
    lock.holder = 0
    lock.mutex.native.release()
