"""Results are bitwise identical for any thread count and any compiled CPU variant."""

import os
import subprocess
import sys

import pytest
from support.paths import TESTS_DIRECTORY

from streamscore._cpu import SUPPORTED_VARIANTS

SCRIPT = """
import hashlib, json, numpy as np, streamscore as ss
from pathlib import Path
from streamscore._aggregates import batch_kernels
rng = np.random.default_rng(0)
y, p, w = rng.random((3, 2_200_000)) + [[1e9], [1e9], [0]]
scorers = ss.Accumulator(), ss.Fading(half_life=1e5), ss.Rolling(window=100), ss.Grouped()
scorers[0].update_many(y, p, w)
curves = [scorer.curve(y, p, 7, w)["r2"].tobytes() for scorer in scorers[:3]]
scorers[3].update_many(rng.integers(0, 50, len(y)), y, p, w)
curves.append(ss.Rolling(window=10).curve(y, p, w=w)["r2"].tobytes())
small_groups = ss.Grouped()
small_groups.update_many(rng.integers(0, 500_000, len(y)) * 1009, y, p, w)
curves.append(small_groups.result()["r2"].tobytes())
print(hashlib.sha256(b"".join(curves) + json.dumps([s.to_dict() for s in scorers]).encode()).hexdigest())
print(Path(batch_kernels.__file__).parent.name.replace("_aggregates", "baseline"))
"""


def run_digest_script(**environment):
    environment = os.environ | {"STREAMSCORE_CPU": "", **environment}
    return subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True).split()


def test_results_are_identical_across_thread_counts_and_cpu_variants():
    digest, selected_variant = run_digest_script(STREAMSCORE_THREADS="1")
    assert selected_variant == SUPPORTED_VARIANTS[0]
    for variant in SUPPORTED_VARIANTS:
        assert run_digest_script(STREAMSCORE_CPU=variant, STREAMSCORE_THREADS="5") == [digest, variant]


@pytest.mark.parametrize("variant", SUPPORTED_VARIANTS[1:])
def test_non_default_cpu_variants_pass_accuracy_tests(variant):
    test_paths = [
        str(TESTS_DIRECTORY / "aggregates" / "test_numerical_accuracy.py"),
        str(TESTS_DIRECTORY / "conversion" / "test_input_containers.py"),
        str(TESTS_DIRECTORY / "metrics" / "test_metric_definitions.py"),
    ]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "split or widened", *test_paths]
    subprocess.run(command, env=os.environ | {"STREAMSCORE_CPU": variant}, check=True)
