-- `subjects`, their exits and `events` as linked stays (see 11_stays.sql).
-- Reads: subjects (subject_id, "end"); exits and events (subject_id, time, state), the latter with covariates.
-- ties: a list of states, first to last, that orders simultaneous ones.
-- censored: states whose entry ends the observation, such as 'lost'.

create or replace temp macro lm_in_history(t, closing) as t <= closing or lm_same_time(t, closing);

-- Every recorded entry into a state, and whether it ends the history.
create or replace temp macro lm_entries(exits_table, events_table, censored) as table
select exits.subject_id, exits.time, exits.state, true as is_exit from query_table(exits_table) as exits
union all
select events.subject_id, events.time, events.state, lm_is_in(events.state, censored) from query_table(events_table) as events;

-- When and how each history closes. One row per subject; exit_state is null if censored.
create or replace temp macro lm_closes(subjects_table, entries_table, ties, censored) as table
with lm_timed_exits as (
    select entries.*, min(entries.time) over (partition by entries.subject_id) as earliest
    from query_table(entries_table) as entries
    where entries.is_exit
),

lm_first_exits as (
    select
        exits.subject_id,
        min(exits.time) as time,
        arg_min(exits.state, coalesce(array_position(ties, exits.state), 0)) as state,
        min(exits.state) <> max(exits.state) and not bool_and(lm_is_in(exits.state, ties)) as is_unordered
    from lm_timed_exits as exits
    where lm_in_history(exits.time, exits.earliest)
    group by exits.subject_id
)

select
    subjects.subject_id,
    least(exits.time, subjects."end") as close,
    exits.time as exit_time,
    case
        when coalesce(lm_in_history(exits.time, subjects."end"), true) and not lm_is_in(exits.state, censored) then exits.state
    end as exit_state,
    exits.is_unordered
from query_table(subjects_table) as subjects
left join lm_first_exits as exits on exits.subject_id = subjects.subject_id;

-- One row per stay. Stays before the origin are kept, as they set the state and its sojourn at zero.
create or replace temp macro lm_event_stays(closes_table, events_table, ties, censored) as table
with lm_kept_events as (
    -- Entering one state twice at one instant is one move.
    select
        events.subject_id, least(events.time, closes.close) as time, events.state, closes.close, closes.exit_state,
        any_value(columns('^of_history_row_'))
    from query_table(events_table) as events
    inner join query_table(closes_table) as closes on closes.subject_id = events.subject_id
    where lm_in_history(events.time, closes.close) and not lm_is_in(events.state, censored)
    group by events.subject_id, least(events.time, closes.close), events.state, closes.close, closes.exit_state
),

lm_beginnings as (
    select events.subject_id, events.time, events.state, events.close, events.exit_state, columns('^of_history_row_') from lm_kept_events as events
    union all
    -- Before any event the state is 'start'. No event matches here, so the covariates are null.
    select closes.subject_id, cast(0 as double), 'start', closes.close, closes.exit_state, columns('^of_history_row_')
    from query_table(closes_table) as closes
    left join lm_kept_events as events on events.subject_id = closes.subject_id and events.time <= 0
    where events.subject_id is null
),

lm_sequence as (
    select
        beginnings.subject_id,
        beginnings.state,
        beginnings.time as start,
        row_number() over history as stay_number,
        lead(beginnings.time) over history as next_start,
        lead(beginnings.state) over history as following_state,
        beginnings.close,
        beginnings.exit_state,
        columns('^of_history_row_')
    from lm_beginnings as beginnings
    window history as (
        partition by beginnings.subject_id order by beginnings.time asc, array_position(ties, beginnings.state) asc nulls last
    )
)

select
    stays.*,
    coalesce(stays.next_start, stays.close) as stop,
    cast(null as double) as entered,
    stays.next_start is not null as goes_on,
    coalesce(stays.following_state, stays.exit_state) as next_state,
    coalesce(coalesce(stays.following_state, stays.exit_state) <> stays.state, false) as moves
from lm_sequence as stays
-- A subject without an id is reported by the checks of `subjects`.
where stays.subject_id is not null;

-- Linked stays of any shape, with the covariates of `subjects`.
create or replace temp macro lm_with_subjects(stays_table, subjects_table) as table
select stays.*, columns('^of_history_subject_')
from query_table(stays_table) as stays
left join query_table(subjects_table) as subjects on subjects.subject_id = stays.subject_id;
