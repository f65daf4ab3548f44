-- MEDS 0.4 as lmduck's inputs. See docs/ehr.md, and lmduck/examples/meds for a protocol.

-- `subjects`: time zero is the first event whose code is like origin_code, such as 'ADMISSION%'.
-- MEDS has no end of observation. Give the day the extract was cut as data_end or, with null,
-- censor at each subject's last event, which is informative if the sick are seen more often.
create or replace temp macro lm_meds_subjects(events_table, origin_code, data_end) as table
select
    events.subject_id,
    min(events.time) filter (where events.code like origin_code) as origin,
    coalesce(cast(data_end as timestamp), max(events.time)) as "end",
    min(events.time) filter (where events.code = 'MEDS_DEATH') as death
from query_table(events_table) as events
group by events.subject_id
having count(events.time) filter (where events.code like origin_code) > 0;

-- `measurements`: numeric events, named by code. Static rows have no time, and are left out.
create or replace temp macro lm_meds_measurements(events_table) as table
select events.subject_id, events.time, events.code as name, events.numeric_value as value
from query_table(events_table) as events
where events.time is not null and events.numeric_value is not null;

-- `scores`, from the MEDS evaluation schema. Logits in the probability column are refused later.
create or replace temp macro lm_meds_scores(predictions_table) as table
select predictions.subject_id, predictions.prediction_time as time, predictions.predicted_boolean_probability as risk
from query_table(predictions_table) as predictions;
