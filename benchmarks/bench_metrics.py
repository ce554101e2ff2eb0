"""Each metric, `update_many` then `result`: speedup over the faster of scikit-learn and NumPy (target 2x)"""

import numpy as np
from scipy import stats
from support.references import FEATURE_COUNT, REFERENCES, make_positive_data
from timing import measure_best_times, print_header, print_row

import streamscore as ss

SIZES = (1000, 10_000_000)


def measure_speedup(subject, peers, row_count):
    times = measure_best_times({"ours": subject, **dict(enumerate(peers))}, rounds=7 if row_count < 1e6 else 2)
    subject_time = times.pop("ours")
    speedup = min(times.values()) / subject_time
    return f"{speedup:.1f}x" + ", **missed**" * (speedup < 2)


def make_scoring_call(metrics, y, p):
    accumulator = ss.Accumulator(metrics, FEATURE_COUNT)

    def update_and_evaluate():
        accumulator.update_many(y, p)
        return accumulator.result()

    return update_and_evaluate


def bind_arguments(functions, y, p):
    return [lambda function=function: function(y, p) for function in functions if function]


def make_comparison_candidates(y, p):
    def compare_models():
        comparison = ss.Comparison(["a", "b"])
        comparison.update_many(y, {"a": p, "b": other_p})
        return comparison.result()

    other_p = p[::-1].copy()
    return compare_models, [lambda: stats.ttest_rel((y - p) ** 2, (y - other_p) ** 2).confidence_interval()]


def main():
    data = [make_positive_data(0, row_count)[:2] for row_count in SIZES]
    print_header("Metric", *(f"{row_count:,} rows" for row_count in SIZES))
    with np.errstate(all="ignore"):
        for name, reference in REFERENCES.items():
            print_row(
                f"`{name}`",
                *(
                    measure_speedup(make_scoring_call(name, y, p), bind_arguments(reference[1:], y, p), len(y))
                    for y, p in data
                ),
            )
    ten_metrics = [
        "mse",
        "mae",
        "r2",
        "bias",
        "max_error",
        "mape",
        "smape",
        "pearson",
        "explained_variance",
        "huber:0.5",
    ]
    combined_peers = [lambda y, p: [REFERENCES[name].numpy(y, p) for name in ten_metrics]]
    print_row(
        "ten together",
        *(
            measure_speedup(make_scoring_call(ten_metrics, y, p), bind_arguments(combined_peers, y, p), len(y))
            for y, p in data
        ),
    )
    median_peers = [lambda y, p: np.median(np.abs(y - p))]
    print_row(
        "`median_ae`, which has no target",
        *(
            measure_speedup(make_scoring_call("median_ae", y, p), bind_arguments(median_peers, y, p), len(y)).split(
                ","
            )[0]
            for y, p in data
        ),
    )
    cubed = ss.custom("cubed", lambda y, p: np.abs(y - p) ** 3)
    cubed_peers = [lambda y, p: (np.abs(y - p) ** 3).mean()]
    print_row(
        "a custom metric",
        *(measure_speedup(make_scoring_call(cubed, y, p), bind_arguments(cubed_peers, y, p), len(y)) for y, p in data),
    )
    print_row(
        "`Comparison`, against SciPy", *(measure_speedup(*make_comparison_candidates(y, p), len(y)) for y, p in data)
    )
