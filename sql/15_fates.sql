-- What lies ahead of each stay for one target, whatever the landmark.

-- Does the end of this stay settle the question? Reads: linked stays, lm_states.
-- Adds: settles (an outcome code, null if the question stays open), and the subject's status
-- during and after the stay. Codes are named in 00_terms.sql.
create or replace temp macro lm_exits(stays_table, states_table, from_name, to_names, kind) as table
with lm_labelled as (
    select
        stays.*,
        list_contains(to_names, stays.state) as in_target,
        coalesce(list_contains(to_names, coalesce(stays.next_state, stays.state)), false) as ends_in_target,
        kind = 'direct' or states.name is not null as is_final
    from query_table(stays_table) as stays
    left join query_table(states_table) as states
        on kind <> 'direct' and states.is_absorbing and states.name = stays.next_state
)

select
    stays.*,
    cast(case
        when stays.moves and stays.ends_in_target and (stays.is_final or kind = 'reach') then 1
        when stays.moves and stays.is_final then 2
        when not stays.goes_on then 0
    end as smallint) as settles,
    cast(case when stays.state = from_name then 11 when stays.in_target then 2 else 3 end as smallint) as status_during,
    cast(case when not stays.moves then 4 when stays.ends_in_target then 2 else 3 end as smallint) as status_after
from lm_labelled as stays;

-- Adds `fate` and `fate_time`: the first settling exit at or after each stay. Reads: lm_exits.
-- one_stay: true if every subject has a single stay, which spares the sort.
create or replace temp macro lm_fates(exits_table, one_stay) as table
select stays.*, stays.settles as fate, stays.stop as fate_time
from query_table(exits_table) as stays
where one_stay
union all
select
    stays.*,
    -- The code rides on the stay's number, so the earliest stay wins at a shared instant.
    cast(min(stays.stay_number * 4 + stays.settles) over ahead % 4 as smallint),
    min(case when stays.settles is not null then stays.stop end) over ahead
from query_table(exits_table) as stays
where not one_stay
window ahead as (partition by stays.subject_id order by stays.stay_number desc);
