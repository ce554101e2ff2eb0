"""Compares metric values with those of a reference, and tests whether each change is significant."""

import functools
from typing import NamedTuple

import numpy as np

from streamscore._aggregates.definitions import Metric
from streamscore._conversion.arrays import Array, Booleans, Floats, Integers
from streamscore._conversion.column_names import normalize_name
from streamscore._groupby.axis import Axis
from streamscore._groupby.hash_table import GroupHashTable
from streamscore._groupby.snapshot import Snapshot
from streamscore._groupby.time_axis import NULL_TIME_KEY, TimeAxis
from streamscore._results.evaluated_result import EvaluatedResult, Outputs
from streamscore._results.table import Column, Reasons, Table, find_rows_without_time, get_reasons
from streamscore._stats.changes import Sample, compute_change_p_values
from streamscore._stats.comparisons import adjust_p_values_holm
from streamscore._stats.intervals import compute_estimates, find_small_samples
from streamscore._stats.variances import MIN_ROWS

ABSENT = -1  # the id that the hash table returns for a missing key
_PRESENCE = np.array(["both", "only now", "only in the reference"], object)
TOO_FEW_ROWS = "too few rows"
_VERDICTS = np.array([TOO_FEW_ROWS, "unknown", "could be noise", "changed", "worse", "better"], object)


class _AlignedResult(NamedTuple):
    """Maps each row of the joined table to its indices in one result, or to `ABSENT`."""

    result: EvaluatedResult
    group_ids: Integers
    output_indices: Integers  # indices into `result.outputs`
    row_indices: Integers
    absent_reason: str  # the undefined reason for an `ABSENT` row

    @classmethod
    def from_result(
        cls, result: EvaluatedResult, group_ids: Integers, output_indices: list[int], absent_reason: str
    ) -> "_AlignedResult":
        # `ABSENT` indexes the last row or column, which is padding.
        rows = np.full((len(result.snapshot.encoded_keys) + 1, len(result.outputs) + 1), ABSENT)
        rows[result.snapshot.sort_groups(natural=True)[0], :-1] = result.get_row_indices()
        group_ids, tiled_outputs = group_ids.repeat(len(output_indices)), np.tile(output_indices, len(group_ids))
        return cls(result, group_ids, tiled_outputs, rows[group_ids, tiled_outputs], absent_reason)

    def get_column(self, name: str) -> Array:
        values = self.result.table[name]
        column: Array = np.append(values, 0 if values.dtype.kind == "i" else np.nan)[self.row_indices]
        return column

    def get_reasons(self, name: str, rows: Integers) -> list[str]:
        source_rows = self.row_indices[rows]
        reasons = np.full(len(rows), self.absent_reason, object)
        reasons[source_rows != ABSENT] = get_reasons(self.result.table, name, source_rows[source_rows != ABSENT])
        return list(reasons)

    def compute_sample(self, name: str, level: float) -> Sample:
        states, row_counts = self.result.snapshot.states, self.get_column("n")
        estimates = compute_estimates(states, name, level, for_drift=True)
        standard_error, degrees_of_freedom, is_small = (
            np.pad(statistic.astype(np.float64), (0, 1), constant_values=np.nan)[self.group_ids, self.output_indices]
            for statistic in (
                estimates.standard_error,
                estimates.degrees_of_freedom,
                find_small_samples(states, name, estimates),
            )
        )
        is_small = (is_small == 1) & (row_counts > 0)
        return Sample(self.get_column(name), standard_error, degrees_of_freedom, row_counts, is_small)


def find_shared_axes(snapshot: Snapshot, reference: Snapshot) -> list[int]:
    """Return the index in `reference` of each axis of `snapshot`.

    A reference without a time axis applies to every bucket.
    """
    identities = zip(map(type, reference.axes), map(normalize_name, reference.names), strict=True)
    reference_indices = {identity: index for index, identity in enumerate(identities)}
    indices = []
    for axis, name in zip(snapshot.axes, snapshot.names, strict=True):
        if (index := reference_indices.get((type(axis), normalize_name(name)))) is not None:
            indices.append(index)
        elif not isinstance(axis, TimeAxis):
            raise ValueError(f"the reference has no groups by {name!r}; score both with the same keys")
    return indices


