"""Seeded simulations of the slice search under default settings, for tests and benchmarks."""

import functools
import re

import numpy as np

import streamscore as ss
from support.simulation import generate_independent_errors, make_autoregressive_generator

ROW_COUNT = 20_000
USER_COUNT = 400
REGIONS = np.array([f"r{index}" for index in range(10)])
PRODUCTS = np.array([f"p{index}" for index in range(20)])


def make_features(rng, row_count=ROW_COUNT):
    """Return ten independent features: two of text, one discrete and seven continuous."""
    features = {"region": rng.choice(REGIONS, row_count), "product": rng.choice(PRODUCTS, row_count)}
    features |= {"rooms": rng.integers(1, 7, row_count), "distance": rng.gamma(2, 4, row_count)}
    return features | {f"x{index}": rng.normal(size=row_count) for index in range(6)}


def make_drifting_features(rng, rho):
    """Return features of which one rises with the row index, one is periodic and three are as persistent as `rho`."""
    features = {f"x{index}": make_autoregressive_generator(rho)(rng, ROW_COUNT) for index in range(3)}
    steps = np.arange(ROW_COUNT)
    return (
        make_features(rng)
        | features
        | {"x3": steps / 7, "x4": steps // 20 % 24, "region": np.sort(rng.choice(REGIONS, ROW_COUNT))}
    )


def diagnose_sample(features, errors, **options):
    predictions = errors if isinstance(errors, dict) else {"p": errors}
    y = np.zeros(len(features["region"]))
    return ss.diagnose_errors({**features, "y": y, **predictions}, "y", list(predictions), **options)


def generate_log_normal_errors(rng, row_count):
    return rng.lognormal(size=row_count) * rng.choice([-1, 1], row_count)


def run_independent_noise(generate_errors, rng, row_count=ROW_COUNT, **options):
    return not len(
        diagnose_sample(make_features(rng, row_count), generate_errors(rng, row_count), **options).find_weak_slices()
    )


def run_weighted_noise(rng):
    features = make_features(rng) | {"w": rng.lognormal(size=ROW_COUNT)}
    return not len(diagnose_sample(features, rng.normal(size=ROW_COUNT), weight="w").find_weak_slices())


def run_serial_noise(rho, rng, is_shuffled=False):
    features, errors = make_drifting_features(rng, rho), make_autoregressive_generator(rho)(rng, ROW_COUNT)
    if not is_shuffled:
        return not len(diagnose_sample(features, errors).find_weak_slices())
    order = rng.permutation(ROW_COUNT)
    shuffled = {name: column[order] for name, column in features.items()} | {"t": order}
    return not len(diagnose_sample(shuffled, errors[order], time="t").find_weak_slices())


def run_clustered_noise(rng, exponent=0):
    """Each user has an error level and half of the features. A user's share of the rows is rank ** −`exponent`."""
    shares = np.arange(1, USER_COUNT + 1) ** -float(exponent)
    users = rng.choice(USER_COUNT, ROW_COUNT, p=shares / shares.sum())
    by_user = {name: column[users] for name, column in list(make_features(rng, USER_COUNT).items())[::2]}
    errors = rng.normal(size=ROW_COUNT) * rng.lognormal(0, 0.5, USER_COUNT)[users]
    return not len(
        diagnose_sample(make_features(rng) | by_user | {"user": users}, errors, cluster="user").find_weak_slices()
    )


def run_equal_models(generate_errors, rng):
    errors = {name: generate_errors(rng, ROW_COUNT) for name in ("a", "b")}
    return not len(diagnose_sample(make_features(rng), errors).find_model_differences())


def run_uniform_change(generate_errors, rng):
    reference = diagnose_sample(make_features(rng), generate_errors(rng, ROW_COUNT))
    current = diagnose_sample(make_features(rng), 1.2 * generate_errors(rng, ROW_COUNT), like=reference)
    return not len(current.explain_change(reference))


def run_planted_pair(generate_errors, rng):
    features = make_features(rng)
    is_planted = (features["region"] == "r3") & (features["product"] == "p7")
    errors = generate_errors(rng, ROW_COUNT) * np.where(is_planted, 2, 1)
    return diagnose_sample(features, errors).find_weak_slices()["slice"][:1] == ["region=r3, product=p7"]


def run_planted_range(rng):
    """The range has a fifth of the rows, and starts and ends anywhere within a bin."""
    features, start = make_features(rng), rng.uniform(0.1, 0.7)
    low, high = np.quantile(features["distance"], [start, start + 0.2])
    is_planted = (low < features["distance"]) & (features["distance"] <= high)
    slices = diagnose_sample(features, rng.normal(size=ROW_COUNT) * np.where(is_planted, 2, 1)).find_weak_slices()[
        "slice"
    ]
    if len(slices) != 1 or not (match := re.fullmatch(r"(.+)<distance<=(.+)", slices[0])):
        return False
    shares = [np.mean(features["distance"] <= float(bound)) for bound in match.groups()]
    return np.allclose(shares, [start, start + 0.2], rtol=0, atol=1.4 / 16)


def run_sorted_region(rng):
    features = make_features(rng) | {"region": np.sort(rng.choice(REGIONS, ROW_COUNT))}
    errors = rng.normal(size=ROW_COUNT) * np.where(features["region"] == "r3", 1.3, 1)
    return diagnose_sample(features, errors).find_weak_slices()["slice"] == ["region=r3"]


SILENCE_CASES = {
    "Gaussian errors": functools.partial(run_independent_noise, generate_independent_errors),
    "the same, on 500 rows": functools.partial(run_independent_noise, generate_independent_errors, row_count=500),
    "the same, with log-normal weights": run_weighted_noise,
    "log-normal errors": functools.partial(run_independent_noise, generate_log_normal_errors),
    "the same, ranked by `mse`": functools.partial(run_independent_noise, generate_log_normal_errors, metrics="mse"),
    "AR(1) errors and features at 0.9": functools.partial(run_serial_noise, 0.9),
    "the same, shuffled, with `time`": functools.partial(run_serial_noise, 0.9, is_shuffled=True),
    "AR(1) errors and features at 0.99": functools.partial(run_serial_noise, 0.99),
    "400 users with their own levels and features, with `cluster`": run_clustered_noise,
    "the same, with Zipf's law for their row counts": functools.partial(run_clustered_noise, exponent=1),
    "differences of two equal models, Gaussian": functools.partial(run_equal_models, generate_independent_errors),
    "the same, log-normal": functools.partial(run_equal_models, generate_log_normal_errors),
    "a change of 20% in every row, Gaussian": functools.partial(run_uniform_change, generate_independent_errors),
    "the same change, log-normal": functools.partial(run_uniform_change, generate_log_normal_errors),
}
DETECTION_CASES = {
    "a pair of about 100 rows with doubled Gaussian errors ranks first": functools.partial(
        run_planted_pair, generate_independent_errors
    ),
    "a range with doubled errors is the only slice": run_planted_range,
    "a region with 30% larger errors, in rows sorted by region, is the only slice": run_sorted_region,
}
HEAVY_TAIL_CASES = {
    "the planted pair, with log-normal errors": functools.partial(run_planted_pair, generate_log_normal_errors)
}
