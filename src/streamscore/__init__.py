"""Regression metrics that stream: by row, by batch, and merged across any number of workers."""

import importlib

from streamscore._version import __version__ as __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from streamscore._api.accumulator import Accumulator as Accumulator
    from streamscore._api.comparison import Comparison as Comparison
    from streamscore._api.diagnostics import Diagnostics as Diagnostics
    from streamscore._api.estimate import Estimate as Estimate
    from streamscore._api.fading import Fading as Fading
    from streamscore._api.functional import d2_tweedie_score as d2_tweedie_score
    from streamscore._api.functional import explained_variance_score as explained_variance_score
    from streamscore._api.functional import max_error as max_error
    from streamscore._api.functional import mean_absolute_error as mean_absolute_error
    from streamscore._api.functional import mean_absolute_percentage_error as mean_absolute_percentage_error
    from streamscore._api.functional import mean_gamma_deviance as mean_gamma_deviance
    from streamscore._api.functional import mean_pinball_loss as mean_pinball_loss
    from streamscore._api.functional import mean_poisson_deviance as mean_poisson_deviance
    from streamscore._api.functional import mean_squared_error as mean_squared_error
    from streamscore._api.functional import mean_squared_log_error as mean_squared_log_error
    from streamscore._api.functional import mean_tweedie_deviance as mean_tweedie_deviance
    from streamscore._api.functional import median_absolute_error as median_absolute_error
    from streamscore._api.functional import r2_score as r2_score
    from streamscore._api.functional import residual_standard_error as residual_standard_error
    from streamscore._api.functional import root_mean_squared_error as root_mean_squared_error
    from streamscore._api.functional import root_mean_squared_log_error as root_mean_squared_log_error
    from streamscore._api.grouped import Grouped as Grouped
    from streamscore._api.monitor import Monitor as Monitor
    from streamscore._api.rolling import Rolling as Rolling
    from streamscore._api.score import diagnose_errors as diagnose_errors
    from streamscore._api.score import score as score
    from streamscore._api.score import score_files as score_files
    from streamscore._api.timeline import Timeline as Timeline
    from streamscore._conversion.bins import Bins as Bins
    from streamscore._conversion.errors import BadRow as BadRow
    from streamscore._conversion.forecasts import Forecast as Forecast
    from streamscore._execution.history import History as History
    from streamscore._io.splits import BadFile as BadFile
    from streamscore._metrics.custom import custom as custom
    from streamscore._monitoring.alerts import Alert as Alert
    from streamscore._results.table import Table as Table
    from streamscore.state import from_dict as from_dict
    from streamscore.state import load as load


# Import each name on first access, so unused modules add no startup time.
_LAZY_IMPORTS = {
    "Accumulator": "_api.accumulator",
    "Alert": "_monitoring.alerts",
    "BadFile": "_io.splits",
    "BadRow": "_conversion.errors",
    "Bins": "_conversion.bins",
    "Comparison": "_api.comparison",
    "Diagnostics": "_api.diagnostics",
    "Estimate": "_api.estimate",
    "Fading": "_api.fading",
    "FadingByTime": "_api.fading",  # not public, but pickles name it
    "Forecast": "_conversion.forecasts",
    "Grouped": "_api.grouped",
    "History": "_execution.history",
    "Monitor": "_api.monitor",
    "Rolling": "_api.rolling",
    "Table": "_results.table",
    "Timeline": "_api.timeline",
    "custom": "_metrics.custom",
    "d2_tweedie_score": "_api.functional",
    "diagnose_errors": "_api.score",
    "explained_variance_score": "_api.functional",
    "from_dict": "state",
    "load": "state",
    "max_error": "_api.functional",
    "mean_absolute_error": "_api.functional",
    "mean_absolute_percentage_error": "_api.functional",
    "mean_gamma_deviance": "_api.functional",
    "mean_pinball_loss": "_api.functional",
    "mean_poisson_deviance": "_api.functional",
    "mean_squared_error": "_api.functional",
    "mean_squared_log_error": "_api.functional",
    "mean_tweedie_deviance": "_api.functional",
    "median_absolute_error": "_api.functional",
    "r2_score": "_api.functional",
    "residual_standard_error": "_api.functional",
    "root_mean_squared_error": "_api.functional",
    "root_mean_squared_log_error": "_api.functional",
    "score": "_api.score",
    "score_files": "_api.score",
}
__all__ = [name for name in _LAZY_IMPORTS if name != "FadingByTime"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("dask", "river", "spark"):
            return importlib.import_module(f"streamscore.{name}")
        if name not in _LAZY_IMPORTS:
            raise AttributeError(f"module 'streamscore' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"streamscore.{_LAZY_IMPORTS[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
