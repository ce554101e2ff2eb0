"""Builds the table of pairwise differences between compared models."""

import functools
from collections.abc import Callable

import numpy as np

from streamscore._conversion.arrays import Integers
from streamscore._groupby.snapshot import Snapshot
from streamscore._groupby.state_array import StateArray
from streamscore._results.table import Table
from streamscore._stats.comparisons import adjust_p_values_holm, compute_pair_differences
from streamscore._stats.intervals import (
    Estimates,
    compute_estimates,
    describe_assumptions,
    explain_undefined_intervals,
    get_pair_indices,
)

_VERDICTS = np.array(["more than noise", "could be noise", "no difference", "unknown"], object)


def build_pair_table(snapshot: Snapshot, level: float = 0.95) -> Table:
    """Return a row per group and pair of models, with the better model first."""
    states = snapshot.states
    name = check_is_comparison(states)
    estimates = compute_estimates(states, name, level, with_pairs=True)
    explain = functools.partial(explain_undefined_intervals, states, name)
    return build_table_of_differences(snapshot, estimates, level, explain, describe_assumptions(states))


def check_is_comparison(states: StateArray) -> str:
    """Return the name of the ranking metric, or raise if there is none."""
    if states.plan.ranking_metric is None:
        raise ValueError("pairwise differences require a scorer that was created with compare=True")
    return str(states.plan.ranking_metric)


def build_table_of_differences(
    snapshot: Snapshot,
    estimates: Estimates,
    level: float,
    explain_undefined: Callable[[Estimates, Integers], list[str]],
    assumption: str,
) -> Table:
    """Return the pair table of the groups of `snapshot`, whose ranking metric has the `estimates`."""
    states = snapshot.states
    order, labels = snapshot.sort_groups(natural=True)
    better, worse, result = compute_pair_differences(states, estimates, order)
    group_indices = np.arange(len(order)).repeat(len(get_pair_indices(states.output_count)[0]))
    adjusted = adjust_p_values_holm(result.p_value)
    significant = adjusted < 1 - level
    verdicts = np.select([significant, ~np.isnan(adjusted), result.standard_error == 0], [0, 1, 2], 3)
    models = np.array(states.names or (), object)
    columns = {
        "first": models[better],
        "second": models[worse],
        "n": result.row_count.astype(np.int64),
        **dict(zip(("value", "standard_error", "low", "high", "p_value"), result, strict=False)),
        "p_adjusted": adjusted,
        "significant": significant,
        "verdict": _VERDICTS[verdicts],
    }
    test_count = np.count_nonzero(~np.isnan(adjusted))
    notes = [assumption]
    if test_count > 1:
        notes.append(f"They allow for {test_count:,} tests, by Holm's method. Each interval stands alone.")
    reasons = functools.partial(explain_undefined, result)
    keys = {name: column[group_indices] for name, column in zip(snapshot.names, labels, strict=True)}
    column_reasons = dict.fromkeys(("value", "standard_error", "low", "high"), reasons)
    return Table(columns, keys, column_reasons, {"standard_error", "significant"}, notes)
