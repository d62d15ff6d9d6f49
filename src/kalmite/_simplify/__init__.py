"""When does a Kalman filter simplify to easy equations? The answer for one model."""

from kalmite._simplify.simplified import Simplified, simplify

__all__ = ["Simplified", "simplify"]
