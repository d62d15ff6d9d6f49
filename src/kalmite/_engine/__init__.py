"""One filter and its step, and the same for a pack of filters.

filter.pxd       the filter as plain structs; `attempt` and `commit`
step.pxd         `load` and `step`, which every filter and every loop calls
core.pyx         `Source`, which supplies each step. It includes the .pxi files
dynamics.pxi     F, Q and B in the kernels' layout
discretize.pxi   F, Q and B for any time step
sensor.pxi       H, R and z in the kernels' layout
belief.pxi       a filter's memory, and x and P as users give and see them
diagnostics.pxi  an update's y, S and K
history.pxi      past steps, and the smoother's way back through them
gate.pxi         the step through a gate
runs.pxi         the gate's run of rejections for each component of each sensor
student.pxi      the step with Student-t noise
refit.pxi        its one fit to the first measurements
batch.pxi        steps a pack, and gives each lane that failed the `step` of one filter
storage.pxi      a filter's state in a pickle
stored_runs.py   a gate's runs in a pickle of format 1
robust.py        `Gate` and `StudentT`
"""
