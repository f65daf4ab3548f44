-- The rules that inputs must keep. Every lm_check_* macro returns one row per broken rule:
-- (input, column_name, rule, n, example). No rows means that the input is sound. To add a rule, list it here
-- and mark the rows that break it in an lm_check_* or lm_mark_* macro: every route then applies it.

-- What each rule means, and what to do about it.
create or replace temp macro lm_rules() as table
select * from (values
    ('no_rows', 'error', 'is missing, since the input has no rows',
        'Check its source and its `where`.'),
    ('unmapped', 'error', 'exists, but this query was written without seeing the table and does not read it',
        'Map it in `columns`, to its own name if it is lmduck''s column and else to another.'),
    ('connection_setting', 'error', 'changes what SQL means on this connection',
        'Reset it before the run.'),
    ('empty', 'error', 'is missing (null) or not finite',
        'Fill it in, or leave those rows out on purpose with `where`.'),
    ('risk_range', 'error', 'must lie in [0, 1] and not be NaN',
        'For percentages, state `percent = true` in a protocol, or divide by 100. Turn logits into risks, leave a missing risk empty, or declare a point score with `points`.'),
    ('horizon_range', 'error', 'must be greater than 0',
        'Give the length of the window after the landmark.'),
    ('backwards', 'error', 'ends before it starts',
        'Correct the times, or leave those subjects out on purpose with `where`.'),
    ('entered_late', 'error', 'is after the start of its stay',
        '`entered` is when the state began, at or before `start`.'),
    ('entered_conflict', 'error', 'is before the subject left another state',
        '`entered` is when the current state began.'),
    ('overlap', 'error', 'has stays that overlap, or duplicate stays',
        'A subject is in one state at a time.'),
    ('contradiction', 'error', 'is contradicted by the state of the next stay',
        'A stay that follows at once must be in the state moved to.'),
    ('unordered', 'error', 'does not put simultaneous transitions in a unique order',
        'Chain up to six zero-length stays, in different states, through `to_state`.'),
    ('after_absorbing', 'error', 'is an absorbing state, yet the history goes on',
        'Correct the history, or list the states that are really final in `absorbing`.'),
    ('duplicate_subject', 'error', 'has duplicate subjects',
        'If the rows repeat one outcome, state `distinct = true`. Else give each encounter its own id, or use `stays`.'),
    ('duplicate_prediction', 'error', 'has duplicate predictions for one subject, model, landmark and horizon',
        'Keep one, or tell them apart with a `model` column.'),
    ('too_many', 'error', 'has more than 5,000 pairs of landmark and horizon, or more than 100 models',
        'List a few `landmarks`. Predictions made at any time are `scores`.'),
    ('too_many_levels', 'error', 'has more than 1,000 levels',
        'Cut a numeric variable into `bands`, and do not use an id for subgroups.'),
    ('no_cells', 'error', 'is not given',
        'Without `predictions`, the protocol must list `landmarks` and `horizons`.'),
    ('other_target', 'error', 'never names the target. No prediction is for the target''s transition',
        'Write a composite target in `to_state` as a+b.'),
    ('no_risks', 'error', 'is never given. No prediction has a risk at the wanted landmarks and horizons',
        'Check `landmarks` and `horizons`.'),
    ('no_scores', 'error', 'is never in time. No score was available at any landmark',
        'Check `time_unit`, `landmarks` and the origin.'),
    ('unknown_model', 'error', 'lacks a model that the protocol names',
        'Check its spelling and letter case.'),
    ('shared_horizon', 'warning', 'is not given, so each risk is judged at every horizon',
        'It can be calibrated at only one.'),
    ('ineligible', 'note', 'is given for subjects who are not evaluable at that landmark',
        'Those risks are not used.'),
    ('covariate_conflict', 'error', 'differs between models, or between repeats of one row',
        'Give one value.'),
    ('missing_covariate', 'error', 'is missing for evaluable subjects',
        'Fill it in, code missing as a level of its own, or leave those subjects out with `eligible`.'),
    ('not_a_number', 'error', 'is used as a number, but holds text',
        'Recode such values as numbers, or leave them empty if they are missing.'),
    ('two_strata', 'error', 'puts a subject or cluster in several strata',
        'Use a fixed covariate.'),
    ('two_clusters', 'error', 'puts a subject in several clusters',
        'Use a fixed covariate.'),
    ('few_clusters', 'warning', 'has few clusters',
        'With under 30, intervals are rough, and with under 8 there are none. To speak of these centres only, use `strata`.'),
    ('origin', 'error', 'is missing (null) or differs within a subject',
        'Give each subject one origin.'),
    ('mixed_zones', 'error', 'has no time zone, while other times have one. Naive and zoned times are mixed',
        'State its `timezone`.'),
    ('date_or_timestamp', 'error', 'holds dates while other times are timestamps, and the order within a day may decide an outcome',
        'State `dates = "start_of_day"` or `dates = "end_of_day"`, or supply the times of day.'),
    ('conflict', 'error', 'has conflicting values at one instant',
        'Keep one value for each subject and time. If the clocks went back for daylight saving, give the times offsets.'),
    ('superseded_conflict', 'note', 'has conflicting values at an instant that no landmark uses',
        'They change nothing.'),
    ('repeat', 'note', 'repeats an identical row',
        'A repeat changes nothing.'),
    ('future', 'error', 'is after the landmark, so the prediction used information from the future',
        'Predict from what was available at the landmark.'),
    ('other_clock', 'error', 'disagrees with the history, so the model used another clock',
        'Count the sojourn, unrounded, from the latest entry into the state.'),
    ('no_match', 'error', 'matches no subject in the history',
        'Check that both inputs use the same kind of id, with the same leading zeros.'),
    ('never_occurs', 'error', 'names a code or state that never occurs',
        'Check its spelling and letter case.'),
    ('several_events', 'error', 'holds several event codes, so the target is ambiguous',
        'State the target `event`, and `censored` if it is not 0.'),
    ('no_censored_code', 'error', 'never holds 0, the code for censored, so the status coding is ambiguous',
        'State `censored` in the target, even if nobody was censored.'),
    ('reads_as_censored', 'error', 'holds an ambiguous code that may mean censored or unknown, and would count as an event',
        'List it in `censored` or in `competing` in the target. In `stays`, an empty `to_state` means censored.'),
    ('unlisted_code', 'error', 'holds a code that is neither the target nor listed in `censored` or `competing`',
        'List it in one of them.'),
    ('competes', 'warning', 'holds a word that counts as a competing event',
        'If it means that follow-up ended, list it in `censored`. To confirm it, list it in `competing`.'),
    ('long_status', 'error', 'must be 0 or 1 in the long format of mstate',
        'If it is a covariate, map it to another name.'),
    ('event_as_state', 'error', 'looks like the event flag of a start/stop table, whose codes are also those of `state`',
        'Leave `state` out, and use that column as a covariate. Or give states and events different codes.'),
    ('two_spellings', 'error', 'holds one name in several letter cases or spellings',
        'Spell each name one way.'),
    ('dead_end', 'error', 'holds a state in which time is spent and which nobody leaves',
        'List the final states in `absorbing`, so that it is clear whether this is one.'),
    ('starts_absorbed', 'error', 'is absorbing, so nobody can be at risk in it',
        'Choose a state in which subjects spend time.'),
    ('no_move', 'error', 'is also the from_state, and a first exit cannot lead there',
        'For the chance of being in that state at the horizon, use kind `occupy`.'),
    ('not_absorbing', 'warning', 'holds a state that ends histories but is not listed in `absorbing`',
        'Entering it counts as censoring. List it if it is final.'),
    ('no_end', 'error', 'has neither an exit nor an `end`',
        'Give the end of observation in an `end` column, or as `constants = { end = 2026-01-31 }`.'),
    ('simultaneous', 'error', 'has simultaneous events or exits in an unknown order',
        'Order their states with `ties`, first to last.'),
    ('after_end', 'note', 'lies after an exit or the end of observation',
        'It is ignored.'),
    ('many_after_end', 'warning', 'comes before many events, which are therefore ignored and count as censored',
        'If those events were observed, move the end of observation.'),
    ('all_after_end', 'error', 'or another exit comes before every event of the target, so none is left',
        'Check that all times share one unit, origin and time zone.'),
    ('day_numbers', 'error', 'looks like a date saved as a number, but beside an origin a number is elapsed time',
        'Save it as a date or state `date_format`. If it is elapsed time, leave `origin` out or use a larger `time_unit`.'),
    ('after_history', 'warning', 'mostly lies after the end of its subject''s history',
        'Check that it has the unit and the origin of the history.'),
    ('before_origin', 'warning', 'starts before the origin for most subjects',
        'If the inputs keep different clocks, state each one''s `timezone`.'),
    ('horizon_as_end', 'warning', 'rises with the landmark, so it may hold the end of the window',
        '`horizon` is the length of the window: subtract the landmark.'),
    ('followup_runs_out', 'warning', 'cannot be estimated, since follow-up runs out before the horizon',
        'Choose a shorter horizon, or coarser strata.'),
    ('unbalanced_weights', 'warning', 'are unbalanced, since some subjects had no real chance of being followed',
        'Shorten the horizon, use coarser strata or states, or widen `balance`.'),
    ('extreme_weights', 'warning', 'are extreme',
        'A few subjects stand in for many. Choose a shorter horizon or coarser strata.'),
    ('few_events', 'warning', 'has few events or non-events',
        'With under 20 of either, estimates are unstable and intervals are rough.'),
    ('selective_loss', 'warning', 'is lacking for eligible subjects whose outcomes differ from the rest',
        'The estimates describe only those with a prediction. Find out why the others have none.'),
    ('unknown_subject', 'warning', 'is not in the history',
        'Those rows are not used. If they should be, compare the ids of the two inputs.'),
    ('empty_value', 'note', 'is empty',
        'It counts as missing.'),
    ('no_available', 'note', 'is not given, or always equals `time`',
        'Each entry is taken as known at its `time`. If entries were stored later, map that column.'),
    ('absorbing', 'note', 'was taken to be these states',
        'State it if another is final, or if one of these is not.'),
    ('too_many_rows', 'error', 'gives more than a billion rows, which is the limit',
        'Check that `every` is in the unit of the times.'),
    ('sampling_range', 'error', 'must be a positive number for everyone evaluable',
        'A sampling weight is 1 over the chance of being sampled.'),
    ('supplied_range', 'error', 'must lie in (0, 1] for every known outcome',
        'Supply the chance of remaining uncensored, not its inverse.')
) as rules (rule, severity, problem, remedy);

