-- One row per subject and cell, whatever the number of models. Only a subject with a risk from every model of the
-- cell is evaluable, so that comparisons between models are paired.
-- Reads: risks, one row per (subject_id, cell, model_number), from 22_predictions.sql or 23_logs.sql.
-- model_columns: a select list of columns named of_model_*, such as each model's risk, null for the other models.
-- cells: lm_cells or lm_pools. A pooled row gets its own landmark later, from lm_cells_with_risks.

create or replace temp macro lm_pair_models(risks_table, cells_table, model_columns) as table
with lm_gathered_risks as (
    select
        risks.subject_id, risks.cell, risks.position,
        count(risks.risk) = risks.n_models as has_risks,
        count(*) = risks.n_models and risks.can_be_stale as has_stale_risks,
        min(risks.stated_sojourn) as shortest_stated,
        max(risks.stated_sojourn) as longest_stated,
        bool_or(risks.is_faulty) as is_faulty,
        max(columns('^of_(risk|model)_'))
    from query('select *, ' || model_columns || ' from ' || risks_table) as risks
    group by risks.subject_id, risks.cell, risks.position, risks.n_models, risks.can_be_stale
)

select
    gathered.subject_id, gathered.cell, cells.position, cells.landmark, cells.horizon,
    gathered.has_risks, gathered.has_stale_risks, gathered.shortest_stated, gathered.longest_stated, gathered.is_faulty,
    columns('^of_(risk|model)_')
from lm_gathered_risks as gathered
inner join query_table(cells_table) as cells on cells.position = gathered.position;

-- With one model there is nothing to pair.
create or replace temp macro lm_single_model(risks_table, model_columns) as table
select
    risks.subject_id, risks.cell, risks.position, risks.landmark, risks.horizon,
    risks.risk is not null as has_risks,
    risks.can_be_stale as has_stale_risks,
    risks.stated_sojourn as shortest_stated,
    risks.stated_sojourn as longest_stated,
    risks.is_faulty,
    columns('^of_(risk|model)_')
from query('select *, ' || model_columns || ' from ' || risks_table) as risks;

-- For a route that cannot count the models before it writes the query.
create or replace temp macro lm_any_models(risks_table, cells_table, model_columns) as table
with lm_lone_risks as not materialized (select * from query_table(risks_table) as risks where risks.n_models = 1),

lm_risks_to_pair as not materialized (select * from query_table(risks_table) as risks where risks.n_models > 1)

select * from lm_single_model('lm_lone_risks', model_columns)
union all
select * from lm_pair_models('lm_risks_to_pair', cells_table, model_columns);
