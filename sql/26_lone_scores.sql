-- A shortcut for a pooled run whose landmarks are the times of one model's scores. Nearly every such score is the latest
-- at its own landmark, which spares two sorts and three joins. It changes no result. Reads: a log, as 23_logs.sql does.

-- The subjects of whom that is not true: two of their scores became usable together or out of order, or one was stale
-- by then. They take the general path.
create or replace temp macro lm_tangled_subjects(log_table, pools_table, max_age) as table
with lm_neighbours as (
    select
        issued.subject_id, issued.time, issued.usable,
        lead(issued.time) over onward as next_time,
        lead(issued.usable) over onward as next_usable
    from lm_issued_entries(log_table, '^of_risk_') as issued
    window onward as (partition by issued.subject_id order by issued.time asc)
)

select distinct entries.subject_id
from lm_neighbours as entries
cross join (select max(pools.horizon) as horizon from query_table(pools_table) as pools) as longest
where entries.next_time = entries.time
    or entries.next_usable <= lm_cutoff(entries.usable, longest.horizon)
    or entries.time < entries.usable - max_age;

create or replace temp macro lm_of_subjects(rows_table, subjects_table) as table
select own.* from query_table(rows_table) as own
where exists (select 1 from query_table(subjects_table) as subjects where subjects.subject_id = own.subject_id);

create or replace temp macro lm_of_other_subjects(rows_table, subjects_table) as table
select own.* from query_table(rows_table) as own
where not exists (select 1 from query_table(subjects_table) as subjects where subjects.subject_id = own.subject_id);

-- In the shape of lm_cells_with_risks.
create or replace temp macro lm_lone_scores(log_table, pools_table) as table
select
    issued.subject_id, 0 as cell, pools.position, issued.usable as landmark, pools.horizon, cast(null as double) as next_landmark,
    true as has_risks, true as has_stale_risks, cast(null as double) as shortest_stated, cast(null as double) as longest_stated,
    false as is_faulty, columns('^of_risk_'), issued.value as of_model_risk_0, issued.usable - issued.time as of_model_age_0
from lm_issued_entries(log_table, '^of_risk_') as issued
cross join query_table(pools_table) as pools;
