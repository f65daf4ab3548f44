-- Kaplan-Meier weights where rows with the same outcome and time need not share one: the censoring model follows the
-- subject, there are sampling weights, or landmarks are pooled. Twin of lmduck/numeric/spells.py and bands.py.
-- A *spell* is a part of one row's window in which the state and strata stay the same.

-- Adds `row_id`, and `tenth`: the row's place in its series by landmark, from 0 to 9.
-- Reads: lm_risk_sets with own_subject, own_landmark and own_sampling; lm_list_series.
create or replace temp macro lm_number_rows(risk_sets_table, series_table) as table
select
    subjects.*, labels.horizon, labels.tolerance,
    lm_any_number(subjects.series, subjects.own_landmark, subjects.own_subject) as row_id,
    cast(floor(10 * (
        (
            sum(subjects.own_sampling) over (partition by subjects.series order by subjects.own_landmark asc)
            - sum(subjects.own_sampling) over (partition by subjects.series order by subjects.own_landmark asc range between current row and current row)
        ) / sum(subjects.own_sampling) over (partition by subjects.series) + 1e-12
    )) as integer) as tenth
from query_table(risk_sets_table) as subjects
inner join query_table(series_table) as labels on labels.series = subjects.series;

-- One row per spell, which `begins` that long after the landmark, or null for the first.
create or replace temp macro lm_single_spells(rows_table) as table
select subjects.series, subjects.row_id, cast(null as double) as begins, 0 as state, '' as version from query_table(rows_table) as subjects;

-- turn_version: a select list that gives `version`, the strata that are followed, with chr(31) between them.
-- Reads: lm_number_rows, lm_number_turns.
create or replace temp macro lm_followed_spells(rows_table, turns_table, turn_version) as table
with lm_seen_turns as (select * from query('select subject_id, time, until, state, ' || turn_version || ' from ' || turns_table) as turns)

select subjects.series, subjects.row_id, cast(null as double) as begins, 0 as state, coalesce(turns.version, '') as version
from query_table(rows_table) as subjects
left join lm_seen_turns as turns
    on turns.subject_id = subjects.own_subject and lm_spans_landmark(turns.time, turns.until, subjects.own_landmark, subjects.horizon)
union all
select subjects.series, subjects.row_id, turns.time - subjects.own_landmark, turns.state, turns.version
from query_table(rows_table) as subjects
inner join lm_seen_turns as turns
    on turns.subject_id = subjects.own_subject and turns.time > lm_cutoff(subjects.own_landmark, subjects.horizon)
    and turns.time <= lm_cutoff(subjects.own_landmark, subjects.horizon) + subjects.elapsed;

-- The last exit of each kind, for each tenth and each stratum of the variables that change for nobody in the series.
create or replace temp macro lm_last_exits(rows_table, spells_table, n_followed) as table
with lm_followed_values as (
    select
        spells.series, spells.row_id, variables.variable,
        min(split_part(spells.version, chr(31), greatest(variables.variable, 1))) as lowest,
        max(split_part(spells.version, chr(31), greatest(variables.variable, 1))) as highest
    from query_table(spells_table) as spells
    cross join lm_variables(n_followed) as variables
    where n_followed > 0 and variables.variable > 0
    group by spells.series, spells.row_id, variables.variable
),

lm_lasting_values as (
    select own.row_id, own.variable, own.lowest
    from lm_followed_values as own
    qualify not bool_or(own.lowest <> own.highest) over (partition by own.series, own.variable)
),

lm_lasting_strata as (
    select own.row_id, string_agg(own.lowest, '|' order by own.variable asc) as version from lm_lasting_values as own group by own.row_id
)

select
    subjects.series, subjects.tolerance, subjects.stratum, lasting.version,
    cast(dense_rank() over (partition by subjects.series order by subjects.tenth asc) - 1 as integer) as place,
    subjects.tenth,
    max(case when subjects.outcome = lm_censored() then subjects.elapsed end) as last_censored,
    max(case when subjects.outcome <> lm_censored() then subjects.elapsed else -lm_never() end) as last_known
from query_table(rows_table) as subjects
left join lm_lasting_strata as lasting on lasting.row_id = subjects.row_id
group by subjects.series, subjects.tolerance, subjects.stratum, lasting.version, subjects.tenth;

