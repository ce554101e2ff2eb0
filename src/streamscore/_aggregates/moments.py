# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""The moment state and its merge rule.

A state is an array of doubles with the layout below. The empty state is all zeros.

    count, skipped | weight | sums of terms | mean and m2 of each variable | cross | maxima

m2 is Σw·(x − x̄)², and cross is Σw·(y − ȳ)(p − p̄). Every field but the counts and maxima is a compensated pair:
the nearest double, then its rounding residual.

Shifted sums are an intermediate form with cheap row updates. Their moments are plain sums about a fixed center c:
Σw·(x − c) and Σw·(x − c)², and likewise for cross. They are converted to a state in place.

A row outside a term's domain makes that term's sum NaN. With decay the sum must recover, so its pair holds the sum
of the other rows and then a domain marker: the weight fraction of the out-of-domain rows times DBL_MAX. The marker
exceeds any rounding residual until that fraction decays below DBL_EPSILON.
"""

import cython
from cython import Py_ssize_t, bint, double, p_double, pointer
from cython.cimports.libc.float import DBL_EPSILON, DBL_MAX
from cython.cimports.libc.math import exp, expm1, fabs, floor, isfinite
from cython.cimports.libc.string import memmove
from cython.cimports.streamscore._aggregates.structs import (
    CENTER,
    COUNT,
    M2,
    MAX_TERMS,
    MAX_WIDTH,
    MEAN,
    MOMENT_WIDTH,
    SHIFTED_SQUARE_SUM,
    SHIFTED_SUM,
    SKIPPED,
    SUMS,
    WEIGHT,
    StateLayout,
)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def add_compensated(pair: p_double, value: double, residual: double, out: p_double) -> cython.void:
    """Set out = pair + value + residual. Only the smaller operand is rounded, so error does not accumulate."""
    larger: double = pair[0]
    smaller: double = value
    if fabs(larger) < fabs(smaller):
        larger, smaller = smaller, larger
    smaller += pair[1] + residual
    total: double = larger + smaller
    out[0] = total
    out[1] = smaller - (total - larger)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def subtract_compensated(a: p_double, b: p_double) -> double:
    """Return b − a, for two compensated pairs."""
    return (b[0] - a[0]) + (b[1] - a[1])


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def merge_moments(layout: pointer[StateLayout], a: p_double, b: p_double, out: p_double) -> cython.void:
    """Merge states `a` and `b` into `out`, which may alias either.

    With δ = mean_b − mean_a and f = W_b / (W_a + W_b), the merged mean is mean_a + δ·f. Recentering both states
    on it adds W_a·(δ·f)² + W_b·(δ·(1 − f))² = δ²·W_b·(1 − f) to m2 (Chan, Golub and LeVeque). Taking `a` as the
    state with the larger weight keeps the rounding error small relative to the standard deviation, for any ratio
    of weights.
    """
    if a[WEIGHT] < b[WEIGHT]:
        a, b = b, a
    if not b[COUNT]:  # copy without rounding, so a loaded state stays bit-identical
        skipped_count: double = a[SKIPPED] + b[SKIPPED]
        memmove(out, a, layout.width * cython.sizeof(double))
        out[SKIPPED] = skipped_count
        return
    offset: Py_ssize_t
    for offset in range(layout.maxima, layout.width):
        out[offset] = max(a[offset], b[offset])

    if layout.moment_count:
        weight_fraction: double = b[WEIGHT] / (a[WEIGHT] + b[WEIGHT])
        delta_weight: double = b[WEIGHT] * (1 - weight_fraction)
        offset = layout.moments
        if layout.cross:
            y_delta: double = subtract_compensated(a + offset, b + offset)
            p_delta: double = subtract_compensated(a + offset + MOMENT_WIDTH, b + offset + MOMENT_WIDTH)
            cross: double = b[layout.cross] + delta_weight * y_delta * p_delta
            add_compensated(a + layout.cross, cross, b[layout.cross + 1], out + layout.cross)
        for _ in range(layout.moment_count):
            delta: double = subtract_compensated(a + offset + MEAN, b + offset + MEAN)
            add_compensated(a + offset + MEAN, delta * weight_fraction, 0, out + offset + MEAN)
            add_m2(a + offset + M2, b + offset + M2, delta_weight * delta * delta, out + offset + M2)
            offset += MOMENT_WIDTH

    for offset in range(WEIGHT, layout.moments, 2):
        add_compensated(a + offset, b[offset], b[offset + 1], out + offset)
    out[COUNT] = a[COUNT] + b[COUNT]
    out[SKIPPED] = a[SKIPPED] + b[SKIPPED]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def add_m2(a: p_double, b: p_double, between_m2: double, out: p_double) -> cython.void:
    if a[0] < b[0]:
        a, b = b, a
    add_compensated(a, b[0] + between_m2, b[1], out)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def merge_with_decay(layout: pointer[StateLayout], earlier: p_double, later: p_double, out: p_double) -> cython.void:
    """Merge in stream order. If the layout has decay, first decay `earlier` by the row count of `later`.

    A layout with decay has no maxima.
    """
    if not (layout.decay_rate and later[COUNT]):
        merge_moments(layout, earlier, later, out)
    else:
        merge_after_decay(layout, earlier, later, layout.decay_rate * later[COUNT], out)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def merge_after_decay(
    layout: pointer[StateLayout], earlier: p_double, later: p_double, decay_exponent: double, out: p_double
) -> cython.void:
    """Scale the weights of `earlier` by exp(−decay_exponent), then merge it with `later`."""
    if layout.has_domain_markers and (has_out_of_domain_rows(layout, earlier) or has_out_of_domain_rows(layout, later)):
        merge_with_domain_markers(layout, earlier, later, decay_exponent, out)
    else:
        decay_and_merge(layout, earlier, later, decay_exponent, out)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def decay_and_merge(
    layout: pointer[StateLayout], earlier: p_double, later: p_double, decay_exponent: double, out: p_double
) -> cython.void:
    decayed = cython.declare(double[MAX_WIDTH])
    is_one_row: bint = decay_exponent == layout.decay_rate
    decay_fraction: double = layout.row_decay_fraction if is_one_row else -expm1(-decay_exponent)
    offset: Py_ssize_t
    decayed[COUNT], decayed[SKIPPED] = earlier[COUNT], earlier[SKIPPED]
    for offset in range(WEIGHT, layout.moments, 2):
        apply_decay(earlier + offset, decay_exponent, decay_fraction, decayed + offset)
    for j in range(layout.moment_count):
        offset = layout.moments + j * MOMENT_WIDTH
        decayed[offset + MEAN], decayed[offset + MEAN + 1] = earlier[offset + MEAN], earlier[offset + MEAN + 1]
        apply_decay(earlier + offset + M2, decay_exponent, decay_fraction, decayed + offset + M2)
    if layout.cross:
        apply_decay(earlier + layout.cross, decay_exponent, decay_fraction, decayed + layout.cross)
    merge_moments(layout, decayed, later, out)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def merge_with_domain_markers(
    layout: pointer[StateLayout], earlier: p_double, later: p_double, decay_exponent: double, out: p_double
) -> cython.void:
    """Remove the domain markers from both states, merge them, and restore the markers that remain significant."""
    earlier_copy, later_copy = cython.declare(double[MAX_WIDTH]), cython.declare(double[MAX_WIDTH])
    memmove(earlier_copy, earlier, layout.width * cython.sizeof(double))
    memmove(later_copy, later, layout.width * cython.sizeof(double))
    markers = cython.declare(double[MAX_TERMS])
    decayed_weight: double = exp(-decay_exponent) * earlier[WEIGHT]
    weight: double = decayed_weight + later[WEIGHT]
    for j in range(layout.sum_count):
        markers[j] = 0
        if layout.terms[j].has_domain:
            markers[j] = decayed_weight / weight * pop_domain_marker(earlier_copy + SUMS + 2 * j)
            markers[j] += later[WEIGHT] / weight * pop_domain_marker(later_copy + SUMS + 2 * j)
    decay_and_merge(layout, earlier_copy, later_copy, decay_exponent, out)
    for j in range(layout.sum_count):
        if markers[j] >= DBL_EPSILON * DBL_MAX:
            out[SUMS + 2 * j + 1] = min(markers[j], DBL_MAX)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def has_domain_marker(pair: p_double) -> bint:
    return pair[1] >= DBL_EPSILON * DBL_MAX


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def pop_domain_marker(pair: p_double) -> double:
    """Remove and return the domain marker of `pair`, or 0 if it has none, leaving the in-domain sum."""
    marker: double = 0
    if not isfinite(pair[0]):
        marker, pair[0], pair[1] = DBL_MAX, 0, 0
    elif has_domain_marker(pair):
        marker, pair[1] = pair[1], 0
    return marker


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def has_out_of_domain_rows(layout: pointer[StateLayout], state: p_double) -> bint:
    offset: Py_ssize_t
    for offset in range(SUMS, layout.moments, 2):
        if not isfinite(state[offset]) or has_domain_marker(state + offset):
            return True
    return False


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def merge_checked(layout: pointer[StateLayout], earlier: p_double, later: p_double, out: p_double) -> bint:
    """Merge as `merge_with_decay` does. Return false if a sum overflowed."""
    if layout.decay_rate:
        merge_with_decay(layout, earlier, later, out)
    else:
        merge_moments(layout, earlier, later, out)
    return not has_overflowed(layout, out)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def accumulate_states(
    layout: pointer[StateLayout], running: p_double, states: p_double, count: Py_ssize_t
) -> cython.void:
    """Replace `states` with their inclusive prefix merge, starting from `running`, and update `running`."""
    earlier: p_double = running
    for _ in range(count):
        merge_with_decay(layout, earlier, states, states)
        earlier, states = states, states + layout.width
    memmove(running, earlier, layout.width * cython.sizeof(double))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def apply_decay(pair: p_double, decay_exponent: double, decay_fraction: double, out: p_double) -> cython.void:
    """Scale `pair` by exp(−decay_exponent) = 1 − decay_fraction.

    A small fraction is subtracted, because multiplying by a factor near 1 would add rounding error at every row.
    """
    if decay_fraction < 0.75:
        add_compensated(pair, -decay_fraction * pair[0], -decay_fraction * pair[1], out)
    else:
        out[0], out[1] = pair[0] * exp(-decay_exponent), 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def is_off_center(moments: p_double, weight: double) -> bint:
    """Return whether the center of shifted sums is over one standard deviation from the mean and can be improved."""
    offset: double = moments[SHIFTED_SUM] / weight
    mean: double = moments[CENTER] + offset
    is_distant: bint = 2 * moments[SHIFTED_SUM] * offset > moments[SHIFTED_SQUARE_SUM]
    return is_distant & (mean != moments[CENTER]) & (mean - mean == 0)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def finalize_shifted_sums(layout: pointer[StateLayout], shifted_sums: p_double, count: Py_ssize_t) -> cython.void:
    """Convert shifted sums to states in place.

    m2 = Σw·d² − (Σw·d)² / W, which has little cancellation if the center is near the mean.
    """
    width: Py_ssize_t = layout.width
    for i in range(count if layout.cross else 0):
        state: p_double = shifted_sums + i * width
        moments: p_double = state + layout.moments
        state[layout.cross] -= moments[SHIFTED_SUM] * (moments[MOMENT_WIDTH + SHIFTED_SUM] / state[WEIGHT])
    for j in range(layout.moment_count):
        for i in range(count):
            moments = shifted_sums + i * width + layout.moments + j * MOMENT_WIDTH
            center, offset = moments[CENTER], moments[SHIFTED_SUM] / shifted_sums[i * width + WEIGHT]
            m2: double = moments[SHIFTED_SQUARE_SUM] - moments[SHIFTED_SUM] * offset
            moments[MEAN], moments[MEAN + 1] = center + offset, offset - ((center + offset) - center)
            moments[M2] = 0 if m2 < 0 else m2


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def has_overflowed(layout: pointer[StateLayout], state: p_double) -> bint:
    for i in range(layout.finite_offset_count):  # noqa: SIM110 (a generator would need the GIL)
        if not isfinite(state[layout.finite_offsets[i]]):
            return True
    return False


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def is_valid_state(layout: pointer[StateLayout], state: p_double) -> bint:
    """Return whether the fields of `state` are in range and mutually consistent."""
    is_valid: bint = not has_overflowed(layout, state) and (state[WEIGHT] > 0) == (state[COUNT] > 0)
    offset: Py_ssize_t
    for offset in range(WEIGHT):
        is_valid &= 0 <= state[offset] < 2.0**53 and state[offset] == floor(state[offset])
    for offset in range(WEIGHT, layout.width):
        is_valid &= state[COUNT] > 0 or state[offset] == 0
    for offset in range(WEIGHT, layout.maxima, 2):
        if layout.has_domain_markers and SUMS <= offset < layout.moments and has_domain_marker(state + offset):
            is_valid &= layout.terms[(offset - SUMS) // 2].has_domain and isfinite(state[offset + 1])
            continue
        is_valid &= (
            not isfinite(state[offset])
            or fabs(state[offset + 1]) <= fabs(state[offset])
            or (state[offset] == 0 and isfinite(state[offset + 1]))
        )
    for j in range(layout.moment_count):
        offset = layout.moments + j * MOMENT_WIDTH
        is_valid &= isfinite(state[offset + MEAN]) and state[offset + M2] >= 0
    return is_valid
