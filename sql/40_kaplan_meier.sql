-- Reverse Kaplan-Meier weights, for use without Python. Twin of lmduck/numeric/kaplan_meier.py.
-- Reads: evaluable rows (sample, outcome, elapsed, horizon, tolerance), where `sample` numbers
-- each model in each cell. Adds `weight`, null for the whole sample if follow-up runs out.
create or replace temp macro lm_km_weights(evaluable_table) as table
with lm_times as (
    select
        subjects.sample,
        subjects.elapsed,
        count(*) as n_leaving,
        count(*) filter (where subjects.outcome = 0) as n_censored,
        subjects.elapsed >= max(subjects.horizon)
            or subjects.elapsed - lag(subjects.elapsed) over (partition by subjects.sample order by subjects.elapsed)
                > max(subjects.tolerance) as is_new
    from query_table(evaluable_table) as subjects
    group by subjects.sample, subjects.elapsed
),

-- Times within the tolerance are one instant.
lm_instants as (
    select
        times.*,
        sum(case when times.is_new then 1 else 0 end) over (partition by times.sample order by times.elapsed) as instant
    from lm_times as times
),

-- Outcomes known at an instant come first, so only its censored and those who go on are at risk.
lm_hazards as (
    select
        instants.sample,
        instants.instant,
        cast(sum(instants.n_censored) as double) as n_censored,
        cast(sum(sum(instants.n_leaving)) over (partition by instants.sample order by instants.instant desc)
            - sum(instants.n_leaving) as double) as n_beyond
    from lm_instants as instants
    group by instants.sample, instants.instant
),

lm_inverse_survival as (
    select
        hazards.sample,
        hazards.instant,
        max(case when hazards.n_beyond = 0 then hazards.n_censored end) over (partition by hazards.sample) > 0 as runs_out,
        exp(coalesce(sum(ln(1 + hazards.n_censored / nullif(hazards.n_beyond, 0))) over (
            partition by hazards.sample order by hazards.instant rows between unbounded preceding and 1 preceding
        ), 0)) as weight
    from lm_hazards as hazards
),

-- Materialized, or a planner may pair every subject with every instant first.
lm_time_weights as materialized (
    select instants.sample, instants.elapsed, case when inverse.runs_out then null else inverse.weight end as weight
    from lm_instants as instants
    inner join lm_inverse_survival as inverse on inverse.sample = instants.sample and inverse.instant = instants.instant
)

select subjects.*, weights.weight * cast(subjects.outcome <> 0 as integer) as weight
from query_table(evaluable_table) as subjects
inner join lm_time_weights as weights on weights.sample = subjects.sample and weights.elapsed = subjects.elapsed;