create or replace temp macro lm_bit(place) as cast(power(2, place) as integer);

-- The band of each tenth, and whether follow-up runs out in its series. Going from the last tenth to the first, one in
-- which follow-up runs out joins the one before, and the first joins the next. Reads: lm_last_exits.
create or replace temp macro lm_landmark_bands(last_exits_table) as table
with lm_tenths as (select distinct exits.series, exits.place, exits.tenth from query_table(last_exits_table) as exits),

lm_stratum_stretches as (
    select
        high.series, low.place as low, high.place as high, high.tenth,
        coalesce(max(exits.last_censored) >= max(exits.last_known) - exits.tolerance, false) as runs_out
    from lm_tenths as high
    inner join lm_tenths as low on low.series = high.series and low.place <= high.place
    inner join query_table(last_exits_table) as exits on exits.series = high.series and exits.place between low.place and high.place
    group by high.series, low.place, high.place, high.tenth, exits.stratum, exits.version, exits.tolerance
),

lm_joined_tenths as (
    select stretches.series, stretches.low, stretches.high, stretches.tenth, bool_or(stretches.runs_out) as runs_out
    from lm_stratum_stretches as stretches
    group by stretches.series, stretches.low, stretches.high, stretches.tenth
),

-- Where a band that ended at each place would begin.
lm_band_ends as (
    select
        stretches.series, stretches.high, stretches.tenth,
        max(case when stretches.runs_out then 0 else stretches.low end) as low,
        bool_or(stretches.low = 0 and stretches.runs_out) as runs_out_so_far,
        max(stretches.high) over (partition by stretches.series) as last_place
    from lm_joined_tenths as stretches
    group by stretches.series, stretches.high, stretches.tenth
),

-- In place of a loop, every way to cut ten places is tried, with a bit for each place at which a band begins.
lm_ways_to_cut as (
    select
        ends.*, ways.bits,
        ends.high = ends.last_place or ways.bits % lm_bit(ends.high + 2) >= lm_bit(ends.high + 1) as is_end,
        ways.bits % lm_bit(ends.high + 1) between lm_bit(ends.low) and lm_bit(ends.low + 1) - 1 as begins_right
    from lm_band_ends as ends
    inner join (select lm_each(1, 1023) as bits) as ways on ways.bits < lm_bit(ends.last_place + 1)
),

lm_right_cuts as (
    select ways.series, ways.high, ways.tenth, ways.last_place, ways.is_end, ways.runs_out_so_far
    from lm_ways_to_cut as ways
    qualify not bool_or(ways.is_end and not ways.begins_right) over (partition by ways.series, ways.bits)
)

select
    own.series, own.tenth,
    count(case when own.is_end and not own.runs_out_so_far then 1 end)
        over (partition by own.series order by own.high asc rows between unbounded preceding and 1 preceding) as band,
    bool_or(own.high = own.last_place and own.runs_out_so_far) over (partition by own.series) as runs_out
from lm_right_cuts as own;

-- To be at risk from a change on is to be at risk from the start, less being at risk until the change. So each spell is
-- an exit from its stratum when it ends and, unless it is the first, an exit with the sign -1 when it begins.
create or replace temp macro lm_signed_exits(rows_table, spells_table, bands_table) as table
with lm_ended_spells as (
    select spells.*, lead(spells.begins) over (partition by spells.row_id order by spells.begins asc nulls first) as ends
    from query_table(spells_table) as spells
)

select
    subjects.series, subjects.row_id, sides.sign, subjects.own_sampling * sides.sign as n, bands.runs_out,
    cast(subjects.stratum as varchar) || '|' || spells.version || '|' || cast(spells.state as varchar) || '|' || cast(bands.band as varchar) as stratum,
    least(case when sides.sign > 0 then coalesce(spells.ends, subjects.elapsed) else spells.begins end, subjects.elapsed) as elapsed,
    sides.sign > 0 and spells.ends is null and subjects.outcome = lm_censored() as is_censored
from lm_ended_spells as spells
inner join query_table(rows_table) as subjects on subjects.row_id = spells.row_id
inner join query_table(bands_table) as bands on bands.series = subjects.series and bands.tenth = subjects.tenth
cross join (values (1), (-1)) as sides (sign)
where sides.sign > 0 or spells.begins is not null;

