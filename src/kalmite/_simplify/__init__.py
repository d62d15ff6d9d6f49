"""When does a Kalman filter simplify to easy equations? The answer for one model.

simplified.py  `simplify` and `Simplified`
recognise.py   the cheapest form of one independent block
settling.py    how long the full filter takes to reach its steady gain
equations.py   a form's arithmetic, as lines of Python
report.py      the text that a `Simplified` prints
"""

from kalmite._simplify.simplified import Simplified, simplify

__all__ = ["Simplified", "simplify"]
