-- Checks on `scores` and `measurements`. The shape of a log is in 30_logs.sql.

-- Times may still be dates or timestamps here. value_label: 'risk' or 'value'.
create or replace temp macro lm_check_log(log_table, input_name, name_label, value_label) as table
with lm_marked_log as (
    select
        case
            when entries.subject_id is null then 'empty:subject_id'
            when entries.name is null then 'empty:' || name_label
            when entries.time is null then 'empty:time'
            when entries.value is null then 'empty_value:' || value_label
            when entries.available is null then 'empty:available'
        end as fault,
        'subject ' || lm_show(entries.subject_id) || ', time ' || lm_show(entries.time) as example
    from query_table(log_table) as entries
)

select * from lm_faults('lm_marked_log', input_name);

create or replace temp macro lm_check_scores(scores_table, points) as table
with lm_marked_scores as (
    select
        'risk_range:risk' as fault,
        lm_show(scores.value) || ' for subject ' || lm_show(scores.subject_id) as example
    from query_table(scores_table) as scores
    where lm_is_bad_risk(scores.value, scores.name, points)
)

select * from lm_faults('lm_marked_scores', 'scores');

-- Two values for one instant conflict if they came together, or if a landmark could see both.
-- A correction that arrives after the last landmark therefore changes nothing.
create or replace temp macro lm_check_conflicts(log_table, input_name, value_label, last_landmark) as table
with lm_log_instants as (
    select
        case when min(entries.value) <> max(entries.value) then 'conflict:' else 'repeat:' end
            || value_label as fault,
        'subject ' || lm_show(entries.subject_id) || ', time ' || lm_show(entries.time) || ': '
            || lm_show(min(entries.value)) || ' and ' || lm_show(max(entries.value)) as example
    from query_table(log_table) as entries
    where entries.value is not null and entries.time is not null
    group by
        entries.subject_id, entries.name, entries.horizon, entries.time,
        greatest(entries.available, last_landmark)
    having count(*) > 1
)

select * from lm_faults('lm_log_instants', input_name);
