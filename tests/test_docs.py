"""The code in the documentation runs and prints the documented output."""

import doctest
import importlib
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from river import metrics as river_metrics
from sklearn import metrics as sklearn_metrics
from support.paths import PROJECT_ROOT

import streamscore
from streamscore._metrics.registry import REGISTRY

PAGES = [PROJECT_ROOT / "README.md", *sorted((PROJECT_ROOT / "docs").glob("*.md"))]
PACKAGE_DIRECTORY = Path(streamscore.__file__).parent
DOCTEST_MODULES = [
    ".".join(path.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts)
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]
RUN_DOCTESTS = """
import doctest, sys, warnings
warnings.filterwarnings("error", module="streamscore")
failed, attempted = doctest.testfile(sys.argv[1], module_relative=False, encoding="utf-8")
sys.exit(failed > 0 or attempted == 0)
"""


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    runpy.run_path(PROJECT_ROOT / "examples" / "make_predictions.py")


def get_file_name(path):
    return path.name


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.spark] * (page.stem == "clusters"))
        for page in PAGES
        if extract_code_blocks(page, "pycon")
    ],
    ids=get_file_name,
)
def test_python_blocks_print_documented_output(page, working_directory):
    # Each page has its own process, because Spark's JVM keeps the working directory in which it first started.
    Path("examples.txt").write_text("\n".join(extract_code_blocks(page, "pycon")), encoding="utf-8")
    command = [sys.executable, "-c", RUN_DOCTESTS, "examples.txt"]
    process = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8")
    assert process.returncode == 0, process.stdout


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("page", [page for page in PAGES if extract_code_blocks(page, "console")], ids=get_file_name)
def test_console_blocks_print_documented_output(page, working_directory):
    for command, expected_output in re.findall(
        r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(extract_code_blocks(page, "console")), re.M
    ):
        process = subprocess.run(["bash", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert process.stdout == expected_output


@pytest.mark.parametrize("page", PAGES, ids=get_file_name)
def test_every_code_block_is_executed(page):
    text = page.read_text(encoding="utf-8")
    assert set(re.findall(r"^```(.*)", text, re.M)[::2]) <= {"pycon", "console", "sh"}
    assert set("".join(extract_code_blocks(page, "sh")).splitlines()) <= set(
        (PROJECT_ROOT / ".ci" / "run").read_text().splitlines()
    )


@pytest.mark.parametrize("page", PAGES, ids=get_file_name)
def test_links_resolve(page):
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", text):
        assert (page.parent / target).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(encoding="utf-8"), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("module", DOCTEST_MODULES)
def test_docstring_examples_pass(module):
    examples = re.findall(
        r'"""(.*?)"""', (PACKAGE_DIRECTORY / f"{module.replace('.', '/')}.py").read_text(encoding="utf-8"), re.S
    )
    namespace = dict(vars(importlib.import_module(f"streamscore.{module}")))
    failed, attempted = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest("\n\n".join(examples), namespace, module, None, 0)
    )
    assert (failed, attempted > 0) == (0, True)


@pytest.mark.parametrize(
    ("example", "expected_output"),
    [
        ("online", "Rolling R2: 0."),
        ("chunks", "n=901"),
        ("processes", "n=8000000"),
        ("drift", "wrote drift.png"),
        ("late_events", "90,000 of 90,000"),
    ],
)
def test_example_prints_expected_output(example, expected_output, working_directory):
    assert expected_output in subprocess.check_output(
        [sys.executable, PROJECT_ROOT / "examples" / f"{example}.py"], encoding="utf-8"
    )


@pytest.mark.parametrize(
    "scorer",
    [
        streamscore.Accumulator(),
        streamscore.Grouped(),
        streamscore.Timeline(step="1d"),
        streamscore.Rolling(window=2),
        streamscore.Fading(half_life=2),
        streamscore.Fading(half_life="1h"),
        streamscore.Estimate(),
        streamscore.Comparison(["a", "b"]),
    ],
    ids=lambda scorer: type(scorer).__name__,
)
def test_scorer_has_exactly_the_attributes_in_the_reference(scorer):
    page = (PROJECT_ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    class_name, documented = type(scorer).__name__.removesuffix("ByTime"), set()
    for classes, attributes in re.findall(r"^\| (.*) \| (.*) \|$", page.partition("## Methods")[2], re.M):
        if classes == "every scorer" or (f"`{class_name}`" in classes) != classes.startswith("all but"):
            documented |= set(re.findall(r"`(\w+)`", attributes))
    assert {name for name in dir(scorer) if not name.startswith("_")} == documented


def test_reference_lists_every_public_name():
    page = (PROJECT_ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert [name for name in streamscore.__all__ if f"`{name}`" not in page] == []


def test_metrics_table_is_up_to_date():
    generator = runpy.run_path(PROJECT_ROOT / "docs" / "metrics_table.py")
    page = generator["PAGE"].read_text(encoding="utf-8")
    assert generator["update_page"](page) == page
    assert all(f"`{name}" in page for name in REGISTRY)


def test_external_metric_names_exist():
    for metric in REGISTRY.values():
        for library, name in (
            (sklearn_metrics, metric.external_names.sklearn),
            (river_metrics, metric.external_names.river),
        ):
            assert not name or hasattr(library, name.split()[0])
