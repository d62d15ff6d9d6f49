"""The steady gain in high precision."""

import precise


def precise_gain(F, H, Q, R):
    """The steady gain for mpmath matrices, by doubling in 150 digits."""
    A, G, P = F.T, H.T * R**-1 * H, Q
    for _ in range(40):
        W = (precise.mp.eye(F.rows) + G * P) ** -1
        A, G, P = A * W * A, G + A * W * G * A.T, P + A.T * P * W * A
    return precise.floats(P * H.T * (H * P * H.T + R) ** -1)
