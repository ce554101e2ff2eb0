"""Benchmarks streamscore against other libraries and prints Markdown tables.

python benchmarks/run.py                 all sections except stress
python benchmarks/run.py core groups     only the named sections
"""

import importlib
import sys
from pathlib import Path

SECTIONS = [
    "core",
    "accuracy",
    "cardinality",
    "groups",
    "intervals",
    "verdicts",
    "diagnostics",
    "monitoring",
    "tables",
    "time",
    "forecasts",
    "metrics",
    "inputs",
    "objects",
    "files",
    "sources",
    "engines",
    "features",
]

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1] / "tests"))  # makes the `support` package importable
    for section in sys.argv[1:] or SECTIONS:
        if section not in [*SECTIONS, "stress"]:
            sys.exit(f"the sections are {', '.join(SECTIONS)} and stress")
        module = importlib.import_module(f"bench_{section}")
        print(f"\n## {module.__doc__}\n", flush=True)
        module.main()
