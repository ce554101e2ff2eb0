"""Duplicate and modified files are rejected within a run and between states; distinct inputs are accepted."""

import gzip
import hashlib
import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support.cli import COLUMN_OPTIONS, get_cli_error, get_cli_records, start_cli_process, write_file
from support.file_samples import BASE_CSV, make_prediction_frame
from support.paths import SAVED_STATES_DIRECTORY

import streamscore as ss
from streamscore._serialization.fingerprints import FileFingerprint
from streamscore._serialization.provenance import Provenance

FORMATS = ["csv", "ndjson", "parquet", "ipc", "gzip", "zstd", "bz2", "lz4"]
ROW_COUNTS = [3, 1000, 8000]  # below and above the hashed rows, and above the size of a small file


def encode_frame(frame, file_format):
    buffer = io.BytesIO()
    if hasattr(frame, f"write_{file_format}"):
        getattr(frame, f"write_{file_format}")(buffer)
        return buffer.getvalue()
    with pa.CompressedOutputStream(stream := pa.BufferOutputStream(), file_format) as file:
        file.write(frame.write_csv().encode())
    return stream.getvalue().to_pybytes()


def score_content(path, content):
    return ss.score_files(write_file(path, content), "y", "p")


def assert_merge_rejected(first, second):
    with pytest.raises(ValueError, match=r"counted twice.*--allow-overlap") as exception_info:
        first + second
    assert first.copy().merge(second, allow_overlap=True).n == first.n + second.n
    return str(exception_info.value)


@pytest.mark.parametrize("row_count", ROW_COUNTS)
@pytest.mark.parametrize("file_format", FORMATS)
def test_duplicate_file_is_rejected(tmp_path, file_format, row_count):
    original_format = file_format if file_format in FORMATS[:4] else "csv"
    first = score_content(tmp_path / "first", encode_frame(make_prediction_frame(row_count), original_format))
    second = score_content(tmp_path / "second", encode_frame(make_prediction_frame(row_count), file_format))
    for message in (
        assert_merge_rejected(first, second),
        assert_merge_rejected(second, first),
        get_cli_error("score", tmp_path, *COLUMN_OPTIONS),
    ):
        assert str(tmp_path / "first") in message
        assert str(tmp_path / "second") in message
    assert get_cli_records("score", tmp_path, *COLUMN_OPTIONS, "--allow-overlap")[0]["n"] == 2 * row_count


@pytest.mark.parametrize("row_count", ROW_COUNTS)
@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("row_slice", [slice(1, None), slice(-1), slice(1, -1)])
def test_modified_file_is_rejected(tmp_path, file_format, row_count, row_slice):
    before = score_content(tmp_path / "a", encode_frame(make_prediction_frame(row_count + 2)[row_slice], file_format))
    assert "both cover" in assert_merge_rejected(
        before, score_content(tmp_path / "a", encode_frame(make_prediction_frame(row_count + 2), file_format))
    )


def test_rows_starting_with_hash_are_fingerprinted(tmp_path):
    assert_merge_rejected(*(score_content(tmp_path / name, "id,y,p\n#1,1,2\n") for name in "ab"))


def test_gzip_header_does_not_affect_fingerprint(tmp_path):
    assert_merge_rejected(
        *(score_content(tmp_path / "a.gz", gzip.compress(BASE_CSV.encode(), mtime=mtime)) for mtime in (1, 2))
    )


def test_appended_and_renamed_log_is_rejected(tmp_path):
    before = score_content(tmp_path / "a.log", encode_frame(make_prediction_frame(100)[:20], "ndjson"))
    write_file(tmp_path / "a.log", encode_frame(make_prediction_frame(100), "ndjson")).rename(tmp_path / "a.log.1")
    assert_merge_rejected(before, ss.score_files(tmp_path / "a.log.1", "y", "p"))


