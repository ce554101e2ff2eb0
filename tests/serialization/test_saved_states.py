import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.diagnostic_samples import assert_diagnosis_matches, make_log
from support.oracle import (
    CORE_METRICS,
    assert_close,
    compute_exact_metrics,
    ill_conditioned_data,
    iter_rows,
    select_rows,
)
from support.paths import SAVED_STATES_DIRECTORY
from support.scorer_samples import TIMES, P, W, Y, get_mse, make_sample_scorers, update_with_sample_row

import streamscore as ss

SCORER_NAMES = list(make_sample_scorers())
ADDED_IN_FORMAT_2 = ["timeline", "fading_by_time", "clustered", "forecast"]


@given(ill_conditioned_data(), st.integers(0, 300))
def test_reloaded_accumulator_resumes_bitwise_identically(tmp_path_factory, columns, split_index):
    original, path = ss.Accumulator(CORE_METRICS, n_features=1), tmp_path_factory.mktemp("state") / "state.json"
    original.update_many(*select_rows(columns, slice(split_index)))
    original.save(path)
    clones = [original, ss.load(path), pickle.loads(pickle.dumps(original))]
    for row in iter_rows(*select_rows(columns, slice(split_index, None))):
        for clone in clones:
            clone.update(*row)
    assert clones[0].to_dict() == clones[1].to_dict() == clones[2].to_dict()


@pytest.mark.parametrize("name", SCORER_NAMES)
def test_every_scorer_round_trips_through_json_pickle_and_copy(name, tmp_path):
    original = make_sample_scorers()[name]
    original.save(tmp_path / "state.json")
    clones = [original, ss.load(tmp_path / "state.json"), pickle.loads(pickle.dumps(original)), original.copy()]
    for clone in clones:
        update_with_sample_row(name, clone, -1)
    assert all(clone.to_dict() == original.to_dict() for clone in clones)
    assert all(type(clone).__name__ in repr(clone) or name == "river" for clone in clones)


@pytest.mark.parametrize("suffix", ["json", "pickle"])
@pytest.mark.parametrize(
    ("version", "name"),
    [("1", name) for name in SCORER_NAMES if name not in ADDED_IN_FORMAT_2]
    + [(version, name) for version in "234" for name in SCORER_NAMES],
)
def test_every_format_version_loads_and_accepts_updates(version, name, suffix):
    path = SAVED_STATES_DIRECTORY / version / f"{name}.{suffix}"
    loaded = ss.load(path) if suffix == "json" else pickle.loads(path.read_bytes())
    update_with_sample_row(name, loaded, -1)
    row_indices = {"rolling": [3, 4, 4], "timed": [2, 3, 4, 4]}.get(name, [0, 1, 2, 3, 4, 4])
    ages = {"fading": [5, 4, 3, 2, 1, 0], "fading_by_time": [4, 3, 2, 1, 0, 0]}.get(name, 0)
    expected = compute_exact_metrics(Y[row_indices], P[row_indices], W[row_indices] * 0.5 ** np.array(ages))
    assert_close({"r2": loaded.get()} if name == "river" else {"mse": get_mse(name, loaded)}, expected)
    if name == "accumulator":
        assert_close({name: loaded.get(name) for name in ("r2", "rse")}, expected)
        assert (loaded.get("max_error"), loaded.get("median_ae")) == (3, pytest.approx(3, rel=0.005))


def test_format_1_river_window_loads_and_accepts_updates():
    window = pickle.loads((SAVED_STATES_DIRECTORY / "1" / "river_window.pickle").read_bytes())
    window.update(Y[-1], P[-1], W[-1])
    assert_close({"r2": window.get()}, compute_exact_metrics(*(column[[3, 4, 4]] for column in (Y, P, W))))


def test_format_1_custom_metrics_and_definitions_load():
    scores, metric, definition = (
        pickle.loads((SAVED_STATES_DIRECTORY / "1" / f"{name}.pickle").read_bytes())
        for name in ("custom", "custom_metric", "definition")
    )
    accumulator = ss.Accumulator(["mse", metric])
    accumulator.update(0, 8, 0.5)
    assert scores.merge(accumulator).get("larger") == (np.maximum(Y, P) @ W + 4) / 8
    assert ss.Accumulator(definition).metrics == ("huber:0.5",)


def test_format_1_non_revertible_adapters_load_and_accept_updates():
    max_error, median, fading = (
        pickle.loads((SAVED_STATES_DIRECTORY / "1" / f"river_{name}.pickle").read_bytes())
        for name in ("irreversible", "median", "fading")
    )
    for metric in (max_error, median, fading):
        metric.update(0, 2, 2)
    assert (max_error.get(), median.get()) == (3, pytest.approx(2, rel=0.005))
    factors = 0.5 ** (np.arange(6)[::-1] / 10)
    assert_close(
        {"rse": fading.get()}, compute_exact_metrics([*Y, 0], [*P, 2], np.append(W, 2) * factors, n=factors.sum())
    )


