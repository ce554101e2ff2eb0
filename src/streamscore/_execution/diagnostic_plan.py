"""The plan of `diagnose_errors`: that of a score, which also adds each batch to the diagnostic state."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streamscore._conversion.arrays import Integers
from streamscore._conversion.batches import Batch, replace_weights
from streamscore._conversion.containers import to_numpy
from streamscore._conversion.errors import BadRow
from streamscore._conversion.key_columns import convert_column
from streamscore._diagnostics import blocks
from streamscore._diagnostics.batch_summary import EncodedBatch, ModelRows
from streamscore._diagnostics.state import DiagnosticState
from streamscore._execution.column_ops import take_rows
from streamscore._execution.feature_columns import encode_feature
from streamscore._execution.operators import OperatorOutput
from streamscore._execution.query_plan import QueryPlan
from streamscore._execution.score_state import ScoreState
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.cluster_axis import hash_clusters
from streamscore._groupby.row_times import read_row_times
from streamscore._io.source import SourceBatch
from streamscore._serialization.provenance import FileFingerprint
from streamscore._threads import consume_in_order

_CHUNK_ROWS = 1 << 19


@dataclasses.dataclass(frozen=True)
class DiagnosticPlan(QueryPlan):
    """The `diagnostics` of its template are an empty state, which holds the layout."""

    @property
    def empty_state(self) -> DiagnosticState:
        state: DiagnosticState = self.template.diagnostics
        return state

    def add_batch(self, aggregator: GroupedAggregator, rows: SourceBatch, allow_bypass: bool = False) -> None:
        super().add_batch(aggregator, rows)  # also validates the rows
        columns = {name: to_numpy(rows.columns[name], name) for name in self.numeric_columns}
        keys, row_count = list(map(convert_column, rows.keys)), len(columns[self.spec.pred[0]])
        chunk_count = -(-row_count // _CHUNK_ROWS)

        def summarize_chunk(index: int) -> DiagnosticState:
            chunk = slice(row_count * index // chunk_count, row_count * (index + 1) // chunk_count)
            chunk_rows = SourceBatch(
                {name: column[chunk] for name, column in columns.items()},
                [column[chunk] for column in keys],
                lambda row: rows.get_line_offset(chunk.start + row),
            )
            try:
                with np.errstate(all="ignore"):  # rows that are not scored hold any values
                    return self._summarize_rows(chunk_rows)
            except BadRow as error:
                raise self.map_error_to_column(error.replace(row=chunk.start + error.row)) from None

        def merge_chunk(state: DiagnosticState) -> None:
            aggregator.diagnostics = state if aggregator.diagnostics is None else aggregator.diagnostics.merge(state)

        consume_in_order(summarize_chunk, range(chunk_count), merge_chunk)

    def _summarize_rows(self, rows: SourceBatch) -> DiagnosticState:
        layout, keys = self.empty_state.layout, dict(zip(self.key_columns, rows.keys, strict=True))
        batch, row_blocks = self._divide_rows(self.create_batch(rows.columns, rows.keys), keys)
        if self.spec.compare and self.spec.missing == "skip":  # compared models are scored on the same rows
            models = (ModelRows(self.empty_state.slices.plan, batch, index) for index in range(batch.output_count))
            if masks := [model.is_scored for model in models if model.is_scored is not None]:
                weights = np.ones(batch.row_count) if batch.w is None else np.ravel(batch.w)
                batch = replace_weights(batch, np.where(np.all(masks, axis=0) | (weights == 0), weights, np.nan))

        def take_ids(row_indices: Integers) -> list[Any]:
            return [take_rows(keys[name], row_indices) for name in layout.id_columns]

        codes = [encode_feature(feature, keys[feature.name]) for feature in layout.features]
        return EncodedBatch(self.empty_state, batch, codes, row_blocks, take_ids, rows.get_line_offset).summarize()

    def _divide_rows(self, batch: Batch, keys: dict[str, Any]) -> tuple[Batch, list[blocks.RowBlocks]]:
        """Return `batch` without the rows that have no time, and the blocks of each partition of the layout."""
        spec, row_blocks = self.spec, []
        if time_column := spec.bucket_column or spec.order_column:
            times, batch = read_row_times(keys[time_column], batch, spec.time_format, spec.missing == "skip")
            if "time" in self.empty_state.layout.partitions:
                row_blocks.append(blocks.divide_by_time(np.nan_to_num(times, posinf=0, neginf=0)))
        row_blocks += [blocks.divide_by_cluster(hash_clusters(keys[name])) for name in spec.cluster]
        return batch, row_blocks or [blocks.divide_by_position(batch.row_count)]

    def finalize_result(
        self,
        aggregator: GroupedAggregator,
        inputs: Iterable[FileFingerprint] = (),
        operator_outputs: Sequence[OperatorOutput] | None = (),
        is_streaming: bool = False,
    ) -> ScoreState:
        aggregator.diagnostics = aggregator.diagnostics or self.empty_state
        return super().finalize_result(aggregator, inputs, operator_outputs, is_streaming)
