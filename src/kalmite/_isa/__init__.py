"""What is compiled once for each instruction set, and the choice among those builds.

dispatch.pyx         chooses the builds that this processor can run (cpu.h asks it)
table.pxd            the structs that they share with the rest, and the table of their functions
rows.pyx             one filter's steps, with vectors along its rows (sizes.h unrolls small ones)
careful.pxd          its step on factors, with exact sensors and unknown states
augmented*.pxd       its start with no prior, as a least-squares problem
smoother_step.pxd    its smoother's backward steps
lanes.pyx            the steps of a pack of filters, one in each vector lane
pack.pxd             the layout of a pack, and the table of those functions
sparse.pxd           the products of a pack's predict, without the zeros of F
lane_sensors.pxd     a pack's independent readings, and its distances from readings
transpose.h          turns lanes into rows, in registers
recurrences.pxd      one step of each scalar simple form
chunks.pyx           a long run of one, in lanes
constant.pyx         the loop of a filter with a constant gain
constant_gain.pxd    what that loop is given
"""
