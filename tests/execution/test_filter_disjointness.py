"""Disjointness of saved filters, which decides whether two states of one file may merge."""

import contextlib
import datetime as dt
import functools
import itertools
import random
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cli import write_file

import streamscore as ss
from streamscore._conversion import filter_domains
from streamscore._conversion.csv_column import CsvColumn
from streamscore._conversion.filter_domains import are_disjoint
from streamscore._conversion.filter_index import FilterIndex
from streamscore._conversion.keys import normalize_key_text
from streamscore._conversion.predicates import Predicate, format_key_predicate
from streamscore._conversion.text_keys import normalize_text_key
from streamscore._execution.operators import Filter
from streamscore._serialization.filter_migration import migrate_filter

NUMBERS = ["0", "1", "01", "1.0", "0.1", "0.10", "0.10000000000000000001", "1.200", "1200", "1e20", "123456792"]
NUMBERS += ["123456790", "1700000000000000001", "1.7e18", "1775174400", "-1"]
TIMES = ["2026-04-03", "2026-04-02", "2026-04-04", "2026-04", "2026-04-03T00:00", "2026-04-03T09:00"]
TIMES += ["2026-04-03T00:00Z", "2026-04-03T09:00+09:00", "2026-03-29T02:30", "2026-03-29T03:00", "2026/4/3 9:00"]
WORDS = ["", "a", "b", "NA", "true", "TRUE", "inf", "v1", "\u00e9", "e\u0301", "(1)"]
TEXTS = [*NUMBERS, *TIMES, *WORDS, " a", "a,b", "0,1", "1,200"]
ZONES = ["UTC", "Asia/Tokyo", "Europe/Berlin", "Pacific/Pago_Pago"]


def list_columns():
    """Return columns of one value each, of every type, near the operands."""
    columns = [[value] for value in (None, True, float("nan"), float("inf"), b"a", dt.date(2026, 4, 3), *TEXTS)]
    for number in map(Decimal, NUMBERS):
        columns += [[number], [int(number)], [int(number) - 1]]
        columns += [np.array([str(number)]).astype(dtype) for dtype in (np.float32, np.float64)]
    for text, separator in itertools.product(TEXTS, [None, ".", ","]):
        columns.append(CsvColumn([text], normalize_text_key, separator, None, ","))
    times = [dt.datetime(2026, 4, 1, 18) + dt.timedelta(hours=hours) for hours in range(0, 90, 3)]
    times += [dt.datetime(2026, 3, 29, 3, 15), dt.datetime(2026, 3, 29, 1, 15)]
    columns += [[time.replace(tzinfo=zone and ZoneInfo(zone))] for time in times for zone in [None, *ZONES]]
    return [*columns, np.array(["2026-04-03T00:00:00.000000001"], "M8[ns]")]


def list_predicates():
    """Return saved lines with each operator and each kind of operand."""
    values = [*NUMBERS, *TIMES, *WORDS, *(f"'{text}'" for text in TEXTS), "a,b", "1,a", "2026-04-03,1", "a,"]
    values += [f"{time}[{zone}]" for time in TIMES if time[-1] != "Z" and "+" not in time for zone in ZONES[:3]]
    lines = [format_key_predicate("x", key and str(normalize_key_text(key))) for key in [None, *TEXTS]]
    lines += [line.replace("===", "!==") for line in lines]
    for sign, value in itertools.product(["=", "!=", "<", "<=", ">", ">="], values):
        with contextlib.suppress(ValueError):
            lines.append(str(Predicate.parse(f"x{sign}{value}")))
    return lines


COLUMNS, PREDICATES = list_columns(), list_predicates()


@functools.cache
def find_passing_columns(where):
    """Return the indices of the `COLUMNS` whose value passes `where`. An error selects no row."""
    if "\n" in where:
        return frozenset.intersection(*map(find_passing_columns, where.split("\n")))
    row_filter, indices = Filter((Predicate.parse(where),)), set()
    for index, column in enumerate(COLUMNS):
        with contextlib.suppress(ValueError):
            indices.update([index] if row_filter.evaluate_mask({"x": column})[0] else [])
    return frozenset(indices)


FILTERS = st.lists(st.sampled_from(PREDICATES), min_size=1, max_size=2).map("\n".join)


@given(st.lists(FILTERS, min_size=2, max_size=6))
def test_no_value_passes_two_disjoint_filters(filters):
    for first, second in itertools.combinations(filters, 2):
        if are_disjoint(first, second):
            assert not find_passing_columns(first) & find_passing_columns(second), (first, second)


