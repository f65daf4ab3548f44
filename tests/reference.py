"""Compares a result with a case's reference answers."""

import csv

import pytest

import lmduck

KEYS = ("landmark", "horizon", "model", "reference", "group", "level", "metric", "threshold")


def key_of(row):
    def part(name):
        value = row.get(name)
        if value in (None, ""):
            return None
        return float(value) if name in ("landmark", "horizon", "threshold") else value

    return tuple(map(part, KEYS))


def expected_rows(protocol):
    with protocol.with_suffix(".expected.csv").open() as file:
        return list(csv.DictReader(file))


def assert_case(protocol, **keys):
    refusal = protocol.with_suffix(".refused.txt")
    if refusal.exists():
        with pytest.raises(lmduck.InputError, match=refusal.read_text().strip()):
            lmduck.validate(protocol, **keys)
        return
    result = lmduck.validate(protocol, **keys)
    found = {key_of(row): row for row in result.metrics.to_pylist() + result.contrasts.to_pylist()}
    for expected in expected_rows(protocol):
        row = found[key_of(expected)]
        if expected["estimate"] == "":
            assert row["estimate"] is None and row["note"], row
        else:
            assert row["estimate"] == pytest.approx(float(expected["estimate"]), abs=float(expected["tolerance"])), row
        if expected["se"]:
            assert row["se"] == pytest.approx(float(expected["se"]), rel=0.01), row
