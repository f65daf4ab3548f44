"""Opening a protocol's inputs as cohorts, and counting their flow."""

from collections.abc import Iterator
from contextlib import contextmanager

from lmduck.cohort.study import Study, prepare
from lmduck.cohort.tally import Tally
from lmduck.engines.choose import open_engine
from lmduck.engines.duck import OUT_OF_MEMORY
from lmduck.findings import Finding, InputError
from lmduck.protocol import Protocol


@contextmanager
def open_study(protocol: Protocol, findings: list[Finding], **options: bool) -> Iterator[Study]:
    try:
        with open_engine(protocol) as engine:
            yield prepare(engine, protocol, findings, **options)
    except MemoryError:
        raise InputError(OUT_OF_MEMORY) from None


def tally(study: Study) -> list[Tally]:
    """Also finishes the checks."""
    context, tallies = study.context, list(map(Tally, study.cohorts))
    context.stop_on_errors()
    if not context.protocol.followup:
        problem = f"The states taken as absorbing are: {', '.join(study.absorbing) or 'none'}"
        context.findings.append(Finding("note", "absorbing", problem))
    return tallies
