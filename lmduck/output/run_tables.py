"""The report's tables that belong to no one horizon: the cohort, the criteria and the data checks."""

from collections import Counter
from collections.abc import Iterator

from lmduck.findings import Finding
from lmduck.output import text, wording
from lmduck.output.blocks import MOST_PRINTED_ROWS, MOST_ROWS, Table
from lmduck.output.places import Place
from lmduck.output.shareable import Shareable
from lmduck.output.wording import HIDDEN, figure, label
from lmduck.tables import ALL_SUBJECTS, FOLLOW_UP

_MOST_PRINTED_CHECKS = 6


def cohort(view: Shareable, target: str) -> Iterator[Table]:
    rows = []
    for row in view.cohort(target):
        name = row["characteristic"]
        if "months" in row:
            rows.append(["Follow-up began", "", " to ".join(dict.fromkeys(row["months"]))])
        elif "quartiles" in row:
            lower, median, upper = (
                f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}" for value in row["quartiles"]
            )
            name = f"Length of follow-up, in {view.protocol.time_unit or 'time units'}" if name == FOLLOW_UP else name
            rows.append([name, "median (quartiles)", f"{median} ({lower} to {upper})"])
        elif name == ALL_SUBJECTS:
            rows.append(["Subjects", "", row["n"]])
            rows += [
                [f"Distinct values of {column}", "", row["people"]]
                for column in [view.protocol.person_column]
                if column
            ]
        else:
            rows.append(
                [name, row["category"] + (f" ({wording.percent(row['share'])})" if row["share"] else ""), row["n"]]
            )
    caption = "Everyone who was evaluated at least once, as they were the first time"
    n_lines = Counter(row[0] for row in rows)
    # A characteristic's lines stay together, and those with many come last.
    order = list(n_lines)
    kept = sorted(rows, key=lambda row: (n_lines[row[0]] > MOST_PRINTED_ROWS, order.index(row[0])))[:MOST_ROWS]
    printed = [i for i, row in enumerate(kept) if n_lines[row[0]] <= MOST_PRINTED_ROWS][: 2 * MOST_PRINTED_ROWS]
    if rows:
        yield Table(caption, ["Characteristic", "", "Value"], kept, printed, len(rows) - len(kept))


def criteria(view: Shareable) -> Iterator[Table]:
    rows, protocol = [], view.protocol
    has_targets = len({place.target for place in view.every_place}) > 1
    for row in view.criteria():
        at = "" if row["threshold"] is None else f" at {row['threshold']:g}"
        stated, place = f"{label(row['metric'])}{at} {wording.bounds(row)}", Place.of(row)
        if row["target"] is None:
            rows.append([stated, "", "", "", "", "not computed", row["verdict"]])
            continue
        horizon = f"{place.target}, " * has_targets + text.time(place.horizon)
        where = [wording.landmark(protocol, place), horizon, wording.subgroup(place), row["model"]]
        rows.append([stated, *where, row.get("count") or (HIDDEN if row["is_hidden"] else figure(row)), row["verdict"]])
    if rows:
        rows.sort(key=lambda row: {"not met": 0, "met": 2}.get(row[-1], 1))
        caption = "A criterion is met, or not met, only if the whole interval says so. Those not met come first"
        header = ["Criterion", "Landmark", "Horizon", "Who", "Model", "Result", "Verdict"]
        kept = rows[:MOST_ROWS]
        yield Table(caption, header, kept, range(min(len(kept), MOST_PRINTED_ROWS)), len(rows) - len(kept))


def checks(view: Shareable, findings: tuple[Finding, ...]) -> Table:
    rows = [
        [wording.prose(f"{each.statement}. {each.remedy}"), "" if each.count is None else view.rule.count(each.count)]
        for each in findings
        if each.landmark is None and each.group in (None, "all")
    ]
    n_columns = 2 if any(count for _, count in rows) else 1
    rows = [list(row[:n_columns]) for row in dict.fromkeys(map(tuple, rows))]
    return Table("", ["Finding", "Rows"][:n_columns], rows, range(min(len(rows), _MOST_PRINTED_CHECKS)))