create or replace temp macro lm_fault_input(fault) as split_part(split_part(fault, ':', 2), '.', 1);

create or replace temp macro lm_fault_column(fault) as substr(fault, instr(fault, '.') + 1);

-- Count the rows that are marked with a `fault`, written 'rule:input.column', and keep one `example` of each.
create or replace temp macro lm_faults(marked_table) as table
select
    lm_fault_input(marked.fault) as input,
    lm_fault_column(marked.fault) as column_name,
    split_part(marked.fault, ':', 1) as rule,
    count(*) as n,
    min(marked.example) as example
from query_table(marked_table) as marked
where marked.fault is not null
group by marked.fault;

create or replace temp macro lm_no_findings() as table
select '' as input, '' as column_name, '' as rule, cast(0 as bigint) as n, '' as example where false;

-- Findings with their rules' wording. Bad times or an empty input can hide every event, and are then the true cause.
create or replace temp macro lm_explained(findings_table) as table
select findings.*, rules.severity, rules.problem, rules.remedy
from query_table(findings_table) as findings
inner join lm_rules() as rules on rules.rule = findings.rule
qualify findings.rule <> 'never_occurs'
    or not bool_or(findings.rule in ('no_rows', 'empty', 'no_end', 'backwards', 'all_after_end')) over ();

