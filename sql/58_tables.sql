-- The result tables of the routes without Python. Their columns are those of docs/results.md.

-- Every wanted metric of every series that it has a meaning for, with its estimate. wanted: a list, or null for all.
create or replace temp macro lm_series_metrics(series_table, thresholds_table, gradients_table, classes_table, wanted) as table
with lm_quantities as (
    select listed.*, coalesce(thresholds.threshold_number, 0) as threshold_number, thresholds.threshold, thresholds.model as own_model
    from lm_metric_list() as listed
    left join query_table(thresholds_table) as thresholds on listed.family = 'threshold'
    where (wanted is null or lm_is_in(listed.metric, wanted)) and (listed.family <> 'threshold' or thresholds.threshold is not null)
),

lm_applicable as (
    select
        labels.*, quantities.metric, quantities.threshold_number, quantities.threshold, quantities.low, quantities.high,
        quantities.depends_on_model, quantities.undefined_when,
        quantities.needs_both_outcomes and (labels.n_target = 0 or labels.n_competing + labels.n_event_free = 0) as lacks_an_outcome
    from query_table(series_table) as labels
    cross join lm_quantities as quantities
    where case when labels.is_points then not quantities.needs_risks else coalesce(quantities.threshold between 0 and 1, true) end
        and coalesce(quantities.own_model = labels.model, true)
)

select
    applicable.*,
    found.estimate,
    case
        when applicable.n_evaluable = 0 then 'Nobody is evaluable.'
        when classes.unbalanced_mean is not null
            then 'The weights are unbalanced. Shorten the horizon, use coarser strata or states, or widen `balance`.'
        when classes.largest_weight is null then 'Follow-up runs out before the horizon. Choose a shorter horizon, or coarser strata.'
        else 'Undefined, since ' || applicable.undefined_when || '.'
    end as undefined
from lm_applicable as applicable
left join query_table(gradients_table) as found
    on found.series = applicable.series and found.threshold_number = applicable.threshold_number and found.metric = applicable.metric
left join query_table(classes_table) as classes on classes.series = applicable.series;

-- The warnings that concern a cell go in the `note` of its n_eligible, so that they are seen without being asked for.
create or replace temp macro lm_metrics_table(series_table, series_metrics_table, errors_table, z_table, checks_table) as table
with lm_margins as (
    select found.*, errors.se as found_se, lm_student_quantile(critical.z, found.freedom) * errors.se as margin
    from query_table(series_metrics_table) as found
    left join query_table(errors_table) as errors
        on errors.series = found.series and errors.threshold_number = found.threshold_number and errors.metric = found.metric
    left join query_table(z_table) as critical on true
),

lm_limited as (
    select
        found.*,
        case when found.exact_limit is null then found.found_se end as se,
        case when found.exact_limit is not null then least(found.estimate, found.exact_limit)
            else lm_limit(found.estimate, -found.margin, found.low, found.high) end as lower,
        case when found.exact_limit is not null then greatest(found.estimate, found.exact_limit)
            else lm_limit(found.estimate, found.margin, found.low, found.high) end as upper
    from lm_margins as found
),

lm_noted as (
    select
        limited.*,
        case when limited.exact_limit is null
            then lm_note(limited.estimate, limited.undefined, limited.lacks_an_outcome, limited.se > 0 and limited.upper > limited.lower) end as note
    from lm_limited as limited
),

lm_warnings as (
    select checks.* from query_table(checks_table) as checks where checks.severity = 'warning'
),

lm_cell_notes as (
    select labels.series, string_agg('Warning: ' || warnings.message, ' ' order by warnings.message asc) as note
    from query_table(series_table) as labels
    inner join lm_warnings as warnings
        on coalesce(warnings.landmark = labels.landmark, true) and coalesce(warnings.horizon, labels.horizon) = labels.horizon
        and coalesce(warnings."group", 'all') = labels."group" and coalesce(warnings.level, 'all') = labels.level
    group by labels.series
)

