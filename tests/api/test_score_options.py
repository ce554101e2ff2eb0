import inspect
import pickle

import dask.dataframe as dd
import pandas as pd
import pytest
from support.cli import get_cli_records

import streamscore as ss
import streamscore.dask
import streamscore.river
import streamscore.spark
from streamscore._api.signatures import Options
from streamscore._execution.spec import OPTION_DEFAULTS, ScoreSpec

FRAME = pd.DataFrame({"y": [1.0, 2, 3, 4], "p": [1.0, 2, 3, 5], "q": [1.0, 2, 3, 6], "g": list("aabb")})
ENTRY_POINTS = [ss.score, ss.score_files, ss.diagnose_errors, ss.dask.score, ss.spark.score, ss.spark.score_groups]


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_signature_lists_every_option(entry_point):
    parameters = inspect.signature(entry_point).parameters
    assert parameters.keys() >= set(OPTION_DEFAULTS)
    assert parameters["missing"].default == "raise"
    assert all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values())


def test_static_types_cover_every_option():
    overloaded = {"true", "pred", "by", "step", "intervals", "compare"}
    assert Options.__annotations__.keys() | overloaded == set(OPTION_DEFAULTS)


@pytest.mark.parametrize("option", OPTION_DEFAULTS)
def test_docstrings_name_every_option(option):
    words = (ss.score.__doc__ + ss.score_files.__doc__).split()
    assert {f"{option}:", f"{option},"} & set(words)


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize(("misspelled", "expected"), [("wieght", "weight"), ("metric", "metrics"), ("By", "by")])
def test_misspelled_option_suggests_name(entry_point, misspelled, expected):
    with pytest.raises(TypeError, match=f"no option {misspelled}=; did you mean {expected}="):
        entry_point(FRAME, "y", "p", **{misspelled: "g"})


def test_unknown_option_lists_the_options():
    with pytest.raises(TypeError, match=r"no option xyz=; the options are true, pred, weight"):
        ss.score(FRAME, "y", "p", xyz=1)


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_conflicting_options_raise_before_the_source_is_opened(entry_point):
    with pytest.raises(ValueError, match=r"step= \(--step\) needs time= \(--time\)"):
        entry_point("no such source", "y", "p", step="1d")


def test_spec_is_immutable_and_picklable():
    spec = ScoreSpec.from_options(true="y", pred=["p", "q"], by=None, metrics=iter(["mae"]))
    assert (spec.true, spec.pred, spec.by, spec.metrics) == (("y",), ("p", "q"), (), ("mae",))
    assert pickle.loads(pickle.dumps(spec)) == spec
    with pytest.raises(AttributeError):
        spec.weight = "w"


def test_comma_separated_names_mean_the_same_at_every_entry_point(tmp_path):
    FRAME.to_csv(path := tmp_path / "data.csv", index=False)
    expected = [{"pred": "p", "mse": 0.25, "mae": 0.25}, {"pred": "q", "mse": 1.0, "mae": 0.5}]
    sources = [(ss.score, FRAME), (ss.score_files, path), (ss.dask.score, dd.from_pandas(FRAME, 2))]
    results = [entry_point(source, "y", "p,q", metrics="mse,mae").table() for entry_point, source in sources]
    results.append(get_cli_records("score", path, "--true", "y", "--pred", "p,q", "--metrics", "mse,mae"))
    for rows in results:
        assert [{name: row[name] for name in expected[0]} for row in rows] == expected


@pytest.mark.parametrize(
    "create_metric",
    [
        ss.river.Metric,
        lambda name: ss.river.Rolling(name, 5),
        lambda name: ss.river.Fading(name, "1h"),
    ],
)
@pytest.mark.parametrize("name", ["mae,r2", "max_error,mae"])
def test_river_metric_rejects_several_names(create_metric, name):
    with pytest.raises(ValueError, match="a River metric has one value"):
        create_metric(name)


def test_empty_option_counts_as_omitted(tmp_path):
    FRAME.to_csv(path := tmp_path / "data.csv", index=False)
    assert ss.score(FRAME, "y", "p", where="", on="").get("mse") == 0.25
    assert get_cli_records("score", path, "--true", "y", "--pred", "p", "--metrics=")[0]["mse"] == 0.25
