-- What a log of scores or measurements showed at each landmark, and nothing later.
-- Reads: a log (subject_id, name, horizon, time, available, value, clock_zero), with covariates, where name is
-- the model or the measurement, and a null horizon serves every horizon.

-- The entries that have a value, on the landmarks' clock. One is `usable` once its `time` and `available` have passed.
create or replace temp macro lm_issued_entries(log_table, carried) as table
select
    entries.subject_id, entries.name, entries.horizon, entries.value, columns(carried),
    entries.time - entries.clock_zero as time,
    greatest(entries.time, entries.available) - entries.clock_zero as usable
from query_table(log_table) as entries
where entries.value is not null;

-- An entry serves from its `position`, a landmark's number or a time, until a newer one has arrived: `superseded`.
create or replace temp macro lm_terms_of_service(arrivals_table) as table
select
    arrivals.*,
    min(arrivals.position) over (
        -- Rounded, since two spellings of one horizon are one series.
        partition by arrivals.subject_id, arrivals.name, cast(arrivals.horizon as float)
        order by arrivals.time desc, arrivals.position asc
        rows between unbounded preceding and 1 preceding
    ) as superseded
from query_table(arrivals_table) as arrivals;

-- Empties each entry that is older than max_age at its cell's landmark.
create or replace temp macro lm_unless_stale(served_table, max_age, carried) as table
select
    aged.subject_id, aged.name, aged.cell, aged.position, aged.is_followed,
    case when aged.is_fresh then aged.time end as time,
    case when aged.is_fresh then aged.landmark - aged.time end as age,
    case when aged.is_fresh then aged.value end as value,
    case when aged.is_fresh then columns(carried) end
from (
    select served.*, served.time >= served.landmark - max_age - lm_tolerance(served.landmark, served.horizon) as is_fresh
    from query_table(served_table) as served
) as aged;

-- The newest entry at each of a subject's landmarks, numbered `served`. Reads: entries with the `position` of the first
-- landmark at which they are usable; and each subject's last (subject_id, position, exit_position).
create or replace temp macro lm_in_service(arrived_table, last_positions_table, carried) as table
with
-- Of the entries that arrive between two landmarks, only the newest can ever be used.
lm_arrivals as (
    select
        issued.subject_id, issued.name, issued.horizon, issued.position,
        max(issued.time) as time,
        lm_newest(issued.value, issued.time) as value,
        lm_newest(columns(carried), issued.time)
    from query_table(arrived_table) as issued
    group by issued.subject_id, issued.name, issued.horizon, issued.position
)

select terms.*, leaving.exit_position, lm_each(terms.position, least(terms.superseded - 1, leaving.position)) as served
from lm_terms_of_service('lm_arrivals') as terms
inner join query_table(last_positions_table) as leaving on leaving.subject_id = terms.subject_id
where terms.position <= least(terms.superseded - 1, leaving.position);

-- One row per (subject_id, name, cell) for which any value was available: the newest by `time`, among those whose
-- `time` and `available` have both passed. If it is older than max_age, it is stale: value, time and age are null.
-- last_stops: lm_last_stops of lm_fates. is_followed: the subject had not left by the previous landmark; with
-- until_exit there are no other rows. carried: a pattern that matches the log's covariates.
create or replace temp macro lm_latest(
    log_table, cells_table, scale_table, index_table, last_stops_table, max_age, until_exit, carried
) as table
with lm_binned_entries as (
    select issued.*, case when issued.usable <= scale.highest then lm_bin(issued.usable, scale.lowest, scale.width) end as bin
    from lm_issued_entries(log_table, carried) as issued
    cross join query_table(scale_table) as scale
),

lm_arrived_entries as not materialized (
    select issued.subject_id, issued.name, issued.horizon, issued.time, issued.value, columns(carried), arrived.position
    from lm_binned_entries as issued
    left join query_table(index_table) as arrived on lm_lies_in(issued.usable, issued.bin, arrived.bin, arrived.after, arrived.cutoff)
    where issued.bin is not null
),

lm_last_positions as (
    select
        stops.subject_id, stopped.position as exit_position,
        case when until_exit then stopped.position else stops.n_cells end as position
    from (
        select stops.*, scale.n_cells, lm_bin(stops.last_stop, scale.lowest, scale.width) as bin
        from query_table(last_stops_table) as stops
        cross join query_table(scale_table) as scale
    ) as stops
    left join query_table(index_table) as stopped on lm_lies_in(stops.last_stop, stops.bin, stopped.bin, stopped.after, stopped.cutoff)
),

lm_served_entries as not materialized (
    select
        served.subject_id, served.name, served.time, served.value, columns(carried),
        cells.cell, cells.position, cells.landmark, cells.horizon, served.served <= served.exit_position as is_followed
    from lm_in_service('lm_arrived_entries', 'lm_last_positions', carried) as served
    inner join query_table(cells_table) as cells on cells.position = served.served
    where coalesce(lm_same_time(served.horizon, cells.horizon), true)
)

select * from lm_unless_stale('lm_served_entries', max_age, carried);

-- For lm_cell_models.
create or replace temp macro lm_offered_scores(latest_table) as table
select latest.cell, latest.name as model, count(*) as n, count(latest.time) as n_risks
from query_table(latest_table) as latest
where latest.is_followed
group by latest.cell, latest.name;

-- The scores in use, in the shape that 24_pairing.sql reads. Reads: lm_latest, lm_cells or lm_pools, lm_cell_models.
create or replace temp macro lm_logged_risks(latest_table, cells_table, models_table) as table
select
    latest.subject_id, latest.cell, offered.position, offered.landmark, offered.horizon, offered.model_number, offered.n_models,
    latest.value as risk,
    latest.age,
    true as can_be_stale,
    cast(null as double) as stated_sojourn,
    false as is_faulty,
    columns('^of_risk_')
from query_table(latest_table) as latest
-- Distinct, or DuckDB may first join each score to its model in every cell.
inner join (
    select distinct cells.position, cells.landmark, cells.horizon, models.model, models.model_number, models.n_models
    from query_table(cells_table) as cells
    inner join query_table(models_table) as models on models.cell = cells.cell
) as offered on offered.position = latest.position and offered.model = latest.name;

-- One row per (subject_id, cell). measurement_columns: a select list that names each measurement's `value`
-- of_measurement_*, and is null for the others.
create or replace temp macro lm_measured(latest_table, measurement_columns) as table
select latest.subject_id, latest.cell, max(columns('^of_measurement_'))
from query('select subject_id, cell, ' || measurement_columns || ' from ' || latest_table) as latest
group by latest.subject_id, latest.cell;
