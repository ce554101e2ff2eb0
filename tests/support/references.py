"""Each metric's high-precision definition, NumPy formula and scikit-learn function, for tests and benchmarks."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import mpmath
import numpy as np
from mpmath import cosh, log, sqrt
from sklearn import metrics as sk

FEATURE_COUNT = 2


class HighPrecisionRows:
    """Weighted rows in 80-digit arithmetic."""

    def __init__(self, y, p, w=None):
        columns = (y, p, np.ones(len(y)) if w is None else w)
        self.rows = [[mpmath.mpf(float(x)) for x in row] for row in zip(*columns, strict=True) if row[2]]
        self.n, self.weight = len(self.rows), self.sum(lambda y, p: 1)
        self.y, self.p = self.mean(lambda y, p: y), self.mean(lambda y, p: p)
        self.mse = self.mean(lambda y, p: (y - p) ** 2)
        self.var_y, self.var_p = self.mean(lambda y, p: (y - self.y) ** 2), self.mean(lambda y, p: (p - self.p) ** 2)
        self.cov = self.mean(lambda y, p: (y - self.y) * (p - self.p))
        self.r = self.cov / sqrt(self.var_y * self.var_p)

    def sum(self, term):
        return mpmath.fsum(w * term(y, p) for y, p, w in self.rows)

    def mean(self, term):
        return self.sum(term) / self.weight

    def max(self, term):
        return max(term(y, p) for y, p, _ in self.rows)

    def compute_kge(self, variability):
        return 1 - sqrt((self.r - 1) ** 2 + (variability - 1) ** 2 + (self.p / self.y - 1) ** 2)


class MetricReference(NamedTuple):
    definition: Callable
    numpy: Callable
    sklearn: Callable | None = None


def compute_deviance(q, y, p):
    if q == 1:
        return 2 * ((y * log(y / p) if y else 0) - y + p)
    if q == 2:
        return 2 * (log(p / y) + y / p - 1)
    q = mpmath.mpf(q)
    return 2 * (
        (max(y, 0) if q else y) ** (2 - q) / ((1 - q) * (2 - q)) - y * p ** (1 - q) / (1 - q) + p ** (2 - q) / (2 - q)
    )


def compute_numpy_deviance(q, y, p):
    if q == 1:
        return 2 * np.mean(y * np.log(y / p) - y + p)
    if q == 2:
        ratio = y / p
        return 2 * np.mean(ratio - np.log(ratio)) - 2
    power = p ** (1 - q)
    return 2 * np.mean(y ** (2 - q) / ((1 - q) * (2 - q)) - power * (y / (1 - q) - p / (2 - q)))


def make_tweedie_reference(q):
    return MetricReference(
        lambda rows: rows.mean(partial(compute_deviance, q)),
        partial(compute_numpy_deviance, q),
        partial(sk.mean_tweedie_deviance, power=q),
    )


def make_d2_tweedie_reference(q):
    return MetricReference(
        lambda rows: 1 - rows.sum(partial(compute_deviance, q)) / rows.sum(lambda y, p: compute_deviance(q, y, rows.y)),
        lambda y, p: 1 - compute_numpy_deviance(q, y, p) / compute_numpy_deviance(q, y, y.mean()),
        partial(sk.d2_tweedie_score, power=q),
    )


def compute_sse(y, p):
    e = y - p
    return e @ e


def compute_relative_squared_error(y, p):
    return compute_sse(y, p) / len(y) / y.var()


def compute_moments(y, p):
    y_mean, p_mean = y.mean(), p.mean()
    y, p = y - y_mean, p - p_mean
    return y_mean, p_mean, y @ y, p @ p, y @ p


def compute_pearson(y, p):
    _, _, yy, pp, yp = compute_moments(y, p)
    return yp / np.sqrt(yy * pp)


def compute_concordance(y, p):
    y_mean, p_mean, yy, pp, yp = compute_moments(y, p)
    return 2 * yp / (yy + pp + len(y) * (y_mean - p_mean) ** 2)


def compute_kge(y, p, year=2009):
    y_mean, p_mean, yy, pp, yp = compute_moments(y, p)
    variability = np.sqrt(pp / yy) * (y_mean / p_mean if year == 2012 else 1)
    return 1 - np.sqrt((yp / np.sqrt(yy * pp) - 1) ** 2 + (variability - 1) ** 2 + (p_mean / y_mean - 1) ** 2)


def compute_huber(y, p):
    absolute_error = np.abs(y - p)
    capped = np.minimum(absolute_error, 0.5)
    return capped @ (absolute_error - capped / 2) / len(y)


def compute_msle(y, p):
    return compute_sse(np.log1p(y), np.log1p(p)) / len(y)


def compute_exact_msle(rows):
    return rows.mean(lambda y, p: (log(1 + y) - log(1 + p)) ** 2)


R2 = MetricReference(
    lambda rows: 1 - rows.mse / rows.var_y, lambda y, p: 1 - compute_relative_squared_error(y, p), sk.r2_score
)
RRSE = MetricReference(
    lambda rows: sqrt(rows.mse / rows.var_y), lambda y, p: np.sqrt(compute_relative_squared_error(y, p))
)

REFERENCES = {
    "mse": MetricReference(lambda rows: rows.mse, lambda y, p: compute_sse(y, p) / len(y), sk.mean_squared_error),
    "rmse": MetricReference(
        lambda rows: sqrt(rows.mse), lambda y, p: np.sqrt(compute_sse(y, p) / len(y)), sk.root_mean_squared_error
    ),
    "mae": MetricReference(
        lambda rows: rows.mean(lambda y, p: abs(y - p)), lambda y, p: np.abs(y - p).mean(), sk.mean_absolute_error
    ),
    "rse": MetricReference(
        lambda rows: sqrt(rows.mse * rows.weight / (rows.n - FEATURE_COUNT - 1)),
        lambda y, p: np.sqrt(compute_sse(y, p) / (len(y) - FEATURE_COUNT - 1)),
    ),
    "sse": MetricReference(lambda rows: rows.mse * rows.weight, compute_sse),
    "bias": MetricReference(lambda rows: rows.p - rows.y, lambda y, p: (p - y).mean()),
    "mean_true": MetricReference(lambda rows: rows.y, lambda y, p: y.mean()),
    "mean_pred": MetricReference(lambda rows: rows.p, lambda y, p: p.mean()),
    "max_error": MetricReference(
        lambda rows: rows.max(lambda y, p: abs(y - p)), lambda y, p: np.abs(y - p).max(), sk.max_error
    ),
    "huber:0.5": MetricReference(
        lambda rows: rows.mean(lambda y, p: (y - p) ** 2 / 2 if abs(y - p) <= 0.5 else abs(y - p) / 2 - 0.125),
        compute_huber,
    ),
    "pinball:0.75": MetricReference(
        lambda rows: rows.mean(lambda y, p: max(0.75 * (y - p), 0.25 * (p - y))),
        lambda y, p: np.maximum(0.75 * (e := y - p), -0.25 * e).mean(),
        partial(sk.mean_pinball_loss, alpha=0.75),
    ),
    "r2": R2,
    "nse": R2,
    "r2_uncentered": MetricReference(
        lambda rows: 1 - rows.mse / rows.mean(lambda y, p: y * y), lambda y, p: 1 - compute_sse(y, p) / (y @ y)
    ),
    "adj_r2": MetricReference(
        lambda rows: 1 - rows.mse / rows.var_y * (rows.n - 1) / (rows.n - FEATURE_COUNT - 1),
        lambda y, p: 1 - compute_relative_squared_error(y, p) * (len(y) - 1) / (len(y) - FEATURE_COUNT - 1),
    ),
    "explained_variance": MetricReference(
        lambda rows: 1 - (rows.mse - (rows.y - rows.p) ** 2) / rows.var_y,
        lambda y, p: 1 - (y - p).var() / y.var(),
        sk.explained_variance_score,
    ),
    "relative_squared_error": MetricReference(lambda rows: rows.mse / rows.var_y, compute_relative_squared_error),
    "rrse": RRSE,
    "nrmse": MetricReference(
        lambda rows: sqrt(rows.mse) / abs(rows.y), lambda y, p: np.sqrt(compute_sse(y, p) / len(y)) / abs(y.mean())
    ),
    "nrmse:range": MetricReference(
        lambda rows: sqrt(rows.mse) / (rows.max(lambda y, p: y) + rows.max(lambda y, p: -y)),
        lambda y, p: np.sqrt(compute_sse(y, p) / len(y)) / np.ptp(y),
    ),
    "nrmse:std": RRSE,
    "pearson": MetricReference(lambda rows: rows.r, compute_pearson),
    "concordance": MetricReference(
        lambda rows: 2 * rows.cov / (rows.var_y + rows.var_p + (rows.y - rows.p) ** 2), compute_concordance
    ),
    "kge": MetricReference(lambda rows: rows.compute_kge(sqrt(rows.var_p / rows.var_y)), compute_kge),
    "kge2012": MetricReference(
        lambda rows: rows.compute_kge(sqrt(rows.var_p / rows.var_y) * rows.y / rows.p), partial(compute_kge, year=2012)
    ),
    "mape": MetricReference(
        lambda rows: rows.mean(lambda y, p: abs((y - p) / y)),
        lambda y, p: np.abs((y - p) / y).mean(),
        sk.mean_absolute_percentage_error,
    ),
    "smape": MetricReference(
        lambda rows: rows.mean(lambda y, p: 2 * abs(y - p) / (abs(y) + abs(p))),
        lambda y, p: 2 * (np.abs(y - p) / (np.abs(y) + np.abs(p))).mean(),
    ),
    "wmape": MetricReference(
        lambda rows: rows.sum(lambda y, p: abs(y - p)) / rows.sum(lambda y, p: abs(y)),
        lambda y, p: np.abs(y - p).sum() / np.abs(y).sum(),
    ),
    "within:0.25": MetricReference(
        lambda rows: rows.mean(lambda y, p: int(abs(y - p) <= abs(y) / 4)),
        lambda y, p: np.count_nonzero(np.abs(y - p) <= 0.25 * np.abs(y)) / len(y),
    ),
    "msle": MetricReference(compute_exact_msle, compute_msle, sk.mean_squared_log_error),
    "rmsle": MetricReference(
        lambda rows: sqrt(compute_exact_msle(rows)),
        lambda y, p: np.sqrt(compute_msle(y, p)),
        sk.root_mean_squared_log_error,
    ),
    "log_cosh": MetricReference(
        lambda rows: rows.mean(lambda y, p: log(cosh(y - p))), lambda y, p: np.log(np.cosh(y - p)).mean()
    ),
    "poisson": make_tweedie_reference(1)._replace(sklearn=sk.mean_poisson_deviance),
    "gamma": make_tweedie_reference(2)._replace(sklearn=sk.mean_gamma_deviance),
    **{f"tweedie:{q}": make_tweedie_reference(q) for q in (-1.5, 0, 1.3, 3.2)},
    **{f"d2_tweedie:{q}": make_d2_tweedie_reference(q) for q in (0, 1, 1.3, 2)},
}


def compute_reference_metrics(names, y, p, w=None):
    with mpmath.workdps(80):
        rows = HighPrecisionRows(y, p, w)
        return {name: float(REFERENCES[name].definition(rows)) for name in names}


def make_positive_data(seed, row_count):
    """Return well-conditioned (y, p, w) within every metric's domain."""
    rng = np.random.default_rng(seed)
    y = rng.gamma(3, size=row_count) + 0.01
    return y, y * rng.lognormal(0.05, 0.3, row_count), rng.random(row_count) + 0.05
