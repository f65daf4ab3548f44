"""Tables in memory, as Arrow: pandas, Polars, Arrow, DuckDB and Ibis."""

from typing import Any

import pyarrow as pa

from lmduck.engines.macros import quoted
from lmduck.findings import InputError


class Frame:
    def __init__(self, frame: Any, label: str) -> None:
        if type(frame).__module__.startswith("pyspark."):
            raise InputError(
                f"`{label}` is an object of Spark's. Name a DataFrame with createOrReplaceTempView, pass that name, "
                "and set `connection` to ibis.pyspark.connect(session)."
            )
        if type(frame).__name__ in ("Series", "ChunkedArray"):
            raise InputError(f"`{label}` must be a table, not a single column.")
        if hasattr(frame, "iloc"):
            frame = (frame.reset_index() if set(frame.index.names) - {None, *frame.columns} else frame).rename(
                columns=str
            )
        elif hasattr(frame, "collect_schema"):
            frame = frame.lazy()
        elif hasattr(frame, "__arrow_c_stream__") and not hasattr(frame, "columns"):
            frame = pa.table(frame)
        elif not hasattr(frame, "select"):
            raise InputError(f"`{label}` must be a path, a table name, or a table, not {type(frame).__name__}.")
        self._frame = frame
        if hasattr(frame, "collect_schema"):
            self.names: list[str] = frame.collect_schema().names()
        else:
            self.names = list(frame.column_names if isinstance(frame, pa.Table | pa.RecordBatch) else frame.columns)

    def read(self, names: list[str]) -> pa.Table:
        frame = self._frame
        if hasattr(frame, "iloc"):
            return pa.table({name: _from_pandas(frame[name]) for name in names})
        if hasattr(frame, "collect_schema"):
            return frame.select(names).collect().to_arrow()
        if hasattr(frame, "to_pyarrow"):
            return frame.select(names).to_pyarrow()
        if hasattr(frame, "to_arrow_table"):
            return frame.select(", ".join(map(quoted, names))).to_arrow_table()
        return pa.table(frame.select(names))


def _from_pandas(series: Any) -> pa.Array:
    try:
        # Arrow would share the frame's memory, and a later edit would change what the provenance describes.
        array = pa.array(series.copy(), from_pandas=True)
        if series.dtype != object or not pa.types.is_temporal(array.type):
            return array
        # Arrow goes by the first object, and would drop the hour or the zone of the others.
        if len({(hasattr(value, "hour"), getattr(value, "tzinfo", None) is None) for value in series.dropna()}) == 1:
            return array
    except (pa.ArrowException, OverflowError, TypeError):
        pass
    # Python objects of several types: as text, they get the same reading as a CSV file.
    return pa.array(series.astype("string"), from_pandas=True)
