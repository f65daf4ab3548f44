-- The whole job in the DuckDB shell, under Kaplan-Meier weights.
-- Each macro returns (landmark, horizon, model, metric, estimate).

-- The cell of each (landmark, horizon) in the predictions. Pairs within the tolerance share one.
-- landmarks, horizons: lists of those to keep, or null for all.
create or replace temp macro lm_cells(predictions_table, landmarks, horizons) as table
with lm_given_pairs as (
    select distinct given.landmark, given.horizon, lm_tolerance(given.landmark, given.horizon) as tolerance
    from query_table(predictions_table) as given
),

lm_merged_pairs as (
    select
        given.landmark as given_landmark, given.horizon as given_horizon, given.tolerance,
        min(near.landmark) as landmark, min(near.horizon) as horizon
    from lm_given_pairs as given
    inner join lm_given_pairs as near
        on near.landmark between given.landmark - given.tolerance and given.landmark + given.tolerance
        and abs(near.horizon - given.horizon) <= given.tolerance
    group by all
)

select pairs.*, dense_rank() over (order by pairs.landmark, pairs.horizon) as cell
from lm_merged_pairs as pairs
where (landmarks is null or exists (
        from unnest(cast(landmarks as double[])) as wanted (t) where abs(wanted.t - pairs.landmark) <= pairs.tolerance
    ))
    and (horizons is null or exists (
        from unnest(cast(horizons as double[])) as wanted (t) where abs(wanted.t - pairs.horizon) <= pairs.tolerance
    ));

-- Each subject's line in the flow, outcome and time, for stays paired with cells or predictions.
create or replace temp macro lm_code(pairs_table, fates_table, kind, one_stay) as table
with lm_coding_cohort as not materialized (from lm_cohort(pairs_table, one_stay)),

lm_coding_status as not materialized (from lm_eligibility('lm_coding_cohort', null, null))

select *, 'all' as level from lm_outcomes('lm_coding_status', fates_table, kind);

-- From lm_fates (with since, clock_zero and meets_rule) and the history's findings, to the metrics.
create or replace temp macro lm_evaluate(
    fates_table, findings_table, predictions_source, from_name, to_names, kind, one_stay, landmarks, horizons
) as table
with lm_own_predictions as (
    from lm_read_predictions(predictions_source) as given
    -- A prediction for another transition is never used.
    where (one_stay or coalesce(given.from_state = from_name, true))
        and coalesce(list_sort(list_transform(string_split(given.to_state, '+'), lambda part: trim(part))) = list_sort(to_names)
            or [given.to_state] = to_names, true)
),

lm_own_cells as (from lm_cells('lm_own_predictions', landmarks, horizons)),

lm_grid as (select distinct cells.cell, cells.landmark, cells.horizon from lm_own_cells as cells),

lm_placed as (
    select cells.cell, cells.landmark, cells.horizon, given.subject_id, given.model, given.risk, given.stated_sojourn
    from lm_own_predictions as given
    inner join lm_own_cells as cells on cells.given_landmark = given.landmark and cells.given_horizon = given.horizon
),

lm_samples as (
    select *, row_number() over () as sample, count(*) over (partition by models.cell) as n_models
    from (
        select distinct placed.cell, placed.landmark, placed.horizon, placed.model
        from lm_placed as placed
        where placed.risk is not null
    ) as models
),

lm_sampled as not materialized (
    select placed.*, samples.sample, samples.n_models
    from lm_placed as placed
    inner join lm_samples as samples on samples.cell = placed.cell and samples.model = placed.model
    where placed.risk is not null
),

-- Only subjects with a prediction from every model are evaluable, so comparisons are paired.
lm_paired as (
    from lm_sampled as sampled where sampled.n_models = 1
    union all
    from lm_sampled as sampled where sampled.n_models > 1
    qualify count(*) over (partition by sampled.subject_id, sampled.cell) = sampled.n_models
),

lm_census_pairs as not materialized (
    select *, true as has_history, false as is_scored, false as is_stale from query_table(fates_table) cross join lm_grid
),

lm_scored_pairs as not materialized (
    select *, true as has_history, true as is_scored, false as is_stale
    from lm_paired inner join query_table(fates_table) using (subject_id)
),

lm_census as not materialized (from lm_code('lm_census_pairs', fates_table, kind, one_stay)),

lm_scored as (from lm_code('lm_scored_pairs', fates_table, kind, one_stay)),

lm_scored_once as not materialized (
    from lm_scored as scored
    where scored.sample in (select min(samples.sample) from lm_samples as samples group by samples.cell)
),

lm_census_tally as (from lm_tally('lm_census')),

lm_scored_tally as (from lm_tally('lm_scored_once')),

lm_own_flow as (from lm_flow('lm_census_tally', 'lm_scored_tally')),

lm_evaluable as not materialized (
    select scored.sample, scored.outcome, scored.elapsed, scored.horizon, scored.tolerance, scored.risk
    from lm_scored as scored
    where scored.status = 13
),

