"""Seeded simulations of intervals and verdicts on skewed, seasonal, shuffled and panel data.

Each trial takes a random generator, and returns whether the event of its name happened.
"""

import math
import tempfile
from pathlib import Path

import numpy as np

import streamscore as ss
from streamscore._results.gates import Rule
from streamscore._results.worst_rows import rank_worst_rows
from support.simulation import make_autoregressive_generator

MEAN_ABSOLUTE_NORMAL = math.sqrt(2 / math.pi)
START = np.datetime64("2026-01-01", "us")
generate_hourly_errors = make_autoregressive_generator(0.9)


def simulate_rate(trial, run_count):
    rng = np.random.default_rng(23)
    return float(np.mean([trial(rng) for _ in range(run_count)]))


def score_errors(errors, columns=None, metrics="mae", **options):
    frame = {"y": np.zeros(len(errors)), "p": errors, **(columns or {})}
    return ss.score(frame, "y", "p", metrics=metrics, **{"intervals": True} | options)


def is_covered(table, true_value, name="mae"):
    return np.mean((table[f"{name}_low"] < true_value) & (true_value < table[f"{name}_high"]))


def is_day_worse(rng, level_deviation=0.0, weekend_factor=1.0, rise=1.0):
    """Compare a day of 200 rows with the 28 days before it."""
    is_weekend = (np.arange(29) + rng.integers(7)) % 7 >= 5
    levels = np.exp(level_deviation * rng.normal(size=29)) * np.where(is_weekend, weekend_factor, 1)
    errors = rng.normal(size=(29, 200)) * levels[:, None]
    return score_errors(rise * errors[-1]).against(score_errors(errors[:-1].ravel()))["mae_verdict"] == ["worse"]


def has_group_verdict(rng, verdict):
    """Compare 200 groups of 30 rows with the same groups of 300 rows."""
    current, reference = (
        score_errors(rng.normal(size=200 * size), {"group": np.arange(200 * size) % 200}, by="group")
        for size in (30, 300)
    )
    return verdict in current.against(reference)["mae_verdict"]


def draw_zipf_groups(rng, group_count, row_count):
    shares = 1 / np.arange(1, group_count + 1)
    return rng.choice(group_count, row_count, p=shares / shares.sum())


def does_zipf_gate_fail(rng):
    current, reference = (
        score_errors(rng.normal(size=size), {"group": draw_zipf_groups(rng, 200, size)}, by="group")
        for size in (2000, 10_000)
    )
    return Rule.from_text("mae=worse").find_violations(current.against(reference)).failed


def is_student_rmse_covered(rng):
    return is_covered(score_errors(rng.standard_t(3, 100), metrics="rmse").table(), math.sqrt(3), "rmse")


def is_lognormal_rmse_covered(rng):
    errors = np.exp(1.5 * rng.normal(size=100))
    return is_covered(score_errors(errors, metrics="rmse").table(), math.exp(1.5**2), "rmse")


def is_share_covered(rng, share, row_count):
    frame = {"y": np.ones(row_count), "p": np.where(rng.random(row_count) < share, 1.0, 2.0)}
    _, _, low, high = ss.score(frame, "y", "p", metrics="within:0.1", intervals=True).get()
    return low <= share <= high


def make_hours(count):
    return START + np.arange(count) * np.timedelta64(1, "h")


def is_shuffled_month_covered(rng):
    """Return the share of January to March that is covered."""
    order = rng.permutation(90 * 24)
    timeline = score_errors(
        generate_hourly_errors(rng, len(order))[order], {"t": make_hours(len(order))[order]}, time="t", step="1mo"
    )
    return is_covered(timeline.table(), MEAN_ABSOLUTE_NORMAL)


def is_shard_merge_covered(rng):
    errors, hours = generate_hourly_errors(rng, 2000), make_hours(2000)
    shards = (score_errors(errors[shard::8], {"t": hours[shard::8]}, time="t") for shard in range(8))
    return is_covered(sum(shards).table(), MEAN_ABSOLUTE_NORMAL)


def make_panel(rng, series_deviation, date_deviation, sorted_by):
    """Return the errors and the keys of 50 series of 60 dates, and the true MAE. The effects multiply the errors."""
    series, dates = np.divmod(np.arange(3000), 60) if sorted_by == "series" else np.divmod(np.arange(3000), 50)[::-1]
    log_levels = series_deviation * rng.normal(size=50)[series] + date_deviation * rng.normal(size=60)[dates]
    columns = {"series": series, "date": START + dates * np.timedelta64(1, "D")}
    true_value = MEAN_ABSOLUTE_NORMAL * math.exp((series_deviation**2 + date_deviation**2) / 2)
    return np.exp(log_levels) * rng.normal(size=3000), columns, true_value


