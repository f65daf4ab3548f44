-- Standard errors by the influence function (the infinitesimal jackknife), for the routes without Python.
-- Twin of lmduck/estimate/influence.py.
--
-- Each metric is a formula of a few sums (53_metrics.sql), so its influence function is the formula's gradient times
-- those of the sums. The sums are numbered, so that one set of steps serves them all:
--   without a threshold (threshold_number 0): 1 w_target, 2 w_other, 3 w_risk, 4 w_error, 5 and 6 the two AUCs;
--   at a threshold: 1 w_hit, 2 w_false_alarm, 3 w_miss, 4 w_all_clear;
--   and, unweighted, plain_1 is n and plain_2 is total_risk.

-- Subjects with the same outcome on one plateau of the censoring curve have the same weight, so their terms need only be
-- summed, with their squares. `unit` keeps them apart if it is a cluster or a subject to be paired; otherwise it is constant.
create or replace temp macro lm_alike_outcomes(placed_table) as table
with lm_errors as (
    select placed.*, (cast(placed.outcome = lm_target() as integer) - placed.risk) as error from query_table(placed_table) as placed
)

select
    subjects.series, subjects.stratum, subjects.plateau, subjects.unit, subjects.outcome,
    max(subjects.weight) as weight,
    cast(count(*) as double) as n,
    sum(subjects.risk) as risk, sum(subjects.risk * subjects.risk) as risk_squared,
    sum(subjects.error * subjects.error) as error, sum(subjects.error * subjects.error * subjects.error * subjects.error) as error_squared,
    sum(subjects.below) as below, sum(subjects.below * subjects.below) as below_squared,
    sum(subjects.below_event_free) as below_event_free,
    sum(subjects.below_event_free * subjects.below_event_free) as below_event_free_squared
from lm_errors as subjects
group by subjects.series, subjects.stratum, subjects.plateau, subjects.unit, subjects.outcome;

-- An AUC, where rounding alone could take a perfect one off 0 or 1.
create or replace temp macro lm_share_of_pairs(pairs, all_pairs) as
    case when pairs > all_pairs * (1 - 1e-12) and all_pairs > 0 then 1e0 else pairs / nullif(all_pairs, 0) end;

-- Reads: lm_alike_outcomes, and lm_weight_summaries, which has no rows unless weights are by spell.
create or replace temp macro lm_class_totals(alike_table, summaries_table) as table
with lm_class_weights as (
    select
        alike.series,
        sum(case when alike.outcome = lm_target() then alike.n * alike.weight end) as targets,
        sum(case when alike.outcome <> lm_target() then alike.n * alike.weight end) as others,
        sum(case when alike.outcome = lm_event_free() then alike.n * alike.weight end) as event_free,
        sum(case when alike.outcome = lm_target() then alike.below * alike.weight end) as pairs,
        sum(case when alike.outcome = lm_target() then alike.below_event_free * alike.weight end) as pairs_event_free,
        max(alike.weight) as heaviest
    from query_table(alike_table) as alike
    group by alike.series
)

select
    classes.*,
    case when classes.heaviest is not null then coalesce(summaries.largest_ipcw, classes.heaviest) end as largest_weight,
    summaries.unbalanced_mean,
    lm_share_of_pairs(classes.pairs, classes.targets * classes.others) as auc,
    lm_share_of_pairs(classes.pairs_event_free, classes.targets * classes.event_free) as auc_event_free
from lm_class_weights as classes
left join query_table(summaries_table) as summaries on summaries.series = classes.series;

-- The sum of squares about the mean of n values; 0 if it is only rounding error.
create or replace temp macro lm_spread(total, squares, n) as
    case when squares - total * total / n > 1e-12 * squares then squares - total * total / n else 0 end;

-- The AUC's influence values of n alike subjects, added up, before their weight and scale.
create or replace temp macro lm_auc_pull(is_target, below, n, auc, targets, controls) as
    case when is_target then below - n * auc * controls else n * (1 - auc) * targets - below end;

