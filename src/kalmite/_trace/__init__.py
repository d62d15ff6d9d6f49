"""From a user's NumPy function to a tape that gives its value and its Jacobian.

compiler.py     the whole way, for one function
check.py        compares the outcome with that function
tracer.py       runs a function on symbols, once for each way through its branches
stand_ins.py    the copies of its globals, closures and objects that it runs with
arrays.py       NumPy's functions, on arrays of symbols
elementary.py   the functions of `math` and NumPy's ufuncs, on symbols
graph.py        symbols, and the expression graph that they record
derivatives.py  the graph's Jacobian, and where it cannot be trusted
schedule.py     lays a graph out as a tape
tape.pyx        runs a tape
"""
