import runpy

import pytest
from support.paths import PROJECT_ROOT

CHECKER = runpy.run_path(PROJECT_ROOT / "tools" / "check_imports.py")


def find_violations(directory, files):
    for name, source in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(source)
    return list(CHECKER["iter_violations"](CHECKER["build_import_graph"](directory)))


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("_io/b.py", "import streamscore._io.a"),
        ("_io/b.py", "from streamscore._io import a"),
        ("_io/b.py", "def read():\n    from streamscore._io.a import A"),
        ("_io/b.py", "if TYPE_CHECKING:\n    from streamscore._io.a import A"),
        ("_io/b.py", "from cython.cimports.streamscore._io.a import A"),
        ("_io/b.pxd", "from streamscore._io.a cimport A"),
    ],
)
def test_cycle_through_any_kind_of_import_is_reported(tmp_path, name, source):
    (violation,) = find_violations(tmp_path, {"_io/a.py": "from streamscore._io.b import B", name: source})
    assert violation.startswith("import cycle: ")


@pytest.mark.parametrize("source", ["import streamscore", "from streamscore import score", "import streamscore._api.b"])
def test_upward_import_is_reported(tmp_path, source):
    (violation,) = find_violations(tmp_path, {"__init__.py": "", "_api/b.py": "", "_io/a.py": source})
    assert violation.endswith("which is not in a lower layer")


def test_unlisted_subpackage_is_reported(tmp_path):
    assert find_violations(tmp_path, {"_new/a.py": ""}) == ["LAYERS does not list _new"]


def test_downward_import_is_accepted(tmp_path):
    assert find_violations(tmp_path, {"_io/a.py": "", "_api/b.py": "from streamscore._io.a import A"}) == []
