-- Calibration by risk group. The first three macros add `risk_group` to weighted rows, for use without
-- Python; they are twins of groups_of in lmduck/numeric/quantiles.py.

-- Groups of about equal size. Tied risks stay together, so there may be fewer.
create or replace temp macro lm_quantile_groups(weighted_table, n_groups) as table
select
    subjects.*,
    1 + cast(floor(
        cast(n_groups * (rank() over (partition by subjects.series order by subjects.risk asc) - 1) as double)
        / count(*) over (partition by subjects.series)
    ) as integer) as risk_group
from query_table(weighted_table) as subjects;

-- The same, where each row counts `own_sampling` times.
create or replace temp macro lm_sampled_quantile_groups(weighted_table, n_groups) as table
select
    subjects.*,
    1 + cast(floor(n_groups * (
        (
            sum(subjects.own_sampling) over (partition by subjects.series order by subjects.risk asc)
            - sum(subjects.own_sampling) over (partition by subjects.series, subjects.risk)
        ) / sum(subjects.own_sampling) over (partition by subjects.series) + 1e-12
    )) as integer) as risk_group
from query_table(weighted_table) as subjects;

-- Prespecified groups. cuts: a list; a risk equal to a cut belongs to the group above it.
create or replace temp macro lm_cut_groups(weighted_table, cuts) as table
with lm_cuts as (select unnest(cuts) as cut union all select -1),

lm_cut_ranges as (
    select
        edges.cut as low,
        coalesce(lead(edges.cut) over (order by edges.cut asc), 2) as high,
        cast(row_number() over (order by edges.cut asc) as integer) as risk_group
    from lm_cuts as edges
)

select subjects.*, ranges.risk_group
from query_table(weighted_table) as subjects
inner join lm_cut_ranges as ranges on subjects.risk >= ranges.low and subjects.risk < ranges.high;

-- Sums for each series, risk group and, if `clustered`, unit. Those of a part of the rows may be listed beside the rest.
create or replace temp macro lm_group_sums(grouped_table, clustered) as table
select
    subjects.series,
    subjects.risk_group,
    case when clustered then subjects.unit end as unit,
    cast(count(*) as integer) as n,
    cast(count(case when subjects.outcome = lm_target() then 1 end) as integer) as n_target,
    cast(count(case when subjects.outcome = lm_censored() then 1 end) as integer) as n_censored,
    min(subjects.risk) as lowest_risk,
    max(subjects.risk) as highest_risk,
    sum(subjects.weight * subjects.risk) as w_risk,
    sum(case when subjects.outcome = lm_target() then subjects.weight else 0 end) as w_target,
    sum(case when subjects.outcome <> lm_target() then subjects.weight else 0 end) as w_other,
    sum(case when subjects.outcome = lm_target() then subjects.weight * subjects.weight else 0 end) as target_squares,
    sum(case when subjects.outcome <> lm_target() then subjects.weight * subjects.weight else 0 end) as other_squares
from query_table(grouped_table) as subjects
group by subjects.series, subjects.risk_group, case when clustered then subjects.unit end;

-- One row per (series, risk_group). Reads: lm_group_sums.
-- The interval is a sandwich on the logit scale, z standard errors wide, with weights taken as known.
create or replace temp macro lm_calibration(sums_table, clustered, z) as table
with lm_unit_sums as (
    select
        sums.series, sums.risk_group, sum(sums.w_target) as w_target, sum(sums.w_other) as w_other,
        sum(sums.target_squares) as target_squares, sum(sums.other_squares) as other_squares
    from query_table(sums_table) as sums
    group by sums.series, sums.risk_group, sums.unit
),

-- The variance of the log odds, which is the sum over units of (target / all targets - other / all others)^2.
lm_odds_variances as (
    select
        units.series,
        units.risk_group,
        1 / nullif(lm_effective(units.w_target, units.target_squares, clustered), 0)
            + 1 / nullif(lm_effective(units.w_other, units.other_squares, clustered), 0)
            - 2 * sum(case when clustered then units.w_target * units.w_other else 0 end)
                / nullif(sum(units.w_target) * sum(units.w_other), 0) as odds_variance
    from lm_unit_sums as units
    group by units.series, units.risk_group
),

lm_group_totals as (
    select
        sums.series,
        sums.risk_group,
        cast(sum(sums.n) as bigint) as n,
        cast(sum(sums.n_target) as bigint) as n_target,
        cast(sum(sums.n_censored) as bigint) as n_censored,
        min(sums.lowest_risk) as lowest_risk,
        max(sums.highest_risk) as highest_risk,
        sum(sums.w_risk) / nullif(sum(sums.w_target + sums.w_other), 0) as predicted,
        sum(sums.w_target) / nullif(sum(sums.w_target + sums.w_other), 0) as observed
    from query_table(sums_table) as sums
    group by sums.series, sums.risk_group
),

lm_series_clusters as (
    select units.series, lm_effective(units.n, units.n, true) as n
    from (
        select sums.series, cast(sum(sums.n) as double) as n from query_table(sums_table) as sums
        where clustered group by sums.series, sums.unit
    ) as units
    group by units.series
    having max(units.n) > 1
),

lm_group_spread as (
    select
        totals.*,
        case when odds.odds_variance > 1e-14 and lm_withheld(false, 0, clusters.n) is null
            then exp(lm_student_quantile(z, clusters.n - 1) * sqrt(odds.odds_variance)) end as odds_factor
    from lm_group_totals as totals
    inner join lm_odds_variances as odds on odds.series = totals.series and odds.risk_group = totals.risk_group
    left join lm_series_clusters as clusters on clusters.series = totals.series
)

select
    spread.series, spread.risk_group, spread.lowest_risk, spread.highest_risk,
    spread.n, spread.n_target, spread.n_censored, spread.predicted, spread.observed,
    spread.observed / (spread.observed + (1 - spread.observed) * spread.odds_factor) as lower,
    spread.observed / (spread.observed + (1 - spread.observed) / spread.odds_factor) as upper
from lm_group_spread as spread;
