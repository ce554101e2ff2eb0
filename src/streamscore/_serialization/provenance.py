"""Provenance: the columns and files that a score was computed from, used to prevent double counting."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from streamscore._conversion.column_names import to_name_tuple
from streamscore._serialization.fingerprints import ALLOW_OVERLAP_HINT, FileFingerprint, FingerprintIndex

__all__ = ["FileFingerprint", "Provenance", "RowSelection"]


class ScoredColumns(NamedTuple):
    pred: tuple[str, ...]
    true: tuple[str, ...] | None  # one per `pred`; format 1 stored neither `true` nor `weight`
    weight: str | None
    forecast: Mapping[str, str]  # forecast options, such as baseline and season
    time: str | None = None  # the column of a timeline's timestamps

    def is_compatible(self, other: "ScoredColumns") -> bool:
        """Compare with `other`, ignoring column order, letter case and fields that either does not record."""
        if any(other.forecast.get(role, value) != value for role, value in self.forecast.items()):
            return False
        if self.true is None or other.true is None:
            return sorted(map(str.casefold, self.pred)) == sorted(map(str.casefold, other.pred))
        same_weight = (self.weight or "").casefold() == (other.weight or "").casefold()
        return same_weight and self._get_column_pairs() == other._get_column_pairs()

    def fill_missing_from(self, other: "ScoredColumns") -> "ScoredColumns":
        filled = self._replace(forecast={**other.forecast, **self.forecast}, time=self.time or other.time)
        if self.true is not None or other.true is None:
            return filled
        true_by_pred = dict(other._get_column_pairs())
        true = tuple(true_by_pred[name.casefold()] for name in self.pred)
        return filled._replace(true=true, weight=other.weight)

    def _get_column_pairs(self) -> list[tuple[str, str]]:
        return sorted(zip(map(str.casefold, self.pred), map(str.casefold, self.true or ()), strict=True))

    def __str__(self) -> str:
        true_text = "" if self.true is None else f" against {list(self.true)}"
        weight_text = f" weighted by {self.weight!r}" if self.weight else ""
        forecast_text = "".join(f" with {role} {value}" for role, value in self.forecast.items())
        return f"{list(self.pred)}{true_text}{weight_text}{forecast_text}"


class RowSelection(NamedTuple):
    """The filter and label join that selected the rows of one run."""

    where: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()  # paths of the label files
    on: tuple[str, ...] = ()
    unmatched: tuple[int, int] = (0, 0)  # counts of predictions without a label, and of labels without a prediction

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "RowSelection":
        prediction_count, label_count = map(operator.index, saved["unmatched"])
        where, labels, on = (to_name_tuple(saved[key]) for key in ("where", "labels", "on"))
        return cls(where, labels, on, (prediction_count, label_count))


class _FingerprintNode(NamedTuple):
    """A node of a persistent linked list, which appends without copying or mutation."""

    previous: "_FingerprintNode | None"
    fingerprints: tuple[FileFingerprint, ...]
    scopes: tuple[RowSelection, ...]
    where: tuple[str, ...] = ()  # predicates that further restrict the files of all previous nodes


class Provenance:
    """Immutable provenance, which scorers and threads can share."""

    def __init__(self, columns: ScoredColumns, node: _FingerprintNode, index: FingerprintIndex | None = None) -> None:
        self._columns, self._last_node = columns, node
        # A merge moves the index to its result, so repeated merges take linear time. A second merge rebuilds it.
        self._cached_index = [] if index is None else [index]

    @classmethod
    def from_columns(
        cls,
        true: tuple[str, ...],
        pred: tuple[str, ...],
        weight: str | None,
        inputs: Iterable[FileFingerprint] = (),
        scope: RowSelection | None = None,
        forecast: Mapping[str, str] | None = None,
        time: str | None = None,
    ) -> "Provenance":
        """Create the provenance of one run. `true` names the target column for each column of `pred`."""
        where = "\n".join(scope.where) if scope else ""
        fingerprints = tuple(fingerprint._replace(where=where) for fingerprint in inputs)
        node = _FingerprintNode(None, fingerprints, (scope,) if scope else ())
        return cls(ScoredColumns(pred, true, weight, forecast or {}, time), node)

    @property
    def pred(self) -> tuple[str, ...]:
        return self._columns.pred

    @property
    def inputs(self) -> tuple[FileFingerprint, ...]:
        inputs: list[FileFingerprint] = []
        for node in self._list_nodes():
            if node.where:
                inputs = [file._replace(where="\n".join((file.where, *node.where)).lstrip("\n")) for file in inputs]
            inputs += node.fingerprints
        return tuple(inputs)

    @property
    def time_column(self) -> str | None:
        return self._columns.time

    @property
    def scopes(self) -> tuple[RowSelection, ...]:
        """The row selection of each run that had a filter or labels."""
        return tuple(scope for node in self._list_nodes() for scope in node.scopes)

    def _list_nodes(self) -> list[_FingerprintNode]:
        nodes = [self._last_node]
        while nodes[-1].previous is not None:
            nodes.append(nodes[-1].previous)
        return nodes[::-1]

    def restrict_rows(self, where: Iterable[str]) -> "Provenance":
        """Return the provenance of the rows that match all the predicates `where`."""
        return Provenance(self._columns, _FingerprintNode(self._last_node, (), (), tuple(where)))

    def merge(self, other: "Provenance", allow_overlap: bool = False) -> "Provenance":
        if not self._columns.is_compatible(other._columns):
            raise ValueError(f"cannot merge scores of different columns: {self._columns}, and {other._columns}")
        try:
            index = self._cached_index.pop()
        except IndexError:
            index = FingerprintIndex(self.inputs)
        added = other.inputs
        if not allow_overlap:
            for fingerprint in added:
                if reason := index.find_overlap(fingerprint):
                    self._cached_index.append(index)
                    raise ValueError(f"cannot merge: {reason}, so rows may be counted twice; {ALLOW_OVERLAP_HINT}")
        for fingerprint in added:
            index.add(fingerprint)
        node = _FingerprintNode(self._last_node, added, other.scopes)
        return Provenance(self._columns.fill_missing_from(other._columns), node, index)

    def to_dict(self) -> dict[str, object]:
        pred, true, weight, forecast, time = self._columns
        saved: dict[str, object] = {"pred": list(pred)}
        if true is not None:
            saved |= {"true": list(true), "weight": weight}
        if forecast:
            saved["forecast"] = dict(forecast)
        if time:
            saved["time"] = time
        if scopes := self.scopes:
            saved["scopes"] = [{name: list(value) for name, value in scope._asdict().items()} for scope in scopes]
        return saved | {"inputs": [fingerprint.to_dict() for fingerprint in self.inputs]}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Provenance":
        pred, weight, time = to_name_tuple(saved["pred"]), saved.get("weight"), saved.get("time")
        true = to_name_tuple(saved["true"]) if "true" in saved else None
        if true is not None and len(true) != len(pred):
            raise ValueError(f"origin has {len(true)} true columns but {len(pred)} pred columns")
        inputs = tuple(FileFingerprint(**fingerprint) for fingerprint in saved["inputs"])
        forecast = dict(saved.get("forecast", {}))
        for fields in (*inputs, *forecast.items(), [name for name in (weight, time) if name is not None]):
            to_name_tuple(fields)  # raises TypeError unless every field is a string
        scopes = tuple(map(RowSelection.from_dict, saved.get("scopes", ())))
        return cls(ScoredColumns(pred, true, weight, forecast, time), _FingerprintNode(None, inputs, scopes))
