"""The Prometheus collector, the textfile and `--listen`, which a real server scrapes on the loopback interface."""

import contextlib
import json
import math
import os
import re
import shutil
import subprocess
import urllib.parse
import urllib.request

import numpy as np
import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from support.cli import run_cli, start_cli_process, wait_until, write_file
from support.event_samples import MONITOR_OPTIONS, format_lines
from support.scorer_samples import get_mse, make_sample_scorers

import streamscore as ss
from streamscore import river
from streamscore.prometheus import Collector

HOSTILE_KEY = 'a"} 1\nup{job="b\\'
EVENTS = [
    {"id": 1, "ts": "2026-01-01 09:00", "shop": "old", "p": 9, "y": 0},
    {"id": 2, "ts": "2026-01-01 10:00", "shop": HOSTILE_KEY, "p": 1, "y": 0},
    {"id": 3, "ts": "2026-01-01 11:00", "shop": "north", "p": 4, "y": 0},
    {"id": 4, "ts": "2026-01-01 11:00", "shop": "north", "p": 4},
]


def parse_samples(text):
    families = text_string_to_metric_families(text)
    return {
        (sample.name, *sorted(sample.labels.items())): sample.value for family in families for sample in family.samples
    }


def collect_samples(scorer, **options):
    registry = CollectorRegistry()
    registry.register(Collector(scorer, **options))
    return parse_samples(generate_latest(registry).decode())


@pytest.mark.parametrize("name", [name for name in make_sample_scorers() if name != "river"])
def test_every_scorer_exposes_its_overall_value(name):
    scorer = make_sample_scorers()[name]
    labels = [("pred", "model")] * (name == "comparison")
    assert collect_samples(scorer)["streamscore_score", ("metric", "mse"), *labels] == pytest.approx(
        get_mse(name, scorer)
    )


@pytest.mark.parametrize("metric", [river.MAE(), river.Rolling("mae", 5), river.Fading("mae", 5)], ids=repr)
def test_river_metric_is_read_at_each_scrape(metric):
    registry = CollectorRegistry()
    registry.register(Collector(metric, prefix="model"))
    assert math.isnan(registry.get_sample_value("model_score", {"metric": "mae"}))
    metric.update(0, 3)
    assert registry.get_sample_value("model_score", {"metric": "mae"}) == 3


def test_series_are_limited_to_the_largest_groups():
    scores, keys = ss.Grouped(["mae", "mse"], by="user"), np.r_[np.arange(5000), np.arange(4000, 4010)]
    scores.update_many(keys, np.zeros((5010, 2)), np.ones((5010, 2)))
    samples = collect_samples(scores, max_series=60)
    group_labels = [dict(labels) for name, *labels in samples if name.startswith("streamscore_group_")]
    assert (len(group_labels), {labels["user"] for labels in group_labels}) == (60, set(map(str, range(4000, 4010))))
    assert (samples["streamscore_omitted_groups",], samples["streamscore_rows", ("pred", "0")]) == (4990, 5010)


def test_keys_become_valid_distinct_labels():
    scores = ss.Grouped("mae", by=["job", "a b", "a-b", "1"])
    scores.update_many([(None, HOSTILE_KEY, "x" * 999 + end, "\ud800") for end in "12"], [0, 0], [1, 2])
    labels = [dict(labels) for name, *labels in collect_samples(scores) if name == "streamscore_group_rows"]
    assert [len(row.pop("key_a_b")) for row in labels] == [200, 200]
    assert labels[0] == {"key_job": "(null)", "a_b": HOSTILE_KEY, "key_1": r"\ud800"}


def test_invalid_arguments_raise():
    with pytest.raises(TypeError, match="not list"):
        Collector([])
    with pytest.raises(ValueError, match="requires a state that was scored with time="):
        Collector(ss.Accumulator(), last="1d")


@pytest.mark.parametrize(("options", "expected"), [((), 2.5), (("--last", "1d"), 14 / 3)])
def test_textfile_has_recent_scores_and_counts(options, expected, tmp_path):
    path = write_file(tmp_path / "events.log", format_lines(EVENTS))
    run_cli("monitor", path, *MONITOR_OPTIONS, *options, "--textfile", tmp_path / "model.prom")
    samples = parse_samples((tmp_path / "model.prom").read_text())
    assert samples["streamscore_score", ("metric", "mae"), ("pred", "p")] == expected
    assert [samples[f"streamscore_{name}",] for name in ("events_total", "scored_rows_total", "pending_events")] == [
        7,
        3,
        1,
    ]


def find_listening_address(lines, pattern):
    return next(match[1] for line in lines if (match := re.search(pattern + r"(127\.0\.0\.1:\d+)", line.decode())))


@pytest.mark.skipif(not (shutil.which("prometheus") or os.environ.get("CI")), reason="needs Prometheus")
def test_prometheus_server_scrapes_the_command(tmp_path):
    with contextlib.ExitStack() as stack:
        monitor = stack.enter_context(
            start_cli_process("monitor", "-", *MONITOR_OPTIONS, "--by", "shop", "--listen", 0)
        )
        stack.callback(monitor.kill)
        target = find_listening_address(monitor.stderr, "Serving metrics on ")
        monitor.stdin.write(format_lines(EVENTS).encode())
        monitor.stdin.flush()
        job = {"job_name": "model", "scrape_interval": "200ms", "static_configs": [{"targets": [target]}]}
        config = write_file(tmp_path / "prometheus.yml", json.dumps({"scrape_configs": [job]}))
        flags = (
            f"--config.file={config}",
            f"--storage.tsdb.path={tmp_path / 'data'}",
            "--web.listen-address=127.0.0.1:0",
        )
        environment = os.environ | {"LD_PRELOAD": ""}
        server = stack.enter_context(subprocess.Popen(["prometheus", *flags], stderr=subprocess.PIPE, env=environment))
        stack.callback(server.kill)
        address = find_listening_address(server.stderr, 'Listening on".* address=')
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def query_values(expression):
            url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
            with contextlib.suppress(urllib.error.HTTPError), opener.open(url) as response:  # 503 until it is ready
                return {
                    row["metric"].get("shop"): float(row["value"][1]) for row in json.load(response)["data"]["result"]
                }

        wait_until(lambda: query_values("streamscore_events_total == 7"))
        assert query_values('streamscore_group_score{metric="mae"}') == {HOSTILE_KEY: 1, "north": 4}
        assert query_values("up") == {None: 1}
