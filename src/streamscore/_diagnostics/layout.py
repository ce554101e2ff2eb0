"""What a diagnostic state measures: its features and their bins, its loss, its models and its row dependence."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from streamscore._conversion.arrays import Integers
from streamscore._conversion.bins import format_bin_labels, format_edge
from streamscore._conversion.column_names import normalize_name

MAX_FEATURES = 64
MAX_VALUES = 62  # or bins, of one feature; two more codes stand for other and missing values
MAX_CELLS = 1 << 22  # over all the tables of a state
MAX_COMPARED_MODELS = 8
OTHER_LABEL, NULL_LABEL = "(other)", "(null)"
Partition = Literal["rows", "time", "cluster"]


class Feature(NamedTuple):
    """A column whose rows get the codes from 0 to `bin_count` − 1, `other_code` or `null_code`.

    A category lists its texts in `values`, and a discrete feature its ascending numbers. The `values` of a number are
    the edges of right-closed bins. Those of a time are the edges of left-closed bins, in microseconds since 1970.
    """

    name: str
    kind: Literal["category", "discrete", "number", "time"]
    values: tuple[str, ...] | tuple[float, ...]
    is_utc: bool = False
    time_format: str | None = None

    @property
    def has_edges(self) -> bool:
        return self.kind in ("number", "time")

    @property
    def bin_count(self) -> int:
        return len(self.values) + self.has_edges

    @property
    def ordered_count(self) -> int:
        """The number of leading codes that can be joined into ranges."""
        return 0 if self.kind == "category" else self.bin_count

    @property
    def other_code(self) -> int:
        return self.bin_count

    @property
    def null_code(self) -> int:
        return self.bin_count + 1

    @property
    def code_count(self) -> int:
        return self.bin_count + 2

    def format_values(self) -> list[str]:
        if self.kind != "time":
            return [value if isinstance(value, str) else format_edge(value) for value in self.values]
        times = np.array(self.values, np.int64).view("M8[us]")
        return list(map(str, np.datetime_as_string(times, "auto", "UTC" if self.is_utc else "naive")))

    def format_labels(self) -> list[str | None]:
        """Return the label of each code. That of a missing value is None."""
        labels = self.format_values()
        if self.kind == "number":
            labels = format_bin_labels(list(map(float, self.values)))
        elif self.kind == "time":
            bounds = itertools.pairwise(["(-inf", *(f"[{label}" for label in labels), "inf"])
            labels = [f"{low}, {high.removeprefix('[')})" for low, high in bounds]
        return [*labels, OTHER_LABEL, None]

    def format_condition(self, start: int, stop: int) -> str:
        """Return the text of the codes from `start` to `stop`, such as "region=west" or "5<distance<=15"."""
        name, texts = self.name, self.format_values()
        if start >= self.bin_count:
            return f"{name}={OTHER_LABEL if start == self.other_code else NULL_LABEL}"
        if not self.has_edges:
            return f"{name}={texts[start]}" if stop - start == 1 else f"{texts[start]}<={name}<={texts[stop - 1]}"
        low_sign, high_sign = ("<=", "<") if self.kind == "time" else ("<", "<=")
        if stop == self.bin_count:
            return f"{name}{low_sign.replace('<', '>')}{texts[start - 1]}" if start else f"{name}!={NULL_LABEL}"
        return f"{texts[start - 1] + low_sign if start else ''}{name}{high_sign}{texts[stop - 1]}"


@dataclasses.dataclass(frozen=True)
class DiagnosticLayout:
    features: tuple[Feature, ...]
    metric: str  # the name of the metric whose loss ranks the slices
    models: tuple[str, ...]
    has_shared_target: bool
    is_weighted: bool
    partitions: tuple[Partition, ...]  # those into whose blocks dependent rows fall; empty for independent rows
    id_columns: tuple[str, ...]
    time_column: str | None
    omitted_columns: tuple[tuple[str, str], ...] = ()  # each with its reason
    candidate_count: int = 0  # of the columns from which `features` were selected by their association with the loss

    @property
    def model_pairs(self) -> list[tuple[int, int]]:
        is_compared = self.has_shared_target and len(self.models) <= MAX_COMPARED_MODELS
        return list(itertools.combinations(range(len(self.models)), 2)) if is_compared else []

    @property
    def series_count(self) -> int:
        """A series is the loss of one model. After those come the differences, first less second, of `model_pairs`."""
        return len(self.models) + len(self.model_pairs)

    @property
    def field_count(self) -> int:
        """The sums in a cell, for a loss l and a weight w: Σ1, Σwl, Σw²l² and with weights also Σw, Σw², Σw²l."""
        return 6 if self.is_weighted else 3

    @functools.cached_property
    def code_offsets(self) -> Integers:
        """The index of each feature's first code among the codes of all features, followed by their count."""
        return np.cumsum([0, *(feature.code_count for feature in self.features)])

    @functools.cached_property
    def feature_pairs(self) -> list[tuple[int, int]]:
        return list(itertools.combinations(range(len(self.features)), 2))

    @functools.cached_property
    def pair_offsets(self) -> Integers:
        """The index of each pair's first cell among the cells of all `feature_pairs`, followed by their count."""
        counts = [feature.code_count for feature in self.features]
        return np.cumsum([0, *(counts[first] * counts[second] for first, second in self.feature_pairs)])

    def count_cells(self, features: Sequence[Feature]) -> int:
        """Return about how many cells a state would have with `features`, including those of 64 blocks."""
        counts = np.array([64 * max(len(self.partitions), 1), *(feature.code_count for feature in features)])
        return int(counts.sum() ** 2 - counts @ counts) // 2 * self.series_count * self.field_count // 3

    def check_has_model_pairs(self) -> None:
        if not self.model_pairs:
            expected = f"from 2 to {MAX_COMPARED_MODELS} predictions of one true column"
            raise ValueError(f"differences between models need {expected}, not {list(self.models)}")

    def check_same_features(self, other: "DiagnosticLayout", action: str) -> None:
        def list_bins(layout: DiagnosticLayout) -> list[tuple[object, ...]]:
            return [(normalize_name(feature.name), feature.kind, feature.values) for feature in layout.features]

        for own, others in itertools.zip_longest(list_bins(self), list_bins(other)):
            if own != others:
                raise ValueError(
                    f"cannot {action} diagnostics whose features differ, first in {(own or others)[0]!r}; "
                    "diagnose one with like= (--like) set to the other, which reuses its features and bins"
                )

    def check_mergeable(self, other: "DiagnosticLayout") -> None:
        self.check_same_features(other, "merge")
        for name in ("metric", "models", "has_shared_target", "is_weighted", "partitions", "id_columns"):
            if (own := getattr(self, name)) != (others := getattr(other, name)):
                raise ValueError(f"cannot merge diagnostics with {name}={own!r} and {name}={others!r}")
