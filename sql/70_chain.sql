-- The chain: every step from typed inputs to findings, coded rows and estimates, in order. All three routes
-- run this one text. The DuckDB shell calls the macro, and asks for one `stage`. Python reads its stages, binds
-- the arguments, and runs them one at a time on any engine. The printed query is a record of that binding.
--
-- A route supplies these tables, under the columns of docs/inputs.md, for the inputs that it has:
--   lm_given_followup, lm_given_stays, lm_given_subjects, lm_given_exits, lm_given_events, lm_given_predictions,
--   lm_given_scores and lm_given_measurements, with times as elapsed time;
--   lm_given_labels, which is the predictions or scores again, and lm_given_measured, with times in any form;
--   with an origin, lm_given_origins, lm_given_time_kinds and lm_given_numbers (see 03_times.sql).
-- Covariates have names that start with of_, so no column of a user's can be taken for one of lmduck's. Each table
-- has at least one, which may be a null placeholder.
--
-- Python relies on the layout: a blank line between stages, and in a stage of findings one check on each line.
-- It stores the `materialized` stages. A `limit` marks a small table, which also tells the planner how to join it.
-- The comment above a stage is printed with it.
create or replace temp macro lm_chain(
    stage,
    -- The stage that lm_shown and lm_checked give, and the arguments that they pass to lm_estimation.
    shown := 'lm_shown_metrics',
    metrics := cast(null as varchar[]),
    reference := cast(null as varchar),
    confidence := 0.95e0,
    has_units := false,
    n_groups := 10,
    cuts := cast(null as double[]),
    has_cuts := false,
    weighing := 'alike',
    has_turns := false,
    turn_version := 'chr(124) as version',
    n_followed := 0,
    balance := 0.1e0,
    -- 'followup', 'stays' or 'events'; and 'predictions', 'scores' or 'nothing'.
    history := 'followup',
    risks := 'predictions',
    -- The input with the origin, or ''.
    origin_input := '',
    has_moments := false,
    has_subjects := false,
    has_subject_covariates := false,
    has_measurements := false,
    has_entry := true,
    has_status := true,
    has_as_of := true,
    has_stated_sojourn := true,
    has_event_covariates := false,
    has_risk_covariates := false,
    -- Whether the route has checks of its own, in lm_given_findings.
    has_own_findings := false,
    -- The protocol. A list that it leaves out is null.
    from_name := 'start',
    to_names := ['1'],
    target_is_stated := true,
    kind := 'direct',
    clock := 'origin',
    absorbing := cast(null as varchar[]),
    censored := cast(null as varchar[]),
    competing := cast(null as varchar[]),
    ties := cast(null as varchar[]),
    points := cast(null as varchar[]),
    named_models := cast(null as varchar[]),
    subgroups := cast(null as varchar[]),
    n_subgroups := 0,
    landmarks := cast(null as double[]),
    horizons := cast(null as double[]),
    -- In a pooled run, a subject's landmarks are 'listed', a 'grid', 'daily', or those of their 'scores'.
    is_pooled := false,
    schedule := 'listed',
    grid_step := 1e0,
    grid_from := 0e0,
    grid_to := 1e300,
    time_of_day := 0e0,
    time_unit := 'days',
    zone_name := 'UTC',
    has_calendar := false,
    shortest := cast(null as double),
    longest := cast(null as double),
    max_age := 1e308,
    measurement_max_age := 1e308,
    dates := cast(null as varchar),
    has_late_dates := false,
    is_clustered := false,
    -- Select lists over the covariates. The macros that take them say what they must give.
    described := 'true as meets_rule, true as has_history, ''all'' as level_0',
    needed := 'cast(null as varchar) as lacking, cast(null as double) as supplied, cast(null as varchar) as supplied_as, cast(null as double) as sampling, cast(null as varchar) as sampling_as',
    model_columns := 'risk as of_model_risk_0, case when n_models = 1 then model_number end as of_model_alone',
    estimated := '0 as stratum, 0 as unit',
    measurement_columns := '',
    unit_columns := '',
    -- What the censoring model follows after the landmark: 'moves', 'rows' (of the history) or 'measurements' too.
    follows := 'moves',
    row_version := 'chr(124) as version',
    -- What a route knows about its run, which spares work and changes no result.
    has_single_stays := false,
    needs_sojourn := true,
    needs_next_landmark := false,
    has_one_model := false,
    has_lone_scores := false,
    has_tangles := false,
    may_be_disordered := true,
    has_few_spans := false,
    pairing := 'any',
    labels := 'model, from_state, to_state',
    varying := ['landmark', 'horizon', 'model', 'from_state', 'to_state'],
    flow_ignores_ids := false,
    flow_reads_risks := false,
    levels_vary := false,
    flow_columns := '^of_history_',
    checks_units := false,
    units_vary := false,
    until_exit := true,
    -- Whether later steps must be kept from faulty input, for a route that cannot stop between stages.
    is_one_query := false
) as table
with
lm_nothing_found as (select * from lm_no_findings()),

