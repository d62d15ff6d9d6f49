"""A SORT-style tracker: a bank predicts the boxes, and SciPy assigns the detections to them."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import linear_sum_assignment

import kalmite as km

FRAMES, OBJECTS = 120, 14
GATE = 18.47  # the 99.9% point of chi-squared with 4 degrees of freedom
CONFIRM_AFTER, DROP_AFTER = 3, 6  # detections, and frames without one

# A box is its centre, width and height. Near objects are larger, and so is all their noise, so
# these standard deviations are in box heights.
MEASUREMENT = np.full(4, 0.04)
MOTION = np.repeat([0.005, 0.003], 4)
BIRTH = np.repeat([0.04, 0.1], 4)


def detect(rng):
    """Yield each frame's boxes, and the object behind each: -1 for a false alarm."""
    heights = rng.uniform(40, 110, OBJECTS)
    side = rng.choice([-1, 1], OBJECTS)
    start = np.c_[640 - 600 * side, rng.uniform(100, 620, OBJECTS), 0.4 * heights, heights]
    speed, heading = rng.uniform(7, 11, OBJECTS) * side, rng.normal(0, 0.25, OBJECTS)
    turn, born = rng.normal(0, 0.004, OBJECTS), rng.integers(0, 50, OBJECTS)
    boxes = start.copy()
    for frame in range(FRAMES):
        here = born <= frame
        heading += turn * here
        boxes[:, :2] += (here * speed)[:, None] * np.c_[np.cos(heading), np.sin(heading)]
        in_view = (np.abs(boxes[:, :2] - [640, 360]) < [640, 360]).all(axis=1)
        seen = np.flatnonzero(here & in_view & (rng.random(OBJECTS) < 0.9))
        true = boxes[seen] + rng.normal(size=(len(seen), 4)) * MEASUREMENT * heights[seen, None]
        false = rng.uniform([0, 0, 15, 40], [1280, 720, 45, 110], (rng.poisson(1), 4))
        yield np.vstack([true, false]), np.r_[seen, np.full(len(false), -1)]


class Tracker:
    def __init__(self):
        # Each track brings its own Q and R, so the model's are never used.
        self.bank = km.Bank(km.Model.constant_velocity(q=1, r=1, axes=4))
        self.hits, self.misses = np.empty(0, int), np.empty(0, int)  # in the order of bank.ids

    def step(self, boxes):
        """Take one frame. Return the confirmed tracks that it saw: ids, boxes and detections."""
        bank = self.bank
        heights = bank.x[:, 3:4]
        R = (heights * MEASUREMENT) ** 2
        bank.predict(Q=(heights * MOTION) ** 2)

        distances = bank.distance(boxes, R=R)
        rows, columns = linear_sum_assignment(np.minimum(distances, GATE))
        inside = distances[rows, columns] < GATE
        rows, columns = rows[inside], columns[inside]
        bank.update(boxes[columns], bank.ids[rows], R=R[rows])

        self.hits[rows] += 1
        self.misses += 1
        self.misses[rows] = 0
        confirmed = self.hits >= CONFIRM_AFTER
        shown = confirmed[rows]
        found = bank.ids[rows[shown]], bank.x[rows[shown], :4], columns[shown]

        kept = self.misses < np.where(confirmed, DROP_AFTER, 1)
        bank.remove(bank.ids[~kept])
        new = np.delete(boxes, columns, axis=0)
        bank.add(np.c_[new, np.zeros_like(new)], P0=(new[:, 3:4] * BIRTH) ** 2)
        self.hits = np.r_[self.hits[kept], np.ones(len(new), int)]
        self.misses = np.r_[self.misses[kept], np.zeros(len(new), int)]
        return found


def track(seed=1):
    """Return all detections, and for each confirmed track its boxes and the objects behind them."""
    tracker, detections, paths, objects = Tracker(), [], {}, {}
    for boxes, truth in detect(np.random.default_rng(seed)):
        detections.append(boxes)
        for id, box, column in zip(*tracker.step(boxes), strict=True):
            paths.setdefault(id, []).append(box)
            objects.setdefault(id, []).append(truth[column])
    return np.vstack(detections), paths, objects


def purity(objects):
    """The share of detections that came from their track's usual object."""
    usual = sum(np.unique(seen, return_counts=True)[1].max() for seen in objects.values())
    return usual / sum(map(len, objects.values()))


def main():
    detections, paths, objects = track()
    print(f"{len(paths)} tracks for {OBJECTS} objects, from {len(detections)} detections")
    print(f"{purity(objects):.1%} of the matched detections went to the right track")

    _, ax = plt.subplots(figsize=(10, 6), layout="constrained")
    ax.plot(*detections[:, :2].T, ".", color="0.7", markersize=3, label="detections")
    for id, path in paths.items():
        colour = ax.plot(*np.array(path)[:, :2].T)[0].get_color()
        x, y, width, height = path[-1]
        corner = x - width / 2, y - height / 2
        ax.add_patch(plt.Rectangle(corner, width, height, fill=False, color=colour))
        ax.annotate(id, corner, color=colour, va="bottom")
    ax.set(title="Tracks, and their last boxes", xlabel="x (pixels)", ylabel="y (pixels)")
    ax.set_aspect("equal")
    ax.invert_yaxis()
    ax.legend()
    plt.savefig("box_tracker.png", dpi=110)


if __name__ == "__main__":
    main()
