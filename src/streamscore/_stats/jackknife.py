# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, untyped-decorator, valid-type"
"""Delete-a-block jackknife variance of any smooth metric, from the influences of one partition's blocks.

Hash buckets are independent, so their variance is the sum of the squared influences. Contiguous blocks are serially
dependent, so their variance is the mean square of the influences' low-frequency cosine coefficients (Lazarus, Lewis,
Stock and Watson, 2018).
"""

from typing import NamedTuple

import cython
import numpy as np
from cython import Py_ssize_t, bint, double, p_double
from cython.cimports.libc.math import M_PI, NAN, cbrt, cos, floor, sqrt
from cython.cimports.libc.string import memcpy
from cython.cimports.streamscore._aggregates.plan import get_double_pointer
from cython.cimports.streamscore._aggregates.structs import MAX_JACKKNIFE_BLOCKS

from streamscore._conversion.arrays import Floats
from streamscore._stats.influences import Influences

MIN_COSINES, MAX_COSINES = cython.declare(double, 4), cython.declare(double, 16)


class Variances(NamedTuple):
    """Arrays of shape (groups, columns), with a column per output followed by any per pairwise difference."""

    variance: Floats
    degrees_of_freedom: Floats  # NaN, like `variance`, if there are too few blocks
    skewness: Floats  # of the estimate of an output
    sample_size: Floats  # the number of rows, distinct times or independent blocks; 0 without blocks


# The blocks of one group and output.
BlockSeries = cython.struct(
    influences=p_double, weight_fractions=p_double, row_counts=p_double, count=Py_ssize_t, has_exact_times=bint
)
TermSummary = cython.struct(count=Py_ssize_t, degrees_of_freedom=double, skewness=double, sample_size=double)


