"""The methods that `Grouped` and `Timeline` share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from streamscore._api.scorer import Scorer
from streamscore._conversion.column_names import Names
from streamscore._conversion.keys import canonicalize_key, normalize_key_text
from streamscore._conversion.output_alignment import find_name_indices
from streamscore._conversion.predicates import format_key_predicate
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.key_axis import KeyAxis
from streamscore._groupby.snapshot import Snapshot

if TYPE_CHECKING:
    from streamscore._groupby.bin_axis import BinAxis
    from streamscore._results.table import Table
    from streamscore._serialization.provenance import Provenance


def split_key(key: object) -> Sequence[object]:
    """Split `key` into one value per key column."""
    return key if isinstance(key, tuple | list) and key else [key]


def _format_key(key: object) -> str | None:
    """Return the same text for all spellings of `key`, or None for null."""
    canonical_key, _ = canonicalize_key(key)
    text = canonical_key.decode(errors="surrogateescape") if isinstance(canonical_key, bytes) else str(canonical_key)
    return None if canonical_key is None else str(normalize_key_text(text))


class KeyedScorer(Scorer):
    """A scorer whose leading axes are key columns."""

    __slots__ = ()
    _aggregator: GroupedAggregator

    @property
    def _key_axes(self) -> tuple["KeyAxis | BinAxis", ...]:
        return tuple([axis for axis in self._aggregator.axes if axis.type_tag != "time"])

    @property
    def by(self) -> tuple[str, ...]:
        """The names of the key columns."""
        return Snapshot.get_axis_names(self._key_axes)

    def keys(self) -> list[Any]:
        """Return the keys in ascending order, with null last."""
        snapshot, column_count = self._aggregator.take_snapshot(), len(self.by)
        if column_count < len(snapshot.axes):
            snapshot = snapshot.project_axes(range(column_count))
        columns = [labels.tolist() for labels in snapshot.sort_groups()[1]]
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))

    def average(self, by: Names | None = None, *, level: float = 0.95) -> "Table":
        """Return each metric's unweighted mean over the groups, and the count of groups excluded as undefined.

        There is one row for each value of the key columns in `by` and, in a timeline, for each bucket. If the scorer
        has intervals, each mean has one at `level`, which takes the groups as a sample.
        """
        return self._state.average_groups(by).build_table(level)

    def average_pairs(self, by: Names | None = None, *, level: float = 0.95) -> "Table":
        """Like `pairs`, but for the differences between the compared models in the values of `average`."""
        return self._state.average_groups(by).build_pair_table(level)

    def pairs(self, *, level: float = 0.95) -> "Table":
        """Return one row per group and pair of compared models, with the difference and its verdict at `level`."""
        return self._state.build_pair_table(level)

    def _find_encoded_key(self, key: object, axes: Sequence["KeyAxis | BinAxis"] = ()) -> list[int] | None:
        """Return the encoded values of `key`, or None if one is unknown or their count is wrong."""
        values, axes = split_key(key), axes or self._key_axes
        matches = (axis.find_key(value) for axis, value in zip(axes, values, strict=False))
        encoded_keys = [encoded_key for encoded_key in matches if encoded_key is not None]
        return encoded_keys if len(encoded_keys) == len(values) == len(axes) else None

    def _restrict_origin(self, key: object) -> "Provenance | None":
        """Return the provenance of the rows of `key`."""
        provenance, predicates = self._state.provenance, list[str]()
        for axis, name, value in zip(self._key_axes, self.by, split_key(key), strict=False):
            is_plain = isinstance(axis, KeyAxis)
            predicates += (
                [format_key_predicate(name, _format_key(value))] if is_plain else axis.format_predicates(value)
            )
        return provenance and provenance.restrict_rows(predicates)

    def _check_key_column_count(self, column_count: int) -> None:
        if column_count != len(self._key_axes):
            raise ValueError(f"each key must have {len(self._key_axes)} column(s), not {column_count}")

    def _match_axes(self, other: "KeyedScorer") -> list[int]:
        """Return the index in `other` of each axis of this scorer. Key columns are matched by name."""
        order = find_name_indices(self.by, other.by) if self.by != other.by else list(range(len(self.by)))
        if order is None:
            raise ValueError(f"cannot merge groups by {list(self.by)} with groups by {list(other.by)}")
        return [*order, *range(len(order), len(self._aggregator.axes))]
