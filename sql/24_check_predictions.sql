-- Checks on `predictions` (subject_id, model, landmark, horizon, risk, as_of, stated_sojourn).

-- A point score may be any finite number. points: the models that give one, as a list.
create or replace temp macro lm_is_bad_risk(p, model_name, points) as
    p is not null and case
        when not lm_is_finite(p) then true
        when p between 0 and 1 then false
        else not list_contains(points, model_name)
    end;

-- What is wrong with the cell that a prediction is for, or null.
create or replace temp macro lm_cell_fault(model_name, s, h) as case
    when model_name is null then 'empty:model'
    when not lm_is_finite(s) then 'empty:landmark'
    when not lm_is_finite(h) then 'empty:horizon'
    when h <= 0 then 'horizon_range:horizon'
end;

-- Adds `fault` and `example`, for lm_faults.
create or replace temp macro lm_mark_predictions(predictions_table, points) as table
select
    predictions.*,
    coalesce(
        case when predictions.subject_id is null then 'empty:subject_id' end,
        lm_cell_fault(predictions.model, predictions.landmark, predictions.horizon),
        case
            when lm_is_bad_risk(predictions.risk, predictions.model, points) then 'risk_range:risk'
            when predictions.as_of > predictions.landmark + lm_tolerance(predictions.landmark, predictions.horizon)
                then 'future:as_of'
        end
    ) as fault,
    'subject ' || lm_show(predictions.subject_id) || ', landmark ' || lm_show(predictions.landmark)
        || ', risk ' || lm_show(predictions.risk)
        || coalesce(', as of ' || cast(predictions.as_of as varchar), '') as example
from query_table(predictions_table) as predictions;

create or replace temp macro lm_check_predictions(predictions_table, points) as table
with lm_marked_predictions as (select * from lm_mark_predictions(predictions_table, points))

select * from lm_faults('lm_marked_predictions', 'predictions');

create or replace temp macro lm_check_unique_predictions(predictions_table) as table
with lm_repeated_predictions as (
    select
        'duplicate_prediction:subject_id' as fault,
        'subject ' || lm_show(predictions.subject_id) || ', landmark ' || lm_show(predictions.landmark) as example
    from query_table(predictions_table) as predictions
    where predictions.subject_id is not null
    group by predictions.subject_id, predictions.model, predictions.landmark, predictions.horizon
    having count(*) > 1
)

select * from lm_faults('lm_repeated_predictions', 'predictions');

create or replace temp macro lm_check_match(predictions_table, stays_table, input_name) as table
select
    input_name as input, 'subject_id' as column_name, 'no_match' as rule, count(*) as n,
    lm_show(min(predictions.subject_id)) || ', where the history has '
        || (select lm_show(min(stays.subject_id)) from query_table(stays_table) as stays) as example
from query_table(predictions_table) as predictions
having not exists (
    select 1 from query_table(predictions_table) as given
    inner join query_table(stays_table) as stays on stays.subject_id = given.subject_id
);

-- Reads: lm_cohort over predictions. A sojourn printed to seven digits still agrees.
create or replace temp macro lm_check_sojourn(cohort_table) as table
with lm_other_clocks as (
    select
        'other_clock:sojourn' as fault,
        'subject ' || lm_show(cohort.subject_id) || ' at landmark ' || lm_show(cohort.landmark) || ': '
            || lm_show(cohort.stated_sojourn) || ' in predictions, ' || lm_show(cohort.sojourn) || ' in the history' as example
    from query_table(cohort_table) as cohort
    where cohort.standing >= 10
        and abs(cohort.stated_sojourn - cohort.sojourn) > 1e3 * cohort.tolerance + 1e-6 * cohort.sojourn
)

select * from lm_faults('lm_other_clocks', 'predictions');

-- Reads: lm_outcomes, with the user's chance of remaining uncensored as `supplied`.
create or replace temp macro lm_check_supplied(outcomes_table, column_label) as table
with lm_bad_supplied as (
    select
        'supplied_range:' || column_label as fault,
        lm_show(outcomes.supplied) || ' for subject ' || lm_show(outcomes.subject_id) as example
    from query_table(outcomes_table) as outcomes
    where outcomes.status = 13 and outcomes.outcome <> 0
        and not (lm_is_finite(outcomes.supplied) and outcomes.supplied > 0 and outcomes.supplied <= 1)
)

select * from lm_faults('lm_bad_supplied', 'predictions');
