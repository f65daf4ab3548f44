-- Tables, views and files as the chain's inputs, in the DuckDB shell. A macro cannot see which columns a table
-- has, so these write their select lists as text.

create or replace temp macro lm_quoted(name) as '"' || replace(name, '"', '""') || '"';

create or replace temp macro lm_literal(words) as '''' || replace(words, '''', '''''') || '''';

-- A CSV file's text without its padding, or null if it is missing. The name of a measurement may be NA, for sodium.
create or replace temp macro lm_unpadded(x) as nullif(case when x like ' %' or x like '% ' then trim(x) else x end, '');

create or replace temp macro lm_unless_missing(x) as
    case when length(x) > 4 or x[1] between '0' and '9' or not list_contains(lm_missing_markers(), x) then x end;

create or replace temp macro lm_is_csv(source) as regexp_matches(lower(source), '\.(csv|tsv|txt)(\.gz|\.zst)?$');

-- SQL for a table, a view or a path. A CSV file is read as plain comma-separated text, never sniffed.
create or replace temp macro lm_source(source, verbatim) as case
    when lm_is_csv(source) then
        '(select ' || if(verbatim, 'name, ', '') || 'lm_unless_missing(columns(' || if(verbatim, '* exclude (name)', '*') || ')) '
        || 'from (select lm_unpadded(columns(*)) from read_csv(' || lm_literal(source) || ', all_varchar = true, header = true, '
        || 'delim = '','', quote = ''"'', escape = ''"'', comment = '''', skip = 0, hive_partitioning = false)))'
    when ends_with(lower(source), '.parquet') then 'read_parquet(' || lm_literal(source) || ', hive_partitioning = ' || contains(source, '*') || ')'
    else 'query_table(' || lm_literal(source) || ')'
end;

-- SQL for the user's rule. A column that it compares with a number, or casts to one, is read as one, whether it is
-- text or a float32. Text between quotes is left alone.
create or replace temp macro lm_rule(eligible) as array_to_string(
    list_transform(string_split(eligible, ''''), lambda piece, place: case when place % 2 = 0 then piece else regexp_replace(
        regexp_replace(piece, '(?i)\b([a-z_]\w*)::double\b', 'lm_number(\1, ''\1'')', 'g'),
        '(?i)((?:^|\band|\bor|\bnot|\()\s*)\b([a-z_]\w*)(\s*(?:[<>]=?|between)\s*-?[0-9])', '\1lm_number(\2, ''\2'')\3', 'g'
    ) end),
    ''''
);

create or replace temp macro lm_level_of(x) as lm_level(case when typeof(x) = 'BOOLEAN' then cast(x as varchar) else lm_key(x) end);

-- A select list with what the options need of the history's covariates.
create or replace temp macro lm_history_columns(prefix, eligible, subgroups, strata, cluster, sampling_weight) as
    'cast((' || lm_rule(eligible) || e'\n) as boolean) as ' || prefix || 'meets_rule'
    || coalesce(array_to_string(list_transform(
        subgroups, lambda name, place: ', lm_level_of(' || lm_quoted(name) || ') as ' || prefix || 'level_' || place
    ), ''), '')
    || coalesce(', ' || nullif(array_to_string(list_transform(strata, lambda name: 'lm_level_of(' || lm_quoted(name) || ')'), ' || chr(31) || '), '')
        || ' as ' || prefix || 'stratum', '')
    || coalesce(', lm_subject(' || lm_quoted(cluster) || ') as ' || prefix || 'cluster', '')
    || coalesce(', lm_number(' || lm_quoted(sampling_weight) || ', ' || lm_literal(sampling_weight) || ') as ' || prefix || 'sampling', '');

-- One input. `own` lists its columns as [name, role, default], where a null default makes the column required.
-- A default is added after the table's columns, so it gets the name only if the table lacks it.
-- covariate_columns: a select list over the other columns. The input's times and outcomes are hidden from it.
-- named: the covariates that options name. Each gets an error as its default, which covariate_columns must not select with a *.
create or replace temp macro lm_read(source, input_name, own, covariate_columns, time_unit, named := []::varchar[]) as table
from query(
    'select unnest("#own"), ' || covariate_columns || ' from (select {'
    || array_to_string(list_transform(own, lambda c: case c[2]
        when 'id' then 'subject_id: subject_id'
        when 'code' then lm_quoted(c[1]) || ': lm_key(' || lm_quoted(c[1]) || ')'
        when 'number' then lm_quoted(c[1]) || ': lm_number(' || lm_quoted(c[1]) || ', ' || lm_literal(input_name || '.' || c[1]) || ')'
        when 'risk' then 'is_float32: typeof(risk) = ''FLOAT'', risk: case when typeof(risk) = ''FLOAT'' then try_cast(risk as double) else lm_number(risk, ''' || input_name || '.risk'') end'
        when 'any' then 'is_float32: false, value: value'
        else lm_quoted(if(time_unit is null, '', 'at_') || c[2]) || ': ' || if(time_unit is null, 'lm_undated(', 'lm_dated(')
            || lm_quoted(c[1]) || ', ' || lm_literal(input_name || '.' || c[1]) || ', ' || coalesce(lm_literal(time_unit), 'null') || ')'
    end), ', ')
    || '} as "#own", lm_cleaned(columns(lambda name: not list_contains(['
    || array_to_string(list_transform(own, lambda c: lm_literal(lower(c[1]) || '_1') || if(
        c[1] in ('subject_id', 'origin', 'status'), '', ', ' || lm_literal(lower(c[1]))
    )), ', ')
    || '], lower(name)))) from (select *'
    || coalesce(array_to_string(list_transform(list_filter(own, lambda c: c[3] is not null), lambda c: ', ' || c[3] || ' as ' || lm_quoted(c[1])), ''), '')
    || coalesce(array_to_string(list_transform(list_distinct(named), lambda name: ', error(' || lm_literal(
        input_name || '.' || name || ' is a missing column, which an option names. Check its spelling.'
    ) || ')::varchar as ' || lm_quoted(name)), ''), '')
    || ' from (select *, '
    || array_to_string(list_transform(list_filter(own, lambda c: c[3] is null), lambda c: 'error(' || lm_literal(
        input_name || '.' || c[1] || ' is a missing column. Give it that name in a view.'
        || if(c[1] in ('landmark', 'horizon'), ' For a log of scores, give `max_age`, `landmarks` and `horizons`.', '')
    ) || ')' || if(c[2] = 'id', '::varchar', '') || ' as ' || lm_quoted(c[1])), ', ')
    || ' from ' || lm_source(source, input_name = 'measurements') || ')))'
);