select
    noted.landmark, noted.horizon, noted.model, noted.metric, noted.estimate, noted."group", noted.level, noted.threshold,
    case when noted.note is null then noted.se end as se,
    case when coalesce(noted.note, noted.withheld) is null then noted.lower end as lower,
    case when coalesce(noted.note, noted.withheld) is null then noted.upper end as upper,
    coalesce(noted.note, noted.withheld) as note
from lm_noted as noted
union all
select
    labels.landmark, labels.horizon, labels.model, names.metric,
    cast(lm_item([labels.n_eligible, labels.n_evaluable, labels.n_target, labels.n_competing, labels.n_event_free, labels.n_censored], names.place) as double),
    labels."group", labels.level, null, null, null, null,
    case when names.place = 1 then notes.note end
from query_table(series_table) as labels
left join lm_cell_notes as notes on notes.series = labels.series
cross join (values
    (1, 'n_eligible'), (2, 'n_evaluable'), (3, 'n_target'), (4, 'n_competing'), (5, 'n_event_free'), (6, 'n_censored')
) as names (place, metric);

-- Each model minus the reference. Intervals are symmetric, within the possible range.
create or replace temp macro lm_contrasts_table(series_metrics_table, references_table, errors_table, z_table) as table
with lm_contrasted as (
    select
        own.landmark, own.horizon, own.model, own.metric, own."group", own.level, own.threshold, other.model as reference,
        own.estimate - other.estimate as estimate,
        own.high - own.low as reach,
        errors.se, own.freedom, own.withheld,
        lm_note(own.estimate - other.estimate, 'Undefined, since one of its parts is.', own.lacks_an_outcome, errors.se > 0) as note
    from query_table(series_metrics_table) as own
    inner join query_table(references_table) as pairs on pairs.series = own.series
    inner join query_table(series_metrics_table) as other
        on other.series = pairs.reference_series and other.threshold_number = own.threshold_number and other.metric = own.metric
    left join query_table(errors_table) as errors
        on errors.series = own.series and errors.threshold_number = own.threshold_number and errors.metric = own.metric
    where own.depends_on_model
),

lm_tested as materialized (
    select
        contrasted.*,
        case when coalesce(contrasted.note, contrasted.withheld) is null
            then lm_student_as_normal(abs(contrasted.estimate / contrasted.se), contrasted.freedom) end as z
    from lm_contrasted as contrasted
)

select
    tested.landmark, tested.horizon, tested.model, tested.metric, tested.estimate, tested."group", tested.level, tested.threshold,
    case when tested.note is null then tested.se end as se,
    case when tested.z is not null then greatest(tested.estimate - lm_student_quantile(critical.z, tested.freedom) * tested.se, -tested.reach) end as lower,
    case when tested.z is not null then least(tested.estimate + lm_student_quantile(critical.z, tested.freedom) * tested.se, tested.reach) end as upper,
    coalesce(tested.note, tested.withheld) as note, tested.reference, 2 * tails.tail as p_value
from lm_tested as tested
left join query_table(z_table) as critical on true
left join lm_normal_tails('lm_tested') as tails on tails.z = tested.z;

create or replace temp macro lm_calibration_table(groups_table, series_table) as table
select
    labels.landmark, labels.horizon, labels.model, labels."group", labels.level, groups.risk_group,
    groups.lowest_risk, groups.highest_risk, groups.n, groups.n_target, groups.n_censored,
    groups.predicted, groups.observed, groups.lower, groups.upper
from query_table(groups_table) as groups
inner join query_table(series_table) as labels on labels.series = groups.series
where not labels.is_points
qualify bool_or(groups.observed is not null) over (partition by groups.series);

create or replace temp macro lm_flow_table(flow_table, cells_table, names) as table
select
    cells.landmark, cells.horizon,
    case when flow.variable = 0 then 'all' else lm_item(names, flow.variable) end as "group",
    flow.level, lm_status_name(flow.status) as status,
    flow.n, flow.n_target, flow.n_competing, flow.n_event_free, flow.n_censored,
    flow.status as status_order
