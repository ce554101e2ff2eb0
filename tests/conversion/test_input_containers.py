import decimal
import fractions

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support.oracle import P, Y

import streamscore as ss

CONTAINERS = {
    "tuple": tuple,
    "objects": lambda x: np.array(x, object),
    "pandas": lambda x: pd.Series(x, index=range(len(x), 0, -1)),
    "nullable": lambda x: pd.Series(x, dtype="Int64"),
    "arrow-backed": lambda x: pd.Series(x, dtype="double[pyarrow]"),
    "pandas frame": lambda x: pd.DataFrame({"a": x}, dtype="Float64"),
    "polars": pl.Series,
    "polars frame": lambda x: pl.DataFrame({"a": x}),
    "arrow": pa.array,
    "chunked": lambda x: pa.chunked_array([x[:1], [], x[1:]], pa.int64()),
    "arrow decimal": lambda x: pa.array(x, pa.decimal128(12, 2)),
    "masked": lambda x: np.ma.array([v or 0 for v in x], mask=[v is None for v in x]),
}


@pytest.mark.parametrize("factory", CONTAINERS.values(), ids=CONTAINERS)
@pytest.mark.parametrize("repeat_count", [1, 30_000])
def test_container_nulls_are_missing_values(factory, repeat_count):
    y, p = factory([*Y, None] * repeat_count), factory([*P, 7] * repeat_count)
    accumulator = ss.Accumulator(["mse", "r2"], missing="skip")
    accumulator.update_many(y, p)
    assert accumulator.result() == pytest.approx({"mse": 0.25, "r2": 0.8}, abs=1e-15)
    assert accumulator.skipped == repeat_count
    with pytest.raises(ss.BadRow, match=r"y_true is missing .* at row 4"):
        ss.r2_score(y, p)


@pytest.mark.parametrize("dtype", [*"bBhHiIlLqQefdg", ">f8", ">i4"])
def test_numeric_dtypes_are_widened_to_float64(dtype):
    y, p = np.array([3, 0, 120], dtype)[::2], np.array([20, 23], dtype)[::-1]
    accumulator = ss.Accumulator(["mse", "mae"])
    accumulator.update_many(y, p)
    accumulator.update(y[0], p[0])
    accumulator.update(y[1], p[1])
    assert accumulator.result() == {"mse": 5200, "mae": 60}


def test_unsigned_bytes_do_not_wrap():
    assert ss.mean_squared_error(np.array([3, 200], np.uint8), np.array([23, 100], np.uint8)) == 5200


@pytest.mark.parametrize("value", [decimal.Decimal(3), fractions.Fraction(3), np.array(3), pa.scalar(3), [3]])
def test_update_accepts_scalar_types(value):
    accumulator = ss.Accumulator("mse")
    accumulator.update(value, True)
    assert accumulator.get() == 4


@pytest.mark.parametrize("text", [np.array(["1", "2"]), pd.Series(["1", "2"]), pl.Series(["1", "2"]), [b"1", b"2"]])
def test_numeric_strings_are_rejected(text):
    with pytest.raises(ss.BadRow, match="y_true is text"):
        ss.mean_squared_error(text, [1, 2])


def test_result_is_bitwise_independent_of_memory_layout():
    y, p = np.random.default_rng(0).normal(size=(2, 400_000, 3))
    expected = ss.r2_score(y, p, multioutput="raw_values").tolist()
    for convert in (np.asfortranarray, pd.DataFrame, pl.DataFrame):
        assert ss.r2_score(convert(y), convert(p), multioutput="raw_values").tolist() == expected


def test_torch_tensors_are_accepted():
    torch = pytest.importorskip("torch")
    y, p = torch.tensor(Y, dtype=torch.bfloat16), torch.tensor(P, dtype=torch.float32, requires_grad=True)
    accumulator = ss.Accumulator(["mse", "r2"])
    accumulator.update_many(y[:3], p[:3])
    accumulator.update(y[3], p[3])
    assert accumulator.result() == {"mse": 0.25, "r2": 0.8}
