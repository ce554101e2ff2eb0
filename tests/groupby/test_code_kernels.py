"""The kernels that replace slower NumPy expressions, beside those expressions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamscore._groupby.group_codes import GroupCodes, encode_quotients
from streamscore._groupby.selection import find_true_rows


@given(st.lists(st.booleans(), max_size=70), st.integers(1, 3))
def test_find_true_rows_matches_flatnonzero(values, step):
    mask = np.array(values, bool)[::step]
    assert find_true_rows(mask).tolist() == np.flatnonzero(mask).tolist()


@given(
    st.sampled_from([1, 7, 3600 * 10**6, 86_400 * 10**9, 2**46 + 1, 10**15 + 1]),
    st.integers(-(2**63), 2**63 - 1) | st.sampled_from([0, -(2**63), 2**63 - 1]),
    st.integers(0, 60),
)
def test_quotients_match_integer_division_at_every_boundary(divisor, center, count):
    multiples = [(center // divisor + i) * divisor for i in range(-count // 2, count // 2 + 1)]
    values = [min(max(multiple + step, -(2**63)), 2**63 - 1) for multiple in multiples for step in (-1, 0, 0, 0, 1)]
    codes = encode_quotients(np.array(values), divisor)
    assert codes.gather_rows(codes.encoded_keys[:, 0]).tolist() == [value // divisor for value in values]


@pytest.mark.parametrize("code_dtype", ["i1", "u2", "i4", "i8"])
@pytest.mark.parametrize("table_dtype", ["?", "i4", "i8"])
def test_gather_rows_matches_take(code_dtype, table_dtype):
    rng, min_code = np.random.default_rng(0), {"i1": -90, "u2": 40_000, "i4": -(2**31), "i8": -(2**40) - 5}[code_dtype]
    table, indices = rng.integers(0, 3, 200).astype(table_dtype), rng.integers(0, 200, 2500)
    codes = GroupCodes((indices + min_code).astype(code_dtype), min_code, np.arange(200)[:, None])
    assert codes.gather_rows(table).tolist() == table[indices].tolist()
