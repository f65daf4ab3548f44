-- What happened to each eligible subject in (landmark, landmark + horizon].
-- Reads: lm_eligibility, and lm_fates for the state at the horizon.
-- Adds: outcome (a code), and elapsed: the time from the landmark until the outcome was known, or
-- until censoring. Both are null for the ineligible.
create or replace temp macro lm_outcomes(cohort_table, fates_table, kind) as table
with lm_windowed as (
    select cohort.*, cohort.landmark_time + cohort.horizon as horizon_time
    from query_table(cohort_table) as cohort
)

select
    cohort.*,
    cast(case
        when cohort.status < 10 then null
        when cohort.fate_time < cohort.horizon_time - cohort.tolerance then cohort.fate
        -- At the horizon itself an event counts, and the end of follow-up is no censoring.
        when cohort.fate <> 0 and cohort.fate_time <= cohort.horizon_time + cohort.tolerance then cohort.fate
        when visits.stop > cohort.horizon_time + cohort.tolerance then case when visits.in_target then 1 else 3 end
        when visits.ends_in_target then 1
        else 3
    end as smallint) as outcome,
    case
        when cohort.status < 10 then null
        when cohort.fate_time < cohort.horizon_time - cohort.tolerance then cohort.fate_time - cohort.landmark_time
        else cohort.horizon
    end as elapsed
from lm_windowed as cohort
-- The last stay begun by the horizon, if it touches the target.
left join query_table(fates_table) as visits
    on kind = 'occupy'
    and (visits.in_target or visits.ends_in_target)
    and visits.subject_id = cohort.subject_id
    and visits.start <= cohort.horizon_time + cohort.tolerance
    and coalesce(visits.next_start, 1e308) > cohort.horizon_time + cohort.tolerance;
