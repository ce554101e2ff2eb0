"""The signature of the scoring functions: keyword options at run time, and result types for type checkers."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict, TypeVar, Unpack, cast, overload

from streamscore._execution.spec import OPTION_DEFAULTS

if TYPE_CHECKING:
    import datetime as dt
    from concurrent.futures import Executor

    from pyspark.sql import SparkSession

    from streamscore._api.accumulator import Accumulator
    from streamscore._api.comparison import Comparison
    from streamscore._api.estimate import Estimate
    from streamscore._api.grouped import Grouped
    from streamscore._api.scorer import Scorer
    from streamscore._api.timeline import Timeline
    from streamscore._conversion.bins import Keys
    from streamscore._conversion.column_names import Names
    from streamscore._conversion.time_intervals import Duration
    from streamscore._metrics.registry import Metrics
    from streamscore._serialization.atomic import StrPath

Function = TypeVar("Function", bound=Callable[..., object])


class Options(TypedDict, total=False):
    """The options that do not affect the result type. The overloads of `ScoreFunction` declare the others."""

    weight: str | None
    metrics: Metrics
    n_features: int | None
    intercept: bool
    missing: Literal["raise", "skip"]
    like: Scorer | None
    independent: bool
    cluster: Names | None
    looks: Literal["many", "one"] | None
    time: str | None
    tz: str | dt.tzinfo | None
    time_format: str | None
    where: Names | None
    labels: object
    label_names: Names | None
    on: Names | None
    unmatched: Literal["raise", "skip"] | None
    baseline: Names | None
    history: object
    season: int | None
    cutoff: str | None
    scale: Names | Mapping[str, Names] | None
    quantiles: Mapping[float, Names] | None
    delimiter: str | None
    decimal: str | None
    encoding: str | None
    names: Names | None
    totals: Literal["skip", "keep"] | None
    exclude: Names | None
    checkpoint: StrPath | None
    executor: Executor | SparkSession | None
    allow_overlap: bool


class ScoreFunction(Protocol):
    """Scores the named columns of a source. The last overload covers options known only at run time."""

    @overload
    def __call__(self, source: object, /, true: Names, pred: Names = (), **options: Unpack[Options]) -> Accumulator: ...
    @overload
    def __call__(
        self, source: object, /, true: Names, pred: Names = (), *, compare: Literal[True], **options: Unpack[Options]
    ) -> Comparison: ...
    @overload
    def __call__(
        self, source: object, /, true: Names, pred: Names = (), *, intervals: Literal[True], **options: Unpack[Options]
    ) -> Estimate: ...
    @overload
    def __call__(
        self,
        source: object,
        /,
        true: Names,
        pred: Names = (),
        *,
        by: Keys,
        compare: bool = False,
        intervals: bool = False,
        **options: Unpack[Options],
    ) -> Grouped: ...
    @overload
    def __call__(
        self,
        source: object,
        /,
        true: Names,
        pred: Names = (),
        *,
        step: Duration,
        by: Keys | None = None,
        compare: bool = False,
        intervals: bool = False,
        **options: Unpack[Options],
    ) -> Timeline: ...
    @overload
    def __call__(self, *arguments: Any, **options: Any) -> Any: ...


def add_spec_signature(function: Function) -> Function:
    """Replace the `**options` in the signature of `function` by the fields of `ScoreSpec`, for `help` and editors."""
    signature = inspect.signature(function)
    *parameters, _ = signature.parameters.values()
    for name, default in OPTION_DEFAULTS.items():
        if name not in signature.parameters:
            parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default))
    function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return function


def as_score_function(function: Callable[..., object]) -> ScoreFunction:
    return cast(ScoreFunction, add_spec_signature(function))