from query_table(flow_table) as flow
inner join query_table(cells_table) as cells on cells.cell = flow.cell;

-- Every finding: of the inputs (lm_first_errors), of single cells, and of their weights.
create or replace temp macro lm_checks_table(findings_table, cell_warnings_table, cells_table, series_table, classes_table, supports_table) as table
with lm_weight_warnings as (
    select distinct
        labels.landmark, labels.horizon, labels."group", labels.level, 'censoring' as input, 'weights' as column_name,
        case
            when classes.unbalanced_mean is not null then 'unbalanced_weights'
            when classes.largest_weight is null then 'followup_runs_out'
            else 'extreme_weights'
        end as rule,
        0 as n,
        coalesce(
            'they sum to ' || cast(cast(round(100 * classes.unbalanced_mean) as bigint) as varchar) || '% of n',
            'up to ' || cast(cast(classes.largest_weight as integer) as varchar)
        ) as example
    from query_table(series_table) as labels
    inner join query_table(classes_table) as classes on classes.series = labels.series
    where coalesce(classes.largest_weight > 10, true)
    union all
    select distinct
        labels.landmark, labels.horizon, labels."group", labels.level, 'target', 'outcome', 'few_events', 0,
        lm_show(cast(units.n_with_target as bigint)) || ' and ' || lm_show(cast(units.n_with_other as bigint))
    from query_table(series_table) as labels
    inner join query_table(supports_table) as units on units.series = labels.series and units.threshold_number = 0
    where units.known is not null and least(units.n_with_target, units.n_with_other) < 20
    union all
    select cells.landmark, cells.horizon, 'all', 'all', warnings.input, warnings.column_name, warnings.rule, warnings.n, warnings.example
    from query_table(cell_warnings_table) as warnings
    inner join query_table(cells_table) as cells on cells.cell = warnings.cell
)

select
    cast(null as double) as landmark, cast(null as double) as horizon, cast(null as varchar) as "group", cast(null as varchar) as level,
    findings.severity, findings.rule, findings.input, findings.column_name as "column", findings.n as count, findings.example, findings.message
from query_table(findings_table) as findings
union all
select
    warnings.landmark, warnings.horizon, warnings."group", warnings.level,
    warnings.severity, warnings.rule, warnings.input, warnings.column_name, warnings.n, warnings.example,
    lm_message(warnings.input, warnings.column_name, warnings.problem, warnings.n, warnings.example, warnings.remedy)
from lm_explained('lm_weight_warnings') as warnings
where not exists (select 1 from query_table(findings_table) as findings where findings.severity = 'error');

-- What a printed query returns: the metrics and contrasts or, for bad input, one row with the `problem`.
create or replace temp macro lm_answer_table(estimates_table, findings_table) as table
select
    found.landmark, found.horizon, found.model, found.metric, found.estimate, problems.problem,
    found."group", found.level, found.threshold, found.se, found.lower, found.upper, found.note, found.reference, found.p_value
from lm_problems(findings_table) as problems
left join query_table(estimates_table) as found on problems.problem is null;

-- One row per subject, cell and model, with the covariates under their own names: for storing, in DuckDB.
create or replace temp macro lm_rows_table(everyone_table, risks_table, cells_table, models_table, points) as table
select
    coded.subject_id, coded.landmark, coded.horizon, models.model, lm_gives_points(models.model, points) as is_points,
    lm_status_name(coded.status) as status, case when lm_is_at_risk(coded.status) then coded.sojourn end as sojourn,
    risks.risk, risks.age as score_age, lm_outcome_name(coded.outcome) as outcome, coded.elapsed as time,
    columns('^of_history_(?:row|subject)_kept_(.*)') as '\1'
from query_table(everyone_table) as coded
inner join lm_shown_models(cells_table, models_table) as models on models.cell = coded.cell
left join query_table(risks_table) as risks
    on risks.subject_id = coded.subject_id and risks.cell = coded.cell and risks.model_number = models.model_number;
