"""The interface through which the planner sees a table or a set of files."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from streamscore._execution.query_plan import QueryPlan
from streamscore._execution.score_state import ScoreState
from streamscore._io.source import Projection, Source, SourceBatch
from streamscore._serialization.atomic import StrPath

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from pyspark.sql import SparkSession

    from streamscore._execution.sampling import RowSample


class QueryInput:
    """The predictions, the labels or the history of a query, before any row is read."""

    table_type: str | None = None  # the type name of a table, or None for files
    reuses_buffers = True  # whether a batch may overwrite the memory of the previous one

    @property
    def file_names(self) -> tuple[str, ...]:
        return ()

    @property
    def is_repeatable(self) -> bool:
        """Whether the rows can be read again, unlike those of a pipe or an iterator."""
        raise NotImplementedError

    def peek_batch(self, projection: Projection, is_live: bool) -> SourceBatch | None:
        """Return the first batch, if any, without consuming it. If `is_live`, do not wait to fill a buffer."""
        raise NotImplementedError

    def has_column(self, name: str, numeric_columns: Sequence[str]) -> bool:
        """Return whether the column `name` exists. The known `numeric_columns` help to locate a header row."""
        raise NotImplementedError

    def list_columns(self, numeric_columns: Sequence[str]) -> list[str]:
        """Return the names of the columns. Of many files, return those that all of the sampled files have."""
        raise NotImplementedError

    def sample_rows(self, plan: QueryPlan) -> "RowSample":
        """Return rows from all over this input or, if it can be read only once, from its start. None is consumed."""
        raise NotImplementedError

    def find_absent_columns(self, names: Sequence[str], plan: QueryPlan) -> list[str]:
        """Return those of `names` that are in no file or frame that `plan` reads. Others are then required in all."""
        return [name for name in names if not self.has_column(name, plan.projection.numeric_columns)]

    def get_fingerprint(self) -> str | None:
        """Return a fingerprint that changes whenever the rows do, or None if there is none."""
        return None

    def check_paths(self, labels: "QueryInput | None", output_paths: Sequence[StrPath | None]) -> None:
        """Raise if `labels` cannot be read beside this input, or if one of `output_paths` would overwrite either."""

    def execute_plan(self, plan: QueryPlan, executor: "Executor | SparkSession | None" = None) -> ScoreState:
        """Score this input as the predictions of `plan`. Only files can be sent to an `executor`."""
        raise NotImplementedError

    def open_sources(self, plan: QueryPlan) -> Iterable[Source]:
        """Return the sources that can have rows for `plan`, in order."""
        raise NotImplementedError
