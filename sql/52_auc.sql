-- The AUC's rank step, for the routes without Python. Twin of lmduck/numeric/ranks.py.
-- Adds `below`: for a target, the weight of the non-targets at a lower risk, and for a non-target, that of the
-- targets; ties count half. `below_event_free` leaves out competing outcomes, and is worked out only if wanted.
-- Reads: weighted rows (series, stratum, plateau, unit, outcome, risk, weight).
create or replace temp macro lm_placements(weighted_table, wants_event_free) as table
with lm_known_outcomes as (
    select
        subjects.*,
        case when subjects.outcome = lm_target() then subjects.weight else 0 end as if_target,
        case when subjects.outcome <> lm_target() then subjects.weight else 0 end as if_other,
        case when subjects.outcome = lm_event_free() then subjects.weight else 0 end as if_event_free
    from query_table(weighted_table) as subjects
    where subjects.outcome <> lm_censored()
),

lm_ranked as (
    select
        known.series, known.stratum, known.plateau, known.unit, known.outcome, known.risk, known.weight,
        sum(known.if_target) over up_to - sum(known.if_target) over tied / 2 as targets,
        sum(known.if_other) over up_to - sum(known.if_other) over tied / 2 as others,
        sum(known.if_event_free) over up_to - sum(known.if_event_free) over tied / 2 as event_free
    from lm_known_outcomes as known
    window
        up_to as (partition by known.series order by known.risk asc),
        tied as (partition by known.series order by known.risk asc range between current row and current row)
)

select
    ranked.series, ranked.stratum, ranked.plateau, ranked.unit, ranked.outcome, ranked.risk, ranked.weight,
    case when ranked.outcome = lm_target() then ranked.others else ranked.targets end as below,
    case when not wants_event_free then 0 when ranked.outcome = lm_target() then ranked.event_free else ranked.targets end as below_event_free
from lm_ranked as ranked
union all
select subjects.series, subjects.stratum, subjects.plateau, subjects.unit, subjects.outcome, subjects.risk, subjects.weight, 0, 0
from query_table(weighted_table) as subjects
where subjects.outcome = lm_censored();
