-- What the routes without Python estimate. A *series* is one model in one cell and subgroup.

create or replace temp macro lm_series_number(subgroup, cell, model_number) as
    (cast(subgroup as bigint) * 8192 + cell) * 128 + model_number;

-- Every subgroup in which anyone is ever eligible, numbered from 0 for the whole cohort. Reads: lm_counts.
create or replace temp macro lm_subgroups(counts_table, names) as table
select
    counts.variable,
    case when counts.variable = 0 then 'all' else lm_item(names, counts.variable) end as "group",
    counts.level,
    cast(row_number() over (order by counts.variable asc, counts.level asc) - 1 as integer) as subgroup
from query_table(counts_table) as counts
group by counts.variable, counts.level
having counts.variable = 0 or max(counts.n_eligible) > 0;

-- The models of each cell. A cell without predictions is shown for every model.
create or replace temp macro lm_shown_models(cells_table, models_table) as table
select cells.cell, cells.landmark, cells.horizon, cells.tolerance, every.model, every.model_number
from query_table(cells_table) as cells
cross join (select distinct models.model, models.model_number from query_table(models_table) as models where models.n_risks > 0) as every
left join query_table(models_table) as own on own.cell = cells.cell and own.model = every.model and own.n_risks > 0
qualify own.cell is not null or count(own.cell) over (partition by cells.cell) = 0;

-- One row per series, with its labels and counts.
create or replace temp macro lm_list_series(subgroups_table, cells_table, models_table, counts_table, points) as table
select
    lm_series_number(subgroups.subgroup, shown.cell, shown.model_number) as series,
    shown.*, subgroups.subgroup, subgroups."group", subgroups.level,
    lm_gives_points(shown.model, points) as is_points,
    coalesce(counts.n_eligible, 0) as n_eligible,
    coalesce(counts.n_evaluable, 0) as n_evaluable,
    coalesce(counts.n_target, 0) as n_target,
    coalesce(counts.n_competing, 0) as n_competing,
    coalesce(counts.n_event_free, 0) as n_event_free,
    coalesce(counts.n_censored, 0) as n_censored
from lm_shown_models(cells_table, models_table) as shown
cross join query_table(subgroups_table) as subgroups
left join query_table(counts_table) as counts
    on counts.cell = shown.cell and counts.variable = subgroups.variable and counts.level = subgroups.level;

-- The coded rows, narrowed for storing. lone_model is the number of the cell's model, if it has only one.
-- estimated: a select list that gives `stratum` and `unit` and, for 59_spells.sql, own_subject, own_landmark and own_sampling.
create or replace temp macro lm_narrow_rows(rows_table, estimated) as table
select
    coded.subject_id, coded.cell, coded.status, coded.outcome, coded.elapsed, coded.of_model_risk_0 as risk, coded.stratum, coded.unit,
    cast(coded.of_model_alone as smallint) as lone_model, coded.is_faulty or coded.fault is not null as is_faulty,
    columns('^(position|member|episode|own_(subject|landmark|sampling)|level_[1-9][0-9]*)$')
from query('select *, ' || estimated || ' from ' || rows_table) as coded;

-- For lm_tally.
create or replace temp macro lm_one_by_one(narrow_table) as table
select 'all' as level_0, coded.*, coded.position as through, 1 as n_alike from query_table(narrow_table) as coded;

-- Each row carries the checks' own verdict on it. If every prediction became a row without a fault, those checks
-- have nothing to add. One row if that is in doubt, and else none. Reads: lm_narrow_rows, a survey.
create or replace temp macro lm_doubt(narrow_table, survey_table, is_pooled) as table
select 1 as lm_doubted
from query_table(narrow_table) as coded
having is_pooled or bool_or(coded.is_faulty) or count(*) <> (select sum(survey.n) from query_table(survey_table) as survey);

-- A join with no rows ends before it reads the other side.
create or replace temp macro lm_if_in_doubt(checked_table, doubt_table) as table
select checked.* from query_table(checked_table) as checked cross join query_table(doubt_table) as doubt;

-- The same for rows with a `fault` and an `example`. The fault waits for the join, or no row would pass to end it.
create or replace temp macro lm_faults_if_in_doubt(marked_table, doubt_table) as table
select case when doubt.lm_doubted = 1 then marked.fault end as fault, marked.example
from query_table(marked_table) as marked
cross join query_table(doubt_table) as doubt;

-- The keys in which to look for a repeated prediction. Unless in doubt, the stored rows hold each of them.
create or replace temp macro lm_keys_to_check(keys_table, narrow_table, doubt_table) as table
with lm_certainty as (select 1 as lm_doubted from query_table(doubt_table) as doubt having count(*) = 0)

select given.subject_id, given.series from lm_if_in_doubt(keys_table, doubt_table) as given
union all
select coded.subject_id, cast(coded.cell as integer) from lm_if_in_doubt(narrow_table, 'lm_certainty') as coded;

-- The cell that a row is validated in. In a pooled run its own `cell` is its subject's.
create or replace temp macro lm_validated_cell(own_cell, pool, is_pooled) as cast(case when is_pooled then pool else own_cell end as integer);

-- Where a cell has several models, one row per evaluable subject and model. Reads: lm_one_by_one, the risks.
create or replace temp macro lm_paired_rows(coded_table, risks_table, is_pooled) as table
with lm_shared_risks as (select risks.* from query_table(risks_table) as risks where risks.n_models > 1),

lm_shared_rows as (
    select coded.*, lm_validated_cell(coded.cell, coded.position, is_pooled) as validated_cell
    from query_table(coded_table) as coded
    where coded.status = lm_evaluable() and coded.lone_model is null
)

select coded.validated_cell as cell, risks.model_number, coded.outcome, coded.elapsed, risks.risk, coded.stratum, coded.unit, columns('^(level|own)_')
from lm_as_large('lm_shared_risks', lm_many_rows()) as risks
inner join lm_shared_rows as coded on coded.subject_id = risks.subject_id and coded.cell = risks.cell;

-- One row per evaluable subject, cell and model.
create or replace temp macro lm_rows_by_model(coded_table, paired_table, is_pooled) as table
select
    lm_validated_cell(coded.cell, coded.position, is_pooled) as cell, cast(coded.lone_model as integer) as model_number,
    coded.outcome, coded.elapsed, coded.risk, coded.stratum, coded.unit, columns('^(level|own)_')
from query_table(coded_table) as coded
where coded.status = lm_evaluable() and coded.lone_model is not null
union all
select * from query_table(paired_table) as paired;

-- The rows of each series: those of the whole cohort, and those again under each subgroup variable.
create or replace temp macro lm_risk_sets(by_model_table, subgroups_table, n_variables) as table
with lm_levelled as (
    select
        coded.cell, coded.model_number, columns('^(stratum$|own_)'), coded.unit, coded.outcome, coded.elapsed, coded.risk, variables.variable,
        lm_item(list_value(*columns('^level_')), variables.variable + 1) as level
    from query_table(by_model_table) as coded
    cross join lm_variables(n_variables) as variables
    where n_variables > 0 and variables.variable > 0
)

select lm_series_number(0, coded.cell, coded.model_number) as series, columns('^(stratum$|own_)'), coded.unit, coded.outcome, coded.elapsed, coded.risk
from query_table(by_model_table) as coded
union all
select lm_series_number(subgroups.subgroup, coded.cell, coded.model_number), columns('^(stratum$|own_)'), coded.unit, coded.outcome, coded.elapsed, coded.risk
from lm_levelled as coded
inner join query_table(subgroups_table) as subgroups on subgroups.variable = coded.variable and subgroups.level = coded.level;
