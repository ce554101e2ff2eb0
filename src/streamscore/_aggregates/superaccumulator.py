# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Exact sums of doubles and of their products.

A sum is a long fixed-point number in 27-bit digits (after Neal's small superaccumulator). The digits are
stored in 64 bits, so digit products can accumulate before carries are propagated. After `normalize_sum`,
each digit lies within ±2**26, so the leading digits determine the value.
"""

import cython
from cython import Py_ssize_t, double, longlong, p_longlong, pointer
from cython.cimports.libc.math import ldexp
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.streamscore._aggregates.structs import (
    DIGIT_BITS,
    DIGIT_COUNT,
    UNITS_INDEX,
    ExactFactor,
    Superaccumulator,
)

BASE_POWERS = cython.declare(double[64])  # BASE_POWERS[i] = (2**27) ** (i - 32)
for _power in range(64):
    BASE_POWERS[_power] = ldexp(1, DIGIT_BITS * (_power - 32))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def clear_sum(total: pointer[Superaccumulator]) -> cython.void:
    for i in range(total.low, total.high):
        total.digits[i] = 0
    total.low, total.high = DIGIT_COUNT, 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def decompose_double(x: double, out: pointer[ExactFactor]) -> cython.void:
    """Write the digits of the finite double `x` to `out`."""
    if x == 1 or x == -1 or x == 0:  # common weights; one digit is three times cheaper
        out.exponent, out.count, out.digits[0] = 0, 1, cython.cast(longlong, x)
        return
    bits: cython.ulonglong = 0
    memcpy(cython.address(bits), cython.address(x), 8)
    one: cython.ulonglong = 1
    biased_exponent: cython.uint = (bits >> 52) & 0x7FF
    mantissa: cython.ulonglong = (bits & ((one << 52) - 1)) | (one << 52 if biased_exponent else 0)
    # x = ±mantissa · 2**(bit_position − 1080), and 1080 is 40 digits.
    bit_position: cython.uint = max(biased_exponent, 1) + 5
    shift: cython.uint = bit_position % DIGIT_BITS
    mask: cython.ulonglong = (one << DIGIT_BITS) - 1
    sign: longlong = 1 - 2 * cython.cast(longlong, bits >> 63)
    out.exponent, out.count = cython.cast(Py_ssize_t, bit_position // DIGIT_BITS) - 40, 3
    out.digits[0] = sign * cython.cast(longlong, (mantissa << shift) & mask)
    out.digits[1] = sign * cython.cast(longlong, (mantissa >> (DIGIT_BITS - shift)) & mask)
    out.digits[2] = sign * cython.cast(longlong, mantissa >> (2 * DIGIT_BITS - shift))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def convolve_digits(
    a: p_longlong, a_count: Py_ssize_t, b: p_longlong, b_count: Py_ssize_t, out: p_longlong
) -> cython.void:
    for i in range(a_count):
        digit: longlong = a[i]
        for j in range(b_count):
            out[i + j] += digit * b[j]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def balance_digits(digits: p_longlong, count: Py_ssize_t) -> longlong:
    """Reduce each digit to at most half the base in magnitude. Return the carry out of the last digit."""
    half: longlong = 1 << (DIGIT_BITS - 1)
    carry: longlong = 0
    for i in range(count):
        biased_digit: longlong = (digits[i] + half) + carry
        digits[i], carry = (biased_digit & (2 * half - 1)) - half, biased_digit >> DIGIT_BITS
    return carry


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def multiply_factors(a: pointer[ExactFactor], b: pointer[ExactFactor], out: pointer[ExactFactor]) -> cython.void:
    """Set out = a·b, where `a` and `b` each represent one double."""
    out.exponent = a.exponent + b.exponent
    if a.count == 1:
        out.count = b.count
        for i in range(b.count):
            out.digits[i] = a.digits[0] * b.digits[i]
        return
    memset(out.digits, 0, cython.sizeof(out.digits))
    convolve_digits(b.digits, b.count, a.digits, 3, out.digits)
    out.count, out.digits[5] = 6, balance_digits(out.digits, 5)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def extend_digit_range(total: pointer[Superaccumulator], low: Py_ssize_t, count: Py_ssize_t) -> p_longlong:
    """Extend the active range of `total` to include [low, low + count). Return a pointer to digit `low`."""
    total.low, total.high = min(total.low, low), max(total.high, low + count)
    return total.digits + low


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def add_product(total: pointer[Superaccumulator], a: pointer[ExactFactor], b: pointer[ExactFactor]) -> cython.void:
    """total += a·b, where `a` is one double. A digit grows by under 2**56, so normalize within 64 calls."""
    out: p_longlong = extend_digit_range(total, UNITS_INDEX + a.exponent + b.exponent, a.count + b.count - 1)
    # Constant counts let the compiler unroll the common cases.
    if a.count == 3 and b.count == 1:
        convolve_digits(b.digits, 1, a.digits, 3, out)
    elif a.count == 3 and b.count == 3:
        convolve_digits(b.digits, 3, a.digits, 3, out)
    elif a.count == 3:
        convolve_digits(b.digits, b.count, a.digits, 3, out)
    else:
        convolve_digits(b.digits, b.count, a.digits, 1, out)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def add_multiple(total: pointer[Superaccumulator], x: double, weight: pointer[ExactFactor]) -> cython.void:
    value = cython.declare(ExactFactor)
    decompose_double(x, cython.address(value))
    add_product(total, cython.address(value), weight)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def normalize_sum(total: pointer[Superaccumulator]) -> cython.void:
    low, high = total.low, total.high
    carry: longlong = balance_digits(total.digits + low, high - low)
    while carry:
        total.digits[high] = carry
        carry = balance_digits(total.digits + high, 1)
        high += 1
    while low < high and not total.digits[high - 1]:
        high -= 1
    while low < high and not total.digits[low]:
        low += 1
    total.low, total.high = low, high
    if low >= high:
        clear_sum(total)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def get_leading_value(total: pointer[Superaccumulator]) -> double:
    """Return the value of a normalized sum, in units of its fourth most significant digit."""
    if not total.high:
        return 0
    top_digits: p_longlong = total.digits + total.high - 4
    upper: double = top_digits[3] * (1 << DIGIT_BITS) + top_digits[2]
    return upper * BASE_POWERS[34] + (top_digits[1] * (1 << DIGIT_BITS) + top_digits[0])


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def shift_by_digits(x: double, digit_count: Py_ssize_t) -> double:
    return x * BASE_POWERS[digit_count + 32] if -32 <= digit_count < 32 else ldexp(x, DIGIT_BITS * digit_count)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def round_to_double(total: pointer[Superaccumulator]) -> double:
    return shift_by_digits(get_leading_value(total), total.high - 4 - UNITS_INDEX)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def divide_sums(numerator: pointer[Superaccumulator], denominator: pointer[Superaccumulator]) -> double:
    """Return the quotient of two normalized sums, either of which may exceed the range of a double."""
    quotient: double = get_leading_value(numerator) / get_leading_value(denominator)
    return shift_by_digits(quotient, numerator.high - denominator.high)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def add_exact_product(
    total: pointer[Superaccumulator], a: pointer[Superaccumulator], b: pointer[Superaccumulator], sign: longlong
) -> cython.void:
    """total += sign·a·b, for normalized sums."""
    a_count, b_count = a.high - a.low, b.high - b.low
    if a.high and b.high:
        out: p_longlong = extend_digit_range(total, a.low + b.low - UNITS_INDEX, a_count + b_count - 1)
        for i in range(a_count):
            digit: longlong = sign * a.digits[a.low + i]
            convolve_digits(cython.address(digit), 1, b.digits + b.low, b_count, out + i)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_centered_product(
    products: pointer[Superaccumulator],
    first: pointer[Superaccumulator],
    second: pointer[Superaccumulator],
    weight: pointer[Superaccumulator],
    workspace: pointer[Superaccumulator],
) -> double:
    """Σw·(a − ā)(b − b̄) = (W·Σw·a·b − Σw·a·Σw·b) / W. Nothing is rounded until the terms have cancelled."""
    clear_sum(workspace)
    add_exact_product(workspace, weight, products, 1)
    add_exact_product(workspace, first, second, -1)
    normalize_sum(workspace)
    return divide_sums(workspace, weight)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_quotient_residual(
    numerator: pointer[Superaccumulator],
    denominator: pointer[Superaccumulator],
    quotient: double,
    workspace: pointer[Superaccumulator],
) -> double:
    """Return numerator / denominator − quotient."""
    negated = cython.declare(ExactFactor)
    decompose_double(-quotient, cython.address(negated))
    workspace[0] = numerator[0]
    count: Py_ssize_t = denominator.high - denominator.low
    out: p_longlong = extend_digit_range(workspace, denominator.low + negated.exponent, count + negated.count - 1)
    convolve_digits(negated.digits, negated.count, denominator.digits + denominator.low, count, out)
    normalize_sum(workspace)
    return divide_sums(workspace, denominator)
