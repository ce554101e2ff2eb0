"""Seeded simulations of interval coverage and test rejection rates, for tests and benchmarks."""

import math

import numpy as np
from scipy.signal import lfilter

import streamscore as ss

TRUE_VALUES = {"mae": math.sqrt(2 / math.pi), "rmse": 1, "r2": 1 - 1 / 9}  # error variance 1, target variance 9


def generate_independent_errors(rng, row_count):
    return rng.normal(size=row_count)


def make_autoregressive_generator(rho):
    def generate_errors(rng, row_count):
        innovations = rng.normal(size=row_count) * math.sqrt(1 - rho**2)
        innovations[0] = rng.normal()
        return lfilter([1], [1, -rho], innovations)

    return generate_errors


def generate_overlapping_errors(rng, row_count):
    """Return the errors of overlapping 24-step-ahead forecasts, one per step: an MA(23) process."""
    return np.convolve(rng.normal(size=row_count + 23), np.ones(24) / math.sqrt(24), "valid")


def make_cluster_ids(row_count):
    return np.arange(row_count) % (row_count // 20)


def generate_clustered_errors(rng, row_count):
    """Return errors in interleaved clusters of 20 rows, with an intraclass correlation of 0.8."""
    return math.sqrt(0.8) * rng.normal(size=row_count // 20)[make_cluster_ids(row_count)] + math.sqrt(0.2) * rng.normal(
        size=row_count
    )


def get_cluster_ids(generate_errors, row_count, options):
    return (
        make_cluster_ids(row_count)
        if generate_errors is generate_clustered_errors and not options.get("independent")
        else None
    )


def simulate_coverage(generate_errors, row_count, run_count, **options):
    """Return, per metric, the fraction of 95% intervals that contain the true value, and their mean width."""
    rng, bounds = np.random.default_rng(row_count), []
    for _ in range(run_count):
        estimate, y = ss.Estimate(list(TRUE_VALUES), **options), 3 * rng.normal(size=row_count)
        estimate.update_many(
            y, y + generate_errors(rng, row_count), cluster=get_cluster_ids(generate_errors, row_count, options)
        )
        bounds.append([interval[2:] for interval in estimate.result().values()])
    low, high = np.transpose(bounds, (2, 1, 0))
    true_values = np.array(list(TRUE_VALUES.values()))[:, None]
    covered, width = ((low < true_values) & (true_values < high)).mean(axis=1), (high - low).mean(axis=1)
    return dict(zip(TRUE_VALUES, covered, strict=True)), dict(zip(TRUE_VALUES, width, strict=True))


def simulate_rejection_rate(generate_errors, row_count, run_count, look_count=1, error_ratio=1.0, **options):
    """Return the fraction of runs in which any look finds a significant difference between two models."""
    rng, significant_count = np.random.default_rng(look_count), 0
    clusters = get_cluster_ids(generate_errors, row_count, options)
    for _ in range(run_count):
        comparison = ss.Comparison(["a", "b"], "mae", **options)
        predictions = np.c_[generate_errors(rng, row_count), error_ratio * generate_errors(rng, row_count)]
        for row_indices in np.array_split(np.arange(row_count), look_count):
            comparison.update_many(
                np.zeros(len(row_indices)),
                predictions[row_indices],
                None,
                clusters if clusters is None else clusters[row_indices],
            )
            if comparison.result()[0].significant:
                significant_count += 1
                break
    return significant_count / run_count
