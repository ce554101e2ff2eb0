"""Plots cumulative, rolling and fading RMSE across a concept drift to drift.png. Requires the extra `plot`."""

import numpy as np
from matplotlib.figure import Figure

import streamscore as ss

rng = np.random.default_rng(0)
x = rng.normal(size=20_000)
slope = np.where(np.arange(len(x)) < 12_000, 2.0, 3.0)
y_true, y_pred = slope * x + rng.normal(size=len(x)), 2.0 * x

figure = Figure(figsize=(8, 4), layout="constrained")
axes = figure.subplots()
for label, scorer in {
    "all rows so far": ss.Accumulator("rmse"),
    "last 1,000 rows": ss.Rolling("rmse", window=1000),
    "half-life of 1,000 rows": ss.Fading("rmse", half_life=1000),
}.items():
    axes.plot(np.arange(50, len(x) + 1, 50), scorer.curve(y_true, y_pred, every=50)["rmse"], label=label)
axes.axvline(12_000, color="grey", linestyle=":", label="the true slope changes")
axes.set(xlabel="row", ylabel="RMSE")
axes.legend()
figure.savefig("drift.png")
print("wrote drift.png")