def compare_with_reference(
    current: EvaluatedResult, reference: EvaluatedResult, may_overlap: bool, level: float
) -> Table:
    """Join `current` with `reference`, which must have the matching axes in the same order."""
    reference_names = {metric.identity: name for name, metric in reference.metrics.items()}
    if not any(metric.identity in reference_names for metric in current.metrics.values()):
        raise ValueError(f"the reference has none of these metrics, only {', '.join(reference.metrics)}")
    keys, current_ids, reference_ids = _match_groups(current.snapshot, reference.snapshot)
    outputs, current_outputs, reference_outputs = _match_outputs(current.outputs, reference.outputs)
    current_rows = _AlignedResult.from_result(current, current_ids, current_outputs, "only the reference has it")
    reference_rows = _AlignedResult.from_result(reference, reference_ids, reference_outputs, "the reference lacks it")
    is_tested = current.snapshot.states.plan.has_jackknife and reference.snapshot.states.plan.has_jackknife

    presence = np.select([reference_rows.row_indices == ABSENT, current_rows.row_indices == ABSENT], [1, 2], 0)
    names = np.tile(np.array(outputs, object if current.output_column == "pred" else np.int64), len(current_ids))
    columns: dict[str, Column] = {current.output_column: names, "present": _PRESENCE[presence]}
    reasons: dict[str, Reasons] = {}
    formats: dict[str, str] = {}
    hidden_columns = {*current.table.hidden_columns, "n_was", *(() if presence.any() else ["present"])}
    for name in filter(current.table.is_numeric_column, current.table.columns):
        if name == "output":
            continue
        columns[name] = value = current_rows.get_column(name)
        reasons[name] = functools.partial(current_rows.get_reasons, name)
        metric = current.metrics.get(name)
        if name == "n":
            columns["n_was"] = reference_rows.get_column("n")
        elif metric is None and name.endswith(("_low", "_high")):
            hidden_columns.add(name)
        if metric is None or metric.identity not in reference_names:
            continue
        reference_name = reference_names[metric.identity]
        columns[f"{name}_was"] = reference_value = reference_rows.get_column(reference_name)
        with np.errstate(all="ignore"):
            columns[f"{name}_change"] = change = value - reference_value
            columns[f"{name}_percent"] = np.where(change == 0, 0, 100 * change / np.abs(reference_value))
        reasons[f"{name}_was"] = functools.partial(reference_rows.get_reasons, reference_name)
        formats |= {f"{name}_change": "%+.3g", f"{name}_percent": "%+.1f%%", f"{name}_p": "%.2g"}
        # A percent change is uninformative for a metric that may be near 0, such as R² or bias.
        hidden_columns |= {f"{name}_change" if metric.bigger_is_better is False else f"{name}_percent", f"{name}_p"}
        if is_tested:
            samples = current_rows.compute_sample(name, level), reference_rows.compute_sample(reference_name, level)
            columns[f"{name}_p"], columns[f"{name}_verdict"] = _test_changes(metric, *samples, may_overlap, level)

    notes = list(current.table.notes)
    if len(outputs) == 1 and current.outputs != reference.outputs and reference.output_column == "pred":
        notes.append(f"The reference is of {reference.outputs[0]}.")
    rows = np.arange(len(current_ids)).repeat(len(outputs))
    keys = {name: labels[rows] for name, labels in keys.items()}
    table = Table(columns, keys, reasons, hidden_columns, notes, formats)
    table = table.take(np.flatnonzero((current_rows.row_indices != ABSENT) | (reference_rows.row_indices != ABSENT)))
    if is_tested:
        table.notes += _describe_tests(table, [f"{name}_verdict" for name in current.metrics], may_overlap)
    return table


def _describe_tests(table: Table, verdict_columns: list[str], may_overlap: bool) -> tuple[str, ...]:
    notes = ["The verdicts allow for the number of tests of each metric, by Holm's method."]
    if may_overlap:
        notes.append("The reference may hold some of the same rows, so the verdicts are cautious.")
    is_small = np.any([np.isin(table[name], TOO_FEW_ROWS) for name in verdict_columns if name in table.columns], axis=0)
    is_small[find_rows_without_time(table)] = False
    if is_small.any():
        notes.append(f"Too few rows to test: {np.count_nonzero(is_small):,} of {len(table):,}.")
    return tuple(notes)