@pytest.mark.parametrize("suffix", ["json", "pickle"])
def test_format_1_comparison_loads_as_t_test(suffix):
    path = SAVED_STATES_DIRECTORY / "1" / f"comparison.{suffix}"
    loaded = ss.load(path) if suffix == "json" else pickle.loads(path.read_bytes())
    losses, effective_count = (Y - P) ** 2, W.sum() ** 2 / (W @ W)
    variance = (
        W**2 @ (losses - np.average(losses, weights=W)) ** 2 / W.sum() ** 2 * effective_count / (effective_count - 1)
    )
    assert loaded.difference("model", "truth").standard_error == pytest.approx(variance**0.5, rel=1e-13)
    assert loaded.merge(ss.Comparison(["truth", "model"], independent=True)).n == 5


def test_format_1_equivalent_keys_are_merged_on_load():
    loaded = ss.load(SAVED_STATES_DIRECTORY / "1" / "mixed_keys.json")
    assert (loaded.keys(), loaded.result()["n"].tolist()) == (["007", "7", "True"], [1, 3, 1])
    assert (loaded[7.0].weight, loaded[True].get("median_ae")) == (3.5, pytest.approx(1, rel=0.005))


def test_format_1_file_state_keeps_output_names_and_accepts_typed_keys():
    loaded = ss.load(SAVED_STATES_DIRECTORY / "1" / "from_files.json")
    loaded.update(10, {"new": 0, "old": 0}, {"new": 4, "old": 3})
    assert [tuple(row.values())[:5] for row in loaded.table()][-2:] == [(10, "old", 2, 0, 9), (10, "new", 2, 0, 8)]


def test_format_2_file_comparison_keeps_verdicts_and_provenance():
    # The state covers 40 days in two shops; the absolute error is 2 or 3 for `old` and 1 for `new`.
    loaded = ss.load(SAVED_STATES_DIRECTORY / "2" / "from_files.json")
    assert loaded.total().table()["mae"].tolist() == [1, 2.5]
    assert (loaded.pairs()["verdict"], loaded.metadata) == (["more than noise"] * 2, {"offset": 80})
    with pytest.raises(ValueError, match=r"both cover .*shops\.csv"):
        loaded.merge(loaded.copy())


@pytest.mark.parametrize("suffix", ["json", "pickle"])
def test_format_3_file_comparison_keeps_time_blocks_filter_and_fingerprint(suffix, tmp_path):
    path = SAVED_STATES_DIRECTORY / "3" / f"from_files.{suffix}"
    loaded = ss.load(path) if suffix == "json" else pickle.loads(path.read_bytes())
    assert (loaded.table()["mae"].tolist(), "close in time" in loaded.total().assumption) == ([1, 2.5], True)
    rows = "".join(f"2026-03-{day:02},{shop},0,{2 + day % 2},1\n" for day in range(1, 21) for shop in "ab")
    (tmp_path / "copy.csv").write_text(f"day,shop,y,old,new\n{rows}")
    options = {"by": "shop", "time": "day", "step": "1mo", "metrics": "mae", "compare": True}
    same, other = (
        ss.score(tmp_path / "copy.csv", "y", ["old", "new"], where=f"shop={shop}", **options) for shop in "ab"
    )
    assert (loaded + other).total().n == 40
    with pytest.raises(ValueError, match="start with the same rows"):
        loaded.merge(same)


@pytest.mark.parametrize("suffix", ["json", "pickle"])
def test_format_4_diagnostics_and_bins_load_and_merge(suffix):
    paths = (SAVED_STATES_DIRECTORY / "4" / f"{name}.{suffix}" for name in ("diagnostics", "bins"))
    diagnostics, groups = (ss.load(path) if suffix == "json" else pickle.loads(path.read_bytes()) for path in paths)
    # Both states cover the even rows of the log.
    log, options = make_log(600), {"time": "ts", "cluster": "w", "id": "order"}
    diagnostics.merge(ss.diagnose_errors(log[1::2], "y", "new", like=diagnostics, **options))
    assert_diagnosis_matches(diagnostics, log)
    groups.merge(ss.score(log[1::2], "y", "new", by=ss.Bins("distance"), like=groups))
    assert groups.result()["n"].tolist() == [*np.histogram(log["distance"], [0, 5, 10, 99])[0], 12]