lm_moment_findings as (
    select * from lm_check_origins('lm_given_origins', origin_input)
    union all select * from lm_check_time_kinds('lm_given_time_kinds', dates)
),

lm_time_findings as (
    select * from query_table(if(has_moments, 'lm_moment_findings', 'lm_nothing_found'))
    union all select * from lm_check_day_numbers('lm_given_numbers', 'lm_given_origins')
),

lm_subject_keys as not materialized (select subjects.subject_id from lm_given_subjects as subjects),

lm_subject_findings as (select * from lm_check_unique_subjects('lm_subject_keys', 'subjects')),

-- Faults that would make the joins below wrong or enormous.
lm_input_findings as (
    select * from lm_check_connection()
    union all select * from query_table(if(has_own_findings, 'lm_given_findings', 'lm_nothing_found'))
    union all select * from query_table(if(origin_input = '', 'lm_nothing_found', 'lm_time_findings'))
    union all select * from query_table(if(has_subjects, 'lm_subject_findings', 'lm_nothing_found'))
),

-- The subjects, or none if an input is faulty.
lm_guarded_subjects as not materialized (select * from lm_unless_refused('lm_given_subjects', 'lm_input_findings')),

lm_sound_subjects as not materialized (select * from query_table(if(is_one_query, 'lm_guarded_subjects', 'lm_given_subjects'))),

-- `followup`: one stay for each subject.
lm_followup_linked as not materialized (select * from lm_followup_stays('lm_given_followup', censored)),

-- The event codes in `followup`.
lm_followup_states as materialized (select * from lm_event_codes('lm_given_followup', censored) limit 100000),

lm_followup_keys as not materialized (select followup.subject_id from lm_given_followup as followup),

-- Faults in `followup`.
lm_followup_findings as (
    select * from lm_check_followup('lm_given_followup')
    union all select * from lm_check_unique_subjects('lm_followup_keys', 'followup')
    union all select * from lm_check_rows_exist('lm_followup_states', 'followup')
    union all select * from lm_check_codes('lm_followup_states', to_names, target_is_stated, censored, competing)
),

-- Whether `stays` has mstate's long format.
lm_layout as materialized (select * from lm_stays_layout('lm_given_stays', censored) limit 1),

lm_short_stays as not materialized (select * from lm_from_long('lm_given_stays', 'lm_layout')),

-- Each subject's stays in order, each linked to the next.
lm_stays_linked as materialized (select * from lm_link(if(has_status, 'lm_short_stays', 'lm_given_stays'), censored)),

-- The states, and which are absorbing.
lm_stays_states as materialized (select * from lm_states('lm_stays_linked', absorbing) limit 100000),

lm_layout_findings as (select * from lm_check_long_status('lm_given_stays', 'lm_layout')),

-- Faults in `stays`.
lm_stays_findings as (
    select * from lm_check_stays('lm_stays_linked', 'lm_stays_states', censored)
    union all select * from query_table(if(has_status, 'lm_layout_findings', 'lm_nothing_found'))
    union all select * from lm_check_rows_exist('lm_stays_states', 'stays')
    union all select * from lm_check_absorbing('lm_stays_linked', 'lm_stays_states')
    union all select * from lm_check_states('lm_stays_states', from_name, to_names, kind, absorbing, competing, 'stays')
),

-- Every recorded entry into a state, exits included.
lm_recorded_entries as not materialized (select * from lm_entries('lm_given_exits', 'lm_given_events', censored)),

-- When and how each subject's history closes.
lm_closed_histories as materialized (select * from lm_closes('lm_sound_subjects', 'lm_recorded_entries', ties, censored)),

-- The stays between each subject's events, each linked to the next.
lm_events_linked as materialized (select * from lm_event_stays('lm_closed_histories', 'lm_given_events', ties, censored)),

-- The states, and which are absorbing.
lm_events_states as materialized (select * from lm_states('lm_events_linked', absorbing) limit 100000),

lm_event_covariate_findings as (select * from lm_check_event_covariates('lm_given_events')),

-- Faults in `subjects` and `events`.
lm_events_findings as (
    select * from lm_check_subjects('lm_closed_histories')
    union all select * from lm_check_events('lm_given_events', 'lm_closed_histories', ties)
    union all select * from query_table(if(has_event_covariates, 'lm_event_covariate_findings', 'lm_nothing_found'))
    union all select * from lm_check_late_entries('lm_recorded_entries', 'lm_closed_histories', to_names)
    union all select * from lm_check_rows_exist('lm_events_states', 'subjects')
    union all select * from lm_check_absorbing('lm_events_linked', 'lm_events_states')
    union all select * from lm_check_states('lm_events_states', from_name, to_names, kind, absorbing, competing, 'events')
),

