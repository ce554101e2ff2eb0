"""The result of `diagnose_errors`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from streamscore._aggregates.settings import validate_integer
from streamscore._api.compiled_base import AggregatorBase
from streamscore._api.scorer import Scorer
from streamscore._conversion.column_names import are_names_equal
from streamscore._diagnostics import row_tables, slice_tables
from streamscore._diagnostics.change_table import build_change_table
from streamscore._diagnostics.state import DiagnosticState
from streamscore._results.table import Table
from streamscore._results.text_formatting import escape_unprintable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Diagnostics(AggregatorBase, Scorer):
    """Where the predictions are wrong. `diagnose_errors` creates one, and it merges, saves and loads like any scorer.

    `table` gives the scores of all the rows, as `score` would with `intervals=True`.
    """

    __slots__ = ("__weakref__",)
    _kind = "diagnostics"

    def __init__(self) -> None:
        raise TypeError("a Diagnostics is created by streamscore.diagnose_errors or streamscore.load")

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the features."""
        return tuple(feature.name for feature in self._diagnostics.layout.features)

    def get_slices(self) -> Table:
        """Return `feature`, `value`, `pred`, `n` and the metrics, for each value or bin of each feature."""
        return slice_tables.build_slice_table(self._diagnostics)

    def find_weak_slices(self, top: int = 10) -> Table:
        """Return up to `top` slices for each model in which its loss is significantly larger, most significant first.

        A slice is a value or a range of one feature or of two. `value` and `rest_value` are the ranking metric inside
        and outside of it. `excess_fraction` is the part of the total loss that would vanish if it were like the rest.
        """
        return slice_tables.build_weak_slice_table(self._diagnostics, validate_integer(top, "top", 1))

    def find_model_differences(self, top: int = 10) -> Table:
        """Return up to `top` slices in which two models differ significantly more than in the other rows."""
        return slice_tables.build_difference_table(self._diagnostics, validate_integer(top, "top", 1))

    def explain_change(self, reference: Diagnostics, top: int = 10) -> Table:
        """Return up to `top` slices for each model that account for the change of its ranking metric since `reference`.

        `mix_effect` is the part of the change that is due to the slice's share of the rows, and `error_effect` the part
        that is due to its own error. `change_fraction` is their sum over the whole change. Both states must have the
        same features and bins, which `like=reference` ensures.
        """
        if not isinstance(reference, Diagnostics):
            raise TypeError(f"the reference must be a Diagnostics, not {type(reference).__name__}")
        return build_change_table(self._diagnostics, reference._diagnostics, validate_integer(top, "top", 1))

    def get_calibration(self, bins: int = 10) -> Table:
        """Return `mean_pred` and `mean_true` in up to `bins` ranges of the prediction, with about equal row counts."""
        return row_tables.build_calibration_table(self._diagnostics, validate_integer(bins, "bins", 1))

    def get_residual_histogram(self) -> Table:
        """Return the count `n` of the rows whose prediction less true value is at least `lower` and below `upper`."""
        return row_tables.build_residual_table(self._diagnostics)

    def get_worst_rows(self, top: int = 20) -> Table:
        """Return each model's `top` rows, at most 1,000, that have the largest weighted squared errors.

        A row is named by its `id`, or else by its `file` and `line`, or by its index `row` in a table.
        """
        return row_tables.build_worst_row_table(self._diagnostics, validate_integer(top, "top", 1))

    def plot(self, ax: Axes | None = None, *, feature: str | None = None) -> Axes:
        """Draw the ranking metric for each value of `feature` on the matplotlib axes `ax`, and return the axes.

        By default, `feature` is the one across which the loss varies most, and `ax` belongs to a new pyplot figure.
        """
        from streamscore._report.feature_plot import plot_feature

        return plot_feature(self._diagnostics, ax, feature)

    def reset(self) -> None:
        """Remove all rows and the provenance. The features, the settings and the metadata are kept."""
        layout = self._diagnostics.layout
        super().reset()
        self._aggregator.diagnostics = DiagnosticState.create_empty(layout, self._plan)

    def __repr__(self) -> str:
        from streamscore._report.findings import Findings

        findings = Findings(self._diagnostics, None, top=1)
        return f"<Diagnostics of {len(self.features)} features. {escape_unprintable(findings.headline[0])}>"

    @property
    def _diagnostics(self) -> DiagnosticState:
        state: DiagnosticState = self._aggregator.diagnostics
        return state

    def _align_axes(self, other: Self) -> None:
        names, other_names = self._state.axis_names, other._state.axis_names
        if not are_names_equal(names, other_names):
            raise ValueError(f"cannot merge groups by {list(names)} with groups by {list(other_names)}")