create or replace temp macro lm_cleaned(x) as case when typeof(x) in ('VARCHAR', 'DOUBLE', 'FLOAT') then lm_covariate(x) else x end;

-- The columns of each input. The role of a time is its name in the chain.
create or replace temp macro lm_own_columns(input_name, exit_columns, from_name, time_unit) as
    [['subject_id', 'id', null]] || case input_name
        when 'followup' then [['time', 'time', null], ['event', 'code', null], ['entry', 'entry', '0']]
        when 'stays' then [
            ['start', 'start', null], ['stop', 'stop', null], ['entered', 'entered', 'null'],
            ['state', 'code', lm_literal(from_name)], ['to_state', 'code', 'null'], ['status', 'code', 'null']
        ]
        when 'subjects' then [['end', 'end', 'null']]
            || list_transform(exit_columns, lambda name, place: [name, 'exit_' || place, null])
        when 'events' then [['time', 'time', null], ['state', 'code', null]]
        when 'predictions' then [
            ['landmark', 'number', null], ['horizon', 'number', null], ['risk', 'risk', null], ['model', 'code', '''model'''],
            ['as_of', 'as_of', 'null'], ['sojourn', 'number', 'null'], ['from_state', 'code', '''*'''], ['to_state', 'code', '''*''']
        ]
        when 'scores' then [
            ['time', 'time', null], ['risk', 'risk', null], ['available', 'available', 'time'],
            ['model', 'code', '''model'''], ['horizon', 'number', 'null']
        ]
        when 'measurements' then [['time', 'time', null], ['name', 'code', null], ['value', 'any', null], ['available', 'available', 'time']]
    end || if(time_unit is not null and input_name in ('followup', 'stays', 'subjects'), [['origin', 'origin', 'null']], []);

-- With a time_unit, each time of an input is an lm_dated value in a column at_*. This lists them all.
create or replace temp macro lm_times_of(typed_table) as table
select
    split_part(listed.dated.place, '.', 1) as input,
    lm_fault_column(listed.dated.place) as column_name,
    listed.subject_id,
    listed.dated.number as value,
    listed.dated.moment as wall_clock,
    listed.dated.is_date,
    listed.dated.is_zoned,
    false as zone_is_known
from (select typed.subject_id, unnest(list_value(*columns('^at_'))) as dated from query_table(typed_table) as typed) as listed;

create or replace temp macro lm_dated_moment(dated, dates, all_dates) as case
    when dates = 'end_of_day' and (dated.is_date or list_contains(all_dates, dated.place)) then lm_end_of_plain_day(dated.moment)
    else dated.moment
end;

-- And this turns them into elapsed time. Rows of an unknown subject are reported as such, and not as lacking a time.
create or replace temp macro lm_in_time_units(typed_table, origins_table, kinds_table, time_unit, dates) as table
select
    columns(lambda name: not starts_with(name, 'at_') and name not in ('lm_origin', 'lm_all_dates')),
    coalesce(struct_extract(columns('^at_(.*)'), 'number'), lm_elapsed(
        lm_dated_moment(columns('^at_(.*)'), dates, lm_all_dates),
        coalesce(lm_origin, struct_extract(columns('^at_(.*)'), 'moment')),
        time_unit
    )) as '\1'
from (
    select
        typed.*,
        if(dates = 'end_of_day' and kinds.origin_is_date, lm_end_of_plain_day(origins.origin), origins.origin) as lm_origin,
        kinds.all_dates as lm_all_dates
    from query_table(typed_table) as typed
    left join query_table(origins_table) as origins on origins.subject_id = typed.subject_id
    left join (
        select list(own.input || '.' || own.column_name) as all_dates, bool_or(own.column_name = 'origin') as origin_is_date
        from query_table(kinds_table) as own
        where own.kind = 'date'
    ) as kinds on dates is not distinct from 'end_of_day'
);

-- Ids are compared as text only if some input has them as text, since whole numbers join faster.
-- ids: its `id` has the type that all the inputs' ids share. Only that type is read, so it needs no row and no join.
create or replace temp macro lm_with_common_ids(typed_table, ids_table) as table
select typed.* replace (if(
    typeof((select ids.id from query_table(ids_table) as ids)) = 'VARCHAR',
    cast_to_type(lm_subject(typed.subject_id), (select ids.id from query_table(ids_table) as ids)),
    cast_to_type(typed.subject_id, (select ids.id from query_table(ids_table) as ids))
) as subject_id)
from query_table(typed_table) as typed;
