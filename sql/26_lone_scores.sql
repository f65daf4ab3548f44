-- A shortcut for a pooled run whose landmarks are the times of the scores. Nearly every score is then the latest at its
-- own landmark, which spares two sorts and three joins. It changes no result: the *tangled* subjects, of whom that
-- is in doubt, take the general path. Reads: a log, as 23_logs.sql does.

-- Those with two scores of a model that became usable together or out of order, or with one that was stale by then.
create or replace temp macro lm_disordered_subjects(log_table, pools_table, max_age) as table
with lm_neighbours as (
    select
        issued.subject_id, issued.time, issued.usable,
        lead(issued.time) over onward as next_time,
        lead(issued.usable) over onward as next_usable
    from lm_issued_entries(log_table, '^of_risk_') as issued
    window onward as (partition by issued.subject_id, issued.name order by issued.time asc)
)

select distinct entries.subject_id
from lm_neighbours as entries
cross join (select max(pools.horizon) as horizon from query_table(pools_table) as pools) as longest
where entries.next_time = entries.time
    or entries.next_usable <= lm_cutoff(entries.usable, longest.horizon)
    or entries.time < entries.usable - max_age;

-- Those with an instant at which only some of the models gave a score. Reads: lm_scores_as_cells, paired.
create or replace temp macro lm_unpaired_subjects(paired_table) as table
select distinct paired.subject_id from query_table(paired_table) as paired where not paired.has_risks;

create or replace temp macro lm_of_subjects(rows_table, subjects_table) as table
select own.* from query_table(rows_table) as own
where exists (select 1 from query_table(subjects_table) as subjects where subjects.subject_id = own.subject_id);

create or replace temp macro lm_of_other_subjects(rows_table, subjects_table) as table
select own.* from query_table(rows_table) as own
where not exists (select 1 from query_table(subjects_table) as subjects where subjects.subject_id = own.subject_id);

-- Each score in each pool, in the shape that 24_pairing.sql reads. Its own landmark serves as its `cell`.
create or replace temp macro lm_scores_as_cells(log_table, pools_table) as table
select
    issued.subject_id, issued.usable as cell, pools.position, pools.landmark, pools.horizon, issued.name, issued.value as risk,
    issued.usable - issued.time as age, true as can_be_stale, cast(null as double) as stated_sojourn, false as is_faulty,
    columns('^of_risk_')
from lm_issued_entries(log_table, '^of_risk_') as issued
cross join query_table(pools_table) as pools;

-- Only pairing needs these two columns. Reads: lm_scores_as_cells, and lm_cell_models of the pools.
create or replace temp macro lm_with_model_numbers(risks_table, models_table) as table
select risks.*, models.model_number, models.n_models
from query_table(risks_table) as risks
inner join query_table(models_table) as models on models.cell = risks.position and models.model = risks.name;

-- In the shape of lm_cells_with_risks. Reads: lm_scores_as_cells, paired.
create or replace temp macro lm_lone_scores(paired_table) as table
select
    paired.subject_id, 0 as cell, paired.position, paired.cell as landmark, paired.horizon, cast(null as double) as next_landmark,
    true as has_risks, true as has_stale_risks, cast(null as double) as shortest_stated, cast(null as double) as longest_stated,
    false as is_faulty, columns('^of_risk_'), columns('^of_model_')
from query_table(paired_table) as paired;
