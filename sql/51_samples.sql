-- A sample is one model in one cell. These macros number the samples that predictions hold.
-- A survey has one row per (landmark, horizon, model) in the predictions, with `has_risks`.

create or replace temp macro lm_check_size(survey_table) as table
with lm_surveyed_pairs as (
    select survey.landmark, count(*) as n_models from query_table(survey_table) as survey group by survey.landmark, survey.horizon
)

select
    'predictions' as input, 'landmark' as column_name, 'too_many' as rule,
    count(*) as n, lm_show(min(pairs.landmark)) as example
from lm_surveyed_pairs as pairs
having count(*) > 5000 or max(pairs.n_models) > 100;

-- The cell of each (landmark, horizon) in the predictions. Pairs within the tolerance share one.
create or replace temp macro lm_cells(predictions_table) as table
with lm_given_pairs as (
    select given.landmark, given.horizon, lm_tolerance(given.landmark, given.horizon) as tolerance
    from query_table(predictions_table) as given
    group by given.landmark, given.horizon
),

lm_merged_pairs as (
    select
        given.landmark as given_landmark, given.horizon as given_horizon,
        min(near.landmark) as landmark, min(near.horizon) as horizon
    from lm_given_pairs as given
    inner join lm_given_pairs as near
        on near.landmark between given.landmark - given.tolerance and given.landmark + given.tolerance
        and abs(near.horizon - given.horizon) <= given.tolerance
    group by given.landmark, given.horizon
)

select pairs.*, cast(dense_rank() over (order by pairs.landmark, pairs.horizon) as integer) as cell
from lm_merged_pairs as pairs;

-- A survey's rows with their cell and sample. is_first and n_models count the cell's models that have risks.
create or replace temp macro lm_places(survey_table) as table
with lm_surveyed as (
    select cells.*, survey.model, bool_or(survey.has_risks) over (partition by cells.cell, survey.model) as has_risks
    from query_table(survey_table) as survey
    inner join lm_cells(survey_table) as cells
        on cells.given_landmark = survey.landmark and cells.given_horizon = survey.horizon
),

lm_ranked_models as (
    select
        surveyed.*,
        cast(dense_rank() over (order by surveyed.cell, surveyed.model) as integer) as sample,
        dense_rank() over (partition by surveyed.cell, surveyed.has_risks order by surveyed.model) as place
    from lm_surveyed as surveyed
)

select ranked.*, ranked.place = 1 as is_first, max(ranked.place) over (partition by ranked.cell, ranked.has_risks) as n_models
from lm_ranked_models as ranked;

-- One row if some subject is in a sample twice, and else none. Reads: (subject_id, sample).
-- Each sample is a bit of a subject's mask, so a repeat makes the sum differ from the union.
create or replace temp macro lm_any_repeat(numbered_table) as table
select 1 as found
from query_table(numbered_table) as numbered
group by numbered.subject_id, numbered.sample >> 5
having sum(cast(1 as bigint) << (numbered.sample & 31)) <> bit_or(cast(1 as bigint) << (numbered.sample & 31))
limit 1;
