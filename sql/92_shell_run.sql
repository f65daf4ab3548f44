-- The shell's binding of the chain (70_chain.sql): it reads the inputs, and asks for one stage.

-- What the censoring model follows after the landmark.
create or replace temp macro lm_follows(shape, kind, strata, updated) as case
    when updated and shape = 'stays' and len(strata) > 0 then 'rows' when updated and kind <> 'direct' then 'moves' else 'nothing'
end;

create or replace temp macro lm_is_by_spell(shape, kind, strata, updated, sampling_weight, pooled) as
    pooled or sampling_weight is not null or lm_follows(shape, kind, strata, updated) <> 'nothing';

-- shape: 'followup', 'stays' or 'subjects'. log_name: 'predictions', 'scores' or 'measurements'.
create or replace temp macro lm_run(
    wanted, shape, history_source, log_name, log_source, events_source, exits,
    from_state, to_state, to_is_stated, target_kind, target_clock, absorbing_states, censored_codes, competing_codes, tie_order,
    eligible, sojourn, landmark_list, horizon_list, oldest, point_models, time_unit, date_rule,
    subgroup_names, strata_names, cluster_name, threshold_list, metric_names, reference_model, confidence_level, group_count, cut_list,
    sampling_name := null::varchar, is_updated := true, balance_limit := 0.1e0, thresholds_by_model := null::map(varchar, double[]),
    is_pooled_run := false, schedule_name := 'listed', step := null::double, first_step := null::double, last_step := null::double,
    round_time := null::varchar, round_zone := null::varchar, pooling_problem := null::varchar
) as table
with lm_raw_history as not materialized (
    from lm_read(
        history_source, shape, lm_own_columns(shape, map_values(exits), from_state, time_unit),
        lm_history_columns(if(shape = 'subjects', 'of_history_subject_', 'of_history_row_'), eligible, subgroup_names, strata_names, cluster_name, sampling_name)
            || if(wanted = 'rows', ', columns(''^[^#].*'') as "of_history_' || if(shape = 'subjects', 'subject', 'row') || '_kept_\0"', ''),
        time_unit, named := if(wanted = 'rows', [], list_concat(subgroup_names, strata_names, [cluster_name, sampling_name]))
    )
),

lm_raw_log as not materialized (
    from lm_read(log_source, log_name, lm_own_columns(log_name, [''], '', time_unit), 'null::smallint as of_risk_none', time_unit)
),

lm_raw_events as not materialized (
    from lm_read(events_source, 'events', lm_own_columns('events', [''], '', time_unit), 'null::smallint as of_history_row_none', time_unit)
),

lm_id_type as materialized (
    select first(ids.subject_id) as id
    from (
        select subject_id from lm_raw_history
        union all select subject_id from lm_raw_log
        union all select subject_id from query_table(if(events_source is null, 'lm_raw_history', 'lm_raw_events'))
        limit 0
    ) as ids
),

lm_read_history as not materialized (from lm_with_common_ids('lm_raw_history', 'lm_id_type')),

lm_read_log as not materialized (from lm_with_common_ids('lm_raw_log', 'lm_id_type')),

lm_read_events as materialized (from lm_with_common_ids('lm_raw_events', 'lm_id_type')),

-- Parsing text is slow, so it is done once.
lm_stored_history as materialized (from lm_read_history),

lm_stored_log as materialized (from lm_read_log),

lm_typed_history as not materialized (from query_table(if(lm_is_csv(history_source) or time_unit is not null, 'lm_stored_history', 'lm_read_history'))),

lm_typed_log as not materialized (from query_table(if(lm_is_csv(log_source), 'lm_stored_log', 'lm_read_log'))),

lm_history_and_log_times as not materialized (from lm_times_of('lm_typed_history') union all from lm_times_of('lm_typed_log')),

lm_history_log_and_event_times as not materialized (from lm_history_and_log_times union all from lm_times_of('lm_read_events')),

lm_all_times as not materialized (
    from query_table(if(events_source is null, 'lm_history_and_log_times', 'lm_history_log_and_event_times'))
),

lm_stated_origins as not materialized (select typed.subject_id, typed.at_origin.moment as origin from lm_typed_history as typed),

lm_subject_origins as materialized (from lm_origins('lm_stated_origins')),

lm_given_time_kinds as materialized (from lm_time_kinds('lm_all_times')),

-- An origin is needed only for a time of day, or if some other time is a moment.
lm_given_origins as (
    from lm_subject_origins where round_time is not null or exists (select 1 from lm_given_time_kinds as kinds where kinds.column_name <> 'origin')
),

lm_zone_problem as (
    select case
        when bool_or(typed.at_origin.is_zoned) and round_zone is null then 'The origins have a UTC offset, so `at` needs the ward''s `timezone`.'
        when not bool_or(typed.at_origin.is_zoned) and round_zone is not null
            then '`timezone` needs times with a zone. Give them one in a view, with timezone(' || lm_literal(round_zone) || ', origin) and so on.'
        when bool_and(typed.at_origin.is_date) and date_rule = 'end_of_day' then '`at` cannot count from the end of a date. Make `origin` a timestamp in a view.'
    end as problem
    from lm_typed_history as typed
),

