"""A GPS track with uneven timestamps and a tunnel: fit the noise, then filter and smooth."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.patches import Ellipse

import kalmite as km

# A made-up drive round a bend, with fixes 1 to 6 s apart and 8 m of noise.
rng = np.random.default_rng(4)
seconds = np.cumsum(rng.uniform(1, 6, 90))
truth = np.column_stack([6 * seconds + 180 * np.sin(seconds / 22), 330 * np.sin(seconds / 47)])
fixes = pd.DataFrame(
    truth + rng.normal(0, 8, truth.shape),
    index=pd.Timestamp("2026-05-04 08:00", tz="Europe/Oslo") + pd.to_timedelta(seconds, unit="s"),
    columns=["east", "north"],
)
fixes.iloc[36:45] = np.nan

when = {"t": fixes.index, "unit": "s"}
fitted = km.fit(km.Model.constant_velocity(q=1.0, r=1.0, axes=2), fixes, **when)
filtered = km.filter(fitted.model, fixes, **when)
smoothed = km.smooth(fitted.model, fixes, **when)

print(f"fitted noise of a fix: {np.sqrt(fitted.parameters[1]):.1f} m")
for name, result in ("filtered", filtered), ("smoothed", smoothed):
    error = np.linalg.norm(result.x[:, :2] - truth, axis=1)
    print(f"{name}: {np.sqrt(np.mean(error**2)):.1f} m RMS error, {error.max():.1f} m at worst")

figure, axes = plt.subplots(figsize=(9, 4.2), layout="constrained")
axes.plot(*fixes.to_numpy().T, ".", color="0.3", label="fixes")
axes.plot(*filtered.x[:, :2].T, color="C1", lw=1, label="filtered")
axes.plot(*smoothed.x[:, :2].T, color="C0", lw=2, label="smoothed, with 95% regions")
for x, std in zip(smoothed.x, smoothed.std, strict=True):
    axes.add_patch(Ellipse(x[:2], *2 * 2.45 * std[:2], color="C0", alpha=0.12, lw=0))
axes.set(xlabel="east (m)", ylabel="north (m)", aspect="equal")
axes.legend(frameon=False)
figure.savefig("gps_track.png", dpi=120)
print("saved gps_track.png")
