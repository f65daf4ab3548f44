-- From coded rows to result tables, for the routes without Python. Its stages follow those of 70_chain.sql, and are
-- laid out in the same way. It reads these from there, or from rows that were stored earlier: lm_evaluable_rows,
-- lm_own_cells, lm_models, lm_own_flow, lm_own_counts, lm_findings and lm_cell_warnings; and, where they apply, lm_turns
-- and lm_own_left_out.
-- The route supplies lm_given_thresholds (threshold_number, threshold, cutoff, model), numbered from 1.
create or replace temp macro lm_estimation(
    stage,
    subgroups := cast(null as varchar[]),
    n_subgroups := 0,
    points := cast(null as varchar[]),
    metrics := cast(null as varchar[]),
    reference := cast(null as varchar),
    has_reference := false,
    confidence := 0.95e0,
    is_clustered := false,
    -- Whether `unit` tells subjects or clusters apart, as clusters and contrasts need.
    has_units := false,
    -- 'alike' if outcome, time and stratum settle a weight. Otherwise 'spell' (59_spells.sql), which needs has_units.
    weighing := 'alike',
    has_turns := false,
    turn_version := 'chr(124) as version',
    n_followed := 0,
    balance := 0.1e0,
    is_pooled := false,
    n_groups := 10,
    cuts := cast(null as double[]),
    has_cuts := false
) as table
with
-- The subgroups.
lm_own_subgroups as materialized (select * from lm_subgroups('lm_own_counts', subgroups) limit 100000),

-- Each model in each cell and subgroup, with its counts.
lm_own_series as materialized (
    select * from lm_list_series('lm_own_subgroups', 'lm_own_cells', 'lm_models', 'lm_own_counts', points)
),

-- The rows of the whole cohort, and again of each subgroup.
lm_own_risk_sets as not materialized (select * from lm_risk_sets('lm_evaluable_rows', 'lm_own_subgroups', n_subgroups)),

-- The rows of each series, numbered.
lm_series_rows as materialized (select * from lm_number_rows('lm_own_risk_sets', 'lm_own_series')),

lm_whole_windows as not materialized (select * from lm_single_spells('lm_series_rows')),

-- Each row's window, split wherever the state or a stratum changes.
lm_split_windows as materialized (select * from lm_followed_spells('lm_series_rows', 'lm_turns', turn_version)),

lm_row_spells as not materialized (select * from query_table(if(has_turns, 'lm_split_windows', 'lm_whole_windows'))),

-- How far follow-up reaches in each stratum that stays fixed.
lm_reaches as materialized (select * from lm_last_exits('lm_series_rows', 'lm_row_spells', n_followed)),

-- The bands of landmarks by which the censoring model of a pool is stratified.
lm_bands as materialized (select * from lm_landmark_bands('lm_reaches')),

-- When each row joins and leaves each stratum.
lm_spell_exits as materialized (select * from lm_signed_exits('lm_series_rows', 'lm_row_spells', 'lm_bands')),

lm_spell_times as not materialized (select * from lm_signed_exit_times('lm_spell_exits')),

lm_alike_times as not materialized (select * from lm_exit_times('lm_own_risk_sets')),

-- The censoring curve of each stratum, by the reverse Kaplan-Meier method.
lm_steps as materialized (select * from lm_km_steps('lm_' || weighing || '_times', 'lm_own_series')),

-- Each row with its inverse probability of censoring weight.
lm_alike_weighted as not materialized (select * from lm_km_weights('lm_own_risk_sets', 'lm_steps')),

-- Where each exit lies on its curve.
lm_stepped_exits as materialized (select * from lm_exits_on_steps('lm_spell_exits', 'lm_steps')),

-- Each row's weight, over all its spells.
lm_spell_weighted as materialized (select * from lm_spell_weights('lm_series_rows', 'lm_stepped_exits', balance)),

lm_weighted as not materialized (select * from query_table('lm_' || weighing || '_weighted')),

lm_spell_summaries as not materialized (select * from lm_weight_summaries('lm_spell_weighted')),

lm_alike_summaries as not materialized (select 0 as series, 0e0 as largest_ipcw, 0e0 as unbalanced_mean where false),

-- The rank step of the AUC.
lm_ranks as not materialized (select * from lm_placements('lm_weighted', metrics is null or lm_is_in('auc_event_free', metrics))),

-- Weighted sums and ranks, for subjects with the same outcome and weight.
lm_alike_sums as materialized (select * from lm_alike_outcomes('lm_ranks')),

-- The weight of each kind of outcome, and the AUCs.
lm_classes as materialized (select * from lm_class_totals('lm_alike_sums', 'lm_' || weighing || '_summaries')),

-- What subjects with the same outcome and weight add to every sum.
lm_alike_terms as materialized (select * from lm_influence_terms('lm_alike_sums', 'lm_classes', 'lm_weighted', 'lm_given_thresholds')),

