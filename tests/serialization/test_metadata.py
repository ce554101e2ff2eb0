import copy
import pickle

import numpy as np
import pytest

import streamscore as ss
from streamscore.river import MAE

SCORER_FACTORIES = [
    ss.Accumulator,
    ss.Grouped,
    ss.Estimate,
    MAE,
    lambda: ss.Comparison(["a", "b"]),
    lambda: ss.Timeline(step="1h"),
    lambda: ss.Rolling(window=3),
    lambda: ss.Fading(half_life=3),
    lambda: ss.Fading(half_life="1h"),
]


@pytest.mark.parametrize("factory", SCORER_FACTORIES)
def test_metadata_is_serialized_and_deep_copied(factory, tmp_path):
    scorer = factory()
    assert "metadata" not in scorer.to_dict()
    scorer.metadata["offsets"] = {"0": np.int64(2**62 + 1)}
    scorer.save(tmp_path / "state.json")
    copies = [
        ss.load(tmp_path / "state.json"),
        pickle.loads(pickle.dumps(scorer)),
        scorer.copy(),
        copy.deepcopy(scorer),
    ]
    scorer.metadata["offsets"]["0"] = 0
    assert [clone.metadata for clone in copies] == [{"offsets": {"0": 2**62 + 1}}] * 4


@pytest.mark.parametrize("entry", [{0: 5}, (1, 2), float("nan"), object()])
def test_metadata_that_cannot_round_trip_is_rejected(entry, tmp_path):
    scorer = ss.Accumulator()
    scorer.metadata["offsets"] = entry
    with pytest.raises(ValueError, match="string keys"):
        scorer.save(tmp_path / "state.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("factory", [lambda: ss.Accumulator("mae"), MAE])
def test_merge_unions_metadata_and_rejects_conflicts(factory):
    first, second, conflicting = factory(), factory(), factory()
    first.metadata, second.metadata, conflicting.metadata = {"a": 1, "model": "x"}, {"b": 2, "model": "x"}, {"a": 7}
    conflicting.update(1, 0)
    first.merge(second)
    before = first.to_dict()
    with pytest.raises(ValueError, match=r"metadata\['a'\] is 1 on one side and 7"):
        first.merge(conflicting)
    assert (first.to_dict(), first.metadata) == (before, {"a": 1, "b": 2, "model": "x"})
