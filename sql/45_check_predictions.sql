-- Checks on `predictions`, row by row.

-- points: the models that give a point score, as a list in which * stands for all.
create or replace temp macro lm_gives_points(model_name, points) as lm_is_in(model_name, points) or lm_is_in('*', points);

-- A point score may be any finite number. See lm_is_finite for why p is not compared as it stands.
create or replace temp macro lm_is_bad_risk(p, model_name, points) as
    case when lm_gives_points(model_name, points) then p - p <> 0 else p - p + p not between 0 and 1 end;

-- Adds `fault`. Reads: lm_label_predictions.
-- A rule about one prediction goes here. The coded rows carry the verdict, which spares every route a second scan.
create or replace temp macro lm_mark_predictions(labelled_table, points, has_as_of) as table
select
    predictions.*,
    case
        when predictions.subject_id is null then 'empty:predictions.subject_id'
        when lm_is_bad_risk(predictions.risk, predictions.model, points) then 'risk_range:predictions.risk'
        when has_as_of and predictions.as_of > lm_cutoff(predictions.landmark, predictions.horizon) then 'future:predictions.as_of'
    end as fault
from query_table(labelled_table) as predictions;

-- For lm_faults. Reads: lm_mark_predictions.
create or replace temp macro lm_prediction_faults(marked_table) as table
select
    marked.fault,
    case when marked.fault is not null then
        'subject ' || lm_show(marked.subject_id) || ', landmark ' || lm_show(marked.landmark) || ', risk ' || lm_show(marked.risk)
            || coalesce(', as of ' || cast(marked.as_of as varchar), '')
    end as example
from query_table(marked_table) as marked;

-- Reads: (subject_id, series). Grouping by subject alone is several times as fast as by both. Each series is a bit
-- of the subject's mask, so a repeat makes the sum of the bits differ from their union.
-- It is skipped where repeats have been ruled out, so no other rule belongs here.
create or replace temp macro lm_check_unique_predictions(keys_table) as table
with lm_repeated_predictions as (
    select 'duplicate_prediction:predictions.subject_id' as fault, 'subject ' || lm_show(predictions.subject_id) as example
    from query_table(keys_table) as predictions
    group by predictions.subject_id, predictions.series >> 5
    having predictions.subject_id is not null
        and sum(cast(1 as bigint) << (predictions.series & 31)) <> bit_or(cast(1 as bigint) << (predictions.series & 31))
)

select * from lm_faults('lm_repeated_predictions');

-- A subject's covariates in a cell must not depend on the model. Reads: risks, as 24_pairing.sql does.
create or replace temp macro lm_check_risk_covariates(risks_table, input_name) as table
with lm_covariate_agreement as (
    select risks.subject_id, min(columns('^of_risk_')) is not distinct from max(columns('^of_risk_'))
    from query_table(risks_table) as risks
    where risks.n_models > 1
    group by risks.subject_id, risks.cell
),

lm_torn_risks as (
    select 'covariate_conflict:' || input_name || '.covariate' as fault, 'subject ' || lm_show(agreement.subject_id) as example
    from lm_covariate_agreement as agreement
    where list_contains(list_value(*columns('^of_risk_')), false)
)

select * from lm_faults('lm_torn_risks');

-- One row: the predictions in use whose subject has no history.
create or replace temp macro lm_strangers(risks_table, stays_table) as table
select count(*) as n, count(risks.risk) as n_risks, lm_show(min(risks.subject_id)) as example
from lm_as_large(risks_table, lm_many_rows()) as risks
where not exists (select 1 from query_table(stays_table) as stays where stays.subject_id = risks.subject_id);

create or replace temp macro lm_no_strangers() as table select 0 as n, 0 as n_risks, '' as example;

-- Reads: lm_strangers, lm_cell_models, lm_counts. Most of a log is never used, so only predictions are counted.
create or replace temp macro lm_check_unused(strangers_table, models_table, counts_table, input_name) as table
with lm_risk_uses as (
    select sum(models.n) as n, sum(models.n_risks) as n_risks, sum(counts.n_evaluable) as n_used
    from query_table(models_table) as models
    left join query_table(counts_table) as counts on counts.cell = models.cell and counts.variable = 0
)

select
    input_name as input, 'subject_id' as column_name,
    case when strangers.n = uses.n then 'no_match' else 'unknown_subject' end as rule,
    cast(strangers.n as bigint) as n, 'subject ' || strangers.example as example
from query_table(strangers_table) as strangers
cross join lm_risk_uses as uses
where strangers.n > 0
union all
select input_name, 'risk', 'ineligible', cast(uses.n_risks - uses.n_used - strangers.n_risks as bigint), null
from query_table(strangers_table) as strangers
cross join lm_risk_uses as uses
where input_name = 'predictions' and uses.n_risks > uses.n_used + strangers.n_risks
union all
select input_name, 'time', 'no_scores', 0, null from lm_risk_uses as uses where uses.n is null;
