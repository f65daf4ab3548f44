-- Brings each subject's own cells (25_landmarks.sql) together with their risks and their stays, for the same coding of
-- eligibility and outcomes as at a single landmark.

-- To find the span of time that holds a landmark, time is cut into blocks a few spans long, and a landmark is compared
-- only with the spans in its block. Cost then follows the rows, however many a subject has.
-- Reads: spans (opens, closes).
create or replace temp macro lm_block_width(spans_table, n_spans) as table
select coalesce(n_spans * avg(spans.closes - spans.opens), 1) as width from query_table(spans_table) as spans;

create or replace temp macro lm_block(t, width) as cast(floor(t / width) as bigint);

create or replace temp macro lm_in_blocks(spans_table, width_table) as table
select spans.*, lm_each(lm_block(spans.opens, blocks.width), lm_block(spans.closes, blocks.width)) as block
from query_table(spans_table) as spans
cross join query_table(width_table) as blocks;

create or replace temp macro lm_with_blocks(cells_table, width_table) as table
select cells.*, lm_block(lm_cutoff(cells.landmark, cells.horizon), blocks.width) as block
from query_table(cells_table) as cells
cross join query_table(width_table) as blocks;

-- Where no subject has more than a few spans, a single block costs nothing.
create or replace temp macro lm_in_one_block(timed_table) as table select timed.*, 0 as block from query_table(timed_table) as timed;

create or replace temp macro lm_spans_landmark(opens, closes, s, h) as opens <= lm_cutoff(s, h) and closes > lm_cutoff(s, h);

-- lm_latest, for each subject's own cells. Reads: a log, lm_cells_each, lm_last_stops.
create or replace temp macro lm_latest_each(log_table, cells_table, last_stops_table, max_age, carried) as table
with lm_usable_entries as not materialized (select issued.*, issued.usable as position from lm_issued_entries(log_table, carried) as issued),

lm_entry_spans as materialized (
    select
        terms.subject_id, terms.name, terms.horizon, terms.time, terms.value, columns(carried),
        terms.position as opens, least(terms.superseded, stops.last_stop) as closes
    from lm_terms_of_service('lm_usable_entries') as terms
    inner join query_table(last_stops_table) as stops on stops.subject_id = terms.subject_id
    where terms.position < least(terms.superseded, stops.last_stop)
),

lm_entry_width as materialized (select * from lm_block_width('lm_entry_spans', 2) limit 1),

lm_entries_in_cells as not materialized (
    select
        cells.subject_id, cells.cell, cells.position, cells.landmark, cells.horizon, true as is_followed,
        spans.name, spans.time, spans.value, columns(carried)
    from lm_with_blocks(cells_table, 'lm_entry_width') as cells
    inner join lm_in_blocks('lm_entry_spans', 'lm_entry_width') as spans
        on spans.subject_id = cells.subject_id and spans.block = cells.block
        and lm_spans_landmark(spans.opens, spans.closes, cells.landmark, cells.horizon)
    where coalesce(lm_same_time(spans.horizon, cells.horizon), true)
)

select * from lm_unless_stale('lm_entries_in_cells', max_age, carried);

-- `predictions` in each subject's own cells. Reads: lm_predicted_risks, lm_cells_each, and lm_cell_models of the pools.
create or replace temp macro lm_predicted_each(risks_table, cells_table, models_table) as table
select
    risks.subject_id, cells.cell, cells.position, cells.landmark, cells.horizon, models.model_number, models.n_models,
    risks.risk, risks.age, risks.can_be_stale, risks.stated_sojourn, risks.is_faulty, columns('^of_risk_')
from query_table(risks_table) as risks
inner join query_table(cells_table) as cells
    on cells.subject_id = risks.subject_id and cells.landmark = risks.landmark and cells.horizon = risks.horizon
inner join query_table(models_table) as models on models.cell = cells.position and models.model_number = risks.model_number;

-- Every cell, with whatever risks it has. Reads: lm_cells_each, and paired risks (24_pairing.sql).
create or replace temp macro lm_cells_with_risks(cells_table, paired_table) as table
select
    cells.*,
    coalesce(paired.has_risks, false) as has_risks,
    coalesce(paired.has_stale_risks, false) as has_stale_risks,
    paired.shortest_stated, paired.longest_stated,
    coalesce(paired.is_faulty, false) as is_faulty,
    columns('^of_risk_'), columns('^of_model_')