def test_format_2_river_time_windows_load_and_accept_updates():
    window, fading = (
        pickle.loads((SAVED_STATES_DIRECTORY / "2" / f"river_{name}.pickle").read_bytes()) for name in ("timed", "aged")
    )
    for metric in (window, fading):
        metric.update(0, 2, t=TIMES[-1])
    assert (window.get(), fading.get()) == (1.5, pytest.approx(5.5 / 2.9375, rel=1e-14))


def test_merge_of_loaded_states_preserves_all_fields(tmp_path):
    for i, (y, p) in enumerate([([1, 2, None], [1, 2, 0]), ([3, 0, 4], [3, None, 5])]):
        half = ss.Accumulator(["mse", "r2"], missing="skip")
        half.update_many(y, p)
        half.save(tmp_path / f"{i}.json")
    total = ss.load(tmp_path / "0.json") + ss.load(tmp_path / "1.json")
    assert (total.result(), total.n, total.skipped) == ({"mse": 0.25, "r2": 0.8}, 4, 2)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: text[:-30], "is damaged"),
        (lambda text: text.replace(b"7.5", b"7.6"), "checksum does not match"),
        (lambda text: text.replace(b'"version": 1', b'"version": 5'), "newer streamscore"),
        (lambda text: b"", "not a saved streamscore state"),
        (lambda text: b'{"y": 1}', "not a saved streamscore state"),
        (lambda text: b'{"a":' * 100_000, "is damaged"),
        (lambda text: pickle.dumps(ss.Accumulator()), "not a saved streamscore state"),
    ],
)
def test_corrupt_state_file_raises(tmp_path, corrupt, message):
    (tmp_path / "state.json").write_bytes(corrupt((SAVED_STATES_DIRECTORY / "1" / "accumulator.json").read_bytes()))
    with pytest.raises(ValueError, match=f"state.json .*{message}"):
        ss.load(tmp_path / "state.json")


def test_reformatted_json_loads(tmp_path):
    text = json.dumps(json.loads((SAVED_STATES_DIRECTORY / "1" / "grouped.json").read_text()), indent=2)
    (tmp_path / "state.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert ss.load(tmp_path / "state.json").total().n == 5


@pytest.mark.parametrize("indent", [None, 2])
def test_large_state_round_trips_and_is_checksummed(tmp_path, indent):
    scores, path = ss.Grouped(["r2", "msle", "median_ae"]), tmp_path / "state.json"
    y = np.random.default_rng(0).normal(size=6000) * 10.0 ** (np.arange(6000) % 40 - 20)  # some outside msle's domain
    scores.update_many(np.arange(6000) // 3, y, y / 3)
    scores.metadata["offset"] = 2**70
    scores.save(path)
    if indent:
        path.write_text(json.dumps(json.loads(path.read_text()), indent=indent))
    assert ss.load(path).to_dict() == scores.to_dict()
    path.write_text(path.read_text().replace("3.0", "4.0", 1))
    with pytest.raises(ValueError, match="checksum"):
        ss.load(path)


FILE_SIZE_LIMIT_SCRIPT = """
import resource, signal, sys, streamscore as ss
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
ss.Accumulator().save(sys.argv[1])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_failed_write_preserves_existing_file(tmp_path):
    path = tmp_path / "state.json"
    make_sample_scorers()["accumulator"].save(path)
    before = path.read_bytes()
    process = subprocess.run([sys.executable, "-B", "-c", FILE_SIZE_LIMIT_SCRIPT, path], capture_output=True, text=True)
    assert f"File too large: '{path}'" in process.stderr
    assert (path.read_bytes(), os.listdir(tmp_path)) == (before, ["state.json"])


@pytest.mark.skipif(sys.platform == "win32", reason="needs Unix permissions")
def test_save_preserves_permissions_and_symlinks(tmp_path):
    (tmp_path / "private.json").touch(0o600)
    (tmp_path / "link.json").symlink_to("private.json")
    ss.Accumulator().save(tmp_path / "link.json")
    assert (tmp_path / "link.json").is_symlink()
    assert ((tmp_path / "private.json").stat().st_mode & 0o777, ss.load(tmp_path / "private.json").n) == (0o600, 0)


class TaggedAccumulator(ss.Accumulator):
    def __init__(self, tag):
        super().__init__("mse")
        self.tag = tag


def test_subclass_round_trips_through_pickle():
    clone = pickle.loads(pickle.dumps(TaggedAccumulator("mine")))
    assert (type(clone), clone.tag) == (TaggedAccumulator, "mine")


def test_cloudpickle_references_only_public_modules():
    code = """
import cloudpickle, numpy as np, streamscore as ss
metric = ss.custom("larger", np.maximum)
print(b"streamscore._" in (pickled := cloudpickle.dumps([ss.Accumulator(["mse", metric]), metric])), len(pickled) < 999)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False True\n"