def is_panel_covered(rng, series_deviation, date_deviation, sorted_by, method="total"):
    """`method` is "total" or "average" for `by` and `time`, or "cluster" for two cluster columns."""
    errors, columns, true_value = make_panel(rng, series_deviation, date_deviation, sorted_by)
    if method == "cluster":
        return is_covered(score_errors(errors, columns, cluster=["series", "date"]).table(), true_value)
    scores = score_errors(errors, columns, by="series", time="date")
    return is_covered(scores.average() if method == "average" else scores.total().table(), true_value)


def is_false_best_named(rng):
    """Model b is always a little worse than a, whereas c is independent of both and in truth the best."""
    errors, other_errors = rng.normal(size=(2, 2000))
    frame = {"y": np.zeros(2000), "a": errors, "b": 1.002 * errors, "c": 0.99 * other_errors}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "report.html"
        ss.score(frame, "y", ["a", "b", "c"], metrics="mae", compare=True).report(path)
        return "<h1>a is best" in path.read_text(encoding="utf-8")


def is_planted_group_found(rng, intervals):
    """Plant a group of 100 rows with doubled errors among 2,000 Zipf groups, and look for it in the worst ten."""
    groups = np.append(draw_zipf_groups(rng, 2000, 20_000), np.full(100, -1))
    errors = rng.normal(size=len(groups)) * np.where(groups < 0, 2, 1)
    scores = score_errors(errors, {"group": groups}, by="group", intervals=intervals)
    table = scores.table()
    return -1 in table.take(rank_worst_rows(table, "mae", scores._plan.metrics, None).row_indices[:10])["group"]


def compute_width_ratio(rng, **options):
    """Return the width of the interval of 2,000 independent Gaussian rows, over that of their t interval."""
    errors = rng.normal(size=2000)
    scores = score_errors(errors, {"t": make_hours(2000), "group": np.arange(2000) % 50}, **options)
    interval = (scores.total() if "by" in options else scores).get()
    t_interval = score_errors(errors, independent=True).get()
    return (interval.high - interval.low) / (t_interval.high - t_interval.low)


def bind_arguments(trial, *arguments, **options):
    return lambda rng: trial(rng, *arguments, **options)


COVERAGE_CASES = {
    "`rmse` of 100 rows, t with 3 degrees of freedom": is_student_rmse_covered,
    "`rmse` of 100 rows, exp(1.5·N)": is_lognormal_rmse_covered,
    "`within` of 100 rows, at a true 99%": bind_arguments(is_share_covered, 0.99, 100),
    "shuffled hourly AR(0.9), each month": is_shuffled_month_covered,
    "8 round-robin shards of AR(0.9), merged": is_shard_merge_covered,
    "a panel with series levels, sorted by date": bind_arguments(is_panel_covered, 0.5, 0, "date"),
    "a panel with date shocks, sorted by series": bind_arguments(is_panel_covered, 0, 0.5, "series"),
    "a panel with both": bind_arguments(is_panel_covered, 0.5, 0.5, "date"),
    "the same, with two `cluster` columns": bind_arguments(is_panel_covered, 0.5, 0.5, "date", "cluster"),
    "the same, for `average()`": bind_arguments(is_panel_covered, 0.5, 0.5, "date", "average"),
}
FALSE_VERDICT_CASES = {
    "a day is `worse`, independent rows": is_day_worse,
    "the same, with a level exp(0.2·N) for each day": bind_arguments(is_day_worse, level_deviation=0.2),
    "the same, with errors 1.4 times larger at weekends": bind_arguments(is_day_worse, weekend_factor=1.4),
    "any of 200 groups of 30 rows is `worse` than with 300": bind_arguments(has_group_verdict, "worse"),
    "any of those is `better`": bind_arguments(has_group_verdict, "better"),
    "`mae=worse` fails on 200 Zipf groups": does_zipf_gate_fail,
    'the report says "a is best" of errors a, 1.002·a and 0.99·c': is_false_best_named,
}
DETECTION_CASES = {
    "a day with 30% larger errors is `worse`": bind_arguments(is_day_worse, rise=1.3),
    "a group of 100 rows with doubled errors is in the worst 10 of 2,000, with intervals": bind_arguments(
        is_planted_group_found, True
    ),
    "the same, without intervals": bind_arguments(is_planted_group_found, False),
}
WIDTH_CASES = {
    "in their own order": compute_width_ratio,
    "with `time`": bind_arguments(compute_width_ratio, time="t"),
    "the total of 50 groups": bind_arguments(compute_width_ratio, by="group"),
}
