-- `followup` as linked stays (see 12_link.sql): each subject has one, in the state 'start'.
-- Reads: followup (subject_id, entry, time, event), with event as text. Other columns pass through.
create or replace temp macro lm_followup_stays(followup_table, censored) as table
select
    followup.*,
    'start' as state,
    followup.entry as start,
    followup.time as stop,
    nullif(followup.event, censored) as to_state,
    cast(null as double) as entered,
    1 as stay_number,
    cast(null as double) as next_start,
    false as goes_on,
    nullif(followup.event, censored) as next_state,
    followup.event <> censored as moves
from query_table(followup_table) as followup;