lm_history_findings as (select * from query_table('lm_' || history || '_findings')),

lm_known_states as not materialized (select * from query_table('lm_' || history || '_states')),

lm_linked as not materialized (select * from query_table('lm_' || history || '_linked')),

-- The stays, or none if the history is faulty.
lm_guarded_stays as not materialized (select * from lm_unless_refused('lm_linked', 'lm_history_findings')),

lm_sound_stays as not materialized (select * from query_table(if(is_one_query, 'lm_guarded_stays', 'lm_linked'))),

lm_stays_of_subjects as not materialized (select * from lm_with_subjects('lm_sound_stays', 'lm_sound_subjects')),

lm_undated_stays as not materialized (select * from query_table(if(has_subject_covariates, 'lm_stays_of_subjects', 'lm_sound_stays'))),

lm_late_origins as not materialized (select * from lm_origins_at_end_of_day('lm_given_origins', 'lm_given_time_kinds', zone_name)),

lm_time_zeros as not materialized (select * from query_table(if(has_late_dates, 'lm_late_origins', 'lm_given_origins'))),

lm_dated_stays as not materialized (select * from lm_with_origins('lm_undated_stays', 'lm_time_zeros')),

lm_described_stays as not materialized (select * from query_table(if(has_calendar, 'lm_dated_stays', 'lm_undated_stays'))),

-- When the state of each stay began.
lm_stays_with_sojourns as materialized (select * from lm_sojourns('lm_described_stays')),

lm_stays_without_sojourns as not materialized (select * from lm_without_sojourns('lm_described_stays')),

lm_timed_stays as not materialized (
    select * from query_table(if(needs_sojourn, 'lm_stays_with_sojourns', 'lm_stays_without_sojourns'))
),

-- Each subject's first entry into from_state, from which their landmarks count.
lm_clocks as materialized (select * from lm_state_clocks('lm_stays_with_sojourns', from_name)),

lm_origin_clock_stays as not materialized (select * from lm_on_origin_clock('lm_timed_stays')),

lm_state_clock_stays as not materialized (
    select stays.*, stays.clock_zero as of_history_clock_zero from lm_on_state_clock('lm_timed_stays', 'lm_clocks') as stays
),

lm_stay_exits as not materialized (
    select * from lm_exits('lm_' || clock || '_clock_stays', 'lm_' || history || '_states', from_name, to_names, kind)
),

-- What lies ahead of each stay.
lm_fates_of_many as materialized (select * from lm_fates('lm_stay_exits')),

lm_no_states as not materialized (select '' as name, false as is_absorbing),

lm_single_exits as not materialized (select * from lm_exits('lm_described_stays', 'lm_no_states', from_name, to_names, 'direct')),

-- How each subject's follow-up ends.
lm_fates_of_one as materialized (select * from lm_single_fates('lm_single_exits')),

lm_widened_fates as not materialized (select * from lm_as_fates('lm_fates_of_one', has_entry)),

lm_stay_fates as not materialized (select * from query_table(if(has_single_stays, 'lm_widened_fates', 'lm_fates_of_many'))),

-- The periods spent in a target state.
lm_visits_to_target as materialized (select * from lm_target_visits('lm_stay_exits')),

-- When each history ends, counted from the origin.
lm_ends as materialized (select * from lm_last_stops('lm_sound_stays')),

lm_clocked_ends as not materialized (select * from lm_last_stops('lm_stay_fates')),

lm_stops as not materialized (select * from query_table(if(clock = 'origin', 'lm_ends', 'lm_clocked_ends'))),

lm_predictions_survey as not materialized (select * from lm_survey_predictions('lm_given_labels', labels)),

lm_scores_survey as not materialized (select * from lm_survey_scores('lm_given_labels')),

lm_nothing_survey as not materialized (select * from lm_survey_nothing()),

-- How many risks there are for each landmark, horizon and model.
lm_survey as materialized (select * from query_table('lm_' || risks || '_survey') limit 500001),

lm_target_survey as not materialized (select * from lm_for_target('lm_survey', if(history = 'followup', null, from_name), to_names)),

-- The landmarks, horizons and models for the target, with times that differ only by rounding made one.
lm_snapped as materialized (select * from lm_snap('lm_target_survey', landmarks, horizons) limit 500001),

-- The pairs of landmark and horizon to validate.
lm_common_cells as materialized (select * from lm_cells('lm_snapped', landmarks, horizons) limit 5001),

-- The horizons, each of which pools all its landmarks.
lm_own_pools as materialized (select * from lm_pools('lm_common_cells') limit 5001),

lm_own_cells as not materialized (select * from query_table(if(is_pooled, 'lm_own_pools', 'lm_common_cells'))),

-- The span of the landmarks.
lm_scale as materialized (select * from lm_bin_scale('lm_own_cells') limit 1),

