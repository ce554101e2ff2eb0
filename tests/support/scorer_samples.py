"""One scorer of each type, updated with the same rows. tests/saved/ holds their states in each format version."""

import datetime as dt

import numpy as np

import streamscore as ss
from streamscore import river

Y, P, W = np.array([[1, 2, 3, 4, 7], [1, 2, 3, 5, 4], [1, 0.5, 2, 1, 3]])
TIMES = [dt.datetime(2024, 1, day, tzinfo=dt.UTC) for day in (1, 2, 3, 4, 5)]
KEYS = [("a", dt.date(2024, 1, 1))] * 2 + [(None, dt.date(2024, 1, 2))] * 3
METRICS = ["mse", "r2", "pearson", "huber:0.5"]


def make_sample_scorers():
    scorers = {
        "accumulator": ss.Accumulator([*METRICS, "rse", "max_error", "median_ae"], n_features=1, missing="skip"),
        "grouped": ss.Grouped(METRICS, by=["shop", "day"]),
        "rolling": ss.Rolling(METRICS, window=3),
        "timed": ss.Rolling(METRICS, window=dt.timedelta(days=3)),
        "fading": ss.Fading(METRICS, half_life=1),
        "estimate": ss.Estimate(["mse"], independent=True),
        "comparison": ss.Comparison(["model", "truth"]),
        "river": river.R2(),
        "timeline": ss.Timeline(METRICS, step="1w", by="shop", tz="Europe/Berlin"),
        "fading_by_time": ss.Fading(METRICS, half_life="1d"),
        "clustered": ss.Estimate(["mse", "r2"]),
        "forecast": ss.Accumulator(["mse", "skill", "pinball"], quantiles=[0.9]),
    }
    for row_index in range(len(Y)):
        for name, scorer in scorers.items():
            update_with_sample_row(name, scorer, row_index)
    return scorers


def update_with_sample_row(name, scorer, row_index):
    predictions = {
        "comparison": [P[row_index], Y[row_index]],
        "forecast": ss.Forecast(P[row_index], baseline=0, quantiles={0.9: 8}),
    }
    options = {
        "timed": {"t": TIMES[row_index]},
        "fading_by_time": {"t": TIMES[row_index]},
        "timeline": {"t": TIMES[row_index], "key": KEYS[row_index][0]},
        "clustered": {"cluster": KEYS[row_index][1]},
    }
    scorer.update(
        *[KEYS[row_index]] * (name == "grouped"),
        Y[row_index],
        predictions.get(name, P[row_index]),
        W[row_index],
        **options.get(name, {}),
    )


def get_mse(name, scorer):
    if name in ("grouped", "timeline"):
        return scorer.total().get("mse")
    return scorer.ranking()["model"].value if name == "comparison" else np.ravel(scorer.get("mse"))[0]
