"""What a run has to say about its data: errors, warnings and notes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches


@dataclass(frozen=True)
class Finding:
    """One row of `checks`. Only `count` and `example` may describe subjects; the report relies on that."""

    severity: str
    rule: str
    problem: str
    remedy: str = ""
    input: str | None = None
    column: str | None = None
    count: int | None = None
    example: str | None = None
    target: str | None = None
    landmark: float | None = None
    horizon: float | None = None
    model: str | None = None
    group: str | None = None
    level: str | None = None

    @property
    def statement(self) -> str:
        subject = ".".join(part for part in (self.input, self.column) if part)
        return f"{subject} {self.problem}" if subject else self.problem

    @property
    def place(self) -> str:
        if self.horizon is None:
            return ""
        parts = [] if self.landmark is None else [f"landmark {self.landmark:g}"]
        parts += [f"horizon {self.horizon:g}"]
        parts += [f"model {self.model}"] if self.model not in (None, "model") else []
        parts += [f"{self.group} {self.level}"] if self.group not in (None, "all") else []
        return ", ".join(parts)

    @property
    def message(self) -> str:
        counted = f"{self.count:,} row{'s' * (self.count != 1)}" if self.count else ""
        evidence = ", such as ".join(part for part in (counted, self.example) if part)
        detail = ": ".join(part for part in (self.place, evidence) if part)
        return f"{self.statement}{f' ({detail})' if detail else ''}. {self.remedy}".strip()


class InputError(ValueError):
    """The inputs or the protocol cannot give a trustworthy result."""

    def __init__(self, message: str, findings: Sequence[Finding] = ()) -> None:
        super().__init__(message)
        self.findings = list(findings) or [Finding("error", "refused", message.rstrip("."))]


class DataWarning(UserWarning):
    """The result stands, but should be read with this in mind."""


def refuse_errors(findings: Iterable[Finding]) -> None:
    """Raise all errors at once, so that they can be fixed in one go."""
    errors = [finding for finding in findings if finding.severity == "error"]
    if errors:
        raise InputError("\n".join(error.message for error in errors), errors)


def grouped_warnings(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Warnings of one kind together, since many cells often share one."""
    kinds: dict[str, list[Finding]] = {}
    for finding in findings:
        if finding.severity == "warning":
            kinds.setdefault(finding.statement, []).append(finding)
    return list(kinds.values())


def suggest(name: str, known: Iterable[str]) -> str:
    choices = list(known)
    nearest = get_close_matches(name, choices, n=1, cutoff=0.5)
    return f"Did you mean `{nearest[0]}`?" if nearest else f"The choices are: {', '.join(choices[:40]) or 'none'}."