def test_corrected_file_is_rejected(tmp_path):
    before = score_content(tmp_path / "t.csv", "id,y,p\n1,10,11\n2,20,22\n")
    assert "both cover" in assert_merge_rejected(
        before, score_content(tmp_path / "t.csv", "id,y,p\n1,10,12\n2,20,23\n")
    )


def test_reused_path_merges_if_filters_are_disjoint(tmp_path):
    states = [
        ss.score(write_file(tmp_path / "a.csv", f"day,y,p\n{day},1,2\n"), "y", "p", where=f"day={day}")
        for day in range(3)
    ]
    assert sum(states).n == 3


def assert_files_overlap(first_path, second_path):
    states = [ss.score(path, "y", "p", missing="skip") for path in (first_path, second_path)]
    assert_merge_rejected(*states)
    assert_merge_rejected(*states[::-1])
    with pytest.raises(ss.BadFile, match="start with the same rows"):
        ss.score([first_path, second_path], "y", "p", missing="skip")


def assert_files_are_distinct(paths, row_count):
    assert sum(ss.score(path, "y", "p") for path in paths).n == row_count
    assert ss.score(paths, "y", "p").n == row_count


def make_mixed_frame(row_count):
    rng = np.random.default_rng(0)
    columns = {
        "id": np.arange(row_count) + 1_700_000_000_000_000_001,
        "ts": pd.date_range("2026-04-01 10:00", periods=row_count, freq="s"),
        "city": "Zürich",
        "note": None,
        "is_new": True,
        "y": rng.normal(size=2 * row_count)[::2].astype(np.float32),
        "p": np.random.default_rng(1).lognormal(10, 5, row_count),
    }
    return pd.DataFrame(columns).assign(p=lambda frame: frame["p"].mask(frame.index == 1))


CONVERTERS = {
    "CRLF": lambda frame, path: frame.to_csv(path, index=False, lineterminator="\r\n"),
    "index and gzip": lambda frame, path: frame.to_csv(path, compression="gzip"),
    "decimal comma": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", index=False, encoding="utf-16"),
    "reordered columns": lambda frame, path: frame.iloc[:, ::-1].rename(columns=str.upper).to_csv(path, index=False),
    "fewer columns": lambda frame, path: frame[["y", "p"]].to_parquet(path),
    "parquet": pd.DataFrame.to_parquet,
    "reparsed": lambda frame, path: pd.read_csv(io.StringIO(frame.to_csv()), parse_dates=["ts"]).to_parquet(path),
    "feather": pd.DataFrame.to_feather,
    "jsonl": lambda frame, path: pl.from_pandas(frame).write_ndjson(path),
}


@pytest.mark.parametrize(("row_count", "copy_row_count"), [(1, 1), (3, 2), (100, 100), (100, 20), (20, 8000)])
@pytest.mark.parametrize("converter", CONVERTERS)
def test_same_leading_rows_in_another_format_overlap(tmp_path, converter, row_count, copy_row_count):
    frame = make_mixed_frame(max(row_count, copy_row_count))
    frame[:row_count].to_csv(tmp_path / "a.csv", index=False)
    CONVERTERS[converter](frame[:copy_row_count], tmp_path / "b")
    assert_files_overlap(tmp_path / "a.csv", tmp_path / "b")


@pytest.mark.parametrize("first_day", [0, 1])
def test_compacted_file_overlaps_its_parts(tmp_path, first_day):
    parts = [make_prediction_frame(50, day).with_columns(day=day) for day in range(2)]
    for day, part in enumerate(parts):
        write_file(tmp_path / "parts" / f"day={day}" / "0.csv", part.drop("day").write_csv())
    pl.concat([parts[first_day], parts[1 - first_day]]).write_parquet(tmp_path / "all.parquet")
    assert_files_overlap(tmp_path / "parts", tmp_path / "all.parquet")


