-- Reading and refusing in the DuckDB shell. Files from 90 up are particular to DuckDB.

-- An id or a code of any type as text: see lm_text.
create or replace temp macro lm_key(x) as case
    when typeof(x) in ('TINYINT', 'SMALLINT', 'INTEGER', 'BIGINT') then cast(x as varchar)
    when typeof(x) = 'BOOLEAN' then cast(try_cast(x as integer) as varchar)
    when typeof(x) in ('DOUBLE', 'FLOAT') then lm_number_text(try_cast(x as double))
    else lm_text(cast(x as varchar))
end;

-- One code or a list of codes, as a list of text.
create or replace temp macro lm_keys(x) as case
    when x is null then cast([] as varchar[])
    when typeof(x) like '%]' then list_transform(try_cast(x as varchar[]), lambda code: lm_key(code))
    else [lm_key(x)]
end;

create or replace temp macro lm_events(x) as case when x is null then ['1'] else lm_keys(x) end;

-- A time as a double. A float32 goes through text, or its 0.1 would lie after the landmark 0.1.
create or replace temp macro lm_time(x) as
    case when typeof(x) = 'FLOAT' then cast(cast(x as varchar) as double) else cast(x as double) end;

-- SQL for a table, a view or a path. A CSV file is read as plain comma-separated text, never sniffed.
create or replace temp macro lm_source(source) as case
    when regexp_matches(lower(source), '\.(csv|tsv|txt)(\.gz|\.zst)?$')
        then 'read_csv(''' || replace(source, '''', '''''') || ''', all_varchar = true, header = true, delim = '','', '
            || 'quote = ''"'', escape = ''"'', comment = '''', skip = 0, nullstr = ['''', ''NA'', ''NULL'', ''.''])'
    when ends_with(lower(source), '.parquet')
        then 'read_parquet(''' || replace(source, '''', '''''') || ''', union_by_name = true)'
    else 'query_table(''' || replace(source, '''', '''''') || ''')'
end;

-- The rows of a source, with an SQL predicate on its columns as `meets_rule`.
create or replace temp macro lm_read(source, predicate) as table
select * from query('select *, cast((' || predicate || ') as boolean) as meets_rule from ' || lm_source(source));

create or replace temp macro lm_read_followup(source, predicate := 'true') as table
with lm_given_followup as (
    from lm_read(source, predicate)
    union all by name select null as entry where false
)

select
    lm_key(given.subject_id) as subject_id,
    case when (select count(other.entry) from lm_given_followup as other) = 0 then 0 else lm_time(given.entry) end as entry,
    lm_time(given.time) as time,
    lm_key(given.event) as event,
    given.meets_rule
from lm_given_followup as given;

create or replace temp macro lm_read_stays(source, predicate := 'true') as table
select
    lm_key(given.subject_id) as subject_id,
    lm_key(given.state) as state,
    lm_time(given.start) as start,
    lm_time(given.stop) as stop,
    lm_key(given.to_state) as to_state,
    lm_time(given.entered) as entered,
    given.meets_rule
from (
    from lm_read(source, predicate)
    union all by name select null as to_state, null as entered where false
) as given;

create or replace temp macro lm_read_predictions(source) as table
with lm_given_predictions as not materialized (
    from lm_read(source, 'true')
    union all by name
    select null as model, null as as_of, null as sojourn, null as from_state, null as to_state where false
)

select
    lm_key(given.subject_id) as subject_id,
    case when (select count(other.model) from lm_given_predictions as other) = 0 then 'model' else lm_key(given.model) end as model,
    lm_time(given.landmark) as landmark,
    lm_time(given.horizon) as horizon,
    cast(given.risk as double) as risk,
    lm_time(given.as_of) as as_of,
    lm_time(given.sojourn) as stated_sojourn,
    lm_key(given.from_state) as from_state,
    lm_key(given.to_state) as to_state
from lm_given_predictions as given;

-- True, or an error with the message of lm_problems.
create or replace temp macro lm_refuse(problem) as case when problem is null then true else error(problem) end;
