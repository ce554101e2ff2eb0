"""`Bins`, which groups the rows by ranges of a numeric column, and the choice and the text of bin edges."""

import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from streamscore._conversion.arrays import Floats
from streamscore._conversion.column_names import to_name_tuple

DEFAULT_BIN_COUNT, MAX_BIN_COUNT = 10, 10_000
Edges = tuple[float, ...]


class Bins:
    """A key that groups the rows by ranges of the numeric column `column`. Pass it in `by` or in `features`.

    >>> import streamscore as ss
    >>> rows = {"y": [1, 2, 3, 4], "p": [1, 2, 4, 6], "km": [0, 2, 5, 9]}
    >>> ss.score(rows, "y", "p", by=ss.Bins("km", edges=[0, 5]), metrics="mae").table()
    km         pred  n  mae
    (-inf, 0]  p     1    0
    (0, 5]     p     2  0.5
    (5, inf)   p     1    2

    Args:
        column: The name of the column. Its missing values form a group of their own.
        count: The number of bins with about equal row counts, 10 by default. Tied values can make them fewer.
        edges: In place of `count`, the ascending upper bounds of all bins but the last.
    """

    __slots__ = ("column", "count", "edges")
    count: int

    def __init__(self, column: str, count: int | None = None, *, edges: Iterable[float] | None = None) -> None:
        (self.column,) = to_name_tuple([column])
        if edges is not None and count is not None:
            raise ValueError(f"the bins of {column!r} take either count or edges, not both")
        self.edges = None if edges is None else validate_edges(edges, column)
        count = DEFAULT_BIN_COUNT if count is None else count
        if not isinstance(count, numbers.Integral) or not 2 <= count <= MAX_BIN_COUNT:
            hint = "; pass a list as edges=" if isinstance(count, Iterable) else ""
            raise ValueError(f"the bin count of {column!r} must be from 2 to {MAX_BIN_COUNT:,}, not {count!r}{hint}")
        self.count = int(count) if self.edges is None else len(self.edges) + 1

    def __repr__(self) -> str:
        return f"Bins({self.column!r}, {self.count if self.edges is None else f'edges={list(self.edges)}'})"


Keys = str | Bins | Iterable[str | Bins]


def split_keys(keys: Keys) -> tuple[tuple[str, ...], tuple[Bins, ...]]:
    """Return the column name of each of `keys`, and those that are `Bins`."""
    items = [keys] if isinstance(keys, str | Bins) else list(keys)
    names = to_name_tuple([item.column if isinstance(item, Bins) else item for item in items])
    return names, tuple([item for item in items if isinstance(item, Bins)])


def validate_edges(edges: Iterable[float], column: str | None) -> Edges:
    """Return the finite `edges`. The outer bins are unbounded, so infinite edges at the ends are redundant."""
    values = list(itertools.islice(edges, MAX_BIN_COUNT)) if isinstance(edges, Iterable) else [None]
    if len(values) == MAX_BIN_COUNT:
        raise ValueError(f"the bins of {column!r} must have fewer than {MAX_BIN_COUNT:,} edges")
    floats = [float(value) + 0.0 if isinstance(value, numbers.Real) else math.nan for value in values]
    if any(map(math.isnan, floats)) or not all(low < high for low, high in itertools.pairwise(floats)):
        raise ValueError(f"the edges of {column!r} must be numbers in ascending order, not {edges!r:.200}")
    return tuple(filter(math.isfinite, floats))


def list_decimal_units(width: float) -> Iterable[float]:
    """Yield 5 and 1 times each power of ten, descending from above `width`."""
    largest = math.ceil(math.log10(min(width, 1e306))) + 1
    return (float(f"{factor}e{exponent}") for exponent in range(largest, largest - 4, -1) for factor in (5, 1))


def compute_quantile_edges(
    sample: Floats, count: int, tolerance: float, list_units: Callable[[float], Iterable[float]] = list_decimal_units
) -> Edges:
    """Return up to `count` − 1 edges, each of which is the roundest number near its quantile of `sample`.

    `tolerance` is the fraction of a bin's rows by which an edge may move. `list_units` yields the units to round to,
    largest first, for a range of a given width.
    """
    values = np.sort(sample[np.isfinite(sample)])
    last, edges = len(values) - 1, set()
    for index in range(1, count if len(values) else 0):
        ranks = [int(last * (index + shift) / count) for shift in (-tolerance, 0, tolerance)]
        low, target, high = values[[ranks[0], ranks[1], min(ranks[2] + 1, last)]].tolist()
        edges.add(_round_within(low, target, high, list_units) if low < high else low)
    if len(values) and values[-1] in edges:  # the largest value is frequent, so it takes a bin of its own
        edges.remove(values[-1])
        edges.update(values[values < values[-1]][-1:].tolist())
    return tuple(sorted(edge + 0.0 for edge in edges))


def _round_within(low: float, target: float, high: float, list_units: Callable[[float], Iterable[float]]) -> float:
    """Return the multiple of the largest possible unit that is nearest to `target` in [`low`, `high`)."""
    for unit in filter(None, list_units(high - low)):
        multiples = (float(f"{(target // unit + step) * unit:.15g}") for step in (0, 1))
        if candidates := [multiple for multiple in multiples if low <= multiple < high]:
            return min(candidates, key=lambda multiple: abs(multiple - target))
    return target


def format_edge(edge: float) -> str:
    """Return the shortest text that parses to `edge`."""
    return repr(edge).removesuffix(".0")


def format_bin_labels(edges: Sequence[float]) -> list[str]:
    texts = list(map(format_edge, [-math.inf, *edges]))
    return [*(f"({low}, {high}]" for low, high in itertools.pairwise(texts)), f"({texts[-1]}, inf)"]
