"""Rewrites a query for another engine, with the macros of sql/ written out in place."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial

import sqlglot
from sqlglot import exp

from lmduck.engines import macros
from lmduck.findings import InputError

# PostgreSQL cannot estimate derived tables, and would pick quadratic joins and needless compilation.
# With its default of 4 MB, every large join and sort would go to disk. It overrates the cost of passing a row between
# workers. A shared hash table would outgrow the 64 MB of shared memory that a container has by default.
POSTGRES_SETTINGS = (
    "enable_nestloop = off",
    "enable_mergejoin = off",
    "jit = off",
    "parallel_tuple_cost = 0.001",
    "enable_parallel_hash = off",
    "work_mem = '64MB'",
    "timezone = 'UTC'",
)
# Spark resolves about one level of subqueries in each pass, and by default gives up after 100.
SETTINGS = {"duckdb": (), "postgres": POSTGRES_SETTINGS, "spark": ("spark.sql.analyzer.maxIterations = 1000",)}
# PostgreSQL does not merge a subquery with this offset into its reader, yet still drops its unused columns. Without the
# quotes it would be a cast, which rules out a parallel plan.
NO_OFFSET = "'0'"
# PostgreSQL would work out a column that calls one of these again wherever it is used, and misjudge how many values it
# has. The last marks `status`.
_COSTLY = ("lm_elapsed", "lm_bin", "lm_is_bad_risk", "lm_stale_prediction")

# The macros that an engine must spell in its own way. Its session's zone is UTC.
_OWN_SPELLINGS = {
    # sqlglot would write the list in brackets, where `*columns` is not allowed.
    "duckdb": {"lm_item": "list_extract(items, place)"},
    "postgres": {
        "lm_utc": "zoned at time zone 'UTC'",
        # `extract` works in decimals, which is several times as slow. Rounding restores whole microseconds.
        "lm_microseconds_between": "lm_verbatim_round(lm_verbatim_date_part("
        "'epoch', cast(moment as timestamp) - cast(time_zero as timestamp)) * 1000000)",
        "lm_moment": "timestamp 'epoch' + round(cast(microseconds as numeric)) * interval '1 microsecond'",
        "lm_time_of_day": "cast(lm_verbatim_date_part('epoch', cast(cast(moment as timestamp) as time)) "
        "* 1000000 as bigint)",
        "lm_local_to_utc": "(wall_clock at time zone zone_name) at time zone 'UTC'",
        "lm_utc_to_local": "(utc at time zone 'UTC') at time zone zone_name",
        "lm_as_large": "select * from query_table(large_table) as large",
        "lm_each": "lm_verbatim_generate_series(cast(low as integer), cast(high as integer))",
        "lm_item": "lm_subscript(items, place)",
        # An aggregate with `order by` would set up a sort for each group.
        "lm_newest": "lm_subscript(array_agg(x), lm_verbatim_array_position(array_agg(t), max(t)))",
        "lm_same_items": "cast(a as text[]) @> cast(b as text[]) and cast(b as text[]) @> cast(a as text[])",
    },
    "spark": {
        "lm_utc": "cast(zoned as timestamp_ntz)",
        "lm_moment": "cast(lm_verbatim_timestamp_micros(cast(round(microseconds) as bigint)) as timestamp_ntz)",
        "lm_local_to_utc": "convert_timezone(zone_name, 'UTC', wall_clock)",
        "lm_utc_to_local": "convert_timezone('UTC', zone_name, utc)",
        "lm_as_large": "select * from query_table(large_table) as large",
        "lm_each": "lm_verbatim_explode(lm_verbatim_sequence(cast(low as int), cast(high as int)))",
        "lm_any_number": "row_number() over (order by a, b, c)",
        "lm_item": "lm_verbatim_element_at(items, place)",
        "lm_newest": "lm_verbatim_max_by(x, t)",
        "lm_same_items": "lm_verbatim_array_sort(a) = lm_verbatim_array_sort(b)",
    },
}
# The columns that sql/56_influence.sql picks by a pattern.
_SUMS = (
    *(f"influence_{i}" for i in range(1, 7)),
    "plain_1",
    "plain_2",
    *(f"within_{i}" for i in (3, 4, 5, 6, "plain")),
)
_HEADER = re.compile(r"create or replace temp macro \w+\((.*?)\) as( table)?\s(.*);", re.DOTALL)


def translate(sql: str, dialect: str, covariates: Sequence[str] = ()) -> str:
    return written(rewritten(sql, dialect, covariates), dialect, quotes_all=True)


def written(tree: exp.Expr, dialect: str, quotes_all: bool = False) -> str:
    return tree.sql(dialect, identify=quotes_all, pretty=True, unsupported_level=sqlglot.ErrorLevel.RAISE, copy=False)


def rewritten(sql: str, dialect: str, covariates: Sequence[str]) -> exp.Expr:
    """covariates: the columns among which a `columns` pattern picks."""
    tree = _inlined(sqlglot.parse_one(sql, "duckdb"), dialect)
    _drop_unread_ctes(tree)
    _number_repeated_ctes(tree)
    if dialect != "duckdb":
        _spell_out_columns(tree, ["position", "stratum", *covariates, *_SUMS])
        for number, select in enumerate(reversed(list(tree.find_all(exp.Select)))):
            _spell_out_qualify(select, f"lm_qualifies_{number}")
        _rewrite_all(tree, _FIXES[dialect])
    return tree


@cache
def _macro(name: str, dialect: str) -> tuple[list[str], exp.Expr]:
    header = _HEADER.fullmatch(macros.definitions()[name])
    assert header
    own = _OWN_SPELLINGS.get(dialect, {}).get(name)
    body = sqlglot.parse_one(own, dialect) if own else sqlglot.parse_one(header[3], "duckdb")
    # A scalar macro reads the same wherever it is called, so those within it are written out once.
    body = body if header[2] else _inlined(body, dialect)
    return re.findall(r"(?:^|,)\s*(\w+)", header[1]), body


def _rewrite_all(tree: exp.Expr, rewrite: Callable[[exp.Expr], exp.Expr | None]) -> None:
    """Innermost first, so that each rewrite sees finished parts."""
    for node in reversed(list(tree.walk())):
        if (replacement := rewrite(node)) is not None:
            node.replace(replacement)


def _inlined(tree: exp.Expr, dialect: str) -> exp.Expr:
    holder = exp.Paren(this=tree)
    if dialect == "postgres":
        _fence_costly_columns(tree)
    _rewrite_all(holder, partial(_expanded, dialect=dialect))
    return holder.this


def _fence_costly_columns(tree: exp.Expr) -> None:
    for function in tree.find_all(exp.Anonymous):
        select = function.parent_select if _function(function) in _COSTLY else None
        if select and not select.args.get("offset") and not isinstance(select.parent, exp.SetOperation):
            select.set("offset", exp.Offset(expression=exp.var(NO_OFFSET)))


def _constant(node: exp.Expr) -> str | bool:
    """The value of the text or condition with which a macro names a table."""
    node = node.unnest()
    if isinstance(node, exp.DPipe):
        return f"{_constant(node.this)}{_constant(node.expression)}"
    if isinstance(node, exp.EQ):
        return _constant(node.this) == _constant(node.expression)
    if isinstance(node, exp.If):
        return _constant(node.args["true" if _constant(node.this) else "false"])
    assert isinstance(node, exp.Literal | exp.Boolean), node
    return node.this


def _expanded(node: exp.Expr, dialect: str) -> exp.Expr | None:
    is_table = isinstance(node, exp.Table)
    function = node.this if is_table else node
    if not isinstance(function, exp.Anonymous) or (not is_table and isinstance(node.parent, exp.Table)):
        return None
    name, alias = function.name.lower(), node.args.get("alias")
    if name == "query_table":
        return exp.Table(this=exp.to_identifier(str(_constant(function.expressions[0]))), alias=alias)
    if name == "query":
        body = sqlglot.parse_one(str(_constant(function.expressions[0])), "duckdb")
    elif name in macros.definitions():
        parameters, definition = _macro(name, dialect)
        if len(function.expressions) != len(parameters):
            raise InputError(f"`{name}` takes these arguments, in order: {', '.join(parameters)}.")
        arguments = dict(zip(parameters, function.expressions, strict=True))
        holder = exp.Paren(this=definition.copy())
        for column in list(holder.find_all(exp.Column)):
            if not column.table and column.name in arguments:
                argument = arguments[column.name].copy()
                column.replace(exp.Paren(this=argument) if isinstance(argument, exp.Binary) else argument)
        body = holder.this
    else:
        return None
    if is_table:
        return exp.Subquery(this=_inlined(body, dialect), alias=alias or exp.TableAlias(this=exp.to_identifier(name)))
    return body if isinstance(body, exp.Func) and not isinstance(body, exp.Binary) else exp.Paren(this=body)


def _drop_unread_ctes(tree: exp.Expr) -> None:
    """DuckDB never looks at them, so they may name a table that does not exist."""
    for clause in list(tree.find_all(exp.With)):
        assert clause.parent
        reads = Counter(table.name for table in clause.parent.find_all(exp.Table))
        for cte in reversed(list(clause.expressions)):
            if not reads[cte.alias]:
                reads.subtract(table.name for table in cte.pop().find_all(exp.Table))
        if not clause.expressions:
            clause.pop()


def _number_repeated_ctes(tree: exp.Expr) -> None:
    """A macro called twice defines its CTEs twice, and for Spark they all move to one list."""
    seen: Counter[str] = Counter()
    for cte in list(tree.find_all(exp.CTE)):
        name, scope = cte.alias, cte.find_ancestor(exp.Query)
        seen[name] += 1
        if seen[name] > 1 and scope:
            for owner in [cte.args["alias"], *(table for table in scope.find_all(exp.Table) if table.name == name)]:
                owner.set("this", exp.to_identifier(f"{name}_{seen[name]}"))


def _spell_out_columns(tree: exp.Expr, covariates: Sequence[str]) -> None:
    """`columns('pattern')` and `group by all` are DuckDB's own."""

    def matching(pattern: exp.Columns) -> list[str]:
        return [name for name in covariates if re.search(str(_constant(pattern.this)), name)]

    def for_column(item: exp.Expr, name: str) -> exp.Expr:
        holder = exp.Paren(this=item.copy())
        for pattern in list(holder.find_all(exp.Columns)):
            pattern.replace(exp.column(name))
        return exp.alias_(holder.this, name)

    for pattern in list(tree.find_all(exp.Columns)):
        if pattern.args.get("unpack") and (owner := pattern.parent):
            others = [each for each in owner.expressions if each is not pattern]
            owner.set("expressions", [*others, *map(exp.column, matching(pattern))])
    for select in reversed(list(tree.find_all(exp.Select))):
        items = []
        for item in select.expressions:
            pattern = item.find(exp.Columns)
            items += [for_column(item, name) for name in matching(pattern)] if pattern else [item]
        select.set("expressions", items)
        if (group := select.args.get("group")) and group.args.get("all"):
            places = [exp.Literal.number(i) for i, item in enumerate(items, 1) if not item.find(exp.AggFunc)]
            select.set("group", exp.Group(expressions=places))


