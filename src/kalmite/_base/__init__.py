"""What every part needs, none of it about Kalman filters.

inputs.pyx      arguments as checked doubles, and the errors that name them
containers.py   the general route from any container to an array
counts.py       arguments that must be whole numbers
labelled.pxd    whether an argument may have labels
memory.pxd      aligned blocks of doubles
snapshots.pxd   the read-only arrays that filters return
lock.pyx        the lock of an object whose calls let other threads run
threads.py      sharing a job among threads
"""