def compute_variances(influences: Influences, is_serial: bint, min_blocks: double, with_pairs: bint) -> Variances:
    """Return the variances of the groups whose effective block count is at least `min_blocks`.

    If `is_serial` is true, a group may have at most `MAX_JACKKNIFE_BLOCKS` blocks.
    """
    offsets: cython.longlong[::1] = influences.offsets
    has_exact_times: cython.uchar[::1] = influences.has_exact_times.view(np.uint8)
    output_count: Py_ssize_t = len(influences.values)
    block_count: Py_ssize_t = influences.values.shape[1]
    column_count: Py_ssize_t = output_count * (output_count + 1) // 2 if with_pairs else output_count
    result = np.zeros((4, len(has_exact_times), column_count))
    fields: double[:, :, ::1] = result
    term_stride: Py_ssize_t = 0
    for i in range(has_exact_times.shape[0]):
        term_stride = max(term_stride, offsets[i + 1] - offsets[i])
    workspace = np.zeros((output_count, term_stride))
    terms, values = get_double_pointer(workspace), get_double_pointer(influences.values)
    fractions, row_counts = get_double_pointer(influences.weight_fractions), get_double_pointer(influences.row_counts)
    summary = cython.declare(TermSummary)
    with cython.nogil:
        for i in range(has_exact_times.shape[0]):
            for output in range(output_count):
                start: Py_ssize_t = output * block_count + offsets[i]
                count: Py_ssize_t = offsets[i + 1] - offsets[i]
                blocks = BlockSeries(values + start, fractions + start, row_counts + start, count, has_exact_times[i])
                summary = compute_variance_terms(blocks, is_serial, min_blocks, terms + output * term_stride)
                fields[0, i, output] = compute_squared_distance(
                    terms + output * term_stride, cython.NULL, summary.count
                )
                fields[1, i, output], fields[2, i, output] = summary.degrees_of_freedom, summary.skewness
                fields[3, i, output] = summary.sample_size
            column: Py_ssize_t = output_count
            for first in range(output_count if with_pairs else 0):  # compared outputs have the same rows and weights
                for second in range(first + 1, output_count):
                    first_terms, second_terms = terms + first * term_stride, terms + second * term_stride
                    fields[0, i, column] = compute_squared_distance(first_terms, second_terms, summary.count)
                    fields[1, i, column], fields[3, i, column] = summary.degrees_of_freedom, summary.sample_size
                    column += 1
    return Variances(*result)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_squared_distance(a: p_double, b: p_double, count: Py_ssize_t) -> double:
    total: double = 0 if count else NAN
    for j in range(count):
        difference: double = a[j] - b[j] if b else a[j]
        total += difference * difference
    return total


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_variance_terms(blocks: BlockSeries, is_serial: bint, min_blocks: double, terms: p_double) -> TermSummary:
    """Fill the start of `terms`, which has room for one per block, with values whose squares sum to the variance."""
    concentration: double = 0
    row_count: double = 0
    for j in range(blocks.count):
        concentration += blocks.weight_fractions[j] * blocks.weight_fractions[j]
        row_count += blocks.row_counts[j]
    effective_block_count: double = 1.000001 / concentration  # Kish's effective sample size
    if not (blocks.count and effective_block_count >= min_blocks):
        return TermSummary(0, NAN, 0, row_count if is_serial else blocks.count)
    for j in range(blocks.count):
        terms[j] = blocks.influences[j] * (1 - blocks.weight_fractions[j] if is_serial else sqrt(1 - concentration))
    subtract_mean_influence(terms, blocks.weight_fractions, blocks.count)
    skewness: double = compute_skewness(terms, blocks.count)
    if not is_serial:
        return TermSummary(blocks.count, 1 / concentration - 1, skewness, 1 / concentration)

    sample_size: double = blocks.count if blocks.has_exact_times else row_count
    max_cosines: double = max(effective_block_count / 2, min(effective_block_count - 1, MIN_COSINES))
    cosine_count: double = min(max(0.3 * cbrt(sample_size * sample_size), MIN_COSINES), MAX_COSINES, max_cosines)
    summary = TermSummary(cython.cast(Py_ssize_t, cosine_count), floor(cosine_count), skewness, sample_size)
    influences = cython.declare(double[MAX_JACKKNIFE_BLOCKS])
    memcpy(influences, terms, blocks.count * cython.sizeof(double))
    compute_cosine_coefficients(
        influences, blocks.weight_fractions, blocks.row_counts, row_count, blocks.count, summary.count, terms
    )
    return summary


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_skewness(influences: p_double, count: Py_ssize_t) -> double:
    """Return Σm³ / (Σm²)^1.5 for the centered `influences` m, or 0 if that is undefined."""
    norm: double = sqrt(compute_squared_distance(influences, cython.NULL, count))
    skewness: double = 0
    for j in range(count if norm > 0 else 0):
        share: double = influences[j] / norm
        skewness += share * share * share
    return skewness


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def subtract_mean_influence(influences: p_double, weight_fractions: p_double, block_count: Py_ssize_t) -> cython.void:
    """Center `influences`: a sum such as `sse` decreases when any block is omitted, which is not variance."""
    total: double = 0
    for j in range(block_count):
        total += influences[j]
    for j in range(block_count):
        influences[j] -= weight_fractions[j] * total


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_cosine_coefficients(
    influences: p_double,
    weight_fractions: p_double,
    row_counts: p_double,
    row_count: double,
    block_count: Py_ssize_t,
    cosine_count: Py_ssize_t,
    out: p_double,
) -> cython.void:
    """Write the cosine coefficients to `out`, sampled at block midpoints and unbiased for independent rows."""
    fundamental = cython.declare(double[MAX_JACKKNIFE_BLOCKS])
    previous = cython.declare(double[MAX_JACKKNIFE_BLOCKS])
    current = cython.declare(double[MAX_JACKKNIFE_BLOCKS])
    block_start, step_cosine = cython.declare(double, 0), cos(M_PI * row_counts[0] / row_count)
    for j in range(block_count):
        if j >= 2 and row_counts[j] == row_counts[j - 1] == row_counts[j - 2] == row_counts[0]:  # evenly spaced
            fundamental[j] = 2 * step_cosine * fundamental[j - 1] - fundamental[j - 2]
        else:
            fundamental[j] = cos(M_PI * (block_start + row_counts[j] / 2) / row_count)
        previous[j], block_start = 1, block_start + row_counts[j]
    memcpy(current, fundamental, block_count * cython.sizeof(double))
    for k in range(cosine_count):
        coefficient: double = 0
        mean: double = 0
        mean_square: double = 0
        for j in range(block_count):
            coefficient += influences[j] * current[j]
            mean += weight_fractions[j] * current[j]
            mean_square += weight_fractions[j] * current[j] * current[j]
            previous[j], current[j] = current[j], 2 * fundamental[j] * current[j] - previous[j]
        out[k] = coefficient / sqrt((mean_square - mean * mean) * cosine_count)