-- An index from a time to the first landmark at or after it.
lm_index as materialized (select * from lm_position_index('lm_own_cells', 'lm_scale') limit 10000),

lm_grid_findings as (select * from lm_check_grid('lm_stops', grid_step, grid_from, grid_to)),

lm_cell_findings as (select * from lm_check_cells('lm_survey', 'lm_snapped', 'lm_common_cells', risks, points)),

lm_survey_findings as (
    select * from lm_check_survey('lm_survey', risks)
    union all select * from lm_check_rows_exist('lm_survey', risks)
    union all select * from lm_check_named_models('lm_survey', named_models, risks)
),

-- Each model at each landmark and horizon, numbered.
lm_numbered_series as not materialized (select * from lm_number_series('lm_snapped', 'lm_common_cells')),

-- The models to compare in each cell.
lm_predictions_models as materialized (select * from lm_cell_models('lm_numbered_series') limit 500001),

-- Each landmark, horizon and model in the predictions, with its cell.
lm_series as materialized (select * from lm_series_models('lm_numbered_series', 'lm_predictions_models') limit 500001),

lm_origin_clock_predictions as not materialized (select * from lm_on_origin_clock('lm_given_predictions')),

lm_state_clock_predictions as not materialized (select * from lm_on_state_clock('lm_given_predictions', 'lm_clocks')),

-- The predictions for the target, each with its cell.
lm_labelled_predictions as not materialized (
    select * from lm_label_predictions('lm_' || clock || '_clock_predictions', 'lm_series', varying)
),

-- The predictions, each with its fault if it has one.
lm_marked_predictions as not materialized (select * from lm_mark_predictions('lm_labelled_predictions', points, has_as_of)),

lm_faulty_predictions as not materialized (select * from lm_prediction_faults('lm_marked_predictions')),

lm_prediction_keys as not materialized (select labelled.subject_id, labelled.series from lm_labelled_predictions as labelled),

-- The predicted risks that are in use.
lm_predictions_risks as not materialized (select * from lm_predicted_risks('lm_marked_predictions')),

lm_origin_clock_scores as not materialized (select * from lm_on_origin_clock('lm_given_scores')),

lm_state_clock_scores as not materialized (select * from lm_on_state_clock('lm_given_scores', 'lm_clocks')),

lm_origin_clock_ends as not materialized (select * from lm_on_origin_clock('lm_ends')),

lm_state_clock_ends as not materialized (select * from lm_on_state_clock('lm_ends', 'lm_clocks')),

lm_listed_schedule as not materialized (select * from lm_listed_landmarks_each('lm_stops', 'lm_common_cells')),

lm_guarded_stops as not materialized (select * from lm_unless_refused('lm_stops', 'lm_grid_findings')),

lm_grid_schedule as not materialized (
    select * from lm_grid_landmarks(if(is_one_query, 'lm_guarded_stops', 'lm_stops'), grid_step, grid_from, grid_to)
),

lm_daily_schedule as not materialized (
    select * from lm_daily_landmarks('lm_' || clock || '_clock_ends', 'lm_time_zeros', time_of_day, time_unit, zone_name)
),

lm_horizon_offers as not materialized (select * from lm_offered_by_horizon('lm_snapped', 'lm_own_cells')),

-- The models that have a score for each cell's horizon. In a pool, all of them are compared.
lm_horizon_models as materialized (select * from lm_cell_models('lm_horizon_offers') limit 500001),

lm_own_time_risks as not materialized (select * from lm_scores_as_cells('lm_' || clock || '_clock_scores', 'lm_own_pools')),

lm_numbered_own_time_risks as not materialized (select * from lm_with_model_numbers('lm_own_time_risks', 'lm_horizon_models')),

lm_one_model_instants as not materialized (select * from lm_single_model('lm_own_time_risks', model_columns)),

-- The scores that the models gave at each instant.
lm_several_model_instants as materialized (select * from lm_pair_models('lm_numbered_own_time_risks', 'lm_own_pools', model_columns)),

lm_none_tangled as not materialized (select scores.subject_id from lm_given_labels as scores where false),

lm_disordered as not materialized (select * from lm_disordered_subjects('lm_' || clock || '_clock_scores', 'lm_own_pools', max_age)),

lm_unpaired as not materialized (select * from lm_unpaired_subjects('lm_several_model_instants')),

-- The subjects whose scores are not simply each the latest at its own landmark.
lm_found_tangled as materialized (
    select * from query_table(if(may_be_disordered, 'lm_disordered', 'lm_none_tangled'))
    union select * from query_table(if(pairing = 'several', 'lm_unpaired', 'lm_none_tangled'))
),

lm_tangled as not materialized (select * from query_table(if(has_tangles, 'lm_found_tangled', 'lm_none_tangled'))),

lm_tangled_scores as not materialized (select * from lm_of_subjects('lm_' || clock || '_clock_scores', 'lm_tangled')),

