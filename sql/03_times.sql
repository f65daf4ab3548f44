-- Dates and timestamps as time elapsed since each subject's origin.

create or replace temp macro lm_microseconds(unit) as case unit
    when 'minutes' then 6e7
    when 'hours' then 36e8
    when 'days' then 864e8
    when 'weeks' then 6048e8
    when 'months' then 26298e8
    when 'years' then 315576e8
end;

-- Reads: (unit).
create or replace temp macro lm_hundred_days(units_table) as table
select 100 * lm_microseconds('days') / lm_microseconds(units.unit) as length from query_table(units_table) as units;

create or replace temp macro lm_microseconds_between(time_zero, moment) as cast(epoch_us(moment) - epoch_us(time_zero) as double);

-- Elapsed time from an origin to a date or timestamp, whatever the time zone.
create or replace temp macro lm_elapsed(moment, time_zero, unit) as
    lm_microseconds_between(time_zero, moment) / lm_microseconds(unit);

create or replace temp macro lm_duration(span, unit) as cast(epoch_us(span) as double) / lm_microseconds(unit);

-- Moments are carried as timestamps without a zone, so that no setting of the connection can move them.
-- Each engine spells these four in its own way: see lmduck/engines/dialect.py.
create or replace temp macro lm_utc(zoned) as make_timestamp(epoch_us(cast(zoned as timestamptz)));

create or replace temp macro lm_local_to_utc(wall_clock, zone_name) as lm_utc(timezone(zone_name, wall_clock));

create or replace temp macro lm_utc_to_local(utc, zone_name) as timezone(zone_name, timezone('UTC', utc));

create or replace temp macro lm_moment(microseconds) as make_timestamp(cast(round(microseconds) as bigint));

-- Looking up a zone is slow, and needless for UTC.
create or replace temp macro lm_wall_clock(utc, zone_name) as case when zone_name = 'UTC' then utc else lm_utc_to_local(utc, zone_name) end;

-- The moments that times count from, if a date stands for the end of its day. Reads: lm_origins, lm_time_kinds.
create or replace temp macro lm_origins_at_end_of_day(origins_table, kinds_table, zone_name) as table
select origins.subject_id, lm_end_of_day(origins.origin, kinds.kind, zone_name) as origin
from query_table(origins_table) as origins
inner join query_table(kinds_table) as kinds on kinds.column_name = 'origin';

-- Adds the origin, in microseconds, to linked stays. Reads: lm_origins.
create or replace temp macro lm_with_origins(stays_table, origins_table) as table
select stays.*, cast(epoch_us(origins.origin) as double) as of_history_origin
from query_table(stays_table) as stays
left join query_table(origins_table) as origins on origins.subject_id = stays.subject_id;

-- The covariate `calendar`: the wall-clock moment that lies this long after the origin.
create or replace temp macro lm_calendar(origin, elapsed, unit, zone_name) as
    lm_wall_clock(lm_moment(origin + elapsed * lm_microseconds(unit)), zone_name);

-- Microseconds since midnight.
create or replace temp macro lm_time_of_day(moment) as (epoch_us(moment) % 86400000000 + 86400000000) % 86400000000;

-- One row per subject. The origin is null if it is missing or differs between the subject's rows.
-- Reads: (subject_id, origin).
create or replace temp macro lm_origins(given_table) as table
select
    given.subject_id,
    case when count(given.origin) = count(*) and min(given.origin) = max(given.origin) then min(given.origin) end as origin
from query_table(given_table) as given
group by given.subject_id;

-- Which columns of times hold only a date, so that the time of day is unknown. Extracts often store a date
-- as a timestamp at midnight, so such a column counts too, unless it is an origin or an end of observation,
-- or the origins are at that hour as well. In an unknown zone, midnight is any one time of day in UTC, or two
-- an hour apart under daylight saving.
-- Reads: moments (input, column_name, wall_clock, is_date, is_zoned, zone_is_known), one row per value.
-- kind: 'date', 'timestamp', or 'mixed' if only some values are dates. Without may_be_dates, no further row could change it.
create or replace temp macro lm_time_kinds(moments_table) as table
with lm_moment_columns as (
    select
        moments.input,
        moments.column_name,
        bool_and(moments.is_date) as all_dates,
        bool_or(moments.is_date) as some_dates,
        bool_or(moments.is_zoned) as has_zoned,
        not bool_and(moments.is_zoned) as has_naive,
        bool_or(moments.is_zoned and not moments.zone_is_known) as zone_is_unknown,
        epoch_us(max(moments.wall_clock)) - epoch_us(min(moments.wall_clock)) as span,
        -- Counted from half past ten, so that 23:00 and midnight are not a day apart.
        min(lm_time_of_day(moments.wall_clock + interval '90' minute)) - 5400000000 as earliest,
        max(lm_time_of_day(moments.wall_clock + interval '90' minute)) - 5400000000 as latest,
        max(lm_time_of_day(moments.wall_clock) % 900000000) = 0 as on_quarter_hours
    from query_table(moments_table) as moments
    where moments.wall_clock is not null
    group by moments.input, moments.column_name
)

select
    own.input,
    own.column_name,
    own.has_zoned,
    own.has_naive,
    own.latest - own.earliest <= 3600000000 and own.column_name not in ('origin', 'end') as may_be_dates,
    case
        when own.all_dates then 'date'
        when own.some_dates then 'mixed'
        when own.column_name in ('origin', 'end') then 'timestamp'
        when own.earliest = 0 and own.latest = 0 then case when origins.earliest = 0 and origins.latest = 0 then 'timestamp' else 'date' end
        when own.zone_is_unknown and own.on_quarter_hours and own.latest - own.earliest in (0, 3600000000)
            and own.span > 3600000000
            and greatest(own.latest, origins.latest) - least(own.earliest, origins.earliest) > 3600000000
            then 'date'
        else 'timestamp'
    end as kind
from lm_moment_columns as own
left join lm_moment_columns as origins on origins.column_name = 'origin';

-- For dates = 'end_of_day': the last instant of a value that is only a date. kind is from lm_time_kinds.
create or replace temp macro lm_end_of_day(moment, kind, zone_name) as case
    when kind = 'date' or (kind = 'mixed' and lm_time_of_day(lm_utc_to_local(moment, zone_name)) = 0)
        then lm_local_to_utc(lm_utc_to_local(moment, zone_name) + interval '1' day, zone_name) - interval '1' microsecond
    else moment
end;

-- The same for a date in no zone. Naming a zone, even UTC, would need DuckDB's icu extension.
create or replace temp macro lm_end_of_plain_day(midnight) as midnight + interval '1' day - interval '1' microsecond;

-- The calendar period of a moment, such as 2025, 2025-Q4 or 2025-10.
create or replace temp macro lm_period(moment, span) as
    cast(cast(extract(year from moment) as integer) as varchar) || case span
        when 'year' then ''
        when 'quarter' then '-Q' || cast(cast(extract(quarter from moment) as integer) as varchar)
        when 'month' then '-' || lpad(cast(cast(extract(month from moment) as integer) as varchar), 2, '0')
    end;
