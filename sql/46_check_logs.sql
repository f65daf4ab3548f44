-- Checks on `scores` and `measurements`. The shape of a log is in 23_logs.sql.

-- All in one pass, since a log is large. Scores that lie largely outside the histories were kept in another
-- unit or time zone. last_stops: lm_last_stops of the linked stays.
create or replace temp macro lm_check_log(log_table, last_stops_table, input_name, points) as table
with lm_marked_log as not materialized (
    select
        case
            when entries.subject_id is null then 'empty:subject_id'
            when entries.name is null then case when input_name = 'measurements' then 'empty:name' end
            when not lm_is_finite(entries.time) then 'empty:time'
            when entries.value is null then case when input_name = 'measurements' then 'empty_value:value' end
            when not lm_is_finite(entries.available) then 'empty:available'
            when input_name = 'scores' and lm_is_bad_risk(entries.risk, entries.name, points) then 'risk_range:risk'
            when stops.subject_id is null then 'unknown_subject:subject_id'
        end as fault,
        case when entries.time < 0 then entries.subject_id end as early_subject,
        entries.subject_id, entries.time, entries.available, entries.value, stops.last_stop
    from query_table(log_table) as entries
    -- Grouped again, since PostgreSQL would otherwise not know that the ids are unique, and would hash the log.
    left join (
        select stops.subject_id, max(stops.last_stop) as last_stop from query_table(last_stops_table) as stops group by stops.subject_id
    ) as stops on stops.subject_id = entries.subject_id
),

-- Subjects with an entry before their origin are kept apart, to be counted.
lm_log_counts as (
    select
        marked.fault,
        marked.early_subject,
        count(*) as n,
        min(case when marked.fault is not null then
            'subject ' || lm_show(marked.subject_id) || ', time ' || lm_show(marked.time) || ', value ' || lm_show(marked.value)
        end) as example,
        count(marked.last_stop) as n_known,
        count(case when marked.time > marked.last_stop then 1 end) as n_after,
        count(case when marked.time > 3 * marked.last_stop then 1 end) as n_long_after,
        bool_or(marked.available <> marked.time) as has_delays,
        max(marked.time) as latest,
        min(marked.time) as earliest
    from lm_marked_log as marked
    group by marked.fault, marked.early_subject
),

lm_log_totals as materialized (
    select
        counts.fault, cast(sum(counts.n) as bigint) as n, min(counts.example) as example, sum(sum(counts.n_known)) over () as n_known_in_all,
        cast(sum(counts.n_after) as bigint) as n_after, sum(counts.n_long_after) as n_long_after, bool_or(counts.has_delays) as has_delays,
        count(counts.early_subject) as n_subjects_early, max(counts.latest) as latest, min(counts.earliest) as earliest
    from lm_log_counts as counts
    group by counts.fault
),

-- What is asked of the entries without a fault, taken together.
lm_log_questions as (
    select 'after_history' as rule, 'time' as column_name
    union all select 'before_origin', 'time'
    union all select 'no_available', 'available'
)

-- The totals are read once, since Spark would scan the log again for each reading.
select
    input_name as input, coalesce(asked.column_name, split_part(totals.fault, ':', 2)) as column_name,
    case
        when input_name = 'scores' and totals.fault like 'unknown%' and totals.n_known_in_all = 0 then 'no_match'
        else coalesce(asked.rule, split_part(totals.fault, ':', 1))
    end as rule,
    case asked.rule when 'after_history' then totals.n_after when 'before_origin' then totals.n_subjects_early when 'no_available' then 0 else totals.n end as n,
    case asked.rule when 'after_history' then 'time ' || lm_show(totals.latest) when 'before_origin' then 'time ' || lm_show(totals.earliest) else totals.example end as example
from lm_log_totals as totals
cross join (select count(*) as n from query_table(last_stops_table) as stops) as subjects
left join lm_log_questions as asked on totals.fault is null
where case asked.rule
    when 'after_history' then input_name = 'scores' and (totals.n_after > 0.5 * totals.n or totals.n_long_after > 0.25 * totals.n)
    when 'before_origin' then input_name = 'scores' and totals.n_subjects_early > 0.5 * subjects.n
    when 'no_available' then not totals.has_delays
    else true
end;

-- Two entries for one instant conflict if they differ and a landmark would have to choose between them. One that
-- arrives after the last landmark, or is superseded before the next, changes nothing.
-- Reads: keys (subject_id, name, horizon, time); the log; lm_latest. carried: as for lm_latest.
-- It is skipped where repeated keys have been ruled out, so no other rule belongs here.
create or replace temp macro lm_check_conflicts(keys_table, log_table, latest_table, cells_table, place, carried) as table
with lm_crowded_instants as (
    select instants.subject_id, instants.name
    from query_table(keys_table) as instants
    group by instants.subject_id, instants.name, instants.horizon, instants.time
    having count(*) > 1
),

lm_rivals as (
    select
        entries.subject_id, entries.name, entries.horizon, entries.time, entries.value,
        entries.time - entries.clock_zero as clock_time,
        entries.available - entries.clock_zero as available,
        concat_ws('|', entries.value, *columns(carried)) as version
    from query_table(log_table) as entries
    where entries.value is not null and exists (
        select 1 from lm_crowded_instants as crowded
        where crowded.subject_id = entries.subject_id and crowded.name = entries.name
    )
),

lm_forced_choices as (
    select rivals.subject_id, rivals.name, rivals.time
    from lm_rivals as rivals
    inner join query_table(latest_table) as latest
        on latest.subject_id = rivals.subject_id and latest.name = rivals.name and latest.time = rivals.clock_time
    inner join query_table(cells_table) as cells on cells.cell = latest.cell
    where latest.is_followed and rivals.available <= lm_cutoff(cells.landmark, cells.horizon)
        and coalesce(lm_same_time(rivals.horizon, cells.horizon), true)
    group by rivals.subject_id, rivals.name, rivals.time, cells.cell
    having min(rivals.version) <> max(rivals.version)
),

lm_log_instants as (
    select
        case
            when count(forced.time) > 0 then 'conflict:'
            when min(rivals.version) <> max(rivals.version) then 'superseded_conflict:'
            else 'repeat:'
        end || place as fault,
        'subject ' || lm_show(rivals.subject_id) || ', time ' || lm_show(rivals.time) || ': '
            || lm_show(min(rivals.value)) || ' and ' || lm_show(max(rivals.value)) as example
    from lm_rivals as rivals
    left join (select distinct * from lm_forced_choices) as forced
        on forced.subject_id = rivals.subject_id and forced.name = rivals.name and forced.time = rivals.time
    group by rivals.subject_id, rivals.name, rivals.horizon, rivals.time
    having count(*) > 1
)

select * from lm_faults('lm_log_instants');
