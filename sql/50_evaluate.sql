-- The whole job as one query, under pooled Kaplan-Meier weights. It serves the DuckDB shell
-- (91_shell_validate.sql) and `lmduck sql --dialect`.

-- lm_fates for linked stays that have meets_rule. states: lm_states. clock: 'origin' or 'state'.
create or replace temp macro lm_target_fates(stays_table, states_table, from_name, to_names, kind, clock) as table
with lm_with_since as (select * from lm_sojourns(stays_table)),

lm_clocked as (
    select stays.*, case when clock = 'state' then clocks.clock_zero else 0 end as clock_zero
    from lm_with_since as stays
    left join lm_state_clocks('lm_with_since', from_name) as clocks
        on clock = 'state' and clocks.subject_id = stays.subject_id
),

lm_target_exits as not materialized (select * from lm_exits('lm_clocked', states_table, from_name, to_names, kind))

select * from lm_fates('lm_target_exits', false);

-- The same for `followup` that has meets_rule. events: the target codes, as a list.
create or replace temp macro lm_followup_fates(followup_table, events, censored) as table
with lm_only_stays as not materialized (
    select stays.*, case when stays.start <= 0 then stays.start end as since, 0 as clock_zero
    from lm_followup_stays(followup_table, censored) as stays
),

lm_no_states as (select '' as name, false as is_absorbing),

lm_only_exits as not materialized (select * from lm_exits('lm_only_stays', 'lm_no_states', 'start', events, 'direct'))

select * from lm_fates('lm_only_exits', true);

-- The cell of each (landmark, horizon) in the predictions. Pairs within the tolerance share one.
create or replace temp macro lm_cells(predictions_table) as table
with lm_given_pairs as (
    select given.landmark, given.horizon, lm_tolerance(given.landmark, given.horizon) as tolerance
    from query_table(predictions_table) as given
    group by given.landmark, given.horizon
),

lm_merged_pairs as (
    select
        given.landmark as given_landmark, given.horizon as given_horizon,
        min(near.landmark) as landmark, min(near.horizon) as horizon
    from lm_given_pairs as given
    inner join lm_given_pairs as near
        on near.landmark between given.landmark - given.tolerance and given.landmark + given.tolerance
        and abs(near.horizon - given.horizon) <= given.tolerance
    group by given.landmark, given.horizon
)

select pairs.*, cast(dense_rank() over (order by pairs.landmark, pairs.horizon) as integer) as cell
from lm_merged_pairs as pairs;

-- Each subject's line in the flow, outcome and time, for stays paired with cells or predictions.
create or replace temp macro lm_code(pairs_table, fates_table, kind, one_stay, scored, shortest, longest) as table
with lm_coding_cohort as not materialized (
    select cohort.*, true as has_history, scored as is_scored, false as is_stale
    from lm_cohort(pairs_table, one_stay) as cohort
),

lm_coding_status as not materialized (select * from lm_eligibility('lm_coding_cohort', shortest, longest))

select outcomes.*, 'all' as level, 1 as n_alike from lm_outcomes('lm_coding_status', fates_table, kind) as outcomes;

-- One row: the errors among some findings as a message, null if there are none.
create or replace temp macro lm_problems(findings_table) as table
select string_agg(
    findings.input || '.' || findings.column_name || ' ' || rules.problem || ' ('
        || case when findings.n > 0 then cast(findings.n as varchar) || ' found, such as ' else '' end
        || findings.example || '). ' || rules.remedy,
    ' ' order by findings.input, findings.rule
) as problem
from query_table(findings_table) as findings
inner join lm_rules() as rules on rules.rule = findings.rule and rules.severity = 'error';

-- Reads: fates (from above); the findings of the history's checks; predictions for this target.
-- Returns (landmark, horizon, model, metric, estimate) or, for bad input, one row with `problem`.
create or replace temp macro lm_evaluate(
    fates_table, findings_table, predictions_table, kind, one_stay, shortest, longest
) as table
with lm_combinations as (
    select given.landmark, given.horizon, given.model, count(given.risk) > 0 as has_risks
    from query_table(predictions_table) as given
    group by given.landmark, given.horizon, given.model
),

lm_excess as (
    select 'predictions' as input, 'landmark' as column_name, 'too_many' as rule, count(*) as n, lm_show(min(pairs.landmark)) as example
    from (
        select found.landmark, count(*) as n_models from lm_combinations as found group by found.landmark, found.horizon
    ) as pairs
    having count(*) > 5000 or max(pairs.n_models) > 100
),

-- No `limit` here ever binds. They tell the planner that these tables are the small side of a join.
lm_survey as (select * from lm_combinations where not exists (select 1 from lm_excess) limit 500000),

lm_own_cells as (select * from lm_cells('lm_survey')),

lm_grid as (select distinct cells.cell, cells.landmark, cells.horizon from lm_own_cells as cells limit 5000),

lm_surveyed as (
    select cells.*, survey.model, bool_or(survey.has_risks) over (partition by cells.cell, survey.model) as has_risks
    from lm_survey as survey
    inner join lm_own_cells as cells on cells.given_landmark = survey.landmark and cells.given_horizon = survey.horizon
),

-- A sample is one model in one cell.
lm_samples as (
    select
        surveyed.cell,
        surveyed.landmark,
        surveyed.horizon,
        lm_tolerance(surveyed.landmark, surveyed.horizon) as tolerance,
        surveyed.model,
        surveyed.has_risks,
        cast(row_number() over (order by surveyed.cell, surveyed.model) as integer) as sample,
        row_number() over (partition by surveyed.cell, surveyed.has_risks order by surveyed.model) = 1 as is_first,
        count(*) over (partition by surveyed.cell, surveyed.has_risks) as n_models
    from lm_surveyed as surveyed
    group by surveyed.cell, surveyed.landmark, surveyed.horizon, surveyed.model, surveyed.has_risks
    limit 500000
),

lm_places as materialized (
    select surveyed.given_landmark, surveyed.given_horizon, samples.*
    from lm_surveyed as surveyed
    inner join lm_samples as samples on samples.cell = surveyed.cell and samples.model = surveyed.model
    limit 500000
),

-- Stored for its several readers, so it is kept narrow.
lm_numbered as materialized (
    select places.sample, given.subject_id, given.risk, given.stated_sojourn
    from query_table(predictions_table) as given
    inner join lm_places as places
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

-- Each sample is a bit of a subject's mask, so a repeat makes the sum differ from the union.
lm_any_repeat as (
    select 1 as found
    from lm_numbered as numbered
    group by numbered.subject_id, numbered.sample >> 5
    having sum(cast(1 as bigint) << (numbered.sample & 31)) <> bit_or(cast(1 as bigint) << (numbered.sample & 31))
    limit 1
),

lm_no_match as (select 1 as found where not exists (select 1 from lm_scored_once)),

-- The two slow checks get rows only if they may find something.
lm_maybe_repeated as (
    select placed.subject_id, placed.sample as model, placed.landmark, placed.horizon
    from lm_placed as placed cross join lm_any_repeat
),

lm_maybe_unmatched as (select sampled.subject_id from lm_sampled as sampled cross join lm_no_match),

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