lm_sought_scores as not materialized (select * from query_table(if(has_lone_scores, 'lm_tangled_scores', 'lm_' || clock || '_clock_scores'))),

lm_scores_schedule as not materialized (select * from lm_score_landmarks('lm_sought_scores')),

-- Each subject's own landmarks, with each horizon.
lm_each_cell as materialized (select * from lm_cells_each('lm_' || schedule || '_schedule', 'lm_own_pools', needs_next_landmark)),

lm_cells_of_rows as not materialized (select * from query_table(if(is_pooled, 'lm_each_cell', 'lm_common_cells'))),

-- The score that each model showed for each subject at each landmark.
lm_shared_latest_scores as materialized (
    select * from lm_latest(
        'lm_' || clock || '_clock_scores', 'lm_own_cells', 'lm_scale', 'lm_index',
        'lm_stops', max_age, until_exit, '^of_risk_'
    )
),

-- The score that each model showed at each of a subject's own landmarks.
lm_own_latest_scores as materialized (select * from lm_latest_each('lm_sought_scores', 'lm_each_cell', 'lm_stops', max_age, '^of_risk_')),

lm_latest_scores as not materialized (select * from query_table(if(is_pooled, 'lm_own_latest_scores', 'lm_shared_latest_scores'))),

lm_offered as not materialized (select * from lm_offered_scores('lm_latest_scores')),

-- The models to compare in each cell.
lm_scores_models as materialized (select * from lm_cell_models('lm_offered') limit 500001),

lm_unpooled_models as not materialized (select * from query_table(if(has_one_model, 'lm_horizon_models', 'lm_' || risks || '_models'))),

lm_models as not materialized (select * from query_table(if(is_pooled, 'lm_horizon_models', 'lm_unpooled_models'))),

-- The scores that are in use.
lm_scores_risks as not materialized (select * from lm_logged_risks('lm_latest_scores', 'lm_own_cells', 'lm_models')),

lm_scores_strangers as not materialized (select * from lm_no_strangers()),

lm_scores_findings as (
    select * from lm_survey_findings
    union all select * from lm_check_log('lm_given_scores', 'lm_ends', 'scores', points)
),

lm_score_keys as not materialized (select entries.subject_id, entries.name, entries.horizon, entries.time from lm_given_labels as entries),

lm_tangled_keys as not materialized (select * from lm_of_subjects('lm_score_keys', 'lm_tangled')),

lm_rival_keys as not materialized (select * from query_table(if(has_tangles, 'lm_tangled_keys', 'lm_score_keys'))),

lm_score_conflict_findings as (
    select * from lm_check_conflicts('lm_rival_keys', 'lm_' || clock || '_clock_scores', 'lm_latest_scores', 'lm_cells_of_rows', 'scores.risk', '^of_risk_')
),

lm_origin_clock_measurements as not materialized (select * from lm_on_origin_clock('lm_given_measurements')),

lm_state_clock_measurements as not materialized (select * from lm_on_state_clock('lm_given_measurements', 'lm_clocks')),

-- The last value of each measurement that was available at each landmark.
lm_shared_latest_measurements as materialized (
    select * from lm_latest(
        'lm_' || clock || '_clock_measurements', 'lm_own_cells', 'lm_scale', 'lm_index',
        'lm_stops', measurement_max_age, until_exit, '^of_log_'
    )
),

-- The last value of each measurement that was available at each of a subject's own landmarks.
lm_own_latest_measurements as materialized (
    select * from lm_latest_each('lm_' || clock || '_clock_measurements', 'lm_each_cell', 'lm_stops', measurement_max_age, '^of_log_')
),

lm_latest_measurements as not materialized (
    select * from query_table(if(is_pooled, 'lm_own_latest_measurements', 'lm_shared_latest_measurements'))
),

-- The values at each landmark, with a column for each measurement.
lm_measured_values as materialized (select * from lm_measured('lm_latest_measurements', measurement_columns)),

lm_measurement_findings as (select * from lm_check_log('lm_given_measurements', 'lm_ends', 'measurements', points)),

lm_measurement_keys as not materialized (
    select entries.subject_id, entries.name, entries.horizon, entries.time from lm_given_measured as entries
),

lm_measurement_conflict_findings as (
    select * from lm_check_conflicts('lm_measurement_keys', 'lm_' || clock || '_clock_measurements', 'lm_latest_measurements', 'lm_cells_of_rows', 'measurements.value', '^of_log_')
),

lm_predictions_pooled as not materialized (select * from lm_predicted_each('lm_predictions_risks', 'lm_each_cell', 'lm_models')),

lm_scores_pooled as not materialized (select * from query_table('lm_scores_risks')),

lm_risks as not materialized (select * from query_table(if(is_pooled, 'lm_' || risks || '_pooled', 'lm_' || risks || '_risks'))),

