-- What a log of scores or measurements showed at each landmark, and nothing later.
-- Reads: a log (subject_id, name, horizon, time, available, value), where name is the model or the
-- measurement and a null horizon serves every horizon; cells (cell, landmark, horizon).
-- One row per (subject_id, name, cell) with anything available. If it was all older than max_age,
-- value and time are null. An entry counts once both its time and its `available` have passed.
create or replace temp macro lm_latest(log_table, cells_table, max_age) as table
with lm_issued as (
    select
        entries.subject_id, entries.name, entries.horizon, entries.time, entries.value,
        greatest(entries.time, entries.available) as usable
    from query_table(log_table) as entries
    where entries.value is not null
),

lm_candidates as (
    select issued.* from lm_issued as issued
    union all
    -- One timeless entry for each series, so that stale can be told from missing.
    select issued.subject_id, issued.name, issued.horizon, null, null, min(issued.usable)
    from lm_issued as issued
    group by issued.subject_id, issued.name, issued.horizon
)

select
    candidates.subject_id,
    candidates.name,
    cells.cell,
    max(candidates.time) as time,
    arg_max(candidates.value, candidates.time) as value
from lm_candidates as candidates
cross join query_table(cells_table) as cells
-- One expression, so that the engine streams the log past the few cells instead of sorting it.
where case
    when candidates.usable > cells.landmark + lm_tolerance(cells.landmark, cells.horizon) then false
    when candidates.time < cells.landmark - max_age - lm_tolerance(cells.landmark, cells.horizon) then false
    else candidates.usable is not null and coalesce(lm_same_time(candidates.horizon, cells.horizon), true)
end
group by candidates.subject_id, candidates.name, cells.cell;
