-- OMOP CDM 5.4 as lmduck's inputs. See docs/ehr.md, and lmduck/examples/omop for a protocol.

-- A cohort in the shape of the `cohort` table: one episode per person and day with such a visit.
create or replace temp macro lm_omop_visit_cohort(visit_table, visit_concepts) as table
select distinct visits.person_id as subject_id, cast(visits.visit_start_date as date) as cohort_start_date
from query_table(visit_table) as visits
where list_contains(visit_concepts, cast(visits.visit_concept_id as integer));

-- `subjects`: one row per episode, since a person may have several. Cluster on person_id.
-- Follow-up ends with the observation period that holds the origin; cohort_end_date is no censoring.
-- An episode outside every period gets no end, and is refused.
create or replace temp macro lm_omop_subjects(cohort_table, period_table, death_table) as table
select
    cast(episodes.subject_id as varchar) || '@' || cast(cast(episodes.cohort_start_date as date) as varchar) as subject_id,
    episodes.subject_id as person_id,
    cast(episodes.cohort_start_date as date) as origin,
    cast(periods.observation_period_end_date as date) as "end",
    case when periods.person_id is not null then cast(deaths.death_date as date) end as death
from query_table(cohort_table) as episodes
left join query_table(period_table) as periods
    on periods.person_id = episodes.subject_id
    and cast(episodes.cohort_start_date as date)
        between cast(periods.observation_period_start_date as date) and cast(periods.observation_period_end_date as date)
left join query_table(death_table) as deaths on cast(deaths.person_id as bigint) = episodes.subject_id;

-- `measurements`, named by concept id. OMOP has no result time, and stores an unknown time of day
-- as midnight, so a value counts as available from the next day. Values of one day are averaged.
create or replace temp macro lm_omop_measurements(measurement_table, subjects_table) as table
select
    subjects.subject_id,
    cast(measured.measurement_date as date) as time,
    cast(measured.measurement_date as date) + 1 as available,
    'concept_' || cast(measured.measurement_concept_id as varchar) as name,
    avg(cast(measured.value_as_number as double)) as value
from query_table(measurement_table) as measured
inner join query_table(subjects_table) as subjects on subjects.person_id = measured.person_id
where measured.value_as_number is not null
group by subjects.subject_id, measured.measurement_date, measured.measurement_concept_id;
