"""Seeded streams of losses, and the false alerts and delays of a drift detector on them."""

import functools

import numpy as np

from support.simulation import make_autoregressive_generator


def generate_independent_losses(rng, row_count):
    return np.abs(rng.normal(size=row_count))


def generate_serial_losses(rho, rng, row_count):
    errors = make_autoregressive_generator(rho)(rng, row_count)
    return np.abs(errors) / errors.std()


def generate_cyclic_losses(period, rng, row_count):
    """The error's scale follows a sine from 0.5 to 1.5, with a random phase."""
    phases = 2 * np.pi * (np.arange(row_count) / period + rng.random())
    return generate_independent_losses(rng, row_count) * (1 + np.sin(phases) / 2)


LOSS_GENERATORS = {
    "independent": generate_independent_losses,
    "AR(1) at 0.9": functools.partial(generate_serial_losses, 0.9),
    "log-normal": lambda rng, row_count: rng.lognormal(size=row_count),
    **{
        f"a daily cycle of {period:,} rows": functools.partial(generate_cyclic_losses, period) for period in (288, 1440)
    },
}
OTHER_LOSS_GENERATORS = {
    "AR(1) at 0.99": functools.partial(generate_serial_losses, 0.99),
    "squared errors": lambda rng, row_count: rng.normal(size=row_count) ** 2,
    "0 or 1, with 1% of ones": lambda rng, row_count: (rng.random(row_count) < 0.01).astype(float),
    "a learning curve": lambda rng, row_count: (
        generate_independent_losses(rng, row_count) * (1 + 1e4 * np.exp(-np.arange(row_count) / 100))
    ),
    "an outlier of 1e9 in 10,000 rows": lambda rng, row_count: np.where(
        rng.random(row_count) < 1e-4, 1e9, generate_independent_losses(rng, row_count)
    ),
    "signed, with a mean of 0": lambda rng, row_count: rng.normal(size=row_count),
}


def list_alert_rows(detector, losses):
    rows = []
    for row, loss in enumerate(losses.tolist()):
        detector.update(loss)
        if detector.drift_detected:
            rows.append(row)
    return rows


def measure_false_alert_rate(create_detector, generate_losses, run_count, row_count=100_000, scale=1):
    """Return the mean number of alerts per 100,000 rows without a change."""
    rng = np.random.default_rng(26)
    counts = [
        len(list_alert_rows(create_detector(), scale * generate_losses(rng, row_count))) for _ in range(run_count)
    ]
    return np.mean(counts) * 100_000 / row_count


def measure_delays(create_detector, generate_losses, run_count, row_count=60_000, factor=1.3, scale=1):
    """Return the rows until the first alert after a change near two thirds of `row_count`, or inf if there is none."""
    rng, delays = np.random.default_rng(26), []
    for _ in range(run_count):
        losses, start = scale * generate_losses(rng, row_count), int(row_count * rng.uniform(0.64, 0.7))
        losses[start:] *= factor
        later_rows = [row for row in list_alert_rows(create_detector(), losses) if row >= start]
        delays.append(later_rows[0] - start if later_rows else np.inf)
    return np.array(delays)