create or replace temp macro lm_message(input_name, column_label, problem, n, example, remedy) as
    input_name || '.' || column_label || ' ' || problem || case
        when n > 0 then ' (' || cast(n as varchar) || ' found' || coalesce(', such as ' || example, '') || ')'
        else coalesce(' (' || example || ')', '')
    end || '. ' || remedy;

-- Names that differ only in letter case, spacing or a full stop would silently split one state or model in two.
-- Reads: names (name). place: 'input.column'.
create or replace temp macro lm_check_spelling(names_table, place) as table
with lm_respelt as (
    select 'two_spellings:' || place as fault, min(names.name) || ' and ' || max(names.name) as example
    from query_table(names_table) as names
    group by replace(replace(lower(rtrim(names.name, '.')), chr(160), ''), ' ', '')
    having min(names.name) <> max(names.name)
)

select * from lm_faults('lm_respelt');

-- Settings under which ids, codes or ratios would silently mean something else.
create or replace temp macro lm_check_connection() as table
select 'connection' as input, settings.name as column_name, 'connection_setting' as rule, 0 as n, cast(null as varchar) as example
from (
    select 'default_collation' as name where 'a' = 'A' or 'e' = 'é'
    union all
    select 'integer_division' where 1 / 2 = 0
) as settings;
