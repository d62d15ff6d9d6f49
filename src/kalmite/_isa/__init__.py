"""What is compiled once for each instruction set, and the choice among those builds.

dispatch.pyx       chooses the builds that this processor can run
rows.pyx           one filter's steps, with vectors along its rows and small sizes unrolled
table.pxd          the structs that it shares with the rest, and the table of its functions
factored_step.pxd  its UD step, with exact sensors and unknown states
augmented*.pxd     its start with no prior, as a least-squares problem
information.pxd    its smoother's information form
lanes.pyx          the steps of a pack of filters, one in each vector lane
pack.pxd           the layout of a pack, and the table of those functions
lane_sensors.pxi   a pack's independent components, gate, y, S and distances
transpose.h        turns lanes into rows, in registers
recurrences.pxd    one step of each scalar simple form
chunks.pxi         a long run of one, in lanes
"""
