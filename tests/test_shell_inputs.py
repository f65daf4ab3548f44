"""What the shell's macros say of a missing column, and the times that they read without the icu extension."""

import duckdb
import pytest
from support import shell


@pytest.fixture(scope="module")
def connection():
    connection = shell()
    connection.execute("""
        create table f as from (values (1, 2, 1, 'F'), (2, 9, 0, 'M')) as given (id, time, event, sex);
        create table p as from (values (1, 0, 5, 0.7), (2, 0, 5, 0.2)) as given (id, landmark, horizon, risk);
        create view named_f as select id as subject_id, * exclude (id) from f;
    """)
    return connection


def test_an_id_that_no_input_has_is_named(connection):
    with pytest.raises(duckdb.Error, match="subject_id is a missing column"):
        connection.sql("from lm_validate_followup('f', 'p')").fetchall()


def test_a_covariate_that_an_option_names_is_read_or_reported(connection):
    query = """select of_level_1 from lm_read(
        'named_f', 'followup', lm_own_columns('followup', [''], '', null),
        lm_history_columns('of_', 'true', ['{0}'], null::varchar[], null::varchar, null::varchar),
        null, named := ['{0}']
    )"""
    assert connection.sql(query.format("Sex")).fetchall() == [("F",), ("M",)]
    with pytest.raises(duckdb.Error, match=r"followup\.Gender is a missing column"):
        connection.sql(query.format("Gender")).fetchall()


def test_a_date_ends_without_looking_up_a_zone():
    connection = shell()
    for name in ("lm_utc_to_local", "lm_local_to_utc"):  # The macros that need icu.
        connection.execute(f"drop macro {name}")
    connection.execute("""
        create table f as from (values (1, timestamp '2024-01-01 08:00', date '2024-01-02', 1))
            as given (subject_id, origin, time, event);
        create table p as select 1 as subject_id, 0 as landmark, unnest([39, 40]) as horizon, 0.5 as risk;
    """)
    found = connection.sql("""
        select horizon, estimate
        from lm_validate_followup('f', 'p', event := 1, censored := 0, time_unit := 'hours', dates := 'end_of_day')
        where metric = 'n_target' order by horizon
    """)
    assert found.fetchall() == [(39, 0), (40, 1)]