lm_no_problem as (select null::varchar as problem),

lm_given_numbers as not materialized (from lm_all_times as times where times.value is not null and times.value <> 0),

lm_elapsed_history as not materialized (from lm_in_time_units('lm_typed_history', 'lm_subject_origins', 'lm_given_time_kinds', time_unit, date_rule)),

lm_elapsed_log as not materialized (from lm_in_time_units('lm_typed_log', 'lm_subject_origins', 'lm_given_time_kinds', time_unit, date_rule)),

lm_elapsed_events as not materialized (from lm_in_time_units('lm_read_events', 'lm_subject_origins', 'lm_given_time_kinds', time_unit, date_rule)),

lm_timed_history as not materialized (from query_table(if(time_unit is null, 'lm_typed_history', 'lm_elapsed_history'))),

lm_timed_log as not materialized (from query_table(if(time_unit is null, 'lm_typed_log', 'lm_elapsed_log'))),

-- What stored rows cannot follow after the landmark: the columns that change within a history, and '*' for the state.
lm_changing as (
    select if(is_updated, list_sort(list_distinct(list_value(if(target_kind <> 'direct', '*', null), *columns(*)))), [])
    from (
        select max(if(columns(*), lower(alias(columns(*))), null))
        from (
            select min(hash(columns('^of_history_(?:row|subject)_kept_(.*)'))) <> max(hash(columns('^of_history_(?:row|subject)_kept_(.*)'))) as '\1'
            from lm_timed_history as timed
            where shape = 'stays'
            group by timed.subject_id
        )
    )
),

lm_given_followup as not materialized (from lm_timed_history),

lm_given_stays as not materialized (from lm_timed_history),

lm_given_subjects as not materialized (from lm_timed_history),

lm_given_exits as not materialized (
    from (
        -- `end` is listed too, since there may be no exits.
        select subjects.subject_id, unnest(subjects.times[2:]) as time, unnest(map_keys(exits)) as state
        from (select timed.subject_id, list_value(*columns('^(end$|exit_)')) as times from lm_timed_history as timed) as subjects
    ) as listed
    where lm_nan_as_null(listed.time) is not null
),

lm_no_events as (select subjects.subject_id, 0e0 as time, '' as state, 0 as of_history_row_none from lm_timed_history as subjects where false),

lm_given_events as not materialized (
    from query_table(case when events_source is null then 'lm_no_events' when time_unit is null then 'lm_read_events' else 'lm_elapsed_events' end)
),

lm_numeric_as_of as not materialized (select logged.*, false as as_of_is_moment from lm_timed_log as logged),

lm_any_as_of as not materialized (
    select logged.*, exists (select 1 from lm_given_time_kinds as kinds where kinds.column_name = 'as_of') as as_of_is_moment
    from lm_timed_log as logged
),

lm_given_predictions as not materialized (
    select logged.* replace (lm_nan_as_null(logged.as_of) as as_of), logged.sojourn as stated_sojourn
    from query_table(if(target_clock = 'state' and time_unit is not null, 'lm_any_as_of', 'lm_numeric_as_of')) as logged
),

lm_given_scores as not materialized (select logged.*, logged.model as name, logged.risk as value from lm_timed_log as logged),

lm_given_measurements as not materialized (
    select logged.*, cast(null as double) as horizon, cast(null as double) as risk, 0 as of_log_none from lm_timed_log as logged
),

lm_given_labels as not materialized (from query_table('lm_given_' || log_name)),

lm_given_measured as not materialized (from lm_given_measurements),

lm_given_risk_type as (select logged.is_float32 from lm_typed_log as logged limit 1),

lm_given_thresholds as (from lm_list_thresholds(threshold_list, 'lm_given_risk_type', by_model := thresholds_by_model)),

