-- The landmarks of a pooled run. Each subject has their own, and so their own cells. All cells with one horizon make a
-- *pool*, which is validated as a whole. Reads: lm_last_stops, on the landmarks' clock.

-- One row per horizon, in the shape of lm_cells. Reads: lm_cells.
create or replace temp macro lm_pools(cells_table) as table
select
    cast(row_number() over (order by cells.horizon asc) - 1 as integer) as cell,
    cast(row_number() over (order by cells.horizon asc) - 1 as integer) as position,
    cast(null as double) as landmark,
    cells.horizon,
    lm_tolerance(0, cells.horizon) as tolerance
from query_table(cells_table) as cells
group by cells.horizon;

-- For lm_cell_models: every model that has any risk for the cell's horizon. Reads: lm_snap, and lm_pools or lm_cells.
create or replace temp macro lm_offered_by_horizon(snapped_table, cells_table) as table
select cells.cell, snapped.model, snapped.n, snapped.n_risks
from query_table(snapped_table) as snapped
inner join query_table(cells_table) as cells on snapped.is_wanted and coalesce(snapped.horizon = cells.horizon, true);

-- Each of the next four gives (subject_id, landmark, horizon), where a null horizon stands for all.
create or replace temp macro lm_listed_landmarks_each(last_stops_table, cells_table) as table
select stops.subject_id, cells.landmark, cells.horizon
from query_table(last_stops_table) as stops
inner join query_table(cells_table) as cells on cells.landmark < stops.last_stop
where stops.last_stop < lm_never();

create or replace temp macro lm_last_grid_step(last_stop, step, earliest, latest) as
    floor((least(last_stop, latest) - earliest) / step + 1e-9);

create or replace temp macro lm_grid_landmarks(last_stops_table, step, earliest, latest) as table
select steps.subject_id, earliest + steps.k * step as landmark, cast(null as double) as horizon
from (
    select stops.subject_id, lm_each(0, cast(lm_last_grid_step(stops.last_stop, step, earliest, latest) as bigint)) as k
    from query_table(last_stops_table) as stops
    where stops.last_stop < lm_never() and stops.last_stop >= earliest
) as steps;

-- One wall-clock time on each day from the origin on, so that a change of the clocks does not move it.
-- Reads: last stops counted from the origin, with clock_zero; lm_origins. time_of_day: microseconds since midnight.
create or replace temp macro lm_daily_landmarks(last_stops_table, origins_table, time_of_day, unit, zone_name) as table
with lm_days as (
    select
        stops.subject_id, stops.clock_zero, origins.origin,
        epoch_us(lm_wall_clock(origins.origin, zone_name)) - lm_time_of_day(lm_wall_clock(origins.origin, zone_name)) as midnight,
        lm_each(0, cast(ceil(stops.last_stop * lm_microseconds(unit) / 864e8) as bigint) + 1) as k
    from query_table(last_stops_table) as stops
    inner join query_table(origins_table) as origins on origins.subject_id = stops.subject_id
    where stops.last_stop > 0
),

lm_rounds as (
    select days.*, lm_elapsed(lm_local_to_utc(lm_moment(days.midnight + days.k * 864e8 + time_of_day), zone_name), days.origin, unit) as time
    from lm_days as days
)

select rounds.subject_id, rounds.time - rounds.clock_zero as landmark, cast(null as double) as horizon
from lm_rounds as rounds
where rounds.time >= 0 and rounds.clock_zero is not null;

-- Each instant at which a score of any model became usable.
create or replace temp macro lm_score_landmarks(log_table) as table
select distinct issued.subject_id, issued.usable as landmark, cast(null as double) as horizon
from lm_issued_entries(log_table, '^of_risk_') as issued
where issued.usable is not null;

-- Numbers each subject's cells. `position` is that of the pool. Reads: any of the four above, lm_pools.
create or replace temp macro lm_cells_each(landmarks_table, pools_table, needs_next) as table
select
    own.subject_id,
    lm_any_number(own.subject_id, own.landmark, pools.position) as cell,
    pools.position,
    own.landmark,
    pools.horizon,
    case when needs_next then lead(own.landmark) over (partition by own.subject_id, pools.position order by own.landmark asc) end as next_landmark
from query_table(landmarks_table) as own
inner join query_table(pools_table) as pools on coalesce(own.horizon = pools.horizon, true);

-- A grid so fine that it must be a mistake in its unit.
create or replace temp macro lm_check_grid(last_stops_table, step, earliest, latest) as table
select 'protocol' as input, 'landmarks' as column_name, 'too_many_rows' as rule, 0 as n, cast(null as varchar) as example
from query_table(last_stops_table) as stops
where stops.last_stop < lm_never() and stops.last_stop >= earliest
having sum(lm_last_grid_step(stops.last_stop, step, earliest, latest)) > 1e9;
