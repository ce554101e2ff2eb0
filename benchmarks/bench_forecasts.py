"""Forecasts: 30,000 series with 28 steps each and a year of history, against utilsforecast on Polars"""

import datetime as dt
import functools

import numpy as np
import polars as pl
from timing import print_benchmark_header, run_benchmark
from utilsforecast import losses

import streamscore as ss

SERIES_COUNT, HORIZON_DAYS, HISTORY_DAYS, SEASON_LENGTH = 30_000, 28, 365, 7
MODELS = ["a", "b"]
QUANTILES = {0.1: "a-lo-80", 0.5: "a", 0.9: "a-hi-80"}


def make_panel(rng, first_day, day_count):
    names = pl.Series([f"item_{i:05}" for i in range(SERIES_COUNT)])
    dates = np.datetime64(dt.date(2025, 1, 1)) + np.arange(first_day, first_day + day_count)
    return pl.DataFrame(
        {
            "unique_id": names.gather(np.arange(SERIES_COUNT).repeat(day_count)),
            "ds": np.tile(dates, SERIES_COUNT).astype("M8[us]"),
            "y": rng.gamma(4, 5, SERIES_COUNT * day_count),
        }
    )


def main():
    rng = np.random.default_rng(0)
    train, test = make_panel(rng, 0, HISTORY_DAYS), make_panel(rng, HISTORY_DAYS, HORIZON_DAYS)
    predictions = {name: pl.col("y") + rng.normal(0, 3, len(test)) for name in [*MODELS, "naive"]}
    test = test.with_columns(**predictions).with_columns(**{"a-lo-80": pl.col("a") - 4, "a-hi-80": pl.col("a") + 4})

    def make_subject(pred, metrics, **options):
        return lambda: ss.score(test, "y", pred, by="unique_id", metrics=metrics, **options).table().to_polars()

    def run_scaled_benchmark(label, metrics, history, rounds=3):
        peers = [functools.partial(getattr(losses, name), test, MODELS, SEASON_LENGTH, history) for name in metrics]
        subject = make_subject(MODELS, metrics, history=history, time="ds", season=SEASON_LENGTH)
        run_benchmark(label, subject, {"utilsforecast": lambda: [peer() for peer in peers]}, rounds=rounds)

    def compute_peer_quantile_losses():
        return (
            losses.scaled_crps(test, {"a": list(QUANTILES.values())}, np.array(list(QUANTILES))),
            losses.coverage(test, ["a"], 80),
            losses.winkler_score(test, ["a"], 80),
        )

    print_benchmark_header()
    run_scaled_benchmark("`mase` of two models", ["mase"], train)
    run_scaled_benchmark("`mase` and `rmsse`", ["mase", "rmsse"], train)
    run_scaled_benchmark("`mase`, with the history shuffled", ["mase"], train.sample(fraction=1, shuffle=True, seed=0))
    relative_subject = make_subject(MODELS, ["relative_mae"], baseline="naive")
    peer = functools.partial(losses.rmae, test, MODELS, "naive")
    run_benchmark(
        "`relative_mae` of two models",
        relative_subject,
        {"utilsforecast": peer},
        rounds=3,
    )
    quantile_subject = make_subject("a", ["wql", "coverage:0.8", "interval_score:0.8"], quantiles=QUANTILES)
    run_benchmark(
        "`wql`, `coverage` and `interval_score`",
        quantile_subject,
        {"utilsforecast": compute_peer_quantile_losses},
        rounds=3,
    )
