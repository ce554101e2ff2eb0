"""`streamscore merge` on directories and glob patterns, and with a subset of the keys or metrics."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import image
from support.cli import get_cli_error, get_cli_records, run_cli, write_file

import streamscore as ss


@pytest.fixture
def frame():
    rng, row_indices = np.random.default_rng(0), np.arange(600)
    numeric_columns = dict(zip("ypq", rng.normal(size=(3, 600)), strict=True))
    return pd.DataFrame(numeric_columns).assign(
        region=row_indices % 2, shop=row_indices % 3, day=[f"2026-01-0{1 + i // 200}" for i in row_indices]
    )


@pytest.fixture
def state_directory(frame, tmp_path):
    (tmp_path / "days" / "2026").mkdir(parents=True)
    for day, rows in frame.groupby("day"):
        scores = ss.score(rows, "y", "p", by=["region", "shop"], time="day", step="1d", metrics="mae")
        scores.save(tmp_path / "days" / "2026" / f"{day}.json")
    return tmp_path / "days"


def compute_expected_mae(frame, by):
    return pytest.approx((frame["y"] - frame["p"]).abs().groupby([frame[name] for name in by]).mean().tolist())


def get_merged_mae(*arguments):
    return [record["mae"] for record in get_cli_records("merge", *arguments)]


def test_rollup_matches_scores_of_rows(frame, state_directory):
    assert get_merged_mae(state_directory, "--by", "region") == compute_expected_mae(frame, ["region"])
    assert get_merged_mae(state_directory, "--by", "time,shop") == compute_expected_mae(frame, ["shop", "day"])
    assert get_merged_mae(state_directory / "*" / "*0[12].json", "--total") == compute_expected_mae(
        frame[:400].assign(all=1), ["all"]
    )


def test_rollup_by_unknown_column_is_rejected(state_directory):
    assert "there is no column 'city'" in get_cli_error("merge", state_directory, "--by", "city")


def test_by_and_total_are_mutually_exclusive(state_directory):
    assert "cannot be used together" in get_cli_error("merge", state_directory, "--by", "shop", "--total")


def test_rollup_is_saved_and_plotted(frame, state_directory, tmp_path):
    run_cli(
        "merge", state_directory, "--by", "shop", "--save", tmp_path / "shops.json", "--plot", tmp_path / "shops.png"
    )
    assert get_merged_mae(tmp_path / "shops.json") == compute_expected_mae(frame, ["shop"])
    assert image.imread(tmp_path / "shops.png").std() > 0


def test_rollup_cannot_overwrite_its_input(state_directory, tmp_path):
    run_cli("merge", state_directory, "--by", "shop", "--save", tmp_path / "shops.json")
    assert "fewer keys, metrics or rows" in get_cli_error(
        "merge", tmp_path / "shops.json", "--total", "--save", tmp_path / "shops.json"
    )


def test_directory_merge_ignores_backups_hidden_and_data_files(state_directory, caplog):
    expected, state_path = get_merged_mae(state_directory), state_directory / "2026" / "2026-01-01.json"
    for name in ("copy.json.bak", ".hidden/copy.json"):
        write_file(state_directory / name, state_path.read_bytes())
    write_file(state_directory / "rows.csv", "y,p\n1,2\n")
    assert get_merged_mae(state_directory) == expected
    assert "copy.json.bak" in caplog.text


def test_duplicate_state_path_is_rejected(state_directory):
    assert "named twice" in get_cli_error("merge", state_directory, state_directory / "2026" / "2026-01-01.json")


def test_corrupt_state_in_directory_is_reported(state_directory):
    (state_directory / "2026" / "2026-01-01.json").write_bytes(b"")
    assert "2026-01-01.json is not a saved" in get_cli_error("merge", state_directory)


def test_pattern_matching_no_states_is_rejected(state_directory):
    write_file(state_directory / "rows.csv", "y,p\n1,2\n")
    assert "holds no saved states" in get_cli_error("merge", state_directory / "*.csv")
    assert "No such file" in get_cli_error("merge", state_directory / "2027*")


def test_saved_total_in_input_directory_is_not_merged_or_overwritten(state_directory):
    command = "merge", state_directory, "--total", "--save", state_directory / "total.json"
    run_cli(*command)
    assert "among the states" in get_cli_error(*command)
    assert ss.load(state_directory / "total.json").n == 600


@pytest.mark.parametrize(
    "options",
    [{}, {"by": "shop"}, {"intervals": True}, {"compare": True, "by": "shop"}, {"intervals": True, "independent": True},
     {"intervals": True, "cluster": "y"}, {"time": "day", "step": "1d"}],
    ids=str,
)  # fmt: skip
def test_states_merge_on_shared_metrics(frame, tmp_path, options):
    halves = frame[:300], frame[300:]
    metrics_by_directory = {
        "mixed": (["mae", "r2", "median_ae"], ["mae", "median_ae", "mse", "bias"]),
        "uniform": [["mae", "rmse", "median_ae"]] * 2,
    }
    for name, metrics in metrics_by_directory.items():
        (tmp_path / name).mkdir()
        for i, rows in enumerate(halves):
            requested = [*metrics[i], "rmse"] if options.get("independent") else metrics[i]
            ss.score(rows, "y", ["p", "q"], metrics=requested, **options).save(tmp_path / name / f"{i}.json")
    assert "different metrics" in get_cli_error("merge", tmp_path / "mixed")
    assert run_cli("merge", tmp_path / "mixed", "--metrics", "mae,rmse,median_ae") == run_cli(
        "merge", tmp_path / "uniform"
    )
    assert "1.json: it keeps too little for mae, r2" in get_cli_error(
        "merge", tmp_path / "mixed", "--metrics", "mae,r2"
    )