-- In the shape of lm_exit_times.
create or replace temp macro lm_signed_exit_times(exits_table) as table
select exits.series, exits.stratum, exits.elapsed, sum(exits.n) as n_leaving, sum(case when exits.is_censored then exits.n else 0 end) as n_censored
from query_table(exits_table) as exits
group by exits.series, exits.stratum, exits.elapsed;

create or replace temp macro lm_exits_on_steps(exits_table, steps_table) as table
select exits.*, steps.plateau, steps.log_weight
from query_table(exits_table) as exits
inner join query_table(steps_table) as steps on steps.series = exits.series and steps.stratum = exits.stratum and steps.elapsed = exits.elapsed;

-- In the shape of lm_km_weights, with the sampling weight in `weight`. Each row is given a `plateau` of its own, its
-- row_id, so that no later step takes two rows as alike. balance: how far the mean weight may lie from 1.
create or replace temp macro lm_spell_weights(rows_table, exits_table, balance) as table
with lm_compounded as (
    select
        exits.row_id,
        case when bool_or(exits.runs_out) then null when bool_or(exits.is_censored) then 0 else exp(sum(exits.sign * exits.log_weight)) end as ipcw
    from query_table(exits_table) as exits
    group by exits.row_id
),

lm_averaged as (
    select
        subjects.*, found.ipcw,
        sum(found.ipcw * subjects.own_sampling) over (partition by subjects.series)
            / sum(subjects.own_sampling) over (partition by subjects.series) as mean_weight
    from query_table(rows_table) as subjects
    inner join lm_compounded as found on found.row_id = subjects.row_id
)

select
    subjects.series, 0 as stratum, subjects.row_id as plateau, subjects.unit, subjects.outcome, subjects.risk, subjects.own_sampling, subjects.ipcw,
    case when abs(subjects.mean_weight - 1) > balance then subjects.mean_weight end as unbalanced_mean,
    case when abs(subjects.mean_weight - 1) <= balance then subjects.ipcw * subjects.own_sampling end as weight
from lm_averaged as subjects;

-- For lm_class_totals, one row per series. Reads: lm_spell_weights.
create or replace temp macro lm_weight_summaries(weighted_table) as table
select subjects.series, max(subjects.ipcw) as largest_ipcw, max(subjects.unbalanced_mean) as unbalanced_mean
from query_table(weighted_table) as subjects
group by subjects.series;

-- The sums that take no censoring weights still take sampling weights. Reads: lm_influence_terms, lm_number_rows.
create or replace temp macro lm_sampled_terms(terms_table, rows_table) as table
select
    terms.series, terms.threshold_number, terms.stratum, terms.plateau, terms.unit, terms.is_censored, terms.n,
    columns('^(influence|within)_'), columns('^plain_') * subjects.own_sampling
from query_table(terms_table) as terms
inner join query_table(rows_table) as subjects on subjects.row_id = terms.plateau;

-- For lm_km_influence: a signed copy of a row's terms for each of its exits. They add up to the row's own.
create or replace temp macro lm_terms_at_exits(terms_table, exits_table) as table
select
    terms.series, terms.threshold_number, exits.stratum, exits.plateau, terms.unit, exits.is_censored, exits.n,
    columns('^(influence|plain|within)_') * exits.sign
from query_table(terms_table) as terms
inner join query_table(exits_table) as exits on exits.row_id = terms.plateau;

-- In the shape of lm_metrics_table: how many subjects have a row in each pooled series.
create or replace temp macro lm_subject_counts(rows_table, series_table) as table
select
    labels.landmark, labels.horizon, labels.model, 'n_subjects' as metric, cast(coalesce(counts.n, 0) as double) as estimate,
    labels."group", labels.level, cast(null as double) as threshold, cast(null as double) as se, cast(null as double) as lower,
    cast(null as double) as upper, cast(null as varchar) as note
from query_table(series_table) as labels
left join (
    select subjects.series, count(distinct subjects.own_subject) as n from query_table(rows_table) as subjects group by subjects.series
) as counts on counts.series = labels.series;
