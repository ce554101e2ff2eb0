"""Prints a comparison: the ranked models, then the pairwise tests."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from streamscore._groupby.snapshot import Snapshot
from streamscore._groupby.state_array import StateArray
from streamscore._results.pair_table import build_pair_table
from streamscore._results.table import Table, rename_columns
from streamscore._results.values import build_metric_table
from streamscore._stats.intervals import describe_assumptions
from streamscore.cli import tables

if TYPE_CHECKING:
    from streamscore._results.averages import AverageResult

_ESTIMATE_COLUMNS = ("value", "standard_error", "low", "high")
_P_COLUMNS = ("p_value", "p_adjusted")
_CSV_COLUMNS = ("loss", "n", "first", "second", *_ESTIMATE_COLUMNS, *_P_COLUMNS, "significant", "assumption")
_DISPLAY_COLUMNS = ("first", "second", "value", "low", "high", *_P_COLUMNS, "verdict")
_DISPLAY_NAMES = {"first": "better", "second": "worse", "p_value": "p", "p_adjusted": "p (Holm)"}


def print_comparison(snapshot: Snapshot, style: str, all_intervals: bool = False) -> None:
    """Print in format `style`. Only the ranking metric has intervals, unless `all_intervals` is true."""
    loss, assumption = snapshot.states.plan.ranking_metric, describe_assumptions(snapshot.states)
    interval_metrics = None if all_intervals else [loss]
    models = build_metric_table(snapshot, interval_metrics=interval_metrics, with_standard_errors=style == "json")
    pair_table = build_pair_table(snapshot)
    if style == "csv":
        constants = {"loss": loss, "assumption": assumption}
        columns = {name: np.full(len(pair_table), text, object) for name, text in constants.items()}
        tables.write_table(style, pair_table.with_columns(columns, _CSV_COLUMNS))
    else:
        _print_models_and_pairs(models, pair_table, snapshot.states, assumption, style)


def print_average_comparison(averages: "AverageResult", style: str, all_intervals: bool) -> None:
    """Like `print_comparison`, for the averages over groups. CSV has the models instead of the pairs."""
    interval_metrics = None if all_intervals else [averages.plan.ranking_metric]
    models = averages.build_table(interval_metrics=interval_metrics, with_standard_errors=style == "json")
    if style == "csv":
        tables.write_table(style, models)
    else:
        _print_models_and_pairs(models, averages.build_pair_table(), averages.states, averages.assumption, style)


def _print_models_and_pairs(models: Table, pair_table: Table, states: StateArray, assumption: str, style: str) -> None:
    loss = states.plan.ranking_metric
    if style == "json":
        tables.write_json(_iter_model_records(models, pair_table, loss, assumption, states.output_count))
        return
    tables.write_table(style, models, with_notes=not len(pair_table))
    if len(pair_table):
        print()
        tables.write_table(style, _format_pair_table(pair_table, loss))


def _iter_model_records(
    models: Table, pair_table: Table, loss: str, assumption: str, output_count: int
) -> Iterator[dict[str, object]]:
    """Yield a record per model, including its comparisons with all lower-ranked models."""
    remaining_pairs = iter(pair_table)
    for record in (json.loads(text) for block in tables.iter_json_blocks(models) for text in block):
        against = [next(remaining_pairs) for _ in range(output_count - record["rank"])]
        interval = {field: record[loss if field == "value" else f"{loss}_{field}"] for field in _ESTIMATE_COLUMNS}
        yield record | {
            "loss": {"metric": loss, "n": record["n"], **interval},
            "against": [{name: pair[name] for name in pair_table.columns[len(pair_table.keys) :]} for pair in against],
            "assumption": assumption,
        }


def _format_pair_table(pair_table: Table, loss: str) -> Table:
    rounded = {name: np.array([float(f"{p:.2g}") for p in pair_table[name].tolist()]) for name in _P_COLUMNS}
    displayed = pair_table.with_columns(rounded, _DISPLAY_COLUMNS)
    return rename_columns(displayed, _DISPLAY_NAMES | {"value": f"{loss} difference"})
