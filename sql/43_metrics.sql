-- Each metric as a formula of weighted sums; null where undefined. Estimates, bootstrap replicates
-- and the gradients behind standard errors all go through these two macros.

-- Reads: lm_sums.
create or replace temp macro lm_metrics(sums_table) as table
with lm_means as (
    select
        sums.sample,
        sums.w_target / nullif(sums.w_target + sums.w_other, 0) as observed,
        sums.w_risk / nullif(sums.w_target + sums.w_other, 0) as predicted,
        sums.total_risk / nullif(sums.n, 0) as predicted_all,
        sums.w_error / nullif(sums.w_target + sums.w_other, 0) as brier
    from query_table(sums_table) as sums
)

select
    means.sample,
    means.observed,
    means.predicted,
    means.predicted_all,
    means.observed - means.predicted as observed_minus_predicted,
    means.observed / nullif(means.predicted, 0) as oe_ratio,
    means.observed / nullif(means.predicted_all, 0) as oe_ratio_all,
    means.brier,
    means.observed * (1 - means.observed) as brier_null,
    1 - means.brier / nullif(means.observed * (1 - means.observed), 0) as ipa
from lm_means as means;

-- Reads: lm_threshold_sums.
create or replace temp macro lm_threshold_metrics(sums_table) as table
with lm_totalled as (
    select sums.*, nullif((sums.w_hit + sums.w_false_alarm) + (sums.w_miss + sums.w_all_clear), 0) as w_all
    from query_table(sums_table) as sums
)

select
    sums.sample,
    sums.threshold,
    sums.w_hit / nullif(sums.w_hit + sums.w_miss, 0) as sensitivity,
    sums.w_all_clear / nullif(sums.w_all_clear + sums.w_false_alarm, 0) as specificity,
    sums.w_hit / nullif(sums.w_hit + sums.w_false_alarm, 0) as ppv,
    sums.w_all_clear / nullif(sums.w_all_clear + sums.w_miss, 0) as npv,
    (sums.w_hit + sums.w_false_alarm) / sums.w_all as flagged,
    (sums.w_hit - sums.w_false_alarm * sums.threshold / nullif(1 - sums.threshold, 0)) / sums.w_all as net_benefit,
    100 * ((sums.w_hit + sums.w_false_alarm) / sums.w_all) as alerts_per_100,
    100 * (sums.w_miss / sums.w_all) as missed_per_100,
    (sums.w_hit + sums.w_false_alarm) / nullif(sums.w_hit, 0) as number_needed_to_evaluate
from lm_totalled as sums;