lm_weighted as (from lm_km_weights('lm_evaluable')),

lm_own_sums as (from lm_sums('lm_weighted')),

lm_model_names as (select distinct samples.model as name from lm_samples as samples),

lm_all_findings as (
    from query_table(findings_table)
    union all from lm_check_predictions('lm_own_predictions', [''])
    union all from lm_check_unique_predictions('lm_placed')
    union all from lm_check_spelling('lm_model_names', 'predictions', 'model')
    union all from lm_check_match('lm_placed', fates_table, 'predictions')
    union all from lm_check_sojourn('lm_scored')
),

lm_guard as (from lm_refuse('lm_all_findings')),

lm_wide as (
    select samples.landmark, samples.horizon, samples.model, columns(
        '^(n_(eligible|evaluable|target|competing|event_free|censored)|observed.*|predicted.*|oe_.*|auc.*|brier.*|ipa)$'
    )::double
    from lm_samples as samples
    inner join lm_counts('lm_own_flow') as counts using (cell)
    left join lm_metrics('lm_own_sums') as metrics using (sample)
    left join lm_auc('lm_weighted') as ranks using (sample)
    cross join lm_guard as guard
    where guard.is_sound
)

select * from lm_wide unpivot include nulls (estimate for metric in (columns(* exclude (landmark, horizon, model))))
union all
-- No row comes of this. It runs the guard when there is nothing to report.
select null, null, null, null, null from lm_guard as guard where not guard.is_sound
order by 1, 2, 3, 4;

-- stays, predictions: a table, a view, or a Parquet or CSV path.
-- to_state, absorbing: a state or a list. kind: 'direct', 'reach' or 'occupy'.
-- eligible: an SQL predicate on the columns of stays. clock: 'origin' or 'state'.
create or replace temp macro lm_validate(
    stays, predictions, from_state := null, to_state := null, kind := 'direct', absorbing := null,
    eligible := 'true', clock := 'origin', landmarks := null, horizons := null
) as table
with lm_own_stays as (from lm_read_stays(stays, predicate := eligible)),

lm_linked as (from lm_link('lm_own_stays')),

lm_own_states as (from lm_states('lm_linked', lm_keys(absorbing), absorbing is not null)),

lm_with_since as (from lm_sojourns('lm_linked')),

lm_clocked as (
    select own.*, case when clock = 'state' then clocks.clock_zero else 0 end as clock_zero
    from lm_with_since as own
    left join lm_state_clocks('lm_with_since', lm_key(from_state)) as clocks
        on clock = 'state' and clocks.subject_id = own.subject_id
),

lm_own_exits as (from lm_exits('lm_clocked', 'lm_own_states', lm_key(from_state), lm_keys(to_state), kind)),

lm_own_fates as (from lm_fates('lm_own_exits', false)),

lm_history_findings as (
    from lm_check_stays('lm_linked')
    union all from lm_check_absorbing('lm_linked', 'lm_own_states')
    union all from lm_check_states(
        'lm_own_states', lm_key(from_state), lm_keys(to_state), kind, lm_keys(absorbing), absorbing is not null
    )
    union all
    select 'target', option.name, 'bad_option', 0, option.choices
    from (values
        ('kind', kind in ('direct', 'reach', 'occupy'), 'direct, reach or occupy'),
        ('clock', clock in ('origin', 'state'), 'origin or state'),
        ('to_state', len(lm_keys(to_state)) > 0, 'a state or a list of states')
    ) as option (name, is_valid, choices)
    where option.is_valid is not true
)

from lm_evaluate(
    'lm_own_fates', 'lm_history_findings', predictions, lm_key(from_state), lm_keys(to_state), kind, false, landmarks, horizons
);

-- event: the target code or a list (1, if no other event occurs). censored: its code (0).
create or replace temp macro lm_validate_followup(
    followup, predictions, event := null, censored := null, eligible := 'true', landmarks := null, horizons := null
) as table
with lm_own_followup as (from lm_read_followup(followup, predicate := eligible)),

lm_own_codes as (from lm_codes('lm_own_followup')),

lm_linked as not materialized (
    select own.*, case when own.start <= 0 then own.start end as since, 0 as clock_zero
    from lm_followup_stays('lm_own_followup', coalesce(lm_key(censored), '0')) as own
),

lm_own_states as (from lm_states('lm_linked', [''], false)),

lm_own_exits as not materialized (from lm_exits('lm_linked', 'lm_own_states', 'start', lm_events(event), 'direct')),

lm_own_fates as (from lm_fates('lm_own_exits', true)),

lm_history_findings as (
    from lm_check_followup('lm_own_followup')
    union all from lm_check_unique_subjects('lm_own_followup', 'followup')
    union all from lm_check_codes(
        'lm_own_codes', lm_events(event), event is not null, coalesce(lm_key(censored), '0'), censored is not null
    )
)

from lm_evaluate('lm_own_fates', 'lm_history_findings', predictions, 'start', lm_events(event), 'direct', true, landmarks, horizons);