lm_one_model_paired as not materialized (select * from lm_single_model('lm_risks', model_columns)),

lm_several_model_paired as not materialized (select * from lm_pair_models('lm_risks', 'lm_own_cells', model_columns)),

-- One row for each subject and cell, whatever the number of models.
lm_any_model_paired as not materialized (select * from lm_any_models('lm_risks', 'lm_own_cells', model_columns)),

lm_paired as not materialized (select * from query_table('lm_' || pairing || '_model_paired')),

lm_large_paired as not materialized (select * from lm_as_large('lm_paired', lm_many_rows())),

lm_probing_risks as not materialized (select * from query_table(if(is_one_query, 'lm_large_paired', 'lm_paired'))),

lm_counted_stays as not materialized (select * from lm_each_stay('lm_stay_fates')),

-- Each stay, with the range of landmarks that it covers.
lm_placed_stays as not materialized (select * from lm_place_stays('lm_counted_stays', 'lm_scale', 'lm_index')),

lm_met_single as not materialized (select * from lm_meet_single_stays('lm_probing_risks', 'lm_fates_of_one', has_entry)),

lm_met_many as not materialized (select * from lm_meet_stays('lm_probing_risks', 'lm_placed_stays')),

lm_met_shared as not materialized (select * from query_table(if(has_single_stays, 'lm_met_single', 'lm_met_many'))),

-- The spans of time that each subject spends in from_state.
lm_spans as materialized (select * from lm_spans_at_risk('lm_stay_fates')),

-- The length of the blocks in which a landmark looks for its span.
lm_span_width as materialized (select * from lm_block_width('lm_spans', 8) limit 1),

-- Each span in each block that it touches.
lm_span_blocks as materialized (select * from lm_in_blocks('lm_spans', 'lm_span_width')),

lm_bare_cells as not materialized (select * from lm_cells_without_risks('lm_each_cell')),

lm_scored_cells as not materialized (select * from lm_cells_with_risks('lm_each_cell', 'lm_paired')),

lm_lone_cells as not materialized (select * from lm_lone_scores('lm_' || pairing || '_model_instants')),

lm_lone_and_tangled_cells as not materialized (
    select * from lm_of_other_subjects('lm_lone_cells', 'lm_tangled') union all select * from lm_scored_cells
),

lm_shortcut_cells as not materialized (select * from query_table(if(has_tangles, 'lm_lone_and_tangled_cells', 'lm_lone_cells'))),

lm_judged_cells as not materialized (select * from query_table(if(has_lone_scores, 'lm_shortcut_cells', 'lm_scored_cells'))),

lm_pooled_cells as not materialized (select * from query_table(if(risks = 'nothing', 'lm_bare_cells', 'lm_judged_cells'))),

lm_cell_blocks as not materialized (select * from lm_with_blocks('lm_pooled_cells', 'lm_span_width')),

lm_unblocked_cells as not materialized (select * from lm_in_one_block('lm_pooled_cells')),

lm_unblocked_spans as not materialized (select * from lm_in_one_block('lm_spans')),

lm_met_pooled as not materialized (
    select * from lm_meet_spans(
        if(has_few_spans, 'lm_unblocked_cells', 'lm_cell_blocks'), if(has_few_spans, 'lm_unblocked_spans', 'lm_span_blocks'), max_age
    )
),

-- Eligibility and outcome, for each subject and cell with a risk.
lm_coded_risks as not materialized (
    select * from lm_code(
        if(is_pooled, 'lm_met_pooled', 'lm_met_shared'), if(has_measurements, 'lm_measured_values', ''),
        if(kind = 'occupy', 'lm_visits_to_target', ''), described, shortest, longest
    )
),

-- The coded rows, each with its fault if it has one.
lm_rows as not materialized (select * from lm_mark_rows('lm_coded_risks', needed, has_stated_sojourn)),

-- The status, outcome and time of each subject in each cell where they have a risk.
lm_stored_rows as materialized (select * from lm_narrow_rows('lm_rows', estimated)),

-- Whether any prediction is faulty, or did not become a row.
lm_doubts as materialized (select * from lm_doubt('lm_stored_rows', 'lm_survey', is_pooled) limit 1),

lm_doubted_predictions as not materialized (select * from lm_faults_if_in_doubt('lm_faulty_predictions', 'lm_doubts')),

lm_doubted_risks as not materialized (select * from lm_if_in_doubt('lm_predictions_risks', 'lm_doubts')),

lm_doubted_keys as not materialized (select * from lm_keys_to_check('lm_prediction_keys', 'lm_stored_rows', 'lm_doubts')),

lm_keys_in_use as not materialized (select * from query_table(if(is_one_query, 'lm_doubted_keys', 'lm_prediction_keys'))),

-- Whether any row is faulty.
lm_row_doubts as materialized (select 1 as lm_doubted from lm_stored_rows as coded where coded.is_faulty limit 1),

