"""The Nile's annual flow: fit the noise, smooth the level, and forecast ten years.

The flows, measured at Aswan from 1871 to 1970 in 10^8 m^3, are in the public domain. This copy is
the one in statsmodels' data sets.
"""

from pathlib import Path

import pandas as pd

import kalmite as km

flow = pd.read_csv(Path(__file__).with_name("nile.csv"), index_col="year")["flow"]

fitted = km.fit(km.Model.random_walk(q=1.0, r=1.0), flow)
smoothed = km.smooth(fitted.model, flow)
forecast = smoothed.forecast(10)

q, r = fitted.parameters
print(f"q = {q:.1f}, r = {r:.1f}, log-likelihood = {fitted.log_likelihood:.6f}")
print(f"filtered level in 1970: {km.filter(fitted.model, flow).x[-1, 0]:.1f}")
print(forecast.to_pandas()[["flow_mean", "flow_std"]].round(1).iloc[[0, -1]])

axes = forecast.plot(ax=smoothed.plot())
axes.figure.savefig("nile.png", dpi=120)
print("saved nile.png")
