"""The OMOP and MEDS macros on PostgreSQL and Spark."""

from datetime import date, datetime

import pytest
from support import table
from test_engines import postgres, spark  # noqa: F401

from lmduck.engines.dialect import translate
from lmduck.findings import InputError

pytestmark = pytest.mark.engines


@pytest.fixture(params=["postgres", "spark"])
def server(request):
    return request.getfixturevalue(request.param)


def answer(server, columns, relation):
    return sorted(
        tuple(row.values()) for row in server.rows(translate(f"select {columns} from {relation}", server.dialect))
    )


def test_omop(server):
    day, died = date(2020, 1, 1), date(2020, 2, 1)
    period = "person_id observation_period_start_date observation_period_end_date"
    measured = "person_id measurement_concept_id measurement_date value_as_number"
    values = [(1, 5, day, 60.0, 9529), (1, 5, day, 130.0, 8739), (1, 0, day, 1.0, 0)]
    server.put("episodes", table("subject_id cohort_start_date", [(1, day)]))
    server.put("periods", table(period, [(1, day, date(2021, 1, 1))]))
    server.put("deaths", table("person_id death_date", [(1, died), (1, date(2020, 2, 2))]))
    server.put("people", table("subject_id person_id", [("a", 1)]))
    server.put("with_units", table(f"{measured} unit_concept_id", values))
    server.put("no_units", table(measured, values))
    assert answer(server, "death, in_observation_period", "lm_omop_subjects('episodes', 'periods', 'deaths')") == [
        (died, True)
    ]
    assert answer(server, "name, value", "lm_omop_measurements('with_units', 'people')") == [
        ("concept_5_unit_8739", 130),
        ("concept_5_unit_9529", 60),
    ]
    assert answer(server, "name, value", "lm_omop_measurements('no_units', 'people')") == [("concept_5", 95)]


def test_meds(server):
    now = datetime(2024, 1, 1, 8)
    events = [(1, now, "ADMISSION", None), (1, now, "K", 4.0), (1, now, "K", 5.0), (1, now, "MEDS_DEATH//X", None)]
    server.put("with_values", table("subject_id time code numeric_value", events))
    server.put("no_values", table("subject_id time code", events))
    assert answer(server, "name, value", "lm_meds_measurements('with_values')") == [("K", 4.5)]
    assert answer(server, "name, value", "lm_meds_measurements('no_values')") == []
    subjects = "lm_meds_subjects('no_values', 'ADM%', '2024-01-02')"
    assert answer(server, 'death, cast("end" as varchar)', subjects) == [(now, "2024-01-02 23:59:59.999999")]


def test_a_macro_with_an_argument_missing_is_refused():
    with pytest.raises(InputError, match="in order: events_table, origin_code, data_end"):
        translate("select * from lm_meds_subjects('events', 'ADMISSION%')", "postgres")
