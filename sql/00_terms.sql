-- Small definitions that every later step shares. docs/code.md gives a reading order and a glossary.

-- Two times in a cell (landmark s, horizon h) are equal within this distance, so days and years give one answer.
create or replace temp macro lm_tolerance(s, h) as 1e-9 * (abs(s) + h);

-- Whatever happens up to this time has happened by the landmark.
create or replace temp macro lm_cutoff(s, h) as s + lm_tolerance(s, h);

-- The same idea for two times of one history, where there is no cell yet.
create or replace temp macro lm_same_time(a, b) as abs(a - b) <= 1e-9 * least(abs(a), abs(b));

-- Later than any time.
create or replace temp macro lm_never() as 1e308;

-- False for null, NaN and infinity. Not a comparison of x itself: DuckDB would settle that from
-- Parquet's minimum and maximum, which leave NaN out.
create or replace temp macro lm_is_finite(x) as coalesce(x - x = 0, false);

-- A list that the protocol leaves out is null, and holds nothing.
create or replace temp macro lm_is_in(x, items) as coalesce(list_contains(items, x), false);

-- Any value as text for a message.
create or replace temp macro lm_show(x) as coalesce(cast(x as varchar), 'empty');

-- Other engines spell the next few in their own way: see lmduck/engines/dialect.py.

-- In a select list: one row for each whole number from low to high.
create or replace temp macro lm_each(low, high) as unnest(generate_series(low, high));

-- In a select list: a different number for each row. Only an engine that needs an order uses the three keys.
create or replace temp macro lm_any_number(a, b, c) as row_number() over ();

-- Counting from 1.
create or replace temp macro lm_item(items, place) as items[place];

-- x in the row with the greatest t, even if it is null there.
create or replace temp macro lm_newest(x, t) as arg_max_null(x, t);

-- Whether two lists hold the same items, in any order.
create or replace temp macro lm_same_items(a, b) as list_has_all(a, b) and list_has_all(b, a);

-- More than any input has.
create or replace temp macro lm_many_rows() as 10000000000;

-- The same table, which DuckDB's planner now takes to have n_rows more. Inside one long query it has only guesses, and
-- would otherwise build a hash table of millions of rows to look up a few thousand.
create or replace temp macro lm_as_large(large_table, n_rows) as table
(select 1 as lm_never_there from range(n_rows) limit (select 0))
union all by name
select large.* from query_table(large_table) as large;
