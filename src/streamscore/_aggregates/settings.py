"""Scorer settings that must match for a merge, and their validation."""

import math
import numbers
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple


class Settings(NamedTuple):
    n_features: int | None = None
    intercept: bool = True
    missing: Literal["raise", "skip"] = "raise"
    half_life: float | None = None
    uncertainty: str | None = None  # the row dependence model for intervals, or None for no intervals
    ranked_by: str | None = None  # the metric by which the outputs are compared
    looks: str | None = None  # "many" for sequential tests, "one" for fixed-sample tests
    quantiles: tuple[float, ...] | None = None  # forecast quantile levels, in ascending order

    @classmethod
    def from_options(
        cls,
        n_features: object,
        intercept: object,
        missing: object,
        half_life: object,
        uncertainty: object,
        ranked_by: Any,
        looks: Any,
        quantiles: object,
    ) -> "Settings":
        if n_features is not None:
            n_features = validate_integer(n_features, "n_features", 0)
        if intercept not in (True, False):
            raise ValueError(f"intercept must be True or False, not {intercept!r}")
        if missing not in ("raise", "skip"):
            raise ValueError(f'missing must be "raise" or "skip", not {missing!r}')
        if uncertainty not in (None, "serial", "independent") or (ranked_by is not None and uncertainty is None):
            raise ValueError(f'uncertainty must be "serial" or "independent", not {uncertainty!r}')
        if looks not in (("many", "one") if ranked_by else (None,)):
            raise ValueError(f'looks requires a comparison and must be "many" or "one", not {looks!r}')
        half_life = None if half_life is None else validate_half_life(half_life)
        quantiles = None if quantiles is None else validate_quantile_levels(quantiles)
        return cls(n_features, bool(intercept), missing, half_life, uncertainty, ranked_by, looks, quantiles)

    @property
    def decay_rate(self) -> float:
        return math.log(2) / self.half_life if self.half_life else 0.0

    def get_non_defaults(self) -> dict[str, Any]:
        """Return the settings that differ from their defaults."""
        return {name: value for name, value in self._asdict().items() if value != self._field_defaults[name]}

    def format_non_defaults(self) -> list[str]:
        return [f"{name}={value!r}" for name, value in self.get_non_defaults().items()]


def validate_integer(value: Any, name: str, min_value: int) -> int:
    is_integer = type(value) is int or (isinstance(value, numbers.Integral) and not isinstance(value, bool))
    if not (is_integer and min_value <= int(value) < 2**53):
        raise ValueError(f"{name} must be an integer >= {min_value} and < 2**53, not {value!r}")
    return int(value)


def validate_quantile_levels(levels: object) -> tuple[float, ...]:
    level_list = list(levels) if isinstance(levels, Iterable) else []
    if not level_list or not all(isinstance(level, numbers.Real) and 0 < float(level) < 1 for level in level_list):
        raise ValueError(f"the levels of quantiles must be numbers between 0 and 1, such as 0.9, not {levels!r}")
    distinct_levels = sorted(set(map(round_quantile_level, level_list)))
    if len(distinct_levels) < len(level_list):
        raise ValueError(f"quantiles has a duplicate level: {level_list}")
    return tuple(distinct_levels)


def round_quantile_level(value: float) -> float:
    """Round a quantile level to 14 decimals, so that (1 − 0.8) / 2 equals 0.1.

    A float32 or float16 stands for its shortest decimal representation.
    """
    return round(float(str(value) if getattr(value, "itemsize", 8) < 8 else value), 14)


def validate_half_life(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 1e-3 <= float(value) <= 1e18:
        raise ValueError(f"half_life must be a number of rows from 0.001 to 1e18, not {value!r}")
    return float(value)
