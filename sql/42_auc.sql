-- The AUC rank step, for use without Python. Twin of lmduck/numeric/ranks.py.
-- Reads: weighted rows (sample, outcome, risk, weight). One row per sample.
create or replace temp macro lm_auc(weighted_table) as table
with lm_risks as (
    select
        subjects.sample,
        subjects.risk,
        sum(subjects.weight * cast(subjects.outcome = 1 as integer)) as w_target,
        sum(subjects.weight * cast(subjects.outcome <> 1 as integer)) as w_other,
        sum(subjects.weight * cast(subjects.outcome = 3 as integer)) as w_event_free
    from query_table(weighted_table) as subjects
    where subjects.weight > 0
    group by subjects.sample, subjects.risk
),

lm_ranked as (
    select
        risks.*,
        -- Targets at a higher risk, and half of those tied.
        sum(risks.w_target) over (partition by risks.sample order by risks.risk desc) - risks.w_target / 2 as w_above
    from lm_risks as risks
)

select
    ranked.sample,
    sum(ranked.w_other * ranked.w_above) / nullif(sum(ranked.w_target) * sum(ranked.w_other), 0) as auc,
    sum(ranked.w_event_free * ranked.w_above) / nullif(sum(ranked.w_target) * sum(ranked.w_event_free), 0) as auc_event_free
from lm_ranked as ranked
group by ranked.sample;
