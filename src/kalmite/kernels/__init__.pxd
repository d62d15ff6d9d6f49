# The arithmetic of kalmite: typed Cython with no Python objects and no allocation.
