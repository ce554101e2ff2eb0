"""The types used to define a metric."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class Term:
    """A per-row quantity whose weighted sum or maximum is stored in a state."""

    name: str  # part of the saved format; must not change
    address: int = 0  # address of the compiled kernel
    parameter: float | None = None
    is_parameterized: bool = False  # uses its metric's parameter
    is_maximum: bool = False
    has_domain: bool = False  # NaN outside its domain, which makes only the metrics that use it undefined
    propagates_non_finite: bool = False  # non-finite whenever y or p is
    is_square: bool = False  # positive whenever p != y, unless it underflows
    is_sketched: bool = False  # its field is set to quantile `parameter` of the sketch
    input_pair: str = ""  # for forecast metrics, the column pair that replaces y and p
    undefined_reason: str = ""  # for a term that counts invalid rows, the reason reported when it is nonzero
    callback: Callable[..., object] | None = field(default=None, compare=False)  # replaces the compiled kernel

    @property
    def label(self) -> str:
        """The name of the term's field in a state. Metrics whose terms have equal labels share that field."""
        suffix = "" if self.parameter is None else f":{self.parameter!r}"
        return f"{'sketch' if self.is_sketched else 'max' if self.is_maximum else 'sum'}:{self.name}{suffix}"


class Parameter(NamedTuple):
    """The number after the colon in a name such as `huber:1.5`."""

    name: str
    constraint: str
    is_valid: Callable[[float], bool]


class ExternalMetricNames(NamedTuple):
    """The names of the equivalent metric in other libraries."""

    sklearn: str = ""
    river: str = ""
    torchmetrics: str = ""
    permetrics: str = ""
    spark: str = ""


@dataclass(frozen=True, eq=False)
class Metric:
    """A formula over a state, with the terms and moments that it requires."""

    name: str
    title: str
    definition: str
    formula: int  # the address of the compiled function
    terms: tuple[Term, ...] = ()
    moments: tuple[str, ...] = ()  # of "true", "pred" and "error"; "cross" adds the first two's co-moment
    undefined_reason: str = ""  # why the formula can return NaN for a non-empty state
    bigger_is_better: bool | None = False  # None if the optimum is a target value, not an extreme
    target: float | None = 0.0  # that target value, unless `parameter` gives it; None if no value is best
    worst_magnitude: float = math.inf  # magnitude of the worst possible value
    needs_features: bool = False
    parameter: Parameter | None = None
    value: float = 0.0  # the value of `parameter`
    external_names: ExternalMetricNames = field(default_factory=ExternalMetricNames)

    @property
    def is_custom(self) -> bool:
        return any(term.callback and not term.input_pair for term in self.terms)

    @property
    def is_smooth(self) -> bool:
        """Whether the metric is a function of sums alone, which a standard error requires."""
        return not any(term.is_maximum for term in self.terms)

    @property
    def is_proportion(self) -> bool:
        """Whether the metric is the share of rows that meet a condition."""
        return self.name in ("within", "coverage") and not self.is_custom

    @property
    def has_log_scale(self) -> bool:
        """Whether the distance from the optimum is non-negative and skewed, and so is estimated on a log scale."""
        return not (self.is_custom or self.is_proportion or self.bigger_is_better is None)

    @property
    def optimum(self) -> float | None:
        """The value for perfect predictions, or None if that depends on the data."""
        if self.bigger_is_better is None:
            return self.value if self.parameter else self.target
        return float(self.bigger_is_better)

    @functools.cached_property
    def input_pair(self) -> str:
        """The column pair that a forecast metric requires besides y and p, or an empty string."""
        return next((term.input_pair for term in self.terms if term.input_pair), "")

    @property
    def identity(self) -> str:
        """The canonical name, shared by all aliases of the metric."""
        return f"{self.name}:{self.value!r}" if self.parameter else self.name
