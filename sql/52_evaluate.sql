-- The whole job as one query, under pooled Kaplan-Meier weights. It serves the DuckDB shell
-- (91_shell_validate.sql) and `lmduck sql --dialect`.

-- Reads: fates (50_chains.sql); the findings of the history's checks; predictions for this target.
-- Returns (landmark, horizon, model, metric, estimate) or, for bad input, one row with `problem`.
create or replace temp macro lm_evaluate(
    fates_table, findings_table, predictions_table, kind, one_stay, shortest, longest
) as table
with lm_combinations as (
    select given.landmark, given.horizon, given.model, count(given.risk) > 0 as has_risks
    from query_table(predictions_table) as given
    group by given.landmark, given.horizon, given.model
),

lm_excess as (select * from lm_check_size('lm_combinations')),

lm_survey as (select * from lm_combinations where not exists (select 1 from lm_excess)),

-- No `limit` here ever binds. They tell the planner that these tables are the small side of a join.
lm_own_places as materialized (select * from lm_places('lm_survey') limit 500000),

lm_grid as (select distinct places.cell, places.landmark, places.horizon from lm_own_places as places limit 5000),

lm_samples as (
    select distinct
        places.sample, places.cell, places.landmark, places.horizon, places.model,
        places.has_risks, places.is_first, places.n_models
    from lm_own_places as places
    limit 500000
),

-- Stored for its several readers, so it is kept narrow.
lm_numbered as materialized (
    select places.sample, given.subject_id, given.risk, given.stated_sojourn
    from query_table(predictions_table) as given
    inner join lm_own_places as places
        on places.given_landmark = given.landmark and places.given_horizon = given.horizon and places.model = given.model
),

lm_placed as not materialized (
    select numbered.*, samples.cell, samples.landmark, samples.horizon, samples.n_models
    from lm_numbered as numbered
    inner join lm_samples as samples on samples.sample = numbered.sample
),

lm_sampled as not materialized (select * from lm_placed as placed where placed.risk is not null),

-- Only subjects with a prediction from every model are evaluable, so comparisons are paired.
lm_paired as not materialized (
    select sampled.* from lm_sampled as sampled where sampled.n_models = 1
    union all
    select sampled.* from lm_sampled as sampled
    inner join (
        select other.subject_id, other.cell from lm_sampled as other
        where other.n_models > 1
        group by other.subject_id, other.cell
        having count(*) = max(other.n_models)
    ) as complete on complete.subject_id = sampled.subject_id and complete.cell = sampled.cell
),

lm_census_pairs as not materialized (select * from query_table(fates_table) as fates cross join lm_grid),

lm_scored_pairs as not materialized (select * from lm_paired inner join query_table(fates_table) as fates using (subject_id)),

lm_census as not materialized (select * from lm_code('lm_census_pairs', fates_table, kind, one_stay, false, shortest, longest)),

lm_scored as (
    select scored.sample, scored.status, scored.outcome, scored.elapsed, scored.horizon, scored.tolerance, scored.risk
    from lm_code('lm_scored_pairs', fates_table, kind, one_stay, true, shortest, longest) as scored
),

lm_scored_once as (
    select samples.cell, 'all' as level, alike.status, alike.outcome, alike.n_alike
    from (
        select scored.sample, scored.status, scored.outcome, count(*) as n_alike
        from lm_scored as scored
        group by scored.sample, scored.status, scored.outcome
    ) as alike
    inner join lm_samples as samples on samples.sample = alike.sample and samples.is_first
),

lm_census_tally as (select * from lm_tally('lm_census')),

lm_scored_tally as (select * from lm_tally('lm_scored_once')),

lm_own_flow as (select * from lm_flow('lm_census_tally', 'lm_scored_tally')),

lm_evaluable as not materialized (select * from lm_scored as scored where scored.status = 13),

lm_weighted as (select subjects.sample, subjects.outcome, subjects.risk, subjects.weight from lm_km_weights('lm_evaluable') as subjects),

lm_own_sums as (select * from lm_sums('lm_weighted')),

lm_model_names as (select distinct samples.model as name from lm_samples as samples where samples.has_risks),

lm_stated_pairs as not materialized (
    select * from lm_placed inner join query_table(fates_table) as fates using (subject_id)
    where lm_placed.stated_sojourn is not null
),

lm_stated_cohort as not materialized (select * from lm_cohort('lm_stated_pairs', one_stay)),

lm_no_match as (select 1 as found where not exists (select 1 from lm_scored_once)),

-- The two slow checks get rows only if they may find something.
lm_maybe_unmatched as (
    select numbered.subject_id from lm_numbered as numbered cross join lm_no_match where numbered.risk is not null
),

lm_suspects as materialized (
    select numbered.subject_id, numbered.sample from lm_numbered as numbered cross join lm_any_repeat('lm_numbered') as repeats
),

lm_maybe_repeated as (
    select suspects.subject_id, samples.model, samples.landmark, samples.horizon
    from lm_suspects as suspects
    inner join lm_samples as samples on samples.sample = suspects.sample
),

lm_all_findings as (
    select * from query_table(findings_table) as findings
    union all select * from lm_excess
    union all select * from lm_check_unique_predictions('lm_maybe_repeated')
    union all select * from lm_check_spelling('lm_model_names', 'predictions', 'model')
    union all select * from lm_check_match('lm_maybe_unmatched', fates_table, 'predictions')
        where exists (select 1 from lm_no_match) and not exists (select 1 from lm_excess)
    union all select * from lm_check_sojourn('lm_stated_cohort')
),

lm_estimates as (
    select
        samples.landmark,
        samples.horizon,
        samples.model,
        names.metric,
        cast(case names.metric
            when 'n_eligible' then counts.n_eligible
            when 'n_evaluable' then counts.n_evaluable
            when 'n_target' then counts.n_target
            when 'n_competing' then counts.n_competing
            when 'n_event_free' then counts.n_event_free
            when 'n_censored' then counts.n_censored
            when 'observed' then metrics.observed
            when 'predicted' then metrics.predicted
            when 'predicted_all' then metrics.predicted_all
            when 'observed_minus_predicted' then metrics.observed_minus_predicted
            when 'oe_ratio' then metrics.oe_ratio
            when 'oe_ratio_all' then metrics.oe_ratio_all
            when 'auc' then ranks.auc
            when 'auc_event_free' then ranks.auc_event_free
            when 'brier' then metrics.brier
            when 'brier_null' then metrics.brier_null
            when 'ipa' then metrics.ipa
        end as double) as estimate
    from lm_samples as samples
    inner join lm_counts('lm_own_flow') as counts on counts.cell = samples.cell
    left join lm_metrics('lm_own_sums') as metrics on metrics.sample = samples.sample
    left join lm_auc('lm_weighted') as ranks on ranks.sample = samples.sample
    cross join (values
        ('n_eligible'), ('n_evaluable'), ('n_target'), ('n_competing'), ('n_event_free'), ('n_censored'),
        ('observed'), ('predicted'), ('predicted_all'), ('observed_minus_predicted'), ('oe_ratio'), ('oe_ratio_all'),
        ('auc'), ('auc_event_free'), ('brier'), ('brier_null'), ('ipa')
    ) as names (metric)
    where samples.has_risks
)

select estimates.*, problems.problem
from lm_problems('lm_all_findings') as problems
left join lm_estimates as estimates on problems.problem is null;
