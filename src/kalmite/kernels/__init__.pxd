# The arithmetic of kalmite: typed Cython with no Python objects and no allocation.
#
# Unless a kernel or the head of its file says otherwise:
# - There are n states. The measurement z has m components, and NaN marks a missing one.
# - x, h, D and other vectors of states are rows of n. F, Q, P and U are n rows, and H is m rows.
#   Rows lie stride(n) apart. z, r, y and s hold m numbers, or one for a kernel of one component.
# - What a kernel writes overlaps no other argument. `work` is scratch.
