import copy
import functools
import pickle
import pickletools

import pytest
from pyspark import cloudpickle
from support.scorer_samples import make_sample_scorers

import streamscore as ss


class AccumulatorWithHooks(ss.Accumulator):
    def __getstate__(self):
        return dict(self.__dict__)

    def __setstate__(self, state):
        self.__dict__.update(state)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_scorer_round_trips_under_every_protocol(protocol):
    for scorer in make_sample_scorers().values():
        assert pickle.loads(pickle.dumps(scorer, protocol)).to_dict() == scorer.to_dict()


@pytest.mark.parametrize("dumps", [pickle.dumps, functools.partial(pickle.dumps, protocol=2), cloudpickle.dumps])
def test_pickles_name_only_public_modules(dumps):
    strings = {value for scorer in make_sample_scorers().values() for _, value, _ in pickletools.genops(dumps(scorer))}
    modules = {value.split()[0] for value in strings if isinstance(value, str) and value.startswith("streamscore")}
    assert modules == {"streamscore", "streamscore.river"}


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda scorer: pickle.loads(pickle.dumps(scorer))])
def test_subclass_with_pickle_hooks_keeps_its_rows_and_attributes(clone):
    scorer = AccumulatorWithHooks("mse")
    scorer.update(1, 3)
    scorer.label = "baseline"
    cloned = clone(scorer)
    assert (type(cloned), cloned.get(), cloned.label) == (AccumulatorWithHooks, 4, "baseline")


@pytest.mark.parametrize(
    ("axis_types", "message"),
    [
        (["time", "time"], "do not match its kind"),
        (["key"], "do not match its kind"),
        (["spiral", "time"], "type 'spiral'"),
    ],
)
def test_timeline_with_wrong_axis_types_is_damaged(axis_types, message):
    saved = ss.Timeline(step="1d").to_dict()
    saved["axes"] = [saved["axes"][0] | {"type": axis_type} for axis_type in axis_types]
    with pytest.raises(ValueError, match=f"damaged: .*{message}"):
        ss.from_dict(saved)


def test_local_subclass_round_trips_through_cloudpickle():
    class LocalAccumulator(ss.Accumulator):
        pass

    scorer = LocalAccumulator("mse")
    scorer.update(1, 3)
    cloned = pickle.loads(cloudpickle.dumps(scorer))
    assert (type(cloned), cloned.get()) == (LocalAccumulator, 4)