-- Each sum's influence values with the weights held fixed, added up over alike subjects; and within_*, the spread
-- of those values among them. Reads: lm_alike_outcomes, lm_class_totals; weighted rows and
-- thresholds (threshold_number, cutoff) for the confusion tables.
create or replace temp macro lm_influence_terms(alike_table, classes_table, weighted_table, thresholds_table) as table
with lm_scaled_outcomes as (
    select
        alike.*, classes.auc, classes.auc_event_free, classes.targets, classes.others, classes.event_free,
        alike.outcome = lm_target() as is_target,
        coalesce(alike.weight / nullif(classes.targets * classes.others, 0), 0) as per_pair,
        case when alike.outcome = lm_competing() then 0 else coalesce(alike.weight / nullif(classes.targets * classes.event_free, 0), 0) end
            as per_event_free_pair
    from query_table(alike_table) as alike
    left join query_table(classes_table) as classes on classes.series = alike.series
),

lm_confusion as (
    select
        subjects.series, thresholds.threshold_number, subjects.stratum, subjects.plateau, subjects.unit,
        subjects.outcome = lm_censored() as is_censored,
        subjects.outcome = lm_target() as is_target,
        subjects.risk >= thresholds.cutoff as is_flagged,
        cast(count(*) as double) as n,
        sum(subjects.weight) as w
    from query_table(weighted_table) as subjects
    cross join query_table(thresholds_table) as thresholds
    group by all
)

select
    alike.series, 0 as threshold_number, alike.stratum, alike.plateau, alike.unit, alike.outcome = lm_censored() as is_censored, alike.n,
    alike.weight * alike.n * cast(alike.is_target as integer) as influence_1,
    alike.weight * alike.n * cast(not alike.is_target as integer) as influence_2,
    alike.weight * alike.risk as influence_3,
    alike.weight * alike.error as influence_4,
    alike.per_pair * lm_auc_pull(alike.is_target, alike.below, alike.n, alike.auc, alike.targets, alike.others) as influence_5,
    alike.per_event_free_pair
        * lm_auc_pull(alike.is_target, alike.below_event_free, alike.n, alike.auc_event_free, alike.targets, alike.event_free) as influence_6,
    alike.n as plain_1,
    alike.risk as plain_2,
    coalesce(alike.weight * alike.weight, 0) * lm_spread(alike.risk, alike.risk_squared, alike.n) as within_3,
    coalesce(alike.weight * alike.weight, 0) * lm_spread(alike.error, alike.error_squared, alike.n) as within_4,
    alike.per_pair * alike.per_pair * coalesce(lm_spread(alike.below, alike.below_squared, alike.n), 0) as within_5,
    alike.per_event_free_pair * alike.per_event_free_pair
        * coalesce(lm_spread(alike.below_event_free, alike.below_event_free_squared, alike.n), 0) as within_6,
    lm_spread(alike.risk, alike.risk_squared, alike.n) as within_plain
from lm_scaled_outcomes as alike
union all
select
    alike.series, alike.threshold_number, alike.stratum, alike.plateau, alike.unit, alike.is_censored, alike.n,
    alike.w * cast(alike.is_flagged and alike.is_target as integer),
    alike.w * cast(alike.is_flagged and not alike.is_target as integer),
    alike.w * cast(not alike.is_flagged and alike.is_target as integer),
    alike.w * cast(not alike.is_flagged and not alike.is_target as integer),
    0, 0, 0, 0, 0, 0, 0, 0, 0
from lm_confusion as alike;

-- The influence of a whole unit. Reads: lm_km_influence.
create or replace temp macro lm_unit_influence(influence_table) as table
select
    terms.series, terms.threshold_number, terms.unit, 1e0 as n, sum(columns('^(influence|plain)_')), 0 * max(columns('^within_'))
from query_table(influence_table) as terms
group by terms.series, terms.threshold_number, terms.unit;

create or replace temp macro lm_nudge(total, term, k) as total * case k when term then 1 + 1e-5 when -term then 1 - 1e-5 else 1e0 end;