@pytest.mark.parametrize(
    ("first", "second", "is_disjoint"),
    [
        ("x=a,b", "x=c,d", True),
        ("x=a,b", "x=b,c", False),
        ("x=a", "x!=a,b", True),
        ("x=a", "x!='a'", True),
        ("x=a", "X=b", False),
        ("x=1", "x=a", True),
        ("x=1", "x=01", False),
        ("x=1", "x!=1.00", True),
        ("x=1", "x!='1'", False),
        ("x='01'", "x='1'", True),
        ("x=1700000000000000001", "x<=1.7e18", True),
        ("x=", "x>0", True),
        ("x=", "x!=", True),
        ("x<'m'", "x>='m'", True),
        ("x=2026-04-03", "x>2026-04-03", False),
        ("x=2026-04-03", "x>=2026-04-04", True),
        ("x=2026-04-03", "x=2026-04-03T09:00", False),
        ("x=2026-04-03[UTC]", "x!=2026-04-03[UTC]", True),
        ("x<2026-04-03", "x>=2026-04-03T00:00Z", False),
        ("x<2026-04-03", "x>=2026-04-04T00:00Z", True),
        ("x<2026-04-03[Asia/Tokyo]", "x>=2026-04-02T15:00Z", True),
        ("x<2026-04-03[Asia/Tokyo]", "x>=2026-04-03[UTC]", True),
        ("x<2026-04-03T09:00[Asia/Tokyo]", "x>=2026-04-03[UTC]", False),  # the zones do not apply to a naive column
        (format_key_predicate("x", "a"), "x=b", True),
        (format_key_predicate("x", "7"), "x!=7", True),
        (format_key_predicate("x", "2026-04-03"), "x=2026-04-04", True),
    ],
)
def test_disjointness_of_two_filters(first, second, is_disjoint):
    assert are_disjoint(first, second) == are_disjoint(second, first) == is_disjoint


@given(st.text(max_size=3), st.lists(st.sampled_from(TEXTS) | st.text(max_size=3) | st.none(), min_size=2, max_size=2))
def test_predicates_of_different_group_keys_are_disjoint(column, texts):
    first, second = (text and str(normalize_key_text(text)) for text in texts)
    assert are_disjoint(format_key_predicate(column, first), format_key_predicate(column, second)) == (first != second)


def test_states_with_different_zones_are_rejected(tmp_path):
    path = write_file(tmp_path / "t.csv", "ts,y,p\n2026-04-01T23:00Z,1,2\n")
    earlier = ss.score(path, "y", "p", where="ts<2026-04-02", tz="UTC")
    later = ss.score(path, "y", "p", where="ts>=2026-04-02", tz="Asia/Tokyo")
    with pytest.raises(ValueError, match="their filters are not disjoint"):
        earlier + later


@pytest.mark.parametrize(
    ("old", "new", "is_disjoint"),
    [
        ("x=a,b", "x=a", True),
        ("x!=a,b", "x=a", False),
        ("x!=a", "x=a", True),
        ("x!=2026-04-03", "x=2026-04-03", False),
        ("x=2026-04-03", "x=2026-04-04", True),
        ("x!=1", "x=1", False),  # 01 passed
        ("x=1", "x=2", True),
        ("x>=0", "x<0", True),
        ("x>0.1", "x<=0.1", False),  # float32 0.1 passed
        ("x>0.1", "x<0.09", True),
        ("x>=1700000000000000001", "x<1700000000000000001", False),
        ("x<2026-04-03", "x>=2026-04-03", True),
    ],
)
def test_disjointness_of_format_2_filter_and_new_filter(old, new, is_disjoint):
    assert are_disjoint(migrate_filter(old), new) == is_disjoint


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("x=a,b", "x=a,c"),
        ("x=a,b", "x!=a,b"),
        ('x="a=b"', 'x!="a=b"'),
        ("x=\u00e9", "x!=\u00e9"),
        ("x=\u00e9", "x=e"),
        ("x=", "x!="),
        ("x=1", "x!=1.0"),
        ("x<0.1", "x>=0.1"),
        ("x<=2026-04-03", "x>2026-04-03"),
    ],
)
def test_disjoint_format_2_filters_stay_disjoint(first, second):
    assert are_disjoint(migrate_filter(first), migrate_filter(second))
    assert not are_disjoint(migrate_filter(first), migrate_filter(first))


@pytest.mark.parametrize("seed", range(20))
def test_index_agrees_with_pairwise_comparison(seed):
    generator, index, added = random.Random(seed), FilterIndex(), []
    for _ in range(40):
        where = "\n".join(column + generator.choice(PREDICATES)[1:] for column in generator.choices("xy", k=4))
        overlapping = [other for other in added if not are_disjoint(other, where)]
        assert index.find_overlap(where) in (overlapping or [None])
        if not overlapping or generator.random() < 0.1:
            index.add(where)
            added.append(where)


def format_day(index):
    return dt.date(2020, 1, 1) + dt.timedelta(index)


@pytest.mark.parametrize(
    "format_filter",
    [
        "k={}".format,
        "k=v{}".format,
        "region=EU\ny>0\nk={}".format,
        lambda index: format_key_predicate("k", f"{index}.00"),
        lambda index: f"day={format_day(index)}",
        lambda index: f"region!=EU\nts>={format_day(index)}[Europe/Berlin]\nts<{format_day(index + 1)}[Europe/Berlin]",
    ],
)
def test_index_compares_a_bounded_number_of_filters(monkeypatch, format_filter):
    comparisons, index = [], FilterIndex()
    monkeypatch.setattr(filter_domains, "are_disjoint", lambda *pair: comparisons.append(pair) or are_disjoint(*pair))
    for number in random.Random(0).sample(range(300), 300):
        assert index.find_overlap(format_filter(number)) is None
        index.add(format_filter(number))
    assert index.find_overlap(format_filter(7)) == format_filter(7)
    assert len(comparisons) < 300
