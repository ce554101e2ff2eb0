"""The probe side of the join: attaches a label to each prediction, and checks all ids at the end of the stream."""

import base64
import dataclasses
import threading
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamscore._conversion.arrays import Integers
from streamscore._conversion.errors import BadRow
from streamscore._execution.join.groups import MatchGroups
from streamscore._execution.join.ids import MAX_EXAMPLES, format_count, format_examples, read_id_column
from streamscore._execution.join.labels import LabelIndex, format_duplicates_error
from streamscore._execution.join.match_counts import increment_match_counts
from streamscore._execution.operators import (
    BatchConsumer,
    Filter,
    LocatedError,
    Operator,
    OperatorOutput,
    restore_row_index,
    select_rows,
    take_columns,
)
from streamscore._io.source import SourceBatch
from streamscore._serialization.provenance import RowSelection

_NO_INDICES = np.empty(0, np.int32)


class JoinMatches(NamedTuple):
    """The result of probing the labels with a batch of predictions."""

    scored: Integers  # the label indices of the scored predictions
    filtered: Integers  # the label indices of the predictions that failed the filter
    unmatched_count: int
    examples: list[str]
    groups: MatchGroups | None = None  # of `scored`, if there are any and the operator has `group_columns`


class LabelLoader:
    """Loads the labels once. It is pickled without them, and reloads the same files in another process."""

    def __init__(self, load: Callable[[], LabelIndex], names: tuple[str, ...], fingerprint: str | None) -> None:
        self._load, self.file_names, self.fingerprint = load, names, fingerprint
        self._lock, self._labels = threading.Lock(), list[LabelIndex]()

    def __call__(self) -> LabelIndex:
        with self._lock:
            self._labels = self._labels or [self._load()]
        return self._labels[0]

    def __repr__(self) -> str:
        return str(self.fingerprint)

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickle_loader, (self._load, self.file_names, self.fingerprint)


_loader_cache: dict[str | None, LabelLoader] = {}  # per-process cache, so that a worker loads the labels once


def _unpickle_loader(load: Callable[[], LabelIndex], names: tuple[str, ...], fingerprint: str | None) -> LabelLoader:
    loader = _loader_cache.setdefault(fingerprint, LabelLoader(load, names, fingerprint))
    for other in set(_loader_cache) - {fingerprint}:
        _loader_cache.pop(other, None)
    return loader


