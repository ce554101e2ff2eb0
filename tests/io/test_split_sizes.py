"""Results and errors do not depend on split boundaries or on compression."""

import csv
import gzip
import io

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from support.oracle import assert_close, compute_exact_metrics
from support.text_samples import score_in_splits

import streamscore as ss

notes = st.text('a,;"\n\r 1', max_size=12)


@given(st.lists(notes, min_size=1, max_size=30), st.integers(1, 80), st.sampled_from(",;\t"))
def test_quoted_fields_are_parsed_at_any_split_size(tmp_path_factory, notes, split_size, delimiter):
    y, p = np.random.default_rng(split_size).normal(size=(2, len(notes))).tolist()
    content = io.StringIO()
    csv.writer(content, delimiter=delimiter).writerows([("note", "y", "p"), *zip(notes, y, p, strict=True)])
    directory = tmp_path_factory.mktemp("quoting")
    plain_scores = score_in_splits(directory / "a.csv", content.getvalue(), split_size)
    gzip_scores = score_in_splits(directory / "a.gz", gzip.compress(content.getvalue().encode()), split_size)
    assert_close(plain_scores.result(), compute_exact_metrics(y, p))
    assert plain_scores.to_dict()["summaries"] == gzip_scores.to_dict()["summaries"]


def get_result_or_error(path, content, split_size, **options):
    try:
        scores = score_in_splits(path, content, split_size, metrics="mae", **options)
    except ss.BadFile as error:
        return str(error)
    groups = {repr(key): scores[key] for key in scores} if options["by"] else {"all": scores}
    return {key: (group.n, group.skipped, f"{group.get():.9g}") for key, group in groups.items()}


number_fields = st.sampled_from(
    ["1", "2", "3", "6", "900"] * 4 + ["1.200", "1,200", "2.5", "0,5", "1.000,5", "(2)", "", "NA", "x"]
)
key_fields = st.sampled_from(
    [b"a", b"b", b"", b"Total", b"All", b"#1", "é".encode(), b"\xe9", b'"a\nb"', b'"5\\""', b'"c\\"', b'"']
)
csv_lines = st.one_of(
    *[st.builds(lambda key, y, p: key + f";{y};{p}".encode(), key_fields, number_fields, number_fields)] * 2,
    st.builds(lambda key, y: key + f";{y};{y}".encode(), key_fields, number_fields),
    st.sampled_from([b"", b";;", b"# note", b"# a;b;c", b"a;1;1", b"b;2;2", b"a;1;1;"]),
)
json_values = st.sampled_from(["1", "2.5"] * 5 + ["NaN", '"NaN"', "null", "true", '"1"'])
json_keys = st.sampled_from([b'"a"', b"1", b"true", b"null", b'"\xe9"', '"é"'.encode(), b'"\\u00e9"'])
json_lines = st.one_of(
    st.builds(lambda y, p, key: f'{{"y":{y},"p":{p},"g":'.encode() + key + b"}", json_values, json_values, json_keys),
    st.sampled_from([b"", b"null", b'{"p":1}', b'{"y":1,"p":2} ', b'{"y":1,', b'"p":2}', b'{"y":1,"p":2}{}']),
)
file_lines = st.one_of(
    st.lists(csv_lines, max_size=8).map(lambda rows: [b"g;y;p", *rows]),
    st.lists(json_lines, max_size=6).map(lambda rows: [b'{"y":1,"p":2,"g":"a"}', *rows]),
)


@settings(max_examples=settings().max_examples * 3)
@given(
    file_lines,
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.sampled_from([None, "g"]),
    st.sampled_from(["raise", "skip"]),
)
def test_result_is_independent_of_split_size(tmp_path_factory, rows, newline, by, missing):
    path, content = tmp_path_factory.getbasetemp() / "splits", newline.join(rows)
    expected = get_result_or_error(path, content, 1 << 20, by=by, missing=missing)
    for split_size in (3, 7, 16, 41):
        assert get_result_or_error(path, content, split_size, by=by, missing=missing) == expected
    assert get_result_or_error(path, gzip.compress(content), 11, by=by, missing=missing) == expected