def _spell_out_qualify(select: exp.Select, flag: str) -> None:
    """sqlglot would move the condition to an outer query, where its tables and aggregates mean nothing."""
    qualify = select.args.get("qualify")
    if not qualify or not all(column.table for column in qualify.find_all(exp.Column)):
        return
    if any(select.args.get(clause) for clause in ("distinct", "order", "limit")):
        return
    items = [
        item if item.is_star else exp.alias_(item.unalias(), item.output_name or f"lm_column_{place}")
        for place, item in enumerate(select.expressions)
    ]
    inner = exp.Select(**{clause: part for clause, part in select.args.items() if clause not in ("with_", "qualify")})
    inner.set("expressions", [*items, exp.alias_(qualify.this, flag)])
    kept = [exp.Star()] if inner.is_star else [exp.column(item.alias) for item in items]
    select.args = {"with_": select.args.get("with_")}
    select.select(*kept, copy=False).from_(inner.subquery("qualified", copy=False), copy=False)
    select.where(exp.column(flag), copy=False)


def _template(sql: str, dialect: str, **parts: exp.Expr) -> exp.Expr:
    tree = exp.Paren(this=sqlglot.parse_one(sql, dialect))
    for column in list(tree.find_all(exp.Column)):
        column.replace(parts[column.name].copy())
    return tree


