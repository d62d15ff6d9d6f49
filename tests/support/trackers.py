"""The trackers, and their gains as those of a full filter."""

from hypothesis import strategies as st

import kalmite as km

TRACKERS = {
    2: (km.AlphaBetaFilter, km.Model.constant_velocity),
    3: (km.AlphaBetaGammaFilter, km.Model.constant_acceleration),
}
powers = st.floats(-3, 3).map(lambda power: 10**power)
factors = st.sampled_from([1.0, 1.0, -1.0, 0.5, -0.3, 1.05, 2.0])
