"""What every part needs, none of it about Kalman filters.

inputs.pyx     arguments as checked doubles, and the errors that name them
containers.py  the general route from any container to an array, and from a count to an int
memory.pxd     aligned blocks of doubles, and the arrays that `step` uses again
lock.pyx       the lock of an object whose calls let other threads run
threads.py     sharing a job among threads
"""