def _function(node: exp.Expr) -> str:
    return node.name.lower() if isinstance(node, exp.Anonymous) else ""


def _verbatim(node: exp.Expr) -> exp.Expr | None:
    """The prefix keeps sqlglot from translating a function that is already in the engine's dialect."""
    if _function(node).startswith("lm_verbatim_"):
        node.set("this", _function(node).removeprefix("lm_verbatim_"))
    return None


def _declared_unique(select: exp.Select) -> exp.Expr | None:
    """PostgreSQL 15 forgets that a grouped column is unique, and would then hash the larger side of a join on it."""
    keys = select.args["group"].expressions
    is_by_subject = [key.name for key in keys] == ["subject_id"] and keys[0] in select.expressions
    if not is_by_subject or not isinstance(select.parent, exp.Subquery | exp.CTE):
        return None
    return exp.select("*").distinct("subject_id").from_(select.copy().subquery("grouped", copy=False), copy=False)


def _for_postgres(node: exp.Expr) -> exp.Expr | None:
    if isinstance(node, exp.Select) and node.args.get("group"):
        return _declared_unique(node)
    if isinstance(node, exp.ArgMin):
        return _template(
            "(array_agg(x))[array_position(array_agg(y), min(y))]", "postgres", x=node.this, y=node.expression
        )
    if isinstance(node, exp.IgnoreNulls) and isinstance(node.this, exp.AnyValue):
        # PostgreSQL 15 has no any_value, and no max of a boolean.
        return _template("(array_agg(x) filter (where x is not null))[1]", "postgres", x=node.this.this)
    if _function(node) == "epoch_us":
        return _template("extract(epoch from x) * 1000000", "postgres", x=node.expressions[0])
    if _function(node) == "lm_subscript":
        items, place = node.expressions
        return exp.Bracket(this=exp.Paren(this=items), expressions=[place], offset=1)
    return _verbatim(node)


def _for_spark(node: exp.Expr) -> exp.Expr | None:
    if isinstance(node, exp.CTE):
        node.set("materialized", None)
    if isinstance(node, exp.Window) and isinstance(node.parent, exp.Binary):
        return exp.Paren(this=node.copy())  # Or `over w - x` is read as one name.
    if _function(node) == "epoch_us":
        return _template("unix_micros(cast(x as timestamp))", "spark", x=node.expressions[0])
    return _verbatim(node)


_FIXES = {"postgres": _for_postgres, "spark": _for_spark}
