"""One linear filter's state and step, and the same for a pack of filters.

engine.pyx        the belief, and the spare copies that let a failed step change nothing
dynamics.pyx      F, Q and B in the kernels' layout
discretize.pyx    F, Q and B for any time step
sensor.pyx        H, R and z in the kernels' layout
diagnostics.pxd   an update's y, S, K and log-likelihood
filter_batch.pyx  steps a pack, and redoes each lane that failed alone
"""
