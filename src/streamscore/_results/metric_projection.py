"""Projects a Snapshot onto a subset of metrics, so that states with different metrics can merge."""

from collections.abc import Sequence

from streamscore._aggregates.plan import AggregationPlan
from streamscore._groupby.snapshot import Snapshot
from streamscore._groupby.state_array import StateArray
from streamscore._metrics.plan_cache import get_plan


def project_metrics(snapshot: Snapshot, metrics: Sequence[str]) -> Snapshot:
    """Return a snapshot with only `metrics`. Their fields must be stored; those of mse also give rmse."""
    source_plan = snapshot.states.plan
    custom = {metric.name: metric for metric in source_plan.custom_metrics}
    plan = get_plan([custom.get(name, name) for name in metrics], **source_plan.settings.get_non_defaults())
    if not (set(plan.fields) <= set(source_plan.fields) and set(plan.losses) <= set(source_plan.losses)):
        raise ValueError(f"it keeps too little for {', '.join(plan.metrics)}; it has {', '.join(source_plan.metrics)}")
    states, grand_total = project_states(snapshot.states, plan), None
    states.frozen = True  # the axes are shared with `snapshot`
    if plan.is_order_dependent and snapshot.grand_total is not None:
        grand_total = project_states(snapshot.grand_total, plan)
    return snapshot._replace(states=states, grand_total=grand_total)


def project_states(source: StateArray, plan: AggregationPlan) -> StateArray:
    """Return the fields and aggregates of `source` that `plan` requires, all of which `source` must have."""
    return source.project(plan, range(source.output_count), source.names)
