"""`diagnose_errors` works with every source, filter, join and checkpoint, and its state merges and loads."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from support.cli import start_cli_process
from support.damaged_states import iter_damaged_states
from support.diagnostic_samples import FEATURES, assert_diagnosis_matches, assert_slices_match, make_log
from support.file_samples import FORMAT_WRITERS
from support.table_sources import SOURCES

import streamscore as ss
from streamscore._execution import sampling
from streamscore._io import formats, text_splits

LOG = make_log(1500).drop(columns=["w", "old"])


def diagnose_log(source, **options):
    return ss.diagnose_errors(source, "y", "new", id="order", **options)


@pytest.fixture(autouse=True)
def small_splits(monkeypatch):
    monkeypatch.setattr(text_splits, "SPLIT_BYTES", 20_000)
    monkeypatch.setattr(sampling, "_MAX_ROWS", 500)


@pytest.mark.parametrize("make_source", SOURCES.values(), ids=SOURCES)
def test_table_source_matches_pandas(make_source):
    assert_diagnosis_matches(diagnose_log(make_source(pl.from_pandas(LOG))), LOG)


@pytest.mark.parametrize("file_format", FORMAT_WRITERS)
def test_file_format_matches_pandas(file_format, tmp_path):
    FORMAT_WRITERS[file_format](pl.from_pandas(LOG), tmp_path / "log")
    assert_diagnosis_matches(diagnose_log(tmp_path / "log"), LOG)


@pytest.mark.parametrize("file_format", ["csv", "gzip", "jsonl", "ipc stream"])
def test_pipe_loses_no_row_to_the_sample(file_format, tmp_path):
    frame = make_log(150_000).drop(columns=["w", "old", "ts"])
    FORMAT_WRITERS[file_format](pl.from_pandas(frame), tmp_path / "log")
    options = "--true", "y", "--pred", "new", "--id", "order", "--save", tmp_path / "state.json"
    process = start_cli_process("diagnose", "-", *options)
    assert process.communicate((tmp_path / "log").read_bytes())[1] == b""
    assert_diagnosis_matches(ss.load(tmp_path / "state.json"), frame, FEATURES[:3])


def test_partition_directories_are_features(tmp_path):
    frame = LOG.dropna(subset="region")
    frame.to_parquet(tmp_path, partition_cols=["region"], index=False)
    assert_diagnosis_matches(diagnose_log(tmp_path), frame, [*FEATURES[1:], "region"])


@pytest.mark.parametrize("where", [None, "rooms>1"])
def test_joined_labels_supply_features_and_ids(where, tmp_path):
    LOG[["order", "new", "region", "rooms"]].to_csv(tmp_path / "predictions.csv", index=False)
    labels = LOG[["order", "y", "distance", "ts"]].sample(frac=1, random_state=0)
    diagnostics = ss.diagnose_errors(tmp_path / "predictions.csv", "y", "new", labels=labels, on="order", where=where)
    assert_diagnosis_matches(diagnostics, LOG.query(where) if where else LOG)


def test_bins_follow_the_filter():
    diagnostics = diagnose_log(LOG, where="distance>10", features="distance")
    assert_slices_match(diagnostics, LOG.query("distance>10"), features=["distance"])
    assert len(diagnostics.get_slices()) == 16


@pytest.fixture
def log_directory(tmp_path):
    (tmp_path / "log").mkdir()
    for index in range(3):
        LOG[500 * index :][:500].to_csv(tmp_path / "log" / f"{index}.csv", index=False)
    return tmp_path / "log"


def test_executor_gives_the_same_state(log_directory):
    with ThreadPoolExecutor(3) as executor:
        actual = ss.diagnose_errors(log_directory, "y", "new", executor=executor)
    assert actual.to_dict() == ss.diagnose_errors(log_directory, "y", "new").to_dict()


def test_checkpoint_resumes_to_the_same_state(log_directory, tmp_path, monkeypatch):
    expected = diagnose_log(log_directory)
    assert diagnose_log(log_directory, checkpoint=tmp_path / "progress").to_dict() == expected.to_dict()
    monkeypatch.setattr(formats, "iter_splits", None)
    resumed = diagnose_log(log_directory, checkpoint=tmp_path / "progress", like=expected)
    assert resumed.to_dict() == expected.to_dict()


def test_checkpoint_is_not_reused_with_other_bins(log_directory, tmp_path):
    diagnose_log(log_directory, checkpoint=tmp_path / "progress")
    later_rows = make_log(1500, seed=1).drop(columns=["w", "old"]).assign(order=LOG["order"] + "b", rooms=9)
    later_rows.to_csv(log_directory / "3.csv", index=False)
    assert (
        diagnose_log(log_directory, checkpoint=tmp_path / "progress").to_dict() == diagnose_log(log_directory).to_dict()
    )


def test_states_merge_when_one_is_like_the_other(log_directory):
    first = diagnose_log(log_directory / "0.csv")
    saved = copy.deepcopy(first.to_dict())
    second = diagnose_log([log_directory / "1.csv", log_directory / "2.csv"], like=first)
    assert_diagnosis_matches(first + second, LOG)
    assert first.to_dict() == saved
    with pytest.raises(ValueError, match=r"features differ, first in 'distance'.*like="):
        first.merge(diagnose_log(log_directory / "1.csv"))
    with pytest.raises(ValueError, match=r"like=.* has the features .*; omit features="):
        diagnose_log(LOG, like=first, features="rooms")
    with pytest.raises(ValueError, match="both cover"):
        first.merge(first.copy())
    with pytest.raises(ValueError, match=r"id_columns=\('order',\) and id_columns=\(\)"):
        first.merge(ss.diagnose_errors(LOG, "y", "new", like=first))
    assert first.to_dict() == saved


def test_reset_keeps_the_features():
    diagnostics = diagnose_log(LOG)
    diagnostics.reset()
    assert (list(diagnostics.features), len(diagnostics.get_slices()), len(diagnostics.get_worst_rows())) == (
        FEATURES,
        0,
        0,
    )
    assert_diagnosis_matches(diagnostics.merge(diagnose_log(LOG)), LOG)


@pytest.mark.parametrize("options", [{}, {"time": "ts", "cluster": "rooms", "weight": "y"}, {"by": "region"}])
def test_state_round_trips_through_json_pickle_and_copy(options, tmp_path):
    original = ss.diagnose_errors(LOG, "y", ["new", "y"], id=["order", "ts"], **options)
    original.save(tmp_path / "state.json")
    for clone in (ss.load(tmp_path / "state.json"), pickle.loads(pickle.dumps(original)), original.copy()):
        assert (type(clone), clone.to_dict()) == (ss.Diagnostics, original.to_dict())
        for method in ("get_slices", "find_weak_slices", "find_model_differences", "get_worst_rows", "table"):
            assert str(getattr(clone, method)()) == str(getattr(original, method)())


@pytest.mark.parametrize("replacement", [None, -1, 10**9, "text", [], {}])
def test_damaged_state_raises_value_error_or_stays_usable(replacement):
    saved, error_count = diagnose_log(LOG[:200], features=["distance", "region"]).to_dict(), 0
    for damaged in (states := list(iter_damaged_states(saved, ["diagnostics", "slices"], replacement))):
        try:
            loaded = ss.from_dict(damaged)
        except ValueError:
            error_count += 1
        else:
            assert str(loaded.find_weak_slices()) + str(loaded.get_slices()) + str(loaded.get_worst_rows())
    assert error_count > len(states) / 2
