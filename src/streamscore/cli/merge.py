"""The `merge` command."""

import contextlib
import hashlib
import os
import sys
from typing import Any, NamedTuple

import click
import numpy as np

from streamscore._api.scorer import Scorer
from streamscore._api.scorer_classes import create_scorer
from streamscore._conversion.time_intervals import Step
from streamscore._execution.score_state import ScoreState
from streamscore._io.output_paths import check_outputs
from streamscore._serialization.atomic import lock_path
from streamscore._serialization.fingerprints import ALLOW_OVERLAP_HINT
from streamscore.cli import states
from streamscore.cli.common import (
    add_output_options,
    overlap_option,
    parse_metric_names,
    show_option,
    step_option,
    tz_option,
)
from streamscore.cli.help import SectionedHelpCommand
from streamscore.cli.output import OutputOptions, load_scorer


@click.command(cls=SectionedHelpCommand)
@click.argument("names", nargs=-1, required=True, metavar="STATE...")
@click.option("--by", multiple=True, metavar="KEY", help="Roll up to these keys, or time. Repeat, or write A,B.")
@click.option("--total", is_flag=True, help="Roll up to one result of all the rows.")
@click.option("--metrics", multiple=True, callback=parse_metric_names, metavar="A,B", help="Keep only these metrics.")
@step_option
@tz_option
@click.option("--window", metavar="SPAN", help="Score a sliding window, such as 7d, at each bucket.")
@click.option("--last", metavar="SPAN", help="Keep only this span of the latest buckets, such as 1d.")
@overlap_option
@add_output_options
@show_option
def merge(
    names: tuple[str, ...], total: bool, window: str | None, last: str | None, allow_overlap: bool, **options: Any
) -> None:
    """Merge saved results, as if their rows had been scored together.

    \b
    streamscore merge days/ --by region --top 5
    streamscore merge total.json today.json --save total.json
    streamscore merge 'days/2026-03-*' --total --against february.json --fail-if 'rmse>+2%'

    STATE is a file that --save wrote, a directory of them, or a quoted pattern. Two that may cover the same rows are
    rejected. Several commands may add to one running total at once.
    """
    output = OutputOptions.pop_from_options(options)
    if total and options["by"]:
        raise click.UsageError("--total and --by cannot be used together")
    transform = _StateTransform(
        () if total else options["by"] or None,
        options["metrics"],
        options["step"],
        options["tz"],
        None if last is None else Step.parse(last, "--last"),
    )
    check_outputs([], *output.output_paths)
    output.check_output_paths()
    # Print the result even if saving fails, and only after releasing the lock, since stdout may block.
    with contextlib.ExitStack() as exit_stack, output.capture_log_messages(), lock_path(output.save):
        merged = _merge_state_files(states.find_state_paths(names, output.save), transform, allow_overlap, output.save)
        merged = transform.select_recent_buckets(merged)
        state = merged._state
        empty = state.aggregator.create_empty_copy()
        empty.diagnostics = state.aggregator.diagnostics
        output.validate_output_options(state._replace(aggregator=empty), window)
        if output.plot:
            from streamscore.cli import plot

            plot.plot_result(output.plot, merged, window)
        exit_stack.callback(output.print_result, state, window)
        output.write_files(merged, window)
    output.exit_on_violation()


class _StateTransform(NamedTuple):
    """The roll-up, metric selection and resampling applied to each state before merging."""

    by: tuple[str, ...] | None
    metrics: list[str] | None
    step: str | None
    tz: str | None
    last: Step | None  # applies after merging, so the buckets are kept until then

    def apply_to(self, scorer: Scorer) -> Scorer:
        scorer = getattr(scorer, "timeline", scorer)  # of a monitor
        metadata = scorer.metadata
        if self.step is not None or self.tz is not None:
            from streamscore._api.timeline import Timeline

            if not isinstance(scorer, Timeline):
                raise ValueError("--step and --tz require states that were scored with --time")
            scorer = scorer.resample(self.step, self.tz)
        original = state = scorer._state
        if self.by is not None:
            keys = self._list_keys(state)
            state = state.roll_up([*keys, "time"] if self.last and state.has_time and "time" not in keys else keys)
        if self.metrics:
            state = state.select_metrics(self.metrics)
        scorer = scorer if state is original else create_scorer(state)
        scorer.metadata = metadata
        return scorer

    def select_recent_buckets(self, merged: Scorer) -> Scorer:
        if self.last is None:
            return merged
        state = merged._state.select_recent_buckets(self.last)
        if times := state.roll_up(["time"]).build_table()["time"]:
            print(f"The buckets from {times[0]} to {times[-1]} are kept.", file=sys.stderr)
        return create_scorer(state if self.by is None else state.roll_up(self._list_keys(state)))

    def _list_keys(self, state: ScoreState) -> list[str]:
        """A key name may contain a comma."""
        return [
            name for names in self.by or () for name in ([names] if names in state.axis_names else names.split(","))
        ]


def _merge_state_files(
    paths: list[str], transform: _StateTransform, allow_overlap: bool, save_path: str | None
) -> Scorer:
    total: Any = None
    paths_by_digest: dict[bytes, str] = {}
    for path in paths:
        loaded = load_scorer(path)
        if not allow_overlap and os.path.isfile(path):
            _check_not_duplicate(path, loaded, paths_by_digest)
        try:
            projected = transform.apply_to(loaded)
            has_fewer_axes = len(projected._state.axis_names) < len(loaded._state.axis_names)
            is_lossy = (
                has_fewer_axes
                or transform.last
                or type(projected) is not type(loaded)
                or not set(loaded.metrics) <= set(projected.metrics)
            )
            if is_lossy and save_path and os.path.exists(save_path) and os.path.samefile(path, save_path):
                raise ValueError(
                    "it would be replaced by a result with fewer keys, metrics or rows; save that elsewhere"
                )
            total = projected if total is None else total.merge(projected, allow_overlap)
        except (ValueError, TypeError, OverflowError) as error:
            raise ValueError(f"{path}: {error}") from error
    merged: Scorer = total
    return merged


def _check_not_duplicate(path: str, scorer: Scorer, paths_by_digest: dict[bytes, str]) -> None:
    """Reject a state file identical to an earlier one. States without provenance can be matched only by digest."""
    with open(path, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    if digest in paths_by_digest and np.any(scorer.to_dict().get("summaries")):
        earlier = paths_by_digest[digest]
        problem = "is named twice" if os.path.samefile(path, earlier) else f"is a copy of {earlier}"
        raise ValueError(f"{path} {problem}, and would be counted twice; {ALLOW_OVERLAP_HINT}")
    paths_by_digest[digest] = path
