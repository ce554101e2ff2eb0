"""Scorer factories and assertions for the metric tests."""

import pytest

import streamscore as ss
from streamscore._metrics.registry import REGISTRY
from support.oracle import P, Y


def assert_metrics_close(actual, expected, tolerance=1e-12):
    """Compare by relative error, or absolute error for differences (`bias` and higher-is-better metrics)."""
    for name, value in actual.items():
        use_absolute_tolerance = name == "bias" or REGISTRY[name.partition(":")[0]].bigger_is_better
        assert value == pytest.approx(expected[name], rel=tolerance, abs=tolerance if use_absolute_tolerance else 0), (
            name
        )


def make_accumulator(metrics, y, p, w=None, **options):
    accumulator = ss.Accumulator(metrics, **options)
    accumulator.update_many(y, p, w)
    return accumulator


def make_grouped(keys, y=Y, p=P, w=None, **settings):
    scores = ss.Grouped(["mse"], **settings)
    scores.update_many(keys, y, p, w)
    return scores
