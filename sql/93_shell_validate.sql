-- The whole job in the DuckDB shell. docs/sql.md describes the arguments.

-- Gives the options that the next three share the types that lm_run takes. A macro cannot pass on named arguments as a
-- whole, so each of them lists those options.
create or replace temp macro lm_whole_job(
    shape, history, predictions, events, exits, from_name, to_names, to_is_stated, kind, absorbing, ties, sojourn,
    eligible, clock, landmarks, horizons, censored, competing, max_age, points, time_unit, dates, subgroups, strata, thresholds,
    cluster, metrics, reference, confidence, groups, cuts, report, sampling_weight, updated, balance,
    pooled, every, earliest, latest, "at", timezone, alerts, snooze
) as table
from lm_run(
    report, shape, history, if(max_age is null, 'predictions', 'scores'), predictions, events, exits,
    from_name, to_names, to_is_stated, kind, clock, lm_keys(absorbing), lm_keys(censored), lm_keys(competing), lm_keys(ties),
    eligible, lm_numbers(sojourn), lm_listed_times(landmarks), lm_numbers(horizons), max_age::double, lm_keys(points), time_unit::varchar, dates::varchar,
    lm_keys(subgroups), lm_keys(strata), cluster::varchar, lm_all_thresholds(thresholds), lm_keys(metrics), lm_key(reference), confidence,
    groups, lm_numbers(cuts), sampling_name := sampling_weight::varchar, is_updated := updated::boolean, balance_limit := balance::double,
    thresholds_by_model := lm_own_thresholds(thresholds), is_pooled_run := coalesce(pooled::boolean, lm_schedule_of(landmarks, every, "at") <> 'listed'),
    schedule_name := lm_schedule_of(landmarks, every, "at"), step := every::double, first_step := earliest::double, last_step := latest::double,
    round_time := "at"::varchar, round_zone := timezone::varchar,
    pooling_problem := lm_pooling_problem(
        report, if(max_age is null, 'predictions', 'scores'), landmarks, pooled::boolean, every::double, earliest::double, latest::double,
        "at"::varchar, timezone::varchar, time_unit, alerts is not null or snooze is not null
    )
);

create or replace temp macro lm_validate(
    stays, predictions, from_state := null, to_state := null, kind := 'direct', absorbing := null,
    eligible := 'true', clock := 'origin', sojourn := null, landmarks := null, horizons := null,
    censored := null, competing := null, max_age := null, points := null, time_unit := null, dates := null,
    subgroups := null, strata := null, thresholds := null, cluster := null, metrics := null, reference := null,
    confidence := 0.95, groups := 10, cuts := null, report := 'metrics', sampling_weight := null, updated := true, balance := 0.1,
    pooled := null, every := null, earliest := null, latest := null, "at" := null, timezone := null, alerts := null, snooze := null
) as table
from lm_whole_job(
    'stays', stays, predictions, null, map {'': ''}, coalesce(lm_key(from_state), 'start'), lm_keys(to_state), true, kind, absorbing, null, sojourn,
    eligible, clock, landmarks, horizons, censored, competing, max_age, points, time_unit, dates, subgroups, strata, thresholds,
    cluster, metrics, reference, confidence, groups, cuts, report, sampling_weight, updated, balance,
    pooled, every, earliest, latest, "at", timezone, alerts, snooze
);

create or replace temp macro lm_validate_followup(
    followup, predictions, event := null, censored := null, eligible := 'true', landmarks := null, horizons := null,
    competing := null, clock := 'origin', max_age := null, points := null, time_unit := null, dates := null,
    subgroups := null, strata := null, thresholds := null, cluster := null, metrics := null, reference := null,
    confidence := 0.95, groups := 10, cuts := null, report := 'metrics', sampling_weight := null, updated := true, balance := 0.1,
    pooled := null, every := null, earliest := null, latest := null, "at" := null, timezone := null, alerts := null, snooze := null
) as table
from lm_whole_job(
    'followup', followup, predictions, null, map {'': ''}, 'start', coalesce(lm_keys(event), ['1']), event is not null, 'direct', null, null, null,
    eligible, clock, landmarks, horizons, censored, competing, max_age, points, time_unit, dates, subgroups, strata, thresholds,
    cluster, metrics, reference, confidence, groups, cuts, report, sampling_weight, updated, balance,
    pooled, every, earliest, latest, "at", timezone, alerts, snooze
);

-- exits: each final state with the column of `subjects` that holds its time, such as {'death': 'died'}.
create or replace temp macro lm_validate_subjects(
    subjects, predictions, exits := map {}, events := null, ties := null, from_state := null, to_state := null, kind := 'direct',
    absorbing := null, eligible := 'true', clock := 'origin', sojourn := null, landmarks := null, horizons := null,
    censored := null, competing := null, max_age := null, points := null, time_unit := null, dates := null,
    subgroups := null, strata := null, thresholds := null, cluster := null, metrics := null, reference := null,
    confidence := 0.95, groups := 10, cuts := null, report := 'metrics', sampling_weight := null, updated := true, balance := 0.1,
    pooled := null, every := null, earliest := null, latest := null, "at" := null, timezone := null, alerts := null, snooze := null
) as table
from lm_whole_job(
    'subjects', subjects, predictions, events::varchar, cast(exits as map(varchar, varchar)),
    coalesce(lm_key(from_state), if(events is null, 'start', error('With `events`, the target needs a `from_state`.'))),
    lm_keys(to_state), true, kind, absorbing, ties, sojourn,
    eligible, clock, landmarks, horizons, censored, competing, max_age, points, time_unit, dates, subgroups, strata, thresholds,
    cluster, metrics, reference, confidence, groups, cuts, report, sampling_weight, updated, balance,
    pooled, every, earliest, latest, "at", timezone, alerts, snooze
);

-- Who was eligible, what was known of them, and what happened. One row per (landmark, subject_id, name), ready for
-- `pivot ... on name using any_value(value)`. A subject with nothing measured yet has one row, with a null name.
create or replace temp macro lm_landmark_table(
    stays, measurements, landmarks, horizon, from_state := null, to_state := null, kind := 'direct',
    absorbing := null, max_age := 1e308, time_unit := null, dates := null
) as table
from lm_run(
    'landmarks', 'stays', stays, 'measurements', measurements, null, map {'': ''},
    coalesce(lm_key(from_state), 'start'), lm_keys(to_state), true, kind, 'origin', lm_keys(absorbing), null::varchar[], null::varchar[], null::varchar[],
    'true', null::double[], lm_numbers(landmarks), lm_numbers(horizon), max_age::double, null::varchar[], time_unit::varchar, dates::varchar,
    null::varchar[], null::varchar[], null::varchar, null::double[], null::varchar[], null::varchar, 0.95, 10, null::double[]
);