from query_table(cells_table) as cells
left join query_table(paired_table) as paired on paired.cell = cells.cell;

create or replace temp macro lm_cells_without_risks(cells_table) as table
select cells.*, false as has_risks, false as has_stale_risks from query_table(cells_table) as cells;

-- The spans in from_state. `member` numbers the subjects, and `episode` the stretches that lead to one outcome: under
-- kind 'direct' each is a whole stay in from_state. `leaves` is when that stay ends. Reads: lm_fates.
create or replace temp macro lm_spans_at_risk(fates_table) as table
select
    stays.subject_id, stays.start, stays.stop, stays.since, stays.status_after, stays.fate, stays.fate_time, columns('^of_history_'),
    stays.start as opens,
    least(stays.stop, stays.next_start) as closes,
    cast(dense_rank() over (order by stays.subject_id asc) - 1 as integer) as member,
    cast(dense_rank() over (order by stays.subject_id asc, stays.fate_time asc) - 1 as integer) as episode,
    min(case when stays.status_after <> lm_censored_before() or not lm_same_time(stays.stop, stays.next_start) then stays.stop end)
        over (partition by stays.subject_id order by stays.stop desc) as leaves
from query_table(fates_table) as stays
where stays.status_during = lm_at_risk() and stays.start < least(stays.stop, stays.next_start);

-- A row is a cell whose subject is in from_state at its landmark. It `covers` the time until the subject's next landmark,
-- the end of their stay, or the age at which a score goes stale. Reads: cells with risks and lm_spans_at_risk, both in blocks.
create or replace temp macro lm_meet_spans(cells_table, spans_table, max_age) as table
select
    cells.*, stays.start, stays.stop, stays.since, lm_not_yet_entered() as status_before, lm_at_risk() as status_during,
    stays.status_after, stays.fate, stays.fate_time, stays.member, stays.episode, columns('^of_history_'),
    cells.position as through, 1 as n_alike,
    least(cells.next_landmark - cells.landmark, stays.leaves - cells.landmark, max_age) as covers
from query_table(cells_table) as cells
inner join query_table(spans_table) as stays
    on stays.subject_id = cells.subject_id and stays.block = cells.block
    and lm_spans_landmark(stays.opens, stays.closes, cells.landmark, cells.horizon);

-- One row: how many subjects have spans, and the most that any has.
create or replace temp macro lm_count_spans(spans_table) as table
select count(*) as n_members, coalesce(max(members.n), 0) as most
from (select count(*) as n from query_table(spans_table) as spans group by spans.member) as members;

-- One row: how many subjects there are, and how many target transitions from from_state after time zero.
create or replace temp macro lm_pooled_totals(last_stops_table, spans_table) as table
select
    (select count(*) from query_table(last_stops_table) as stops) as n_subjects,
    count(distinct spans.episode) as n_events
from query_table(spans_table) as spans
where spans.fate = lm_target() and spans.fate_time > 0;

-- In the shape of lm_flow: the subjects and the events that no evaluable row speaks for.
-- Reads: coded rows (position, status, outcome, member, episode), lm_pools, lm_pooled_totals.
create or replace temp macro lm_left_out(coded_table, pools_table, totals_table, kind) as table
with lm_reached as (
    select
        coded.position,
        count(distinct coded.member) as n_subjects,
        count(distinct case when coded.outcome = lm_target() then coded.episode end) as n_events
    from query_table(coded_table) as coded
    where coded.status = lm_evaluable()
    group by coded.position
)

select
    pools.cell, 0 as variable, 'all' as level, lines.status,
    cast(greatest(case lines.status
        when lm_never_evaluable() then totals.n_subjects - coalesce(reached.n_subjects, 0)
        else totals.n_events - coalesce(reached.n_events, 0)
    end, 0) as bigint) as n,
    cast(null as bigint) as n_target, cast(null as bigint) as n_competing, cast(null as bigint) as n_event_free, cast(null as bigint) as n_censored
from query_table(pools_table) as pools
cross join query_table(totals_table) as totals
cross join (select lm_never_evaluable() as status union all select lm_never_preceded() where kind <> 'occupy') as lines
left join lm_reached as reached on reached.position = pools.position;
