from streamscore._aggregates.plan cimport AggregationPlan

cpdef AggregationPlan get_plan(object metrics, object n_features=*, object intercept=*, object missing=*, object half_life=*, object uncertainty=*, object ranked_by=*, object looks=*, object quantiles=*)