def _match_groups(current: Snapshot, reference: Snapshot) -> tuple[dict[str, Column], Integers, Integers]:
    """Return the sorted union of the group keys, and the group id of each key in `current` and in `reference`."""
    axes, shared_axis_count = tuple(axis.create_empty() for axis in current.axes), len(reference.axes)
    for current_axis, reference_axis in zip(current.axes, reference.axes, strict=False):
        if isinstance(current_axis, TimeAxis) and isinstance(reference_axis, TimeAxis):
            _check_buckets(current_axis, reference_axis)
    current_keys, reference_keys = _remap_keys(axes, current), _remap_keys(axes, reference)
    if shared_axis_count:
        hash_table = GroupHashTable(shared_axis_count)
        hash_table.get_or_insert_ids(np.ascontiguousarray(reference_keys[:, :shared_axis_count]))
        shared_keys = np.ascontiguousarray(current_keys[:, :shared_axis_count])
        matched_ids = hash_table.get_or_insert_ids(shared_keys, insert=False).astype(np.int64)
    else:
        matched_ids = np.zeros(len(current_keys), np.int64)
    reference_only_ids = np.setdiff1d(np.arange(len(reference_keys)), matched_ids)
    all_keys = np.concatenate([current_keys, reference_keys[reference_only_ids]])
    order, labels = Snapshot(axes, all_keys, current.states).sort_groups(natural=True)
    current_ids = np.concatenate([np.arange(len(current_keys)), np.full(len(reference_only_ids), ABSENT)])
    reference_ids = np.concatenate([matched_ids, reference_only_ids])
    return dict(zip(current.names, labels, strict=True)), current_ids[order], reference_ids[order]


def _remap_keys(axes: tuple[Axis, ...], snapshot: Snapshot) -> Integers:
    """Re-encode the keys of `snapshot` for `axes`. If it lacks the trailing time axis, that column is null."""
    encoded_keys = np.full((len(snapshot.encoded_keys), len(axes)), NULL_TIME_KEY)
    for index, (axis, source_axis) in enumerate(zip(axes, snapshot.axes, strict=False)):
        encoded_keys[:, index] = axis.remap_keys(source_axis, snapshot.encoded_keys[:, index].copy(), False)
        axis.type_flags |= source_axis.type_flags
    return encoded_keys


def _check_buckets(current: TimeAxis, reference: TimeAxis) -> None:
    if current.step != reference.step:
        steps = f"{reference.step}, not of {current.step}"
        raise ValueError(f"the reference has buckets of {steps}; merge --step resamples to a longer step")
    if current.tz != reference.tz or (current.zone and reference.zone and current.zone != reference.zone):
        raise ValueError("the reference's buckets use a different time zone; give both the same zone with tz= (--tz)")


def _match_outputs(current: Outputs, reference: Outputs) -> tuple[Outputs, list[int], list[int]]:
    """Return the union of the outputs, and the index of each in `current` and in `reference`.

    Outputs match by name. With equal counts, they match by position if there is only one or either list is unnamed.
    """
    is_unnamed = isinstance(current[0], int) or isinstance(reference[0], int)
    if len(current) == len(reference) and (len(current) == 1 or is_unnamed):
        return current, list(range(len(current))), list(range(len(current)))
    is_distinct = (len({normalize_name(str(name)) for name in names}) == len(names) for names in (current, reference))
    normalize = normalize_name if all(is_distinct) else str
    current_indices, reference_indices = (
        {normalize(str(name)): index for index, name in enumerate(outputs)} for outputs in (current, reference)
    )
    if current_indices.keys().isdisjoint(reference_indices) or isinstance(current[0], int):
        raise ValueError(f"the reference is of other predictions: {reference}, not {current}")
    names = [*current, *(reference[index] for name, index in reference_indices.items() if name not in current_indices)]
    union = current_indices | reference_indices
    current_positions = [current_indices.get(name, ABSENT) for name in union]
    return names, current_positions, [reference_indices.get(name, ABSENT) for name in union]


def _test_changes(
    metric: Metric, current: Sample, reference: Sample, may_overlap: bool, level: float
) -> tuple[Floats, Array]:
    """Return the Holm-adjusted p-value and the verdict of each change from `reference` to `current`."""
    change, p_values = compute_change_p_values(metric, current, reference, may_overlap)
    adjusted = adjust_p_values_holm(p_values)
    row_counts = current.row_count, reference.row_count
    is_small = current.is_small | reference.is_small
    is_small |= _is_absent_by_chance(*row_counts) | _is_absent_by_chance(*row_counts[::-1])
    is_untested = np.isnan(adjusted)
    conditions = [
        is_untested & is_small,
        is_untested,
        adjusted >= 1 - level,
        np.array(metric.optimum is None),
        change > 0,
    ]
    return adjusted, _VERDICTS[np.select(conditions, [0, 1, 2, 3, 4], 5)]


def _is_absent_by_chance(row_counts: Integers, other_row_counts: Integers) -> Booleans:
    """Return where a group has no rows, and would have too few to test at its share of the other result's rows."""
    size_ratio = min(row_counts.sum() / max(other_row_counts.sum(), 1), 1)
    return np.asarray((row_counts == 0) & (other_row_counts * size_ratio < MIN_ROWS))