lm_faulty_rows as not materialized (select * from lm_faults_if_in_doubt('lm_rows', 'lm_row_doubts')),

lm_predictions_findings as (
    select * from lm_survey_findings
    union all select * from lm_faults(if(is_one_query, 'lm_doubted_predictions', 'lm_faulty_predictions'))
    union all select * from lm_check_unique_predictions('lm_keys_in_use')
),

-- Predictions for subjects who are not in the history.
lm_predictions_strangers as materialized (
    select * from lm_strangers(if(is_one_query, 'lm_doubted_risks', 'lm_predictions_risks'), 'lm_stay_fates') limit 1
),

-- Faults of the history, the risks and the measurements, each on its own.
lm_data_findings as (
    select * from lm_history_findings
    union all select * from lm_cell_findings
    union all select * from query_table(if(schedule = 'grid', 'lm_grid_findings', 'lm_nothing_found'))
    union all select * from query_table(if(risks = 'nothing', 'lm_nothing_found', 'lm_' || risks || '_findings'))
    union all select * from query_table(if(has_measurements, 'lm_measurement_findings', 'lm_nothing_found'))
),

lm_alike_stays as not materialized (select * from lm_alike_single_stays('lm_fates_of_one', has_entry, flow_columns)),

lm_placed_alike as not materialized (select * from lm_place_stays('lm_alike_stays', 'lm_scale', 'lm_index')),

lm_census_cells as not materialized (
    select * from lm_meet_cells(if(flow_ignores_ids, 'lm_placed_alike', 'lm_placed_stays'), 'lm_own_cells', levels_vary)
),

lm_census_risks as not materialized (select * from lm_with_risks('lm_census_cells', 'lm_paired', false)),

-- The census: every subject's status and outcome, with predictions set aside.
lm_shared_census as not materialized (
    select * from lm_code(
        if(flow_reads_risks, 'lm_census_risks', 'lm_census_cells'), if(has_measurements, 'lm_measured_values', ''),
        if(kind = 'occupy', 'lm_visits_to_target', ''), described, shortest, longest
    )
),

-- A pooled run codes every row in any case.
lm_census as not materialized (select * from query_table(if(is_pooled, 'lm_coded_risks', 'lm_shared_census'))),

lm_all_cells as not materialized (select * from lm_meet_cells('lm_placed_stays', 'lm_own_cells', true)),

lm_all_risks as not materialized (select * from lm_with_risks('lm_all_cells', 'lm_paired', true)),

-- One row for every subject in every cell. No estimate needs it.
lm_shared_everyone as not materialized (
    select * from lm_code(
        if(risks = 'nothing', 'lm_all_cells', 'lm_all_risks'), if(has_measurements, 'lm_measured_values', ''),
        if(kind = 'occupy', 'lm_visits_to_target', ''), described, shortest, longest
    )
),

lm_everyone as not materialized (select * from query_table(if(is_pooled, 'lm_coded_risks', 'lm_shared_everyone'))),

lm_moves as not materialized (select * from lm_open_moves('lm_stay_exits')),

lm_changed_rows as not materialized (select * from lm_new_rows('lm_stay_exits', row_version)),

lm_moves_turns as not materialized (select * from lm_history_turns('lm_moves', 'lm_known_states', from_name)),

-- When the state, or a covariate of the censoring model, changes in each history.
lm_rows_turns as materialized (select * from lm_history_turns('lm_changed_rows', 'lm_known_states', from_name)),

-- The measurements that the censoring model can see.
lm_entries_followed as materialized (
    select * from lm_followed_entries('lm_' || clock || '_clock_measurements', 'lm_stops', 'lm_own_cells')
),

-- The instants at which anything that it sees changes.
lm_instants_followed as materialized (select * from lm_turn_times('lm_rows_turns', 'lm_entries_followed')),

-- The last value of each measurement at each of those instants.
lm_values_followed as materialized (select * from lm_values_at_turns('lm_entries_followed', 'lm_instants_followed')),

lm_measured_followed as not materialized (select * from lm_measured('lm_values_followed', measurement_columns)),

lm_measurements_turns as not materialized (select * from lm_measured_turns('lm_instants_followed', 'lm_rows_turns', 'lm_measured_followed')),

-- Each subject's course, as the censoring model sees it.
lm_turns as materialized (select * from lm_number_turns('lm_' || follows || '_turns')),

lm_cell_turns as not materialized (select * from lm_turns_in_cells('lm_turns', 'lm_own_cells', follows = 'measurements')),

lm_turn_findings as (select * from lm_check_turns('lm_entries_followed', 'lm_values_followed', 'lm_cell_turns')),

-- Each subject's cluster.
lm_members as materialized (select * from lm_unit_members(if(units_vary, 'lm_census', 'lm_stay_fates'), unit_columns)),

