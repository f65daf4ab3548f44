-- Inverse probability of censoring weights (IPCW) by the reverse Kaplan-Meier method, for the routes without Python.
-- Twin of lmduck/numeric/kaplan_meier.py.

-- Reads: risk sets (series, stratum, outcome, elapsed).
create or replace temp macro lm_exit_times(risk_sets_table) as table
select
    subjects.series,
    subjects.stratum,
    subjects.elapsed,
    cast(count(*) as double) as n_leaving,
    cast(count(case when subjects.outcome = lm_censored() then 1 end) as double) as n_censored
from query_table(risk_sets_table) as subjects
group by subjects.series, subjects.stratum, subjects.elapsed;

-- One row per (series, stratum, elapsed). Times within the tolerance are one instant. The instants that lead up to one
-- censoring share a `plateau`, since neither a weight nor an influence value tells them apart.
-- log_weight: of an outcome known then. weight: the same, but null for the whole series if follow-up runs out.
-- n_censored, n_beyond: how many are censored at the instant, and how many are followed past it.
-- Reads: lm_exit_times, and each series' (series, horizon, tolerance).
create or replace temp macro lm_km_steps(exit_times_table, series_table) as table
with lm_gaps as (
    select
        times.*,
        times.elapsed >= labels.horizon
            or times.elapsed - lag(times.elapsed) over (partition by times.series, times.stratum order by times.elapsed asc)
                > labels.tolerance as is_new
    from query_table(exit_times_table) as times
    -- Grouped, so that the planner knows each series to be listed once.
    inner join (
        select listed.series, max(listed.horizon) as horizon, max(listed.tolerance) as tolerance
        from query_table(series_table) as listed
        group by listed.series
    ) as labels on labels.series = times.series
),

lm_instants as (
    select
        gaps.*,
        cast(sum(case when gaps.is_new then 1 else 0 end)
            over (partition by gaps.series, gaps.stratum order by gaps.elapsed asc) as integer) as instant
    from lm_gaps as gaps
),

-- Outcomes known at an instant come first, so only its censored and those who go on are at risk of censoring.
lm_hazards as (
    select
        instants.series, instants.stratum, instants.elapsed, instants.instant,
        instants.n_censored as n_censored_here,
        sum(instants.n_censored) over (
            partition by instants.series, instants.stratum order by instants.instant asc range between current row and current row
        ) as n_censored,
        -- As a difference, since PostgreSQL and Spark would add up the later rows afresh for each row.
        sum(instants.n_leaving) over (partition by instants.series, instants.stratum)
            - sum(instants.n_leaving) over (partition by instants.series, instants.stratum order by instants.instant asc) as n_later,
        sum(abs(instants.n_leaving)) over (partition by instants.series, instants.stratum) as n_in_all
    from lm_instants as instants
),

-- Sums of sampling weights need not cancel exactly where nobody is left.
lm_survivors as (
    select hazards.*, case when hazards.n_later > 1e-12 * hazards.n_in_all then hazards.n_later else 0 end as n_beyond from lm_hazards as hazards
),

-- An instant with several times shares its factor between them.
lm_factors as (
    select
        hazards.*,
        coalesce(ln(1 + hazards.n_censored / nullif(hazards.n_beyond, 0)) * hazards.n_censored_here / nullif(hazards.n_censored, 0), 0) as log_factor
    from lm_survivors as hazards
),

lm_log_weights as (
    select
        factors.series, factors.stratum, factors.elapsed, factors.n_censored, factors.n_beyond,
        cast(count(case when factors.n_censored > 0 then 1 end) over (partition by factors.series, factors.stratum order by factors.instant asc) as integer)
            - cast(factors.n_censored > 0 as integer) as plateau,
        bool_or(factors.n_beyond = 0 and factors.n_censored > 0) over (partition by factors.series) as runs_out,
        -- Over the earlier instants. A frame that ends before the current one takes many times as long.
        sum(factors.log_factor) over (partition by factors.series, factors.stratum order by factors.instant asc)
            - sum(factors.log_factor) over (
                partition by factors.series, factors.stratum order by factors.instant asc range between current row and current row
            ) as log_weight
    from lm_factors as factors
)

select steps.*, case when not steps.runs_out then exp(steps.log_weight) end as weight from lm_log_weights as steps;

-- Adds `plateau` and `weight`, which is 0 for the censored.
create or replace temp macro lm_km_weights(risk_sets_table, steps_table) as table
select subjects.*, steps.plateau, steps.weight * cast(subjects.outcome <> lm_censored() as integer) as weight
from lm_as_large(risk_sets_table, 100000 * lm_many_rows()) as subjects
left join query_table(steps_table) as steps
    on steps.series = subjects.series and steps.stratum = subjects.stratum and steps.elapsed = subjects.elapsed;

-- Adds to each influence_* the effect of having estimated the weights. A censoring hands the subject's share
-- to those who are followed past it, and everyone who was at risk then pays for their chance of being the one.
-- Reads: lm_influence_terms, whose influence_* are weighted totals over `n` subjects.
create or replace temp macro lm_km_influence(terms_table, steps_table) as table
with lm_censorings as (
    select distinct steps.series, steps.stratum, steps.plateau, steps.n_censored, steps.n_beyond
    from query_table(steps_table) as steps
    where steps.n_censored > 0
),

-- The effect is the same for all who leave at one place on the curve. The censored leave at the end of their plateau.
lm_places as (
    select
        terms.series, terms.threshold_number, terms.stratum, terms.plateau, terms.is_censored,
        2 * terms.plateau + cast(terms.is_censored as integer) as place, sum(terms.n) as n, sum(columns('^influence_'))
    from query_table(terms_table) as terms
    group by terms.series, terms.threshold_number, terms.stratum, terms.plateau, terms.is_censored
),

lm_handed_on as (
    select
        places.series, places.threshold_number, places.stratum, places.plateau, places.is_censored, places.place,
        case when places.is_censored then places.n / (censorings.n_censored + censorings.n_beyond) else 0 end as hazard,
        coalesce(case when places.is_censored then sum(columns('^influence_')) over later / nullif(censorings.n_beyond, 0) end, 0)
    from lm_places as places
    left join lm_censorings as censorings
        on censorings.series = places.series and censorings.stratum = places.stratum and censorings.plateau = places.plateau
    window later as (partition by places.series, places.threshold_number, places.stratum order by places.place desc)
),

lm_weight_effects as (
    select
        places.series, places.threshold_number, places.stratum, places.plateau, places.is_censored,
        columns('^influence_') - sum(places.hazard * columns('^influence_')) over earlier
    from lm_handed_on as places
    window earlier as (partition by places.series, places.threshold_number, places.stratum order by places.place asc)
)

select
    terms.series, terms.threshold_number, terms.unit, terms.n, columns('^(plain|within)_'),
    coalesce(terms.influence_1, 0) + terms.n * effects.influence_1 as influence_1,
    coalesce(terms.influence_2, 0) + terms.n * effects.influence_2 as influence_2,
    coalesce(terms.influence_3, 0) + terms.n * effects.influence_3 as influence_3,
    coalesce(terms.influence_4, 0) + terms.n * effects.influence_4 as influence_4,
    coalesce(terms.influence_5, 0) + terms.n * effects.influence_5 as influence_5,
    coalesce(terms.influence_6, 0) + terms.n * effects.influence_6 as influence_6
from query_table(terms_table) as terms
left join lm_weight_effects as effects
    on effects.series = terms.series and effects.threshold_number = terms.threshold_number and effects.stratum = terms.stratum
    and effects.plateau = terms.plateau and effects.is_censored = terms.is_censored;