lm_result as (from lm_chain(
    if(wanted = 'checks', 'lm_shown', 'lm_checked'),
    shown := lm_stage_of(wanted),
    metrics := metric_names,
    reference := reference_model,
    confidence := confidence_level::double,
    is_clustered := cluster_name is not null,
    has_units := cluster_name is not null or wanted = 'contrasts' or lm_is_by_spell(shape, target_kind, strata_names, is_updated, sampling_name, is_pooled_run),
    weighing := if(lm_is_by_spell(shape, target_kind, strata_names, is_updated, sampling_name, is_pooled_run), 'spell', 'alike'),
    follows := lm_follows(shape, target_kind, strata_names, is_updated),
    has_turns := lm_follows(shape, target_kind, strata_names, is_updated) <> 'nothing',
    row_version := 'of_history_row_stratum as version',
    turn_version := if(lm_follows(shape, target_kind, strata_names, is_updated) = 'rows', 'of_history_row_stratum', '''''') || ' as version',
    n_followed := if(lm_follows(shape, target_kind, strata_names, is_updated) = 'rows', len(strata_names), 0),
    balance := balance_limit,
    is_pooled := is_pooled_run,
    schedule := schedule_name,
    grid_step := step,
    grid_from := coalesce(first_step, 0e0),
    grid_to := coalesce(last_step, 1e300),
    time_of_day := cast(epoch_us(try_cast(round_time as time)) as double),
    time_unit := time_unit,
    zone_name := coalesce(round_zone, 'UTC'),
    n_groups := group_count,
    cuts := lm_rounded_cuts(cut_list, 'lm_given_risk_type'),
    has_cuts := cut_list is not null,
    history := if(shape = 'subjects', 'events', shape),
    risks := if(log_name = 'measurements', 'nothing', log_name),
    origin_input := if(lm_time_unit(time_unit) is null, '', shape),
    has_moments := true,
    has_subjects := shape = 'subjects',
    has_subject_covariates := shape = 'subjects',
    has_measurements := log_name = 'measurements',
    from_name := from_state,
    to_names := coalesce(to_state, error('The target needs a `to_state`: a state, or a list of states.')),
    target_is_stated := to_is_stated,
    kind := lm_option(target_kind, 'kind', ['direct', 'reach', 'occupy']),
    clock := lm_option(target_clock, 'clock', ['origin', 'state']),
    absorbing := absorbing_states,
    censored := censored_codes,
    competing := competing_codes,
    ties := tie_order,
    points := point_models,
    named_models := list_filter(coalesce(point_models, []) || [reference_model] || coalesce(map_keys(thresholds_by_model), []), lambda name: name <> '*'),
    subgroups := subgroup_names,
    n_subgroups := coalesce(len(subgroup_names), 0),
    -- Any one landmark serves to list the horizons.
    landmarks := if(schedule_name = 'listed', landmark_list, [0e0]),
    horizons := horizon_list,
    shortest := sojourn[1],
    longest := sojourn[2],
    max_age := oldest,
    measurement_max_age := oldest,
    dates := date_rule,
    described := 'columns(''^of_history_(?:row|subject)_(meets_rule)$'') as ''\1'', true as has_history, ''all'' as level_0'
        || if(len(subgroup_names) > 0, ', columns(''^of_history_(?:row|subject)_(level_\d+)$'') as ''\1''', ''),
    estimated := if(len(strata_names) > 0 and lm_follows(shape, target_kind, strata_names, is_updated) <> 'rows', 'columns(''^of_history_(?:row|subject)_stratum$'')', '0') || ' as stratum, '
        || case
            when cluster_name is not null then 'columns(''^of_history_(?:row|subject)_cluster$'')'
            when wanted = 'contrasts' or lm_is_by_spell(shape, target_kind, strata_names, is_updated, sampling_name, is_pooled_run) then 'subject_id'
            else '0'
        end || ' as unit'
        || if(
            lm_is_by_spell(shape, target_kind, strata_names, is_updated, sampling_name, is_pooled_run),
            ', subject_id as own_subject, landmark as own_landmark, ' || if(sampling_name is null, '1e0', 'sampling') || ' as own_sampling', ''
        ),
    needed := if(
        cluster_name is null, 'null::varchar',
        'case when columns(''^of_history_(?:row|subject)_cluster$'') is null then ' || lm_literal(shape || '.' || cluster_name) || ' end'
    ) || ' as lacking, null::double as supplied, null::varchar as supplied_as, '
        || if(sampling_name is null, 'null::double', 'columns(''^of_history_(?:row|subject)_sampling$'')') || ' as sampling, '
        || coalesce(lm_literal(shape || '.' || sampling_name), 'null::varchar') || ' as sampling_as',
    unit_columns := 'columns(''^of_history_(?:row|subject)_cluster$'') as unit_key, columns(''^of_history_(?:row|subject)_cluster$'') as unit_text, 0 as unit_stratum',
    checks_units := cluster_name is not null,
    measurement_columns := 'value as of_measurement_0',
    has_single_stays := (shape = 'followup' or (shape = 'subjects' and events_source is null and target_kind = 'direct')) and target_clock = 'origin',
    flow_ignores_ids := shape = 'followup' and target_clock = 'origin',
    flow_columns := '^of_history_row_(meets_rule|level_\d+)$',
    is_one_query := true
) where (select lm_refuse(problem) from query_table(if(round_time is null, 'lm_no_problem', 'lm_zone_problem'))))

from lm_in_order('lm_result', wanted, coalesce(
    pooling_problem,
    lm_weighing_problem(is_updated, balance_limit),
    lm_question_problem(wanted, subgroup_names, threshold_list, metric_names, reference_model, confidence_level, group_count, cut_list),
    lm_threshold_problem(threshold_list, point_models is not null),
    lm_timing_problem(landmark_list, horizon_list, oldest, sojourn, date_rule)
));