-- What they add to every sum under sampling weights.
lm_spell_terms as materialized (select * from lm_sampled_terms('lm_alike_terms', 'lm_series_rows')),

lm_terms as not materialized (select * from query_table('lm_' || weighing || '_terms')),

-- What each row adds to every sum, at each of its exits.
lm_exit_terms as materialized (select * from lm_terms_at_exits('lm_terms', 'lm_stepped_exits')),

-- Each metric, and how it moves with each sum.
lm_slopes as materialized (select * from lm_gradients('lm_terms', 'lm_classes', 'lm_given_thresholds')),

-- How many independent units stand behind each series.
lm_own_supports as materialized (select * from lm_supports('lm_terms', has_units)),

lm_wanted_metrics as not materialized (select * from lm_series_metrics('lm_own_series', 'lm_given_thresholds', 'lm_slopes', 'lm_classes', metrics)),

-- The metrics to report.
lm_reported as materialized (select * from lm_small_samples('lm_wanted_metrics', 'lm_own_supports', 'lm_slopes', confidence)),

lm_reported_slopes as not materialized (select slopes.* from lm_slopes as slopes where metrics is null or lm_is_in(slopes.metric, metrics)),

-- Influence values, with the effect of having estimated the weights.
lm_influence as not materialized (select * from lm_km_influence(if(weighing = 'spell', 'lm_exit_terms', 'lm_terms'), 'lm_steps')),

-- The influence of each subject or cluster on each sum.
lm_influence_by_unit as materialized (select * from lm_unit_influence('lm_influence')),

-- The influence of each subject or cluster on each metric.
lm_influence_on_metrics as not materialized (
    select * from lm_metric_influence(if(has_units, 'lm_influence_by_unit', 'lm_influence'), 'lm_reported_slopes')
),

-- Standard errors, from the influence function.
lm_errors_of_metrics as materialized (select * from lm_standard_errors('lm_influence_on_metrics')),

-- How many standard errors wide an interval is.
lm_critical as materialized (select * from lm_normal_quantile(confidence) limit 1),

-- Errors, warnings and notes.
lm_shown_checks as materialized (
    select * from lm_checks_table('lm_findings', 'lm_cell_warnings', 'lm_own_cells', 'lm_own_series', 'lm_classes', 'lm_own_supports')
),

-- The metrics, with their intervals.
lm_cell_metrics as materialized (
    select * from lm_metrics_table('lm_own_series', 'lm_reported', 'lm_errors_of_metrics', 'lm_critical', 'lm_shown_checks')
),

lm_pool_metrics as not materialized (select * from lm_cell_metrics union all select * from lm_subject_counts('lm_series_rows', 'lm_own_series')),

lm_shown_metrics as not materialized (select * from query_table(if(is_pooled, 'lm_pool_metrics', 'lm_cell_metrics'))),

-- The series that are compared.
lm_references as materialized (select * from lm_reference_series('lm_own_series', reference)),

-- Standard errors of the differences between models.
lm_errors_of_contrasts as materialized (select * from lm_contrast_errors('lm_influence_on_metrics', 'lm_references')),

-- Each model minus the reference.
lm_shown_contrasts as materialized (select * from lm_contrasts_table('lm_reported', 'lm_references', 'lm_errors_of_contrasts', 'lm_critical')),

lm_alike_quantiles as not materialized (select * from lm_quantile_groups('lm_weighted', n_groups)),

lm_spell_quantiles as not materialized (select * from lm_sampled_quantile_groups('lm_weighted', n_groups)),

lm_cut_rows as not materialized (select * from lm_cut_groups('lm_weighted', cuts)),

-- Weighted sums for each risk group.
lm_sums_of_groups as materialized (select * from lm_group_sums(if(has_cuts, 'lm_cut_rows', 'lm_' || weighing || '_quantiles'), is_clustered or is_pooled)),

lm_risk_groups as not materialized (
    select * from lm_calibration('lm_sums_of_groups', is_clustered or is_pooled, (select critical.z from lm_critical as critical))
),

-- Observed against predicted risk, by risk group.
lm_shown_calibration as materialized (select * from lm_calibration_table('lm_risk_groups', 'lm_own_series')),

lm_pool_flow as not materialized (select * from lm_own_flow union all select * from lm_own_left_out),

-- Where every subject stood at each landmark.
lm_shown_flow as materialized (select * from lm_flow_table(if(is_pooled, 'lm_pool_flow', 'lm_own_flow'), 'lm_own_cells', subgroups)),

lm_plain_metrics as not materialized (
    select shown.*, cast(null as varchar) as reference, cast(null as double) as p_value from lm_shown_metrics as shown
),

lm_metrics_and_contrasts as not materialized (select * from lm_plain_metrics union all select * from lm_shown_contrasts),

lm_answer as not materialized (select * from lm_answer_table(if(has_reference, 'lm_metrics_and_contrasts', 'lm_plain_metrics'), 'lm_findings'))

select * from query_table(stage);
