"""Regenerates the table in metrics.md from the metric registry."""

import re
from pathlib import Path

from streamscore._metrics.registry import REGISTRY, format_metric_usage

PAGE = Path(__file__).with_name("metrics.md")
HEADER = [
    "Name",
    "Meaning",
    "Formula",
    "Undefined when",
    "scikit-learn",
    "River",
    "torchmetrics",
    "permetrics",
    "Spark",
]


def update_page(page):
    rows = [HEADER, ["---"] * len(HEADER)]
    for metric in REGISTRY.values():
        rule = f", {metric.parameter.name} {metric.parameter.constraint}" if metric.parameter else ""
        undefined = "; ".join(filter(None, [metric.undefined_reason, "n ≤ k + 1" * metric.needs_features]))
        rows.append(
            [
                f"`{format_metric_usage(metric)}`",
                metric.title + rule,
                metric.definition,
                undefined,
                *metric.external_names,
            ]
        )
    table = "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |\n" for row in rows)
    return re.sub(r"(?s)(?<=metrics_table\.py\. -->\n).*?(?=<!-- End)", lambda _: f"\n{table}\n", page)


if __name__ == "__main__":
    PAGE.write_text(update_page(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
