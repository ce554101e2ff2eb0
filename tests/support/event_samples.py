"""Streams of predictions with late labels, as tuples and as the lines of a log."""

import datetime as dt
import json

import numpy as np

START = dt.datetime(2026, 1, 1)
MONITOR_OPTIONS = "--id", "id", "--true", "y", "--pred", "p", "--time", "ts", "--step", "1h"


def make_events(row_count, seed=0, change_row=None):
    """Return predictions a minute apart, each with a label from 20 events earlier to 200 later.

    A tenth have no label, and a twentieth of all events come twice. From `change_row` on, the errors are doubled.
    """
    rng, keyed_events = np.random.default_rng(seed), []
    for row in range(row_count):
        y, scale = round(rng.normal(20, 3), 3), 2 if change_row is not None and row >= change_row else 1
        time = (START + dt.timedelta(minutes=row)).isoformat()
        prediction = {"id": f"r{row}", "p": round(y + scale * rng.normal(), 3), "ts": time, "shop": f"s{row % 3}"}
        keyed_events.append((row, prediction))
        if rng.random() > 0.1:
            keyed_events.append((row + rng.uniform(-10, 100), {"id": f"r{row}", "y": y}))
    keyed_events += [(key + 5, event) for key, event in keyed_events if rng.random() < 0.05]
    return [event for _, event in sorted(keyed_events, key=lambda pair: pair[0])]


def add_events(monitor, events):
    for event in events:
        if "p" in event:
            key = {"key": event["shop"]} if monitor.timeline.by else {}
            monitor.add_prediction(event["id"], event["p"], t=event["ts"], **key)
        else:
            monitor.add_label(event["id"], event["y"])
    return monitor


def format_lines(events):
    return "".join(f"{json.dumps(event)}\n" for event in events)


def get_counts(monitor):
    """Return the scored, pending, expired and duplicate counts, after checking that they add up."""
    counts = monitor.scored_count, monitor.pending_count, monitor.expired_count, monitor.duplicate_count
    assert monitor.event_count == counts[0] + sum(counts)
    return counts
