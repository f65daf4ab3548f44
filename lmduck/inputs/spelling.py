"""Chooses how to read each column of text. A spelling must fit every value, and be the only one that does."""

from collections.abc import Iterable, Iterator
from itertools import chain

from lmduck.engines.base import Engine
from lmduck.engines.macros import quoted
from lmduck.findings import Finding
from lmduck.inputs import durations, moments, numerals
from lmduck.inputs.columns import Column, Complaint, Rivals, Role, Spelling, matches
from lmduck.protocol import Input

# A sample only proposes spellings. Every value then has to fit.
_SAMPLE = 200


class Speller:
    """Types the text columns of one relation. Conventions that one column proves settle doubts in another."""

    def __init__(self, engine: Engine, relation: str, given: Input, label: str, delimiter: str | None = None) -> None:
        self._engine, self._relation, self._given, self._label = engine, relation, given, label
        self._delimiter = delimiter
        self._proven: set[str] = set()
        self._may_group: dict[str, list[str]] = {}  # Columns whose points may all group thousands, with a sample.
        self.findings: list[Finding] = []

    def read(self, roles: dict[str, Role]) -> dict[str, Column]:
        first = self._engine.fetch(f"select {', '.join(map(quoted, roles))} from {self._relation} limit {_SAMPLE}")
        fitting = {}
        for name, role in roles.items():
            sample = first[name].drop_null().to_pylist() or self._sample(name, f"{quoted(name)} is not null")
            fitting[name] = self._fitting(name, role, sample)
            if len(fitting[name]) == 1:
                self._proven.update(fitting[name])
        chosen = {name: self._settle(name, rivals) for name, rivals in fitting.items()}
        return {name: Column(spelling.sql, spelling.kind) for name, spelling in chosen.items()}

    def _fitting(self, name: str, role: Role, sample: list[str]) -> Rivals:
        text = quoted(name)
        as_text = {"": Spelling(text, "text")}
        if not sample:
            return {"": Spelling("cast(null as double)", "float")} if role in ("number", "time") else as_text
        if role == "key":
            return self._first_to_fit(name, numerals.ids(text, sample))
        if role == "number":
            return self._first_to_fit(name, self._numbers(name, sample))
        if role != "time" and sample[0].lower() in ("true", "false"):
            truth = f"case lower({text}) when 'true' then true when 'false' then false end"
            return self._first_to_fit(name, [{"": Spelling(truth, "boolean")}], may_fail=True) or as_text
        if role == "label":
            return as_text

        dates = moments.Moments(self._engine, self._relation, text, sample, self._given).spellings(role == "time")
        if role != "time":
            return self._first_to_fit(name, dates, may_fail=True) or self._covariate(name, role, sample) or as_text
        if quickest := next(dates, None):
            return self._first_to_fit(name, chain([quickest], dates))
        if any(map(durations.LOOKS_LIKE.fullmatch, sample)):
            return self._first_to_fit(name, [{"": durations.spelling(text)}])
        return self._first_to_fit(name, self._numbers(name, sample))

    def _first_to_fit(self, name: str, attempts: Iterable[Rivals], may_fail: bool = False) -> Rivals:
        """The first spellings that give a value for every text. No column is typed without this check."""
        failures = []
        for rivals in attempts:
            fitting = {}
            for convention, spelling in rivals.items():
                count, example = self._misfits(name, f"case when {spelling.guard} then {spelling.sql} end")
                if not count:
                    fitting[convention] = spelling
                elif spelling.complaint:
                    failures.append((count, example, spelling.complaint, spelling))
            if fitting:
                return fitting
        if may_fail:
            return {}
        count, example, complaint, closest = min(failures, key=lambda failure: failure[0])
        self._report(complaint, name, count, example)
        return {"": closest}

    def _covariate(self, name: str, role: Role, sample: list[str]) -> Rivals:
        """As numbers, unless that would change a code."""
        text = quoted(name)
        wholes = [{"": numerals.whole(text)}] if all(map(numerals.WHOLE.fullmatch, sample)) else []
        if fitting := self._first_to_fit(name, wholes, may_fail=True):
            return fitting
        if not all(map(numerals.NUMBER.fullmatch, sample)):
            return {}
        has_long_forms = self._sample(name, f"not {matches(text, numerals.SHORTEST)}")
        if has_long_forms and self._sample(name, numerals.is_code(text, role == "quantity")):
            return {}
        fitting = self._first_to_fit(name, self._numbers(name, sample), may_fail=True)
        if has_long_forms and role == "any" and any(self._merges(text, own.sql) for own in fitting.values()):
            return {}
        return fitting

    def _merges(self, text: str, number: str) -> bool:
        """Whether two codes, such as 250.1 and 250.10, are one number. 1 and 1.0 are one code, as are 0 and -0."""
        code = f"regexp_replace({text}, '[.,]0+$', '')"
        return bool(
            self._engine.rows(
                f"select 1 as found from {self._relation} where {number} <> 0 and isfinite({number}) "
                f"group by {number} having min({code}) <> max({code}) limit 1"
            )
        )

    def _numbers(self, name: str, sample: list[str]) -> Iterator[Rivals]:
        text, decimal = quoted(name), self._given.decimal
        if decimal != ",":
            pointed = self._sample(name, f"contains({text}, '.')")
            proves_point = not all(map(numerals.POINT_MAY_GROUP.fullmatch, pointed))
            if pointed and not proves_point and not decimal:
                self._may_group[name] = pointed
            yield {"." if proves_point else "": numerals.plain(text)}
        self._may_group.pop(name, None)
        yield from numerals.with_marks(text, sample, decimal)

    def _settle(self, name: str, fitting: Rivals) -> Spelling:
        proven = self._proven
        first = next(iter(fitting.values()))
        if name in self._may_group and first.kind == "float" and (self._delimiter == ";" or "," in proven):
            # 1.234 is usually just that. Between semicolons, or beside decimal commas, it may well be over a thousand.
            fitting = self._first_to_fit(name, numerals.with_marks(quoted(name), [], None), may_fail=True) or fitting
            # Between commas, "1,2" may be a list. In a workbook, 1.234 may be a cell that holds a number; 1.230 not.
            may_be_cells = self._delimiter is None and not any(value.endswith("0") for value in self._may_group[name])
            proven = set() if self._delimiter == "," or may_be_cells else proven
        if len(settled := proven & fitting.keys()) == 1:
            return fitting[settled.pop()]
        first, *others = fitting.values()
        for other in others:
            count, example = self._misfits(name, f"case when {first.sql} = {other.sql} then 1 end")
            if count:
                self._report(numerals.AMBIGUOUS if first.kind == "float" else moments.AMBIGUOUS, name, count, example)
        return first

    def _sample(self, name: str, condition: str) -> list[str]:
        query = f"select {quoted(name)} from {self._relation} where {condition} limit {_SAMPLE}"
        return list(self._engine.fetch(query).column(0).to_pylist())

    def _misfits(self, name: str, reading: str) -> tuple[int, str]:
        (found,) = self._engine.rows(
            f"select count(*) as n, min({quoted(name)}) as example from {self._relation} "
            f"where {quoted(name)} is not null and ({reading}) is null"
        )
        return found["n"], found["example"]

    def _report(self, complaint: Complaint, name: str, count: int, example: str) -> None:
        rule, problem, remedy = complaint.rule, complaint.problem, complaint.remedy
        self.findings.append(Finding("error", rule, problem, remedy, self._label, name, count, repr(example)))
