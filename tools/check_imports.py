"""Reject import cycles between the package's modules, and imports that go up its layers.

Usage: python tools/check_imports.py [PACKAGE_DIRECTORY]

Every kind of import counts: those inside functions, those under `TYPE_CHECKING`, and Cython's cimports. Imports by
string cannot be followed, so ruff bans them outside `streamscore/__init__.py`, which is the top layer.
"""

import ast
import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

PACKAGE = "streamscore"
# From top to bottom. A module imports only from its own subpackage and from lower layers.
LAYERS = [
    {"__init__", "__main__"},
    {"cli"},
    {"state"},
    {"river", "prometheus", "dask", "spark", "catalogue", "custom_metrics"},
    {"_api"},
    {"_execution"},
    {"_io", "_monitoring"},
    {"_serialization", "_report"},
    {"_diagnostics"},
    {"_results"},
    {"_stats"},
    {"_windows"},
    {"_groupby"},
    {"_metrics"},
    {"_aggregates"},
    {"_conversion"},
    {"_cpu", "_threads", "_version"},
]
LAYER_INDEX = {name: index for index, layer in enumerate(LAYERS) for name in layer}

ImportGraph = dict[str, set[str]]


def get_module_name(path: Path, package_directory: Path) -> str:
    parts = path.relative_to(package_directory).with_suffix("").parts
    return ".".join([PACKAGE, *parts]).removesuffix(".__init__")


def iter_imported_names(path: Path) -> Iterator[str]:
    """Yield the dotted name of each module, or member of a module, that a .py or .pxd file imports."""
    source = path.read_text(encoding="utf-8")
    if path.suffix == ".pxd":
        yield from re.findall(r"^from (\S+) cimport", source, re.MULTILINE)
        return
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".removeprefix("cython.cimports.") for alias in node.names)


def build_import_graph(package_directory: Path) -> ImportGraph:
    """Map each module of the package to the modules of the package that it imports."""
    paths = [path for path in sorted(package_directory.rglob("*")) if path.suffix in (".py", ".pxd")]
    graph: ImportGraph = {get_module_name(path, package_directory): set() for path in paths}
    for path in paths:
        importer = get_module_name(path, package_directory)
        for name in iter_imported_names(path):
            imported = name if name in graph else name.rpartition(".")[0]
            if imported in graph and imported != importer:
                graph[importer].add(imported)
    return graph


def get_subpackage(module: str) -> str:
    return "__init__" if module == PACKAGE else module.split(".")[1]


def iter_violations(graph: ImportGraph) -> Iterator[str]:
    if unlisted := set(map(get_subpackage, graph)) - LAYER_INDEX.keys():
        yield f"LAYERS does not list {', '.join(sorted(unlisted))}"
        return
    for importer, imports in graph.items():
        for imported in sorted(imports):
            source, target = get_subpackage(importer), get_subpackage(imported)
            if source != target and LAYER_INDEX[source] >= LAYER_INDEX[target]:
                yield f"{importer} imports {imported}, which is not in a lower layer"
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield f"import cycle: {' -> '.join(reversed(error.args[1]))}"


def main() -> int:
    package_directory = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "src" / PACKAGE
    graph = build_import_graph(package_directory)
    violations = list(iter_violations(graph))
    print(*violations, f"{len(violations)} import violations in {len(graph)} modules", sep="\n")
    return int(bool(violations))


if __name__ == "__main__":
    sys.exit(main())
