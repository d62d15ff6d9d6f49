"""Times and labels of rows.

times.py       times as users hold them
axis.py        a pandas index as places on a line, and back
spacing.py     the calendar or the usual gap by which times go on
gaps.py        whether time labels pass for equal steps
alignment.py   refuses labels that disagree with the rows' positions
"""
