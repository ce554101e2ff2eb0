"""Finds totals rows: rows whose numbers are the sum or the mean of other rows. A label alone is never enough."""

import collections
import functools
import itertools
import re
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamscore._conversion.arrays import Floats
from streamscore._io.text_layout import Records

_SUM_WORDS = (
    "(sub|eind)?tota(l[est]?|les|al|ux)|sum|summ?a|(gesamt|zwischen)?summe|somm?[ae]|(ins)?gesamt|(gesamt)?ergebnis"
    "|i alt|yhteensä|razem|celkem|(Ö|ö)sszesen|toplam|(И|и)того|(В|в)сего|合計|合计|总计|總計|합계|(over)?all"
)
_MEAN_WORDS = "average|mean|mittelwert|moyenne|promedio|gemiddelde|(over)?all"
_WORDS = f"({_SUM_WORDS}|{_MEAN_WORDS})"
_LABEL = re.compile(rf"(?=[a-z\x80-\xff])(?<![a-z]){_WORDS}(?![a-z])".encode(), re.IGNORECASE)
_MAX_BLOCKS = 1000  # in a total that is neither a subtotal nor the grand total
_SUMMATION_ERROR = 1e-6  # relative; covers sums in float32
_DISPLAY_ERROR = 1e-3  # relative; spreadsheets export numbers rounded as displayed
MAX_CANDIDATES = 100  # from each end of a file, unless every totals row must be found


class Candidate(NamedTuple):
    line: int
    offset: int  # of the row in the text, in bytes
    label: str  # the words of the row that match `_LABEL`, in lower case
    own: list[list[float]]  # the sum and the count of each column's finite values, in this row alone
    cumulative: list[list[float]]  # the same, from the first row to this one


@np.errstate(all="ignore")
def collect_candidates(records: Records, columns: Sequence[Floats], limit: int | None) -> list[Candidate]:
    """Return the first, largest and last rows and, if one has a label or `limit` is None, `limit` labelled rows."""
    masks = [np.isfinite(column) for column in columns]
    columns = [column if mask.all() else np.where(mask, column, 0) for column, mask in zip(columns, masks, strict=True)]
    has_value = functools.reduce(np.logical_or, masks).tobytes()
    if 1 not in has_value:
        return []
    rows = {has_value.find(1), has_value.rfind(1), *(int(np.abs(column).argmax()) for column in columns[:2])}
    if limit is None or any(_LABEL.search(records.get_row_text(row)) for row in rows):
        rows.update(records.find_rows(f"(?i)(^|[^a-z]){_WORDS}([^a-z]|$)")[:limit])
    candidates, cumulative = [], np.zeros((2, len(columns)))
    for previous, row in itertools.pairwise([-1, *sorted(rows)]):
        block = slice(previous + 1, row + 1)
        cumulative += [column[block].sum() for column in columns], [np.count_nonzero(mask[block]) for mask in masks]
        own = [[float(array[row]) for array in arrays] for arrays in (columns, masks)]
        label = b" ".join(match[0] for match in _LABEL.finditer(records.get_row_text(row))).decode().lower()
        start, _, line = records.spans[row, 0].tolist()
        candidates.append(Candidate(line, records.position + start, label, own, cumulative.tolist()))
    return candidates


@np.errstate(all="ignore")
def find_totals_rows(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the totals rows among the `candidates` of a whole file, in order."""
    labelled = [row for row in candidates if row.label]
    is_last_largest = all(abs(row.own[0][0]) < abs(candidates[-1].own[0][0]) for row in candidates[:-1])
    if not (labelled or is_last_largest):
        return []
    # A label marks totals rows if the numbers fit in most of its rows. Zeros fit too easily to count.
    sample = labelled[:MAX_CANDIDATES] + labelled[MAX_CANDIDATES:][-MAX_CANDIDATES:]
    counts = collections.Counter(row.label for row in sample if any(row.own[0]))
    fit_counts = collections.Counter(row.label for row in _iter_subtotals(sample, counts) if any(row.own[0]))
    totals = list(_iter_subtotals(labelled, {label for label in counts if 2 * fit_counts[label] > counts[label]}))
    for row in [*candidates[:1], *candidates[-1:]]:  # a grand total needs no support from other rows with its label
        others = np.array(candidates[-1].cumulative) - row.own - sum(np.array(total.own) for total in totals)
        if re.search(_SUM_WORDS, row.label):
            is_total = others[1].max() > 1 and _is_aggregate(row._replace(label="sum"), others)
        else:  # exclude chance: 1 + 2 + 3 is 6, and values of mixed sign have small sums
            is_total = row is candidates[-1] and is_last_largest and row.own[0][0] not in range(-9, 10)
            is_total = is_total and others[1].min() > 2 and np.allclose(row.own[0], others[0], _DISPLAY_ERROR, 0)
        totals += [row] if is_total and any(row.own[0]) and row not in totals else []
    return sorted(totals)


def _iter_subtotals(rows: Sequence[Candidate], labels: Container[str]) -> Iterator[Candidate]:
    """Yield the `rows` with one of `labels` that aggregate a block of the rows before them, totals rows excluded."""
    excluded = previous_end = np.zeros(())
    block_starts, key_counts = [excluded], collections.Counter[str]()
    for row in rows:
        end = np.array(row.cumulative) - row.own - excluded
        follows_subtotal = not (end - block_starts[-1])[1].any()  # if so, it may total several blocks
        starts = [previous_end, block_starts[0], *reversed(block_starts[-_MAX_BLOCKS if follows_subtotal else -1 :])]
        can_match = row.label in labels and end[1].max() > key_counts[row.label]  # not if all rows have the label
        if can_match and any(_is_aggregate(row, end - start) for start in starts):
            yield row
            excluded, previous_end = excluded + row.own, end
            block_starts.append(end)
        else:
            previous_end, key_counts[row.label] = end + row.own, key_counts[row.label] + 1


def _is_aggregate(row: Candidate, block: Floats) -> bool:
    """Return whether `row` has the sums or means of `block` up to rounding, or the exact sum of one column."""
    values, sums, counts = np.array([row.own[0], *block])[:, np.array(row.own[1], bool)]
    units = np.array([0.1 ** len(repr(value).partition(".")[2].rstrip("0")) for value in values.tolist()])
    errors, noise, row_count = abs(values - sums), _SUMMATION_ERROR * abs(values), counts.max(initial=0)
    # Rows rounded to `units`, the last decimal place, add an error under √row_count units. At most 10% is accepted.
    rounding = np.minimum(units * (row_count**0.5 - 0.01), np.fmax(abs(values) / 10, units / 2))
    is_sum = (row_count > 0 and all(errors < rounding + noise)) or (row_count > 1 and any(errors < noise))
    is_mean = row_count > 1 and all(abs(values - sums / counts) <= units / 2 + noise)
    return bool((is_sum and re.search(_SUM_WORDS, row.label)) or (is_mean and re.search(_MEAN_WORDS, row.label)))