def test_fingerprint_does_not_depend_on_batch_sizes(tmp_path):
    table = pa.table({"y": [0.0] * 300 + [1.0, 2.0] * 50, "p": [0.0] * 400})
    with pa.ipc.new_stream(str(tmp_path / "a"), table.schema) as writer:
        writer.write_table(table, max_chunksize=1)
    pl.from_arrow(table).write_csv(tmp_path / "b")
    assert_files_overlap(tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("row_count", [1, 100])
def test_equal_scored_values_with_other_ids_are_distinct(tmp_path, file_format, row_count):
    frames = [make_prediction_frame(row_count).with_columns(id=name) for name in (pl.lit("a"), 7, 8, None)]
    paths = [write_file(tmp_path / str(i), encode_frame(frame, file_format)) for i, frame in enumerate(frames)]
    assert_files_are_distinct(paths, 4 * row_count)


@pytest.mark.parametrize("common_row_count", [1, 50_000, 1_200_000])
def test_files_that_differ_after_a_constant_prefix_are_distinct(tmp_path, common_row_count):
    prefix = "y,p\n" + "1,2\n" * common_row_count
    paths = [write_file(tmp_path / f"{p}.csv", f"{prefix}1,{p}\n") for p in (3, 4)]
    assert_files_are_distinct(paths, 2 * common_row_count + 2)


def test_constant_file_is_distinct_from_one_that_changes_early(tmp_path):
    paths = [write_file(tmp_path / f"{p}.csv", "y,p\n" + "0,0\n" * 3 + f"0,{p}\n" * 20) for p in (0, 1)]
    assert_files_are_distinct(paths, 46)


def test_large_values_that_differ_after_the_first_row_are_distinct(tmp_path):
    paths = [write_file(tmp_path / f"{p}.csv", f"y,p\n1e9,1e9\n1e9,1000000000.{p}\n") for p in (1, 2)]
    assert_files_are_distinct(paths, 4)


def test_one_name_in_two_formats_with_different_rows_is_distinct(tmp_path):
    paths = [write_file(tmp_path / "run.csv", "y,p\n1,2\n"), write_file(tmp_path / "run.jsonl", '{"y":1,"p":3}\n')]
    assert_files_are_distinct(paths, 2)


def test_checkpoint_keeps_fingerprints(tmp_path):
    paths = [write_file(tmp_path / name, BASE_CSV) for name in ("a.csv", "b.csv")]
    assert ss.score(paths, "y", "p", checkpoint=tmp_path / "checkpoint", allow_overlap=True).n == 8
    with pytest.raises(ss.BadFile, match="start with the same rows"):
        ss.score(paths, "y", "p", checkpoint=tmp_path / "checkpoint")


def test_identical_files_in_different_partitions_are_distinct(tmp_path):
    assert sum(score_content(tmp_path / f"day={day}" / "a.csv", BASE_CSV) for day in range(3)).n == 12
    assert ss.score_files(tmp_path, "y", "p").n == 12


@pytest.mark.parametrize("file_format", FORMATS)
def test_empty_files_are_not_duplicates(tmp_path, file_format):
    for name in ("2", "3"):
        write_file(tmp_path / name, encode_frame(make_prediction_frame(1)[:0], file_format))
    paths = [write_file(tmp_path / f"{seed}.csv", make_prediction_frame(5, seed).write_csv()) for seed in range(2)]
    assert sum(ss.score([path, tmp_path / "2", tmp_path / "3"], "y", "p") for path in paths).n == 10


@pytest.mark.parametrize(("file_format", "row_count"), [("csv", 3), ("csv", 8000), ("gzip", 8000)])
def test_stdin_rows_are_fingerprinted(tmp_path, file_format, row_count):
    def score_stdin(seed):
        start_cli_process("score", "-", *COLUMN_OPTIONS, "--save", tmp_path / "state").communicate(
            encode_frame(make_prediction_frame(row_count, seed), file_format)
        )
        return ss.load(tmp_path / "state")

    first = score_stdin(0)
    for duplicate in (
        first,
        score_stdin(0),
        score_content(tmp_path / "a.csv", encode_frame(make_prediction_frame(row_count, 0), "csv")),
    ):
        assert_merge_rejected(first, duplicate)
    assert (first + score_stdin(1)).n == 2 * row_count
    for seed in (0, 1):
        stderr = start_cli_process("score", "-", tmp_path / "a.csv", *COLUMN_OPTIONS).communicate(
            encode_frame(make_prediction_frame(row_count, seed), file_format)
        )[1]
        assert (b"counted twice" in stderr) == (seed == 0)


def test_duplicate_in_memory_state_is_rejected_unless_empty(tmp_path):
    scores, state_paths = ss.Accumulator(), [tmp_path / "a.json", tmp_path / "b.json"]
    for state_path in state_paths:
        scores.save(state_path)
    assert get_cli_records("merge", *state_paths)[0]["n"] == 0
    scores.update(1, 2)
    for state_path in state_paths:
        scores.save(state_path)
    assert "b.json is a copy of" in get_cli_error("merge", *state_paths)
    assert get_cli_records("merge", *state_paths, "--allow-overlap")[0]["n"] == 2


def test_provenance_merge_requires_same_column_pairs():
    first = Provenance.from_columns(("y", "z"), ("a", "b"), "w")
    assert first.merge(Provenance.from_columns(("Z", "Y"), ("B", "A"), "W")).pred == ("a", "b")
    for true, weight in [(("z", "y"), "w"), (("y", "y"), "w"), (("y", "z"), "v"), (("y", "z"), None)]:
        with pytest.raises(ValueError, match="different columns"):
            first.merge(Provenance.from_columns(true, ("a", "b"), weight), allow_overlap=True)


def load_old_state(version, path, digest):
    """Load a saved state of `version`, and return its provenance as if it had scored y and p in `path`."""
    saved = json.loads((SAVED_STATES_DIRECTORY / str(version) / "from_files.json").read_text())
    (fingerprint,) = saved.get("origin", saved)["inputs"]
    fingerprint |= {"path": path, "digest": digest} | ({"where": ""} if version == 2 else {})
    return Provenance.from_columns(("y",), ("p",), None, ss.from_dict(saved).origin.inputs)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("row_count", [3, 8000])
@pytest.mark.parametrize("file_format", ["csv", "gzip", "parquet"])
def test_old_state_rejects_exact_copy(tmp_path, version, file_format, row_count):
    content = encode_frame(make_prediction_frame(row_count), file_format)
    hashed = content[: 2**16] + (content[-(2**16) :] if file_format == "parquet" else b"")
    old, old_copy = (load_old_state(version, path, hashlib.sha256(hashed).hexdigest()[:16]) for path in ("/a", "/b"))
    new = score_content(tmp_path / "a", content).origin
    for first, second in ((old, new), (new, old), (old, old_copy)):
        with pytest.raises(ValueError, match="start with the same rows"):
            first.merge(second)
    assert len(old.merge(score_content(tmp_path / "b", "y,p\n9,9\n").origin).inputs) == 2


def make_provenance(i):
    fingerprint = FileFingerprint(f"/{i}.csv", "1:1", f"d{i}", "{}", "0001", f"abcdef:{i:06x}")
    return Provenance.from_columns(("y",), ("p",), None, [fingerprint])


def test_provenance_merge_does_not_mutate_operands():
    total = make_provenance(0).merge(make_provenance(1))
    before = total.to_dict()
    assert total.merge(make_provenance(2)).to_dict() == total.merge(make_provenance(2)).to_dict()
    assert total.to_dict() == before


def test_merge_inspects_only_new_fingerprints(monkeypatch):
    inspected, original_method = [], FileFingerprint.parse_first_row
    monkeypatch.setattr(
        FileFingerprint, "parse_first_row", lambda file: inspected.append(file) or original_method(file)
    )
    states = [ss.Accumulator() for _ in range(500)]
    for i, state in enumerate(states):
        state.origin = make_provenance(i)
    assert len(sum(states).origin.inputs) == 500
    assert len(inspected) <= 2 * 500
