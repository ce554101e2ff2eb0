"""The content of the HTML report, and its layout in Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from support.cli import COLUMN_OPTIONS, get_cli_error, invoke_cli, write_file
from support.diagnostic_samples import make_log

import streamscore as ss

# The report is loaded in an iframe because Chromium's minimum window width exceeds a mobile viewport.
HARNESS = """<!DOCTYPE html><meta charset="utf-8"><pre></pre><script>
function measureLayout(frame) {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  const boxes = selector => all(selector).map(element => element.getBoundingClientRect()).filter(box => box.width);
  const labels = boxes("svg text");
  const intersects = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  document.querySelector("pre").textContent = JSON.stringify({
    text: page.body.innerText,
    sections: all("section").map(section => section.id),
    active: all("script, img, a, link, iframe, [src], [href], [onerror]").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    outside: boxes("svg text, .bar i, .line").filter(box => box.left < 0 || box.right > frame.width).length,
    overlapping: labels.filter(a => labels.some(b => intersects(a, b))).length,
    bars: boxes(".bar i").map(box => box.width),
    markers: boxes("#trend .c0 circle").map(box => [box.x, box.y]),
  });
}
</script><iframe width="%d" height="900" onload="measureLayout(this)" srcdoc="%s"></iframe>"""
CHROMIUM_FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"


@pytest.fixture
def render_page(tmp_path):
    chromium = shutil.which("chromium")
    if chromium is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium")

    def render_page(path, width=1000):
        harness = write_file(tmp_path / "harness.htm", HARNESS % (width, html.escape(path.read_text(encoding="utf-8"))))
        flags = [*CHROMIUM_FLAGS.split(), "disable-sync", "dump-dom", f"user-data-dir={tmp_path / 'profile'}"]
        flags += ["no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        command = [chromium, *(f"--{flag}" for flag in flags), harness.as_uri()]
        environment = os.environ | {"LD_PRELOAD": ""}  # Chromium hangs if libasan is preloaded
        dom = subprocess.check_output(command, encoding="utf-8", env=environment, timeout=120)
        return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom, re.S)[1]))

    return render_page


def extract_text(path):
    return " ".join(html.unescape(re.sub("<style>.*</style>|<.*?>", "", path.read_text("utf-8"), flags=re.S)).split())


@pytest.mark.parametrize("width", [340, 1200])
def test_full_report_fits_viewport_and_escapes_keys(render_page, tmp_path, width):
    keys = ["<script>alert(1)</script>", '"><img src=x onerror=alert(1)>{{7*7}}', "long" * 100, "\x1b[2J\u202e"]
    rows, model = np.arange(2400), '<b title="">new</b>'
    noise = np.random.default_rng(0).normal(size=(2, len(rows)))
    frame = pd.DataFrame({"y": 0, "p": 3000 * noise[0], model: 1000 * noise[1], "<i>": np.take(keys, rows % 4)})
    frame["t"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(rows, "min")
    frame.loc[5, "p"] = None
    write_file(tmp_path / "data" / "a.csv", frame.to_csv(index=False))
    write_file(tmp_path / "data" / "a.csv.bak", "y,p\n1,2\n")
    ss.score(frame[6:999], "y", ["p", model], by="<i>", intervals=True).save(tmp_path / "was.json")
    options = "--pred", model, "--by", "<i>", "--time", "t", "--step", "1h", "--compare", "--skip-missing"
    gate_options = "--against", tmp_path / "was.json", "--fail-if", "mae>1", "--where", "y<1"
    command = "score", tmp_path / "data", *COLUMN_OPTIONS, *options, *gate_options, "--report", tmp_path / "r.html"
    assert invoke_cli(*command)[0] == 3
    page = render_page(tmp_path / "r.html", width)
    assert page["sections"] == ["gates", "overall", "trend", "worst", "changes", "gaps", "read"]
    assert [page[counter] for counter in ("active", "overflow", "outside", "overlapping")] == [0, 0, 0, 0]
    for text in (*keys[:2], r"\x1b[2J\u202e", f"{model} is best", "1 row with a missing value", "a.csv.bak", "y<1"):
        assert text in page["text"]


@pytest.mark.parametrize("width", [340, 1200])
def test_diagnosis_fits_viewport_and_escapes_names(render_page, tmp_path, width):
    value, feature, model = '"><img src=x onerror=alert(1)>{{7*7}}', "<script>" + "long" * 30, "<b>new</b>"
    periods = [make_log(6000, seed).replace({"region": {"west": value}}) for seed in (0, 1)]
    periods[1]["old"] += (periods[1]["old"] - periods[1]["y"]) * np.where(periods[1]["distance"] > 12, 2, 0)
    was, now = (frame.rename(columns={"distance": feature, "new": model}) for frame in periods)
    reference = ss.diagnose_errors(was, "y", ["old", model], id="order")
    ss.diagnose_errors(now, "y", ["old", model], id="order", like=reference).report(
        tmp_path / "r.html", against=reference
    )
    page = render_page(tmp_path / "r.html", width)
    assert page["sections"][:7] == ["causes", "weak", "differences", "overall", "features", "residuals", "rows"]
    assert [page[counter] for counter in ("active", "overflow", "outside", "overlapping")] == [0, 0, 0, 0]
    for text in ("The mean absolute error of old rose from", f"region={value}", feature[:20], model):
        assert text in page["text"]
    assert (tmp_path / "r.html").stat().st_size < 100_000


def test_weak_slice_bars_are_drawn_to_scale(render_page, tmp_path):
    rows = {"y": [0] * 40, "p": [1, -1, 4, -4] * 10, "region": ["east", "east", "west", "west"] * 10}
    ss.diagnose_errors(rows, "y", "p").report(tmp_path / "r.html")
    page = render_page(tmp_path / "r.html")
    assert page["bars"][0] / page["bars"][1] == pytest.approx(4, 0.01)
    assert "The mean absolute error of p is 4.0 times as large where region=west." in page["text"][:120]


def test_charts_are_drawn_to_scale(render_page, tmp_path):
    rows = {"y": [0, 0, 0], "p": [1, 4, 2], "t": ["2026-01-01", "2026-01-02", "2026-01-05"]}
    ss.score(rows, "y", "p", time="t", step="1d", metrics="mae").report(tmp_path / "r.html")
    page = render_page(tmp_path / "r.html")
    x_offsets, y_offsets = (np.array(page["markers"]) - page["markers"][0]).T
    assert x_offsets / x_offsets[1] == pytest.approx([0, 1, 4], 0.01)
    assert y_offsets / -y_offsets[2] == pytest.approx([0, -3, -1], 0.01)
    assert np.divide(page["bars"], page["bars"][-1]) == pytest.approx([4, 2, 1], 0.01)
    assert page["sections"] == ["overall", "trend", "worst", "read"]


@pytest.mark.parametrize(
    ("true", "pred", "metrics", "headline"),
    [
        ("y", "a", "mae", "The mean absolute error of a is 2.00."),
        ("y", ["a", "b"], "mae", "b is ahead: its mean absolute error is 0.500. That is 75% below a."),
        ("y", ["a", "b"], "r2", "b is ahead: its coefficient of determination is 0.500. That is 3.50 above a."),
        (["y", "a"], ["a", "b"], "mae", "runs from 1.50 for b to 2.00 for a."),
        ("flat", "a", "r2", "is undefined. That is because the target is constant."),
    ],
)
def test_report_starts_with_headline(tmp_path, true, pred, metrics, headline):
    rows = {"y": [0, 2], "a": [2, 4], "b": [0, 3], "flat": [1, 1]}
    ss.score(rows, true, pred, metrics=metrics).report(tmp_path / "r.html")
    assert headline in extract_text(tmp_path / "r.html")


@pytest.mark.parametrize(
    "scorer",
    [ss.Accumulator(), ss.Grouped(), ss.Timeline(step="1h"), ss.Rolling(window=2), ss.Fading(half_life=2),
     ss.Estimate(), ss.Comparison(["a", "b"])],
    ids=type,
)  # fmt: skip
def test_every_empty_scorer_writes_report(scorer, tmp_path):
    scorer.report(tmp_path / "r.html", against=scorer)
    assert "there are no rows" in extract_text(tmp_path / "r.html")


def test_large_report_is_bounded_and_retains_worst_group(tmp_path):
    rows = np.arange(200_000)
    errors, times = np.where(rows == 123_456, 900.0, rows % 7), (1_800_000_000 + 60 * rows).astype("M8[s]")
    times[0] = np.datetime64("1971-01-01")
    columns = {"y": 0 * errors, "p": errors, "g": rows, "t": times}
    scores = ss.score(columns, "y", "p", by="g", time="t", step="1min", metrics="mae")
    scores.report(tmp_path / "r.html", against=scores)
    assert (tmp_path / "r.html").stat().st_size < 50_000
    expected = r"1 period far from all the others.*1,000 .*10 of 200,000 groups.* 123456 ?1 900"
    assert re.search(expected, extract_text(tmp_path / "r.html"))
    assert re.search(r'class="line" d="[^"]* 61.73,10.00 ', (tmp_path / "r.html").read_text("utf-8"))


def test_report_does_not_overwrite_data_file(tmp_path):
    data_path, other_path = (write_file(tmp_path / name, "y,p\n1,2\n") for name in ("a.html", "b.csv"))
    assert "also an input" in get_cli_error("score", data_path, *COLUMN_OPTIONS, "--report", data_path)
    assert "must end in .html" in get_cli_error("score", data_path, *COLUMN_OPTIONS, "--report", other_path)
    assert data_path.read_text() == other_path.read_text() == "y,p\n1,2\n"
