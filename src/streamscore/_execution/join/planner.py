"""Decides which input of the label join supplies each column, and loads the labels."""

import functools
import hashlib

from streamscore._execution.join.labels import LabelCollector, LabelIndex
from streamscore._execution.join.operator import JoinOperator, LabelLoader, get_pruning_filter
from streamscore._execution.operators import Filter, Operator
from streamscore._execution.query_input import QueryInput
from streamscore._execution.query_plan import QueryPlan, get_label_alias
from streamscore._execution.spec import ColumnNames


def plan_join(plan: QueryPlan, row_filter: Filter, predictions: QueryInput, labels: QueryInput) -> QueryPlan:
    """Add a join operator to `plan`. A column other than `true` comes from the predictions if any has it."""
    spec, extra_columns = plan.spec, plan.extra_numeric_columns
    skip_unmatched = spec.unmatched == "skip"
    label_columns = _find_label_columns(plan, row_filter, predictions, labels)
    label_numbers = [name for name in extra_columns if name in label_columns]
    label_filter = row_filter.restrict_to_columns([*label_columns, *spec.on])
    collector = LabelCollector(
        tuple(dict.fromkeys([*spec.true, *label_numbers])),
        tuple(dict.fromkeys(name for name in plan.key_columns if name in label_columns)),
        label_filter,
        spec.on,
        partition_filter=get_pruning_filter(label_filter, spec.on, skip_unmatched),
    )
    fingerprint = labels.get_fingerprint()
    loader = LabelLoader(
        functools.partial(LabelIndex, labels, collector, spec.missing == "skip"),
        labels.file_names,
        fingerprint and hashlib.sha256(ascii((fingerprint, collector)).encode()).hexdigest(),
    )
    loader()
    aliases = {get_label_alias(name): name for name in spec.true} | {name: name for name in label_numbers}
    group_columns = dict.fromkeys([*spec.by, *filter(None, [spec.cutoff])])
    operator = JoinOperator(
        tuple(dict.fromkeys([*spec.pred, *(name for name in extra_columns if name not in label_columns)])),
        tuple(name for name in plan.key_columns if name not in label_columns),
        row_filter.restrict_to_columns([name for name in row_filter.columns if name not in label_columns]),
        spec.on,
        labels=loader,
        label_column_aliases=tuple(aliases.items()),
        key_order=plan.key_columns,
        group_columns=tuple(name for name in group_columns if name not in (*label_columns, *spec.on)),
        full_filter=row_filter,
        skip_unmatched=skip_unmatched,
    )
    return plan.with_operator(operator)


def _find_label_columns(plan: QueryPlan, row_filter: Filter, predictions: QueryInput, labels: QueryInput) -> list[str]:
    """Return the weight, key, forecast and filter columns that the labels must supply."""
    spec = plan.spec
    all_names = dict.fromkeys([*plan.extra_numeric_columns, *plan.key_columns, *row_filter.columns])
    names = [name for name in all_names if name not in (*spec.pred, *spec.on)]
    pruning_filter = get_pruning_filter(row_filter, spec.on, spec.unmatched == "skip")

    def find_absent_columns(query_input: QueryInput, names: list[str], numeric_columns: ColumnNames) -> list[str]:
        probe = QueryPlan.from_operator(Operator(numeric_columns, where=pruning_filter))
        return query_input.find_absent_columns(names, probe)

    absent_names = find_absent_columns(predictions, [name for name in names if name not in spec.true], spec.pred)
    candidates = [name for name in names if name in (*spec.true, *absent_names)]
    unknown_names = [name for name in candidates if not labels.has_column(name, spec.true)]
    unknown_names = find_absent_columns(labels, unknown_names, spec.true)
    if unknown_names and spec.missing != "skip":  # JSON may omit null fields, so a column may first appear later
        raise ValueError(f"neither the predictions nor the labels have a column {unknown_names[0]!r}")
    return [name for name in candidates if name not in unknown_names]
