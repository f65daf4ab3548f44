-- Checks on `stays`, row by row and along each history.

-- Reads: linked stays (lm_link), lm_states.
create or replace temp macro lm_check_stays(stays_table, states_table, censored) as table
with lm_marked_stays as (
    select
        case
            when stays.subject_id is null then 'empty:stays.subject_id'
            when stays.state is null then 'empty:stays.state'
            when not lm_is_finite(stays.start) then 'empty:stays.start'
            when not lm_is_finite(stays.stop) then 'empty:stays.stop'
            when stays.stop < stays.start and not lm_same_time(stays.stop, stays.start) then 'backwards:stays.stop'
            when stays.entered > stays.start and not lm_same_time(stays.entered, stays.start)
                then 'entered_late:stays.entered'
            when stays.next_start < stays.stop and not stays.goes_on then 'overlap:stays.start'
            when stays.is_unordered then 'unordered:stays.to_state'
            when stays.goes_on and stays.to_state <> stays.following_state then 'contradiction:stays.to_state'
            when stays.following_state <> stays.state and stays.following_entered < stays.stop
                and not lm_same_time(stays.following_entered, stays.stop) then 'entered_conflict:stays.entered'
            when flags.are_states and stays.to_state = stays.state and stays.next_start is null then 'event_as_state:stays.to_state'
        end as fault,
        'subject ' || lm_show(stays.subject_id) || ', in ' || lm_show(stays.state) || ' from '
            || lm_show(stays.start) || ' to ' || lm_show(stays.stop) as example
    from query_table(stays_table) as stays
    cross join (select bool_or(lm_is_in(states.name, censored)) as are_states from query_table(states_table) as states) as flags
)

select * from lm_faults('lm_marked_stays');

-- Reads: stays as given, and lm_stays_layout.
create or replace temp macro lm_check_long_status(stays_table, layout_table) as table
with lm_marked_statuses as (
    select 'long_status:stays.status' as fault, lm_show(stays.status) || ' for subject ' || lm_show(stays.subject_id) as example
    from query_table(stays_table) as stays
    cross join query_table(layout_table) as layout
    where layout.is_long and coalesce(stays.status, '') not in ('0', '1')
)

select * from lm_faults('lm_marked_statuses');

-- Does the target make sense for these states? Reads: lm_states.
create or replace temp macro lm_check_states(states_table, from_name, to_names, kind, absorbing, competing, input_name) as table
with lm_wanted_states as (
    select 'from_state' as column_name, from_name as name
    union all select 'to_state', unnest(to_names)
    union all select 'absorbing', unnest(absorbing)
),

lm_state_span as (
    select left(string_agg(states.name, ', ' order by states.name asc), 200) as span from query_table(states_table) as states
),

lm_marked_states as (
    select
        case
            when case when states.is_occupied then lm_reads_as_unknown(states.name) else lm_reads_as_censored(states.name) end
                and states.n_entries > 0 and states.name <> from_name and not lm_is_in(states.name, to_names)
                and not lm_is_in(states.name, absorbing) and not lm_is_in(states.name, competing)
                then 'reads_as_censored'
            when states.is_left or kind = 'direct' then null
            when states.is_occupied and absorbing is null then 'dead_end'
            when not states.is_occupied and not states.is_absorbing then 'not_absorbing'
        end as rule,
        states.name,
        states.n_entries
    from query_table(states_table) as states
)

select input_name as input, 'to_state' as column_name, marked.rule, marked.n_entries as n, marked.name as example
from lm_marked_states as marked
where marked.rule is not null
union all
select
    'target',
    wanted.column_name,
    case
        when states.name is null then 'never_occurs'
        when wanted.column_name = 'from_state' then 'starts_absorbed'
        else 'no_move'
    end,
    0,
    lm_show(wanted.name) || '; the states are ' || lm_show(known.span)
from lm_wanted_states as wanted
cross join lm_state_span as known
left join query_table(states_table) as states on states.name = wanted.name
where states.name is null
    or (wanted.column_name = 'from_state' and states.is_absorbing)
    or (wanted.column_name = 'to_state' and wanted.name = from_name and kind = 'direct')
union all
select * from lm_check_spelling(states_table, input_name || '.state');

-- Nothing may follow an absorbing state. Reads: linked stays, lm_states.
create or replace temp macro lm_check_absorbing(stays_table, states_table) as table
with lm_revived as (
    select
        'after_absorbing:stays.to_state' as fault,
        'subject ' || lm_show(stays.subject_id) || ', ' || states.name || ' by time ' || lm_show(stays.stop) as example
    from query_table(stays_table) as stays
    inner join query_table(states_table) as states
        on states.name = coalesce(stays.next_state, stays.state) and states.is_absorbing
    where stays.following_state <> states.name
    union all
    select 'after_absorbing:stays.state', 'subject ' || lm_show(stays.subject_id) || ' leaves ' || states.name
    from query_table(stays_table) as stays
    inner join query_table(states_table) as states on states.name = stays.state and states.is_absorbing
    where stays.next_state <> stays.state
)

select * from lm_faults('lm_revived');

-- Reads: lm_states.
create or replace temp macro lm_note_absorbing(states_table) as table
select
    'target' as input, 'absorbing' as column_name, 'absorbing' as rule, 0 as n,
    coalesce(string_agg(states.name, ', ' order by states.name asc), 'none') as example
from query_table(states_table) as states
where states.is_absorbing;