-- Every metric with its gradient slope_*, by central differences of its own formula. Reads: lm_influence_terms,
-- lm_class_totals, and thresholds (threshold_number, threshold).
create or replace temp macro lm_gradients(terms_table, classes_table, thresholds_table) as table
with lm_totals as (
    select
        terms.series, terms.threshold_number,
        sum(terms.influence_1) as sum_1, sum(terms.influence_2) as sum_2, sum(terms.influence_3) as sum_3, sum(terms.influence_4) as sum_4,
        sum(terms.plain_1) as sum_5, sum(terms.plain_2) as sum_6
    from query_table(terms_table) as terms
    group by terms.series, terms.threshold_number
),

-- Nudge k raises the kth sum a little, -k lowers it, and 0 leaves all as they are.
lm_nudged as materialized (
    select
        (totals.series * 256 + totals.threshold_number) * 16 + nudges.k + 8 as series,
        totals.series as own_series, totals.threshold_number, thresholds.threshold, nudges.k,
        1e-5 * lm_item([totals.sum_1, totals.sum_2, totals.sum_3, totals.sum_4, totals.sum_5, totals.sum_6], greatest(abs(nudges.k), 1)) as step,
        lm_nudge(totals.sum_1, 1, nudges.k) as w_target, lm_nudge(totals.sum_2, 2, nudges.k) as w_other,
        lm_nudge(totals.sum_3, 3, nudges.k) as w_risk, lm_nudge(totals.sum_4, 4, nudges.k) as w_error,
        lm_nudge(totals.sum_5, 5, nudges.k) as n, lm_nudge(totals.sum_6, 6, nudges.k) as total_risk
    from lm_totals as totals
    left join query_table(thresholds_table) as thresholds on thresholds.threshold_number = totals.threshold_number
    cross join (select cast(numbers.k as integer) as k from (select lm_each(-6, 6) as k) as numbers) as nudges
),

lm_nudged_means as (select * from lm_nudged as sums where sums.threshold_number = 0),

lm_nudged_confusion as (
    select sums.series, sums.threshold, sums.w_target as w_hit, sums.w_other as w_false_alarm, sums.w_risk as w_miss, sums.w_error as w_all_clear
    from lm_nudged as sums
    where sums.threshold_number > 0
),

lm_nudged_values as (
    select means.series, names.metric, case names.metric
        when 'observed' then means.observed
        when 'predicted' then means.predicted
        when 'predicted_all' then means.predicted_all
        when 'observed_minus_predicted' then means.observed_minus_predicted
        when 'oe_ratio' then means.oe_ratio
        when 'oe_ratio_all' then means.oe_ratio_all
        when 'brier' then means.brier
        when 'brier_null' then means.brier_null
        when 'ipa' then means.ipa
    end as value
    from lm_metrics('lm_nudged_means') as means
    cross join (select listed.metric from lm_metric_list() as listed where listed.family = 'means') as names
    union all
    select shares.series, names.metric, case names.metric
        when 'sensitivity' then shares.sensitivity
        when 'specificity' then shares.specificity
        when 'ppv' then shares.ppv
        when 'npv' then shares.npv
        when 'flagged' then shares.flagged
        when 'net_benefit' then shares.net_benefit
        when 'alerts_per_100' then shares.alerts_per_100
        when 'missed_per_100' then shares.missed_per_100
        when 'number_needed_to_evaluate' then shares.number_needed_to_evaluate
    end
    from lm_threshold_metrics('lm_nudged_confusion') as shares
    cross join (select listed.metric from lm_metric_list() as listed where listed.family = 'threshold') as names
),

lm_differences as (
    select
        nudged.own_series as series, nudged.threshold_number, found.metric, abs(nudged.k) as term,
        -- Nobody contributes to a sum of 0, so its slope does not matter.
        case when nudged.k = 0 then found.value else coalesce(sign(nudged.k) * found.value / nullif(2 * nudged.step, 0), 0) end as part
    from lm_nudged_values as found
    inner join lm_nudged as nudged on nudged.series = found.series
)

select
    parts.series, parts.threshold_number, parts.metric,
    sum(case when parts.term = 0 then parts.part end) as estimate,
    sum(case when parts.term = 1 then parts.part end) as slope_1,
    sum(case when parts.term = 2 then parts.part end) as slope_2,
    sum(case when parts.term = 3 then parts.part end) as slope_3,
    sum(case when parts.term = 4 then parts.part end) as slope_4,
    0 as slope_5,
    0 as slope_6,
    sum(case when parts.term = 5 then parts.part end) as slope_plain_1,
    sum(case when parts.term = 6 then parts.part end) as slope_plain_2
