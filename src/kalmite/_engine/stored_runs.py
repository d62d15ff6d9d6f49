"""A gate's records in a pickle of format 1.

They are stored under a hash of each sensor's whole H and gaps. That cannot be undone, so each
record waits until its sensor comes back.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kalmite._types import Array

# A sensor's total, its rejections in a row, how many of those agree, and the last innovation.
Record = tuple[int, int, int, list[float]]


@dataclass
class StoredRuns:
    records: dict[int, Record]
    updates_left: int  # after which a sensor that has not come back is forgotten

    @classmethod
    def load(cls, saved: dict[str, Any]) -> StoredRuns:
        """From a gate's fields of format 1, or from those of a gate that still has some waiting."""
        if "records" in saved:
            pairs = zip(saved["records"], saved["innovations"], strict=True)
            rows, left = [(r["key"], r["total"], *r["counts"], y) for r, y in pairs], 4096
        else:
            rows, left = saved["migrated"]
        records = {
            int(key): (
                int(np.int64(total)),
                int(np.intc(run)),
                int(np.intc(agreeing)),
                [*map(float, y)],
            )
            for key, total, run, agreeing, y in rows
            if total or run
        }
        return cls(records, int(left))

    def save(self) -> tuple[list[tuple[Any, ...]], int]:
        return [(key, *record) for key, record in self.records.items()], self.updates_left

    def claim(self, H: Array, z: list[float], tag: int) -> Record | None:
        """Hand over the record of this sensor, or else that of its kind."""
        self.updates_left -= 1
        own = self.records.pop(_key(H, z, tag, exact=True), None)
        return own or self.records.pop(_key(H, z, tag, exact=False), None)

    def is_spent(self) -> bool:
        return not self.records or self.updates_left <= 0


def _key(H: Array, z: list[float], tag: int, exact: bool) -> int:
    words = [tag, len(z)]
    for h, value in zip(H, z, strict=True):
        words.append(2 if math.isnan(value) else 3)
        if not (tag or math.isnan(value)):
            words += ((h + 0.0).view(np.uint64) if exact else h != 0).tolist()
    key = 1 + exact
    for word in words:
        key = (key ^ word) * 0x9E3779B97F4A7C15 % 2**64
        key ^= key >> 32
    return key
