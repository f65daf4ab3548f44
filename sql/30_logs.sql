-- What a log of scores or measurements showed at each landmark, and nothing later.
-- Reads: a log (subject_id, name, horizon, time, available, value), where name is the model or the
-- measurement and a null horizon serves every horizon; cells (cell, landmark, horizon).

-- The newest entry of each (subject_id, name, cell), if it is no older than max_age.
-- An entry counts once both its time and its `available` have passed. One with a time and no value does not.
create or replace temp macro lm_newest(log_table, cells_table, max_age) as table
with lm_issued as not materialized (
    select entries.*, greatest(entries.time, entries.available) as usable
    from query_table(log_table) as entries
    where entries.value is not null or entries.time is null
)

select
    issued.subject_id,
    issued.name,
    cells.cell,
    max(issued.time) as time,
    arg_max(issued.value, issued.time) as value
from lm_issued as issued
cross join query_table(cells_table) as cells
-- One expression, so that the engine streams the log past the few cells instead of sorting it.
where case
    when issued.usable > cells.landmark + lm_tolerance(cells.landmark, cells.horizon) then false
    when issued.time < cells.landmark - max_age - lm_tolerance(cells.landmark, cells.horizon) then false
    else issued.usable is not null and coalesce(lm_same_time(issued.horizon, cells.horizon), true)
end
group by issued.subject_id, issued.name, cells.cell;

-- One row per (subject_id, name, cell) with any value available. If all were older than max_age,
-- value and time are null.
create or replace temp macro lm_latest(log_table, cells_table, max_age) as table
with lm_valued as not materialized (
    select entries.subject_id, entries.name, entries.horizon, entries.time, entries.available, entries.value
    from query_table(log_table) as entries
    where entries.value is not null
),

lm_candidates as not materialized (
    select valued.* from lm_valued as valued
    union all
    -- One timeless entry for each series, so that stale can be told from missing.
    select valued.subject_id, valued.name, valued.horizon, null, min(greatest(valued.time, valued.available)), null
    from lm_valued as valued
    group by valued.subject_id, valued.name, valued.horizon
)

select * from lm_newest('lm_candidates', cells_table, max_age);
