"""Builds the report's headline, and formats numbers and labels."""

import math
import re

import numpy as np

from streamscore._aggregates.definitions import Metric
from streamscore._conversion.arrays import Floats
from streamscore._report.context import ReportContext
from streamscore._results.evaluated_result import compute_loss_order_key
from streamscore._results.pair_table import build_pair_table
from streamscore._results.table import Table
from streamscore._results.text_formatting import format_key
from streamscore._stats.intervals import compute_rounding_tolerance

_MAX_LABEL_LENGTH = 80  # in characters
_MAX_NAMED_MODELS = 5
_UNITS = {"s": "second", "min": "minute", "h": "hour", "d": "day", "w": "week", "mo": "month"}
_VERDICT_CLAUSES = {
    "more than noise": ", which is more than noise",
    "worse": ", which is more than noise",
    "changed": ", which is more than noise",
    "better": ", which is more than noise",
    "could be noise": ", which could be noise",
}


def format_number(value: float, digits: int = 3) -> str:
    if math.isnan(value):
        return "undefined"
    if value == 0:
        return "0"
    while value < 1 and float(f"{value:.{digits}g}") == 1:  # never round a value below 1 up to 1
        digits += 1
    text = f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:#.{digits}g}".removesuffix(".")
    return text.replace("-", "−")


def format_duration(step: str) -> str:
    """Spell out `step`: "month" for 1mo, "6 hours" for 6h."""
    match = re.fullmatch(r"(\d+)([a-z]+)", step)
    if not match or match[2] not in _UNITS:
        return step
    return _UNITS[match[2]] if match[1] == "1" else format_count(int(match[1]), _UNITS[match[2]])


def format_label(key: object) -> str:
    """Format `key`, eliding the middle if it is longer than `_MAX_LABEL_LENGTH`."""
    text, half = format_key(key), _MAX_LABEL_LENGTH // 2
    return text if len(text) <= _MAX_LABEL_LENGTH else f"{text[:half]}…{text[1 - half :]}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_metric_title(name: str, metric: Metric) -> str:
    """Return the metric's title up to its first comma or semicolon, with its parameter if it has one."""
    if metric.is_custom:
        return format_label(name)
    short_title = re.split("[,;]", metric.title)[0]
    return f"{short_title} at {metric.value:g}" if metric.parameter else short_title


def build_headline(context: ReportContext) -> tuple[str, str]:
    """Return the headline and the subheading."""
    name, metric_title = context.metric_name, format_metric_title(context.metric_name, context.metric)
    rows = context.overall.get_row_indices()[0][context.output_order]
    table = context.overall.table
    models = [format_label(context.get_output_name(index)) for index in context.output_order]
    values = table[name][rows]
    if np.isnan(values).all():
        return f"The {metric_title} is undefined.", f"That is because {table.why(name, rows[0])}."
    details: list[str] = []
    if len(models) == 1:
        model_suffix = f" of {models[0]}" if "pred" in table.columns else ""
        headline = f"The {metric_title}{model_suffix} is {format_number(values[0])}."
    elif context.has_shared_target and not context.has_shared_rows:
        subheading = "Each skipped its own missing values. compare=True (--compare) ranks them on the rows they share."
        return "The models are not ranked, as their rows may differ.", subheading
    elif not context.is_ranked:
        extremes = np.nanargmin(values), np.nanargmax(values)
        low, high = (f"{format_number(values[index])} for {models[index]}" for index in extremes)
        subheading = f"There are {len(models):,} outputs, each scored on its own."
        return f"The {metric_title} runs from {low} to {high}.", subheading
    else:
        headline, details = _describe_ranking(context, models, values)
    if context.overall_change is not None:
        details += _describe_change(context, context.overall_change)
    return headline, " ".join(details)


def _describe_ranking(context: ReportContext, models: list[str], values: Floats) -> tuple[str, list[str]]:
    """Return the headline and its details for `models`, which are listed best first. Only a comparison has a best."""
    metric, metric_title = context.metric, format_metric_title(context.metric_name, context.metric)
    losses = compute_loss_order_key(values, metric)
    is_equal = losses - losses[0] <= compute_rounding_tolerance(metric, values[:1])
    verdicts = np.full(len(models) - 1, "", object)
    if "rank" in context.overall.table.columns:  # the pairs of the first model are listed first
        verdicts[:] = build_pair_table(context.overall.snapshot)["verdict"][: len(verdicts)]
    is_tied = is_equal | np.append(True, np.isin(verdicts, ["could be noise", "no difference"]))
    tied_models = _join_names([models[index] for index in np.flatnonzero(is_tied)])
    if is_tied.sum() > 1 and np.array_equal(is_tied, is_equal):
        tied_values = " and ".join(dict.fromkeys(map(format_number, values[is_tied])))
        return f"{tied_models} tie: their {metric_title} is {tied_values}.", []
    if is_tied.sum() > 1:
        closest = int(np.argmax(is_tied & ~is_equal))
        difference = f"{_format_difference(values[0], values[closest], metric)} {models[closest]}"
        detail = f"That of {models[0]} is {format_number(values[0])}. It is {difference}, which could be noise."
        return f"{tied_models} tie for the best {metric_title}.", [detail]
    is_best = set(verdicts) == {"more than noise"}
    headline = f"{models[0]} is {'best' if is_best else 'ahead'}: its {metric_title} is {format_number(values[0])}."
    if np.isnan(values[1]):
        return headline, []
    difference = _format_difference(values[0], values[1], metric)
    return headline, [f"That is {difference} {models[1]}{_VERDICT_CLAUSES.get(verdicts[0], '')}."]


def _join_names(names: list[str]) -> str:
    if len(names) > _MAX_NAMED_MODELS:
        names = [*names[: _MAX_NAMED_MODELS - 1], f"{len(names) - _MAX_NAMED_MODELS + 1:,} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _describe_change(context: ReportContext, changes: Table) -> list[str]:
    """Return a sentence on the first output's change from the reference, or none if the change is undefined."""
    name, row = context.metric_name, list(changes)[context.output_order[0]]
    if math.isnan(row.get(f"{name}_change", math.nan)):
        return []
    if not row[f"{name}_change"]:
        return ["It is the same as in the reference."]
    difference = _format_difference(row[name], row[f"{name}_was"], context.metric)
    verdict = _VERDICT_CLAUSES.get(row.get(f"{name}_verdict", ""), "")
    return [f"It is {difference} the reference's {format_number(row[f'{name}_was'])}{verdict}."]


def _format_difference(value: float, other: float, metric: Metric) -> str:
    """Return a phrase such as "5% below" that relates `value` to `other`, as the verdict of `metric` does."""
    if metric.bigger_is_better is None and metric.optimum is not None:
        change = abs(value - metric.optimum) - abs(other - metric.optimum)
        return f"{format_number(abs(change))} {'closer to' if change < 0 else 'further from'} {metric.optimum:g} than"
    is_relative = metric.bigger_is_better is False and other > 0
    distance = abs(value - other)
    magnitude = f"{format_number(100 * distance / other, 2)}%" if is_relative else format_number(distance)
    return f"{magnitude} {'below' if value < other else 'above'}"
