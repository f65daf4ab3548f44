"""Spark as an engine, whose executors also estimate the cells."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.csv

from lmduck.engines.warehouse import Warehouse


def _spark_reason(trace: str) -> str:
    """The line of a stack trace that says what went wrong: the innermost error of Python's, or the first of Spark's."""
    found = re.findall(r"^\w+Error: .*", trace, re.MULTILINE)[-1:] or re.findall(r"\[[A-Z_.]{5,}\] .*", trace)
    found = found or re.findall(r"\w+Exception: .*", trace)[-1:] or trace.strip().splitlines()
    return str(found[0]) if found else ""


class SparkEngine(Warehouse):
    name = "Spark"
    dialect = "spark"
    has_executors = True

    def __init__(self, backend: Any) -> None:
        super().__init__(backend)
        zone = "spark.sql.session.timeZone"
        with self.explaining():
            self.session = backend.raw_sql("select 1").sparkSession
            self.cleanup.callback(self.session.conf.set, zone, self.session.conf.get(zone))
            self.session.conf.set(zone, "UTC")

    def frame(self, sql: str) -> Any:
        """A query as a Spark DataFrame."""
        return self.session.sql(self.standalone(self.translate(sql)))

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """A failed task arrives as one of Java's errors, and only a refused query as one of PySpark's."""
        from py4j.protocol import Py4JError
        from pyspark.errors import PySparkException

        try:
            yield
        except (PySparkException, Py4JError) as error:
            raise self._failure(_spark_reason(str(error))) from None

    def _pin(self, name: str, rows: pa.Table) -> None:
        from pyspark.sql.pandas.types import from_arrow_schema

        with self.explaining():
            schema = from_arrow_schema(rows.schema, prefer_timestamp_ntz=True)
            self._name(self.session.createDataFrame(rows, schema), name)

    def _store(self, name: str, sql: str) -> None:
        with self.explaining():
            self._name(self.session.sql(self.standalone(sql)).persist(), name)

    def _name(self, frame: Any, name: str) -> None:
        frame.createOrReplaceTempView(name)
        # Dropping the view also frees what was cached for it.
        self.cleanup.callback(self.session.catalog.dropTempView, name)

    def _fetch(self, sql: str) -> pa.Table:
        with self.explaining():
            return self.session.sql(sql).toArrow()