@dataclasses.dataclass(frozen=True, kw_only=True)
class JoinOperator(Operator):
    labels: LabelLoader
    label_column_aliases: tuple[tuple[str, str], ...]  # (name in the batch, name in the labels) pairs
    key_order: tuple[str, ...]  # the plan's key columns, from either input
    group_columns: tuple[str, ...]  # predictions that differ in one of these may share a label
    full_filter: Filter
    skip_unmatched: bool

    @property
    def pruning_filter(self) -> Filter:
        return get_pruning_filter(self.where, self.on, self.skip_unmatched)

    @property
    def is_repeatable(self) -> bool:
        return self.labels.fingerprint is not None

    def process_batch(self, batch: SourceBatch, consume: BatchConsumer, outputs: list[object]) -> None:
        numeric_columns, keys, mask = self.unpack_batch(batch)
        if not len(keys[self.on[0]]):
            return
        labels, ids = self.labels(), [read_id_column(keys[name]) for name in self.on]
        label_indices = labels.lookup_indices(ids)
        selection, matched_indices = None, label_indices
        if mask is None and label_indices.min() >= 0 and label_indices.max() < labels.count:
            matches = JoinMatches(label_indices, _NO_INDICES, 0, [])
        else:
            mask = np.ones(len(label_indices), bool) if mask is None else mask
            has_label = (label_indices >= 0) & (label_indices < labels.count)
            unmatched_rows = np.flatnonzero(mask & (label_indices < 0))
            selection = np.flatnonzero(mask & has_label)
            matched_indices = label_indices.take(selection)
            filtered, examples = label_indices[has_label & ~mask], format_examples(ids, unmatched_rows)
            matches = JoinMatches(matched_indices, filtered, len(unmatched_rows), examples)
        if not len(matched_indices):
            outputs.append(matches)
            return
        columns = take_columns(numeric_columns, self.numeric_columns, selection)
        for name, label_column in self.label_column_aliases:
            columns[name] = labels.numeric_columns[label_column].take(matched_indices, axis=0)
        keys = take_columns(keys, self.scored_key_columns, selection)
        keys |= take_columns(labels.key_columns, list(labels.key_columns), matched_indices)
        try:
            consume(select_rows(batch, selection, columns, [keys[name] for name in self.key_order]))
        except BadRow as error:
            label_columns = dict(self.label_column_aliases) | {name: name for name in labels.key_columns}
            if error.field in label_columns:
                label_error = BadRow(label_columns[error.field], error.problem, int(matched_indices[error.row]))
                raise LocatedError(labels.add_error_location(label_error)) from None
            raise restore_row_index(error, selection) from None
        if self.group_columns:
            group_keys = [keys[name] for name in self.group_columns]
            matches = matches._replace(groups=MatchGroups.from_columns(group_keys, len(matched_indices)))
        outputs.append(matches)

    def serialize_outputs(self, outputs: Sequence[OperatorOutput]) -> object:
        all_matches = [output.content for output in outputs]
        scored, groups = _concatenate_scored(all_matches)
        filtered = np.sort(np.concatenate([_NO_INDICES, *(matches.filtered for matches in all_matches)]))
        if groups is None:
            scored, saved_groups = np.sort(scored), None
        else:
            order = np.lexsort((scored, groups.group_ids))
            scored, saved_groups = (
                scored[order],
                [groups.group_index.__getstate__(), _pack_indices(groups.group_ids[order])],
            )
        return [_pack_indices(scored), _pack_indices(filtered), *_summarize_unmatched(all_matches), saved_groups]

    def deserialize_outputs(self, saved: Any) -> list[OperatorOutput]:
        scored, filtered, unmatched_count, formatted_ids, saved_groups = saved
        groups = saved_groups and MatchGroups.deserialize(saved_groups[0], _unpack_indices(saved_groups[1]))
        matches = JoinMatches(
            _unpack_indices(scored), _unpack_indices(filtered), unmatched_count, formatted_ids, groups
        )
        return [OperatorOutput(matches)]

    def finalize_stream(self, outputs: Sequence[OperatorOutput], is_empty: bool) -> RowSelection:
        labels, all_matches = self.labels(), [output.content for output in outputs]
        match_counts = np.zeros(labels.count, np.uint8)
        for matches in all_matches:
            increment_match_counts(match_counts, matches.scored)
        if match_counts.max(initial=0) > 1:
            scored, groups = _concatenate_scored(all_matches)
            duplicates = np.flatnonzero(match_counts > 1) if groups is None else groups.find_repeated_labels(scored)
            if len(duplicates):
                message = format_duplicates_error(len(duplicates), "predictions", labels.format_examples(duplicates))
                raise ValueError(
                    f"{message}; predictions may share a label only if they differ in a column of --by (by=)"
                )
        for matches in all_matches:
            increment_match_counts(match_counts, matches.filtered)
        unmatched_labels = np.flatnonzero(match_counts == 0)
        unmatched_count, formatted_ids = _summarize_unmatched(all_matches)
        any_matched = any(len(matches.scored) for matches in all_matches)
        if not labels.count or not (any_matched or unmatched_count):
            self.full_filter.check_has_matches(False)
            raise ValueError(f"the {'predictions' if labels.count else 'labels'} have no rows")
        counts = unmatched_count, len(unmatched_labels)
        if any(counts):
            predictions = _format_unmatched(unmatched_count, "prediction", "label", formatted_ids)
            label_text = _format_unmatched(counts[1], "label", "prediction", labels.format_examples(unmatched_labels))
            self._report_unmatched(f"{predictions}, and {label_text}", any_matched)
        return RowSelection(self.full_filter.condition_texts, self.labels.file_names, self.on, counts)

    def _report_unmatched(self, counts: str, any_matched: bool) -> None:
        if not any_matched:
            subject = "no id that passes the filter" if self.full_filter.conditions else "no id"
            raise ValueError(f"{subject} is among both the predictions and the labels: {counts}")
        if not self.skip_unmatched:
            raise ValueError(f'{counts}; pass --unmatched skip (in Python, unmatched="skip") to score the rest')
        import logging

        logging.getLogger("streamscore").warning("Left out: %s", counts)


def get_pruning_filter(where: Filter, on: Sequence[str], skip_unmatched: bool) -> Filter:
    """Return the pruning filter. Without `skip_unmatched`, only all ids distinguish unmatched from filtered."""
    return where if skip_unmatched else where.restrict_to_columns(on)


def _format_unmatched(count: int, side: str, other_side: str, formatted_ids: Sequence[str]) -> str:
    singular, plural = f"{side} has no {other_side}", f"{side}s have no {other_side}"
    return format_count(count, singular, plural, formatted_ids) if count else f"0 {plural}"


def _summarize_unmatched(all_matches: Sequence[JoinMatches]) -> tuple[int, list[str]]:
    formatted_ids = [example for matches in all_matches for example in matches.examples]
    return sum(matches.unmatched_count for matches in all_matches), formatted_ids[:MAX_EXAMPLES]


def _concatenate_scored(all_matches: Sequence[JoinMatches]) -> tuple[Integers, MatchGroups | None]:
    """Return the label index of every scored prediction, and their groups if those were recorded."""
    groups = [matches.groups for matches in all_matches if matches.groups is not None]
    scored = np.concatenate([_NO_INDICES, *(matches.scored for matches in all_matches)])
    return scored, MatchGroups.concatenate(groups) if groups else None


def _pack_indices(indices: Integers) -> str:
    """Encode `indices` as text: delta-encoded, compressed and base64-encoded. Sorted runs compress best."""
    deltas = np.diff(indices, prepend=0).astype("<i4")
    return base64.b64encode(zlib.compress(deltas.tobytes(), 1)).decode()


def _unpack_indices(text: str) -> Integers:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), "<i4").cumsum(dtype=np.int32)
