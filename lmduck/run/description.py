"""Who was studied: the `cohort` table, the names of the states, and the flow counted in people."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from lmduck import tables
from lmduck.engines.macros import call, literal
from lmduck.inputs.kinds import NUMBERS
from lmduck.numeric.parts import whole
from lmduck.numeric.quantiles import quantiles
from lmduck.study.cohort import Cohort
from lmduck.study.covariates import Grouping, level_sql, unit_key
from lmduck.study.row_keys import statuses
from lmduck.tables import ALL_SUBJECTS, ENTRY_MONTH, FOLLOW_UP, TableParts

Row = dict[str, Any]


def describe(cohorts: list[Cohort]) -> TableParts:
    parts = TableParts()
    parts.add("cohort", tables.from_rows("cohort", [row for cohort in cohorts for row in _characteristics(cohort)]))
    repeating = (cohort for cohort in cohorts if cohort.protocol.repeats_people)
    parts.add("people", tables.from_rows("flow", [row for cohort in repeating for row in _people(cohort)]))
    states = (row["name"] for each in cohorts[:1] for row in each.chain.engine.read(each.chain["lm_known_states"]))
    parts.add("states", pa.table({"name": pa.array(sorted(filter(None, states)), pa.string())}))
    return parts


def _person(cohort: Cohort) -> str:
    return unit_key(cohort.protocol, cohort.covariates) if cohort.protocol.person_column else "subject_id"


def _people(cohort: Cohort) -> Iterator[Row]:
    chain, is_pooled = cohort.chain, cohort.protocol.is_pooled
    cells = dict(zip(cohort.positions, cohort.cells, strict=True)) if is_pooled else dict(enumerate(cohort.cells))
    levels = [f"level_{i}" for i in range(len(cohort.groupings))]
    columns = f"{'position' if is_pooled else 'cell'} as cell, status, outcome, {_person(cohort)} as person"
    sql = f"select distinct {columns}, {', '.join(levels)} from {chain['lm_everyone']}"
    distinct = chain.engine.define("people", sql, keep=True)
    for grouping, level in zip(cohort.groupings, levels, strict=True):
        own = chain.engine.define("level", f"select cell, {level} as level, status, outcome, person from {distinct}")
        for row in chain.engine.rows(call("lm_count_people", own)):
            cell = cells[row["cell"]]
            keys = {"target": cohort.target.label, "landmark": cell.landmark, "horizon": cell.horizon}
            yield row | keys | {"group": grouping.name, "status": statuses()[row["status"]][0]}


def _variables(cohort: Cohort) -> tuple[list[Grouping], dict[str, str]]:
    """The categories, and the numbers with their SQL. Columns of the `eligible` rule or of `cluster` may be ids."""
    protocol, numbers = cohort.protocol, {}
    of_time = [name for name, covariate in cohort.covariates.items() if covariate.column in ("landmark", "calendar")]
    categories = [each for each in cohort.groupings[1:] if each.name in protocol.by and each.name not in of_time]
    measured = protocol.measurements.required if protocol.measurements else []
    for name in dict.fromkeys([*protocol.bands, *protocol.censoring.strata, *protocol.censoring.covariates, *measured]):
        covariate = cohort.covariates.get(name)
        if covariate is None or name in of_time:
            continue
        if covariate.kind in NUMBERS and name not in protocol.censoring.strata:
            numbers[name] = f"cast({covariate.value} as double)"
        elif name not in protocol.group_covariates:
            categories.append(Grouping(name, level_sql(covariate)))
    return categories, numbers


def _characteristics(cohort: Cohort) -> Iterator[Row]:
    """Of the subjects who were ever evaluable, as they were at the first such landmark."""
    chain, engine = cohort.chain, cohort.chain.engine
    categories, numbers = _variables(cohort)
    values = {f"value_{i}": sql for i, sql in enumerate([*(each.sql for each in categories), *numbers.values()])}
    columns = ["subject_id, landmark, horizon, status", f"{_person(cohort)} as person"]
    columns += [f"{sql} as {name}" for name, sql in values.items()]
    coded = engine.define("described", f"select {', '.join(columns)} from {chain['lm_coded_risks']}")
    first = engine.define("first_rows", call("lm_first_evaluable", coded), keep=True)

    def counted(value: str, other_table: str | None = None) -> pa.Table:
        join = f"inner join {other_table} as more on more.subject_id = own.subject_id" if other_table else ""
        own = engine.define("values", f"select {value} as value, own.person from {first} as own {join}")
        return engine.fetch(call("lm_count_values", own))

    def by_category(grouping: Grouping, counts: pa.Table) -> Iterator[Row]:
        found = {row["value"]: row for row in counts.to_pylist() if row["value"] is not None}
        for category in grouping.sorted_levels(set(found)):
            yield keys | found[category] | {"characteristic": grouping.name, "category": category}

    def by_quartile(name: str, counts: pa.Table) -> Iterator[Row]:
        value, n, n_people = (np.asarray(counts[column].to_numpy(), float) for column in ("value", "n", "n_people"))
        if (known := np.isfinite(value)).any():
            found = quantiles(whole(value[known]), [0.25, 0.5, 0.75], whole(n[known]))
            # A person whose subjects differ is counted once for each value, so take off every possible repeat.
            at_least = max(n[known].sum() - (everyone["n"] - everyone["n_people"]), n_people[known].max())
            sizes = {"characteristic": name, "n": int(n[known].sum()), "n_people": int(at_least)}
            yield keys | sizes | dict(zip(("lower_quartile", "median", "upper_quartile"), found, strict=True))

    keys = {"target": cohort.target.label, "group": "all", "level": "all"}
    for everyone in counted("1").to_pylist():
        yield keys | everyone | {"characteristic": ALL_SUBJECTS}
        yield from by_quartile(FOLLOW_UP, counted("more.last_stop", chain["lm_ends"]))
        if chain.arguments["origin_input"]:
            month = f"lm_period(lm_wall_clock(more.origin, {literal(cohort.protocol.timezone or 'UTC')}), 'month')"
            yield from by_category(Grouping(ENTRY_MONTH, month), counted(month, chain["lm_given_origins"]))
        for column, grouping in zip(values, categories, strict=False):
            yield from by_category(grouping, counted(f"own.{column}"))
        for column, name in zip(list(values)[len(categories) :], numbers, strict=True):
            yield from by_quartile(name, counted(f"own.{column}"))
