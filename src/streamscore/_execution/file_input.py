"""Files as the prediction or label input of a query: column probing and partition pruning."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import pyarrow as pa

from streamscore._conversion.column_names import normalize_name
from streamscore._conversion.key_columns import ConstantColumn
from streamscore._conversion.predicates import Predicate
from streamscore._execution.file_scoring import score_file_sources
from streamscore._execution.operators import Filter
from streamscore._execution.query_input import QueryInput
from streamscore._execution.query_plan import QueryPlan
from streamscore._execution.score_state import ScoreState
from streamscore._execution.spec import ScoreSpec
from streamscore._io import formats, listing
from streamscore._io.column_probe import has_numeric_column
from streamscore._io.csv.options import CsvOptions
from streamscore._io.file import File
from streamscore._io.file_source import FileSource
from streamscore._io.output_paths import check_outputs
from streamscore._io.source import Projection, SourceBatch, Split
from streamscore._io.splits import SAMPLE_BYTES, SPLIT_BYTES, FailedSplit
from streamscore._serialization.atomic import StrPath

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from pyspark.sql import SparkSession

    from streamscore._execution.sampling import RowSample

_MAX_SAMPLED_PIPE_SPLITS = 4


@dataclasses.dataclass
class FileInput(QueryInput):
    files: list[File]
    csv_options: CsvOptions

    @classmethod
    def from_paths(cls, paths: Any, spec: ScoreSpec) -> "FileInput":
        """List the files of `paths`, with the file options of `spec`."""
        csv_options = CsvOptions(spec.delimiter, spec.decimal, spec.encoding, spec.names, spec.totals).validate()
        columns = [*spec.true, *spec.pred, *(names[0] for names in (spec.quantiles or {}).values() if names)]
        has_rows = functools.partial(has_numeric_column, columns=columns, csv_options=csv_options)
        files = listing.find_files(paths, spec.allow_overlap, spec.exclude, has_rows)
        return cls(files, csv_options)

    @property
    def file_names(self) -> tuple[str, ...]:
        return tuple(file.identity for file in self.files)

    @property
    def is_repeatable(self) -> bool:
        return all(file.size is not None for file in self.files)

    def peek_batch(self, projection: Projection, is_live: bool) -> SourceBatch | None:
        splits = formats.iter_splits(
            self.files[0], projection, self.csv_options._replace(totals="keep"), is_live=is_live
        )
        with (
            self.files[0].enable_peeking(),
            contextlib.closing(splits),
            contextlib.suppress(OSError, pa.ArrowException),
        ):
            return next((batch for split in splits for batch in split.iter_batches()), None)
        return None

    def has_column(self, name: str, numeric_columns: Sequence[str]) -> bool:
        """Return whether the first readable file has column `name`.

        If no file is readable, return true, so that scoring reports the read error.
        """
        for file in self.files:
            if (is_present := self._probe_column(file, name, numeric_columns)) is not None:
                return is_present
            with self._peek_first_split(file, numeric_columns, []) as split:
                if split and not (numeric_columns and isinstance(split, FailedSplit)):
                    return False
        return True

    def list_columns(self, numeric_columns: Sequence[str]) -> list[str]:
        from streamscore._execution.sampling import MAX_SAMPLED_SPLITS, select_evenly

        schemas = []
        for file in select_evenly(self.files, MAX_SAMPLED_SPLITS):
            with self._peek_first_split(file, numeric_columns, [], lists_columns=True) as split:
                if names := list(split.list_columns() if split else ()):
                    known_names = set(map(normalize_name, names))
                    schemas.append(
                        names + [name for name in file.partitions if normalize_name(name) not in known_names]
                    )
        name_sets = [set(map(normalize_name, names)) for names in schemas]
        return [name for name in next(iter(schemas), ()) if all(normalize_name(name) in names for names in name_sets)]

    def sample_rows(self, plan: QueryPlan) -> "RowSample":
        from streamscore._execution.sampling import MAX_SAMPLED_SPLITS, sample_splits, select_evenly

        def iter_splits(file: File) -> Iterator[Split]:
            csv_options = self.csv_options._replace(totals="keep") if file.size is None else self.csv_options
            splits = formats.iter_splits(file, plan.projection, csv_options)
            with file.enable_peeking(), contextlib.closing(splits):
                yield from itertools.islice(splits, _MAX_SAMPLED_PIPE_SPLITS if file.size is None else None)

        def list_tasks(file: File, max_splits: int) -> Sequence[Iterable[Split]]:
            splits = list(itertools.takewhile(lambda split: split.is_portable, iter_splits(file))) if file.size else []
            return [[split] for split in select_evenly(splits, max_splits)] or [iter_splits(file)]

        files = self.prune_files(plan)
        selected = select_evenly(files, MAX_SAMPLED_SPLITS)
        tasks = [task for file in selected for task in list_tasks(file, MAX_SAMPLED_SPLITS // len(selected))]
        sample = sample_splits(tasks, plan)
        # A filter or a join may select only rows that lie between the sampled splits.
        return sample if sample.size or not plan.operator else sample_splits(list(map(iter_splits, files)), plan)

    def find_absent_columns(self, names: Sequence[str], plan: QueryPlan) -> list[str]:
        files, numeric_columns = self.prune_files(plan) if names else [], plan.projection.numeric_columns
        absent_names = QueryInput.find_absent_columns(dataclasses.replace(self, files=files), names, plan)
        return [
            name
            for name in absent_names
            if not any(self._probe_column(file, name, numeric_columns) for file in files[1:])
        ]

    def _probe_column(self, file: File, name: str, numeric_columns: Sequence[str]) -> bool | None:
        """Return whether `file` has column `name`, or None if the column cannot be read from it."""
        with self._peek_first_split(file, numeric_columns, [name]) as split:
            if not split or isinstance(split, FailedSplit):
                return None
            return name not in split.get_unsampled_columns()

    def get_fingerprint(self) -> str | None:
        if any(file.size is None or file.change_stamp[0] is None for file in self.files):
            return None
        stamps = [(file.identity, file.partition_key, file.size, file.change_stamp) for file in self.files]
        # Include digests: a small file can be rewritten within the timestamp resolution.
        small_files = [file for file in self.files if not file.filesystem and (file.size or 0) <= SAMPLE_BYTES]
        return ascii((self.csv_options, stamps, [file.compute_digest() for file in small_files]))

    def check_paths(self, labels: QueryInput | None, output_paths: Sequence[StrPath | None]) -> None:
        label_files = labels.files if isinstance(labels, FileInput) else []
        if {file.inode for file in self.files if file.size is None} & {file.inode for file in label_files}:
            raise ValueError("the predictions and the labels cannot be read from the same pipe")
        check_outputs(self.files + label_files, *output_paths)

    def execute_plan(
        self,
        plan: QueryPlan,
        executor: "Executor | SparkSession | None" = None,
        report_progress: Callable[[int], None] = lambda byte_count: None,
    ) -> ScoreState:
        """Score the files, calling `report_progress` with the cumulative number of bytes read."""
        if executor is not None and hasattr(executor, "createDataFrame"):
            from streamscore._execution.backends.spark_executor import SparkExecutor

            executor = SparkExecutor(cast("SparkSession", executor))
        return score_file_sources(self.files, self.open_sources(plan), plan, executor, report_progress)

    def open_sources(self, plan: QueryPlan) -> Iterator[FileSource]:
        # Header detection dominates the cost of a small file, so each runs as a single parallel task.
        for file in self.prune_files(plan):
            is_small = file.size is not None and file.size <= SPLIT_BYTES
            yield FileSource(file, self.csv_options, prefers_single_task=is_small and len(self.files) > 1)

    def prune_files(self, plan: QueryPlan) -> list[File]:
        """Return the files whose partition values can satisfy the query's filter."""
        partition_filter = plan.operator.pruning_filter if plan.operator else Filter()
        is_consistent: dict[str, bool] = {}

        @functools.cache
        def is_rejected(column: str, value: str | None) -> bool:
            with contextlib.suppress(ValueError):  # the reader reports this error with its location
                mask = partition_filter.restrict_to_columns([column]).evaluate_mask({column: ConstantColumn(value, 1)})
                return mask is not None and not mask[0]
            return False

        def is_pruned(file: File, column: str) -> bool:
            name = normalize_name(column)
            values = [value for key, value in file.partitions.items() if normalize_name(key) == name]
            if file.size is None or len(values) != 1 or not is_rejected(column, values[0]):
                return False
            if column not in is_consistent:
                condition = Predicate.from_key(column, values[0])
                is_consistent[column] = self._is_partition_consistent(file, plan.projection.numeric_columns, condition)
            return is_consistent[column]

        return [file for file in self.files if not any(is_pruned(file, column) for column in partition_filter.columns)]

    def _is_partition_consistent(self, file: File, numeric_columns: Sequence[str], condition: Predicate) -> bool:
        """Return whether the first batch of `file` satisfies `condition`.

        A column in the file overrides a partition of the same name, so pruning is valid only if they agree.
        """
        suppress_read_errors = contextlib.suppress(ValueError, OSError, pa.ArrowException)
        with suppress_read_errors, self._peek_first_split(file, numeric_columns, [condition.column]) as split:
            for rows in split.iter_batches() if split else ():
                mask = Filter((condition,)).evaluate_mask({condition.column: rows.keys[0]})
                return mask is None or bool(mask.all())
        return True

    @contextlib.contextmanager
    def _peek_first_split(
        self, file: File, numeric_columns: Sequence[str], keys: Sequence[str], lists_columns: bool = False
    ) -> Iterator[Split | None]:
        numeric_columns = tuple(dict.fromkeys(numeric_columns))
        projection = Projection(numeric_columns, tuple(keys), skips_missing=True, lists_columns=lists_columns)
        splits = formats.iter_splits(file, projection, self.csv_options._replace(totals="keep"), is_live=True)
        with file.enable_peeking(), contextlib.closing(splits):
            yield next(splits, None)
