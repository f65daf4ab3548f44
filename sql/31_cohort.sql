-- Where each subject stands at each landmark.

-- Reads: pairs, which are lm_fates (with since and clock_zero) joined either to every cell
-- (cell, landmark, horizon) or to the subject's predictions. Other columns pass through.
-- Keeps one row per subject and cell: the last stay begun by the landmark, or else the first.
-- Adds: landmark_time (on the history's clock), tolerance, standing (a status code) and sojourn.
create or replace temp macro lm_cohort(pairs_table, one_stay) as table
with lm_timed as (
    select
        pairs.*,
        pairs.landmark + pairs.clock_zero as landmark_time,
        lm_tolerance(pairs.landmark, pairs.horizon) as tolerance
    from query_table(pairs_table) as pairs
)

select
    pairs.*,
    case
        when pairs.clock_zero is null then cast(5 as smallint)
        when pairs.start > pairs.landmark_time + pairs.tolerance then cast(1 as smallint)
        -- Strict: someone who leaves at the landmark has no future to predict.
        when pairs.stop > pairs.landmark_time + pairs.tolerance then pairs.status_during
        else pairs.status_after
    end as standing,
    greatest(pairs.landmark_time, pairs.since) - pairs.since as sojourn
from lm_timed as pairs
where one_stay or case
    when pairs.next_start <= pairs.landmark_time + pairs.tolerance then false
    when pairs.start <= pairs.landmark_time + pairs.tolerance then true
    else pairs.stay_number = 1
end;

-- Adds `status`, the subject's line in the flow table.
-- Reads: lm_cohort, with four flags: meets_rule (null if undecided), has_history, is_scored (by
-- every model) and is_stale. The sojourn must lie in [shortest, longest], if they are not null.
create or replace temp macro lm_eligibility(cohort_table, shortest, longest) as table
select
    cohort.*,
    cast(case
        when cohort.standing < 10 then cohort.standing
        when shortest is not null and cohort.sojourn is null then 6
        when cohort.sojourn < shortest - cohort.tolerance or cohort.sojourn > longest + cohort.tolerance then 7
        when cohort.meets_rule is null then 8
        when not cohort.meets_rule then 9
        when not cohort.has_history then 10
        when cohort.is_scored then 13
        when cohort.is_stale then 12
        else 11
    end as smallint) as status
from query_table(cohort_table) as cohort;