from lm_differences as parts
group by parts.series, parts.threshold_number, parts.metric
union all
select classes.series, 0, 'auc', classes.auc, 0, 0, 0, 0, 1, 0, 0, 0 from query_table(classes_table) as classes
union all
select classes.series, 0, 'auc_event_free', classes.auc_event_free, 0, 0, 0, 0, 0, 1, 0, 0 from query_table(classes_table) as classes;

-- Each metric's influence value for each row of lm_km_influence or lm_unit_influence. `gross` is its size before any
-- terms cancel, and `within` the spread among the row's n subjects.
create or replace temp macro lm_metric_influence(influence_table, gradients_table) as table
select
    terms.series, terms.threshold_number, slopes.metric, terms.unit, terms.n,
    slopes.slope_1 * terms.influence_1 + slopes.slope_2 * terms.influence_2 + slopes.slope_3 * terms.influence_3
        + slopes.slope_4 * terms.influence_4 + slopes.slope_5 * terms.influence_5 + slopes.slope_6 * terms.influence_6
        + slopes.slope_plain_1 * terms.plain_1 + slopes.slope_plain_2 * terms.plain_2 as value,
    abs(slopes.slope_1 * terms.influence_1) + abs(slopes.slope_2 * terms.influence_2) + abs(slopes.slope_3 * terms.influence_3)
        + abs(slopes.slope_4 * terms.influence_4) + abs(slopes.slope_plain_2 * terms.plain_2) as gross,
    slopes.slope_3 * slopes.slope_3 * terms.within_3 + slopes.slope_4 * slopes.slope_4 * terms.within_4
        + slopes.slope_5 * terms.within_5 + slopes.slope_6 * terms.within_6
        + slopes.slope_plain_2 * slopes.slope_plain_2 * terms.within_plain as within
from query_table(influence_table) as terms
inner join query_table(gradients_table) as slopes on slopes.series = terms.series and slopes.threshold_number = terms.threshold_number;

-- A variance this small beside the terms that cancelled to give it is rounding error.
create or replace temp macro lm_standard_error(variance, gross) as case when variance > 1e-12 * gross + 1e-26 then sqrt(variance) else 0 end;

create or replace temp macro lm_standard_errors(metric_influence_table) as table
select
    influence.series, influence.threshold_number, influence.metric,
    lm_standard_error(
        sum(influence.value * influence.value / influence.n + influence.within), sum(influence.gross * influence.gross / influence.n)
    ) as se
from query_table(metric_influence_table) as influence
group by influence.series, influence.threshold_number, influence.metric;

-- Each series with the reference model's in the same cell and subgroup.
create or replace temp macro lm_reference_series(series_table, reference) as table
select own.series, other.series as reference_series
from query_table(series_table) as own
inner join query_table(series_table) as other on other.cell = own.cell and other.subgroup = own.subgroup
where other.model = reference and own.model <> reference;

-- Of each series minus its reference, paired by unit.
create or replace temp macro lm_contrast_errors(metric_influence_table, references_table) as table
select
    own.series, own.threshold_number, own.metric,
    lm_standard_error(
        sum((own.value - other.value) * (own.value - other.value)),
        sum(own.gross * own.gross + other.gross * other.gross + own.value * own.value + other.value * other.value)
    ) as se
from (
    select influence.*, pairs.reference_series
    from query_table(metric_influence_table) as influence
    inner join query_table(references_table) as pairs on pairs.series = influence.series
) as own
-- Every row has its match. Under an inner join, DuckDB would first pair a unit's rows in all series with each other.
left join (
    select influence.*
    from query_table(metric_influence_table) as influence
    where influence.series in (select pairs.reference_series from query_table(references_table) as pairs)
) as other
    on other.series = own.reference_series and other.threshold_number = own.threshold_number
    and other.metric = own.metric and other.unit = own.unit
group by own.series, own.threshold_number, own.metric;