-- The units in the order in which they are resampled.
lm_units as materialized (select * from lm_number_units('lm_members')),

lm_unit_findings as (select * from lm_check_units('lm_members', is_clustered)),

lm_risk_covariate_findings as (select * from lm_check_risk_covariates('lm_risks', risks)),

lm_coded_row_findings as (select * from lm_faults(if(is_one_query, 'lm_faulty_rows', 'lm_rows'))),

-- Faults that show only where risks, measurements and histories meet.
lm_row_findings as (
    select * from query_table(if(risks = 'scores', 'lm_score_conflict_findings', 'lm_nothing_found'))
    union all select * from query_table(if(has_measurements, 'lm_measurement_conflict_findings', 'lm_nothing_found'))
    union all select * from query_table(if(follows = 'measurements', 'lm_turn_findings', 'lm_nothing_found'))
    union all select * from query_table(if(has_risk_covariates, 'lm_risk_covariate_findings', 'lm_nothing_found'))
    union all select * from query_table(if(checks_units, 'lm_unit_findings', 'lm_nothing_found'))
    union all select * from query_table(if(risks = 'nothing', 'lm_nothing_found', 'lm_coded_row_findings'))
),

lm_counted_rows as not materialized (select * from lm_one_by_one('lm_stored_rows')),

-- The census, counted.
lm_census_tally as materialized (select * from lm_tally('lm_census', n_subgroups)),

lm_predicted_tally as not materialized (select * from lm_tally('lm_counted_rows', n_subgroups)),

lm_no_tally as not materialized (select * from lm_predicted_tally as tally where false),

-- How many subjects have each status, in each cell and subgroup.
lm_own_flow as materialized (
    select * from lm_flow(if(is_pooled, 'lm_predicted_tally', 'lm_census_tally'), if(is_pooled, 'lm_no_tally', 'lm_predicted_tally'), 'lm_own_cells')
),

-- How many subjects and events there are in all.
lm_whole_totals as materialized (select * from lm_pooled_totals('lm_ends', 'lm_spans') limit 1),

-- The subjects and events that a pooled run does not speak for.
lm_own_left_out as materialized (select * from lm_left_out('lm_counted_rows', 'lm_own_cells', 'lm_whole_totals', kind)),

-- The numbers eligible, evaluable and with each outcome.
lm_own_counts as not materialized (select * from lm_counts('lm_own_flow')),

lm_own_strangers as not materialized (select * from query_table('lm_' || risks || '_strangers')),

-- Faults that the counts show.
lm_flow_findings as (
    select * from lm_check_unused('lm_own_strangers', 'lm_models', 'lm_own_counts', risks)
    union all select * from lm_check_levels('lm_own_flow', subgroups)
),

-- Warnings about single cells.
lm_cell_warnings as not materialized (select * from lm_check_selective_loss('lm_own_flow', risks)),

lm_state_notes as (select * from lm_note_absorbing('lm_known_states')),

lm_last_findings as (
    select * from query_table(if(risks = 'nothing', 'lm_nothing_found', 'lm_flow_findings'))
    union all select * from query_table(if(history = 'followup', 'lm_nothing_found', 'lm_state_notes'))
),

-- Every finding. A fault makes the later checks meaningless, so errors count only from the first round that has any.
lm_findings as materialized (
    select * from lm_first_errors('lm_input_findings', 'lm_data_findings', 'lm_row_findings', 'lm_last_findings')
),

-- Each model's risk, where there are several.
lm_rows_of_several as materialized (select * from lm_paired_rows('lm_counted_rows', 'lm_risks', is_pooled)),

-- One row for each evaluable subject, cell and model.
lm_evaluable_rows as not materialized (select * from lm_rows_by_model('lm_counted_rows', 'lm_rows_of_several', is_pooled)),

lm_landmark_rows as not materialized (select * from lm_long_landmark_table('lm_census', 'lm_latest_measurements')),

lm_shown_rows as not materialized (select * from lm_rows_table('lm_everyone', 'lm_risks', 'lm_own_cells', 'lm_models', points)),

lm_shown as not materialized (
    select * from lm_estimation(
        shown, subgroups := subgroups, n_subgroups := n_subgroups, points := points, metrics := metrics, reference := reference,
        confidence := confidence, is_clustered := is_clustered, has_units := has_units, n_groups := n_groups, cuts := cuts, has_cuts := has_cuts,
        weighing := weighing, has_turns := has_turns, turn_version := turn_version, n_followed := n_followed, balance := balance, is_pooled := is_pooled
    )
),

-- A stage of this chain or of 71_estimation.sql or, for bad input, an error. The subquery is one that a caller's
-- filters cannot prune away.
lm_checked as not materialized (
    select * from lm_shown where (select lm_refuse(problems.problem) from lm_problems('lm_findings') as problems)
)

select * from query_table(stage);
