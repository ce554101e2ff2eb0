"""Every parser returns a result or raises ValueError, within memory and time limits."""

import contextlib
import copy
import gzip
import signal
import sys
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.cli import write_file
from support.scorer_samples import make_sample_scorers, update_with_sample_row

import streamscore as ss
from streamscore._metrics.registry import REGISTRY

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs an alarm signal")
more_examples = settings(max_examples=settings().max_examples * 5)
STATES = {name: scorer.to_dict() for name, scorer in make_sample_scorers().items()}


@contextlib.contextmanager
def expect_result_or_value_error():
    previous_handler = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("over 20 seconds"))
    signal.alarm(20)
    tracemalloc.start()
    try:
        with contextlib.suppress(ValueError):
            yield
        assert tracemalloc.get_traced_memory()[1] < 100_000_000
    finally:
        tracemalloc.stop()
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous_handler)


scalars = st.sampled_from([None, True, -1, 0, 1, 3, 2**31, 2**53, 2**63, -(2**63), 10**400, "", "mse"]) | st.floats()
json_values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["rows", "date"]), inner),
    max_leaves=5,
)


@more_examples
@given(st.sampled_from(list(STATES)), st.data())
def test_mutated_state_loads_or_raises(name, data):
    state = copy.deepcopy(STATES[name])
    for _ in range(data.draw(st.integers(1, 2))):
        parent, key = state, data.draw(st.sampled_from(list(state)[::-1]))
        while isinstance(parent[key], list | dict) and parent[key] and data.draw(st.integers(0, 4)):
            parent = parent[key]
            key = data.draw(st.sampled_from(list(parent) if isinstance(parent, dict) else range(len(parent))))
        if data.draw(st.integers(0, 4)):
            parent[key] = data.draw(json_values)
        else:
            del parent[key]
    with expect_result_or_value_error():
        loaded = ss.from_dict(state)
        repr(loaded)
        update_with_sample_row(name, loaded, -1)
        repr(ss.from_dict(loaded.to_dict()))


@more_examples
@given(
    st.text(max_size=8) | st.sampled_from(list(REGISTRY)),
    st.sampled_from(["", ":", "::"]),
    st.text("0123456789.e-_ inf", max_size=6),
)
def test_arbitrary_metric_name_parses_or_raises(name, separator, parameter):
    with expect_result_or_value_error():
        accumulator = ss.Accumulator(name + separator + parameter, n_features=1)
        accumulator.update_many([1, 2, 3], [2, 2, 5])
        assert ss.from_dict(accumulator.to_dict()).n == 3


fragments = st.sampled_from(
    [b"y", b"p", b"g", b"y,p,g\n", b"y;p;g\r", b"1,2,a\n", b'{"y":1,"p":2,"g":1}\n', b"1", b"1,234", b".", b"e9"]
    + [bytes([byte]) for byte in b',;\t "\r\n\0{}[:\xe9#\\(-']
    + [b"\xef\xbb\xbf", b"\xff\xfe", b"PAR1\x15", b"ARROW1\0", b"\xff\xff\xff\xff", b"\x1f\x8b", b"null"]
)


@more_examples
@given(st.lists(fragments, max_size=25).map(b"".join), st.booleans(), st.sampled_from([None, "g"]))
def test_arbitrary_file_is_scored_or_raises_bad_file(tmp_path_factory, content, is_compressed, by):
    path = write_file(tmp_path_factory.getbasetemp() / "fuzz.csv", gzip.compress(content) if is_compressed else content)
    with expect_result_or_value_error():
        try:
            scores = ss.score_files(path, "y", "p", by=by, missing="skip")
        except ss.BadFile as error:
            message = str(error)
        except ValueError as error:
            pytest.fail(f"the message does not name the file: {error}")
        else:
            total = scores.total() if by else scores
            assert 0 < total.n + total.skipped <= content.count(b"\n") + content.count(b"\r") + content.count(b"{")
            return
        assert message.startswith(str(path))


@pytest.fixture(scope="module")
def checkpointed_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("checkpoint")
    data_path = write_file(directory / "a.csv", "y,p\n1,1\n2,2\n3,3\n4,5\n")
    ss.score_files(data_path, "y", "p", checkpoint=directory / "valid")
    return data_path, (directory / "valid").read_bytes()


@given(st.data())
def test_corrupt_checkpoint_never_gives_wrong_result(checkpointed_file, data):
    data_path, content = checkpointed_file[0], bytearray(checkpointed_file[1])
    nonzero_offsets = [offset for offset, byte in enumerate(content) if byte]
    for offset in data.draw(st.lists(st.sampled_from(nonzero_offsets), min_size=1, max_size=4)):
        content[offset] = data.draw(st.integers(0, 255))
    with expect_result_or_value_error():
        corrupt_path = write_file(
            data_path.with_name("damaged"), bytes(content[: data.draw(st.sampled_from([None, None, 5000]))])
        )
        assert ss.score_files(data_path, "y", "p", metrics=None, checkpoint=corrupt_path).get("r2") == 0.8
