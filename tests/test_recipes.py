"""The OMOP and MEDS example protocols, on invented data."""

import shutil
from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
from support import ROOT, rows_of, table

import lmduck


def example(name, folder):
    return shutil.copy(ROOT / "lmduck" / "examples" / name / "protocol.toml", folder)


def test_omop(tmp_path):
    files = {
        "VISIT_OCCURRENCE": (
            "person_id,visit_concept_id,visit_start_date\n1,9201,2020-01-01\n1,9203,2020-01-01\n"
            "1,9201,2022-01-01\n2,9201,2020-01-01\n3,9202,2020-01-01\n4,9203,2020-01-01"
        ),
        "OBSERVATION_PERIOD": (
            "person_id,observation_period_start_date,observation_period_end_date\n1,2019-01-01,2020-03-01\n"
            "1,2021-06-01,2023-01-01\n2,2019-01-01,2020-06-01\n4,2019-01-01,2024-01-01"
        ),
        "DEATH": "person_id,death_date\n1,2022-02-10\n2,2020-07-01",
        "MEASUREMENT": (
            "person_id,measurement_concept_id,measurement_date,value_as_number\n4,7,2019-12-31,1\n"
            "4,7,2019-12-31,2\n4,7,2020-01-01,9\n4,8,2020-01-01,"
        ),
        "predictions": "subject_id,landmark,horizon,risk\n"
        + "".join(f"{key},0,365,0.5\n" for key in ("1@2020-01-01", "1@2022-01-01", "2@2020-01-01", "4@2020-01-01")),
    }
    for name, text in files.items():
        (tmp_path / f"{name}.csv").write_text(text)
    protocol = example("omop", tmp_path)
    rows = rows_of(lmduck.validate(protocol).rows(), landmark=0)
    assert [(row["outcome"], row["time"]) for row in rows] == [
        ("censored", 60),
        ("target", 40),
        ("censored", 152),
        ("event_free", 365),
    ]
    assert [row["concept_7"] for row in rows_of(lmduck.landmark_table(protocol), person_id=4)] == [1.5, 9]


def test_meds(tmp_path):
    def day(number):
        return datetime(2024, 11, 1, 8) + timedelta(number)

    shards = [
        [
            (1, None, "SEX//F", None),
            (1, day(0), "HOSPITAL_ADMISSION//URGENT", None),
            (1, day(0.5), "LAB//CRP", 0.1),
            (1, day(5), "MEDS_DEATH", None),
        ],
        [
            (2, day(0), "HOSPITAL_ADMISSION//ELECTIVE", None),
            (2, day(2), "LAB//CRP", 7.0),
            (3, day(0), "LAB//CRP", 1.0),
            (4, day(50), "HOSPITAL_ADMISSION", None),
        ],
    ]
    (tmp_path / "data" / "train").mkdir(parents=True)
    for i, shard in enumerate(shards):
        events = table("subject_id time code numeric_value", shard)
        pq.write_table(
            events.set_column(3, "numeric_value", events[3].cast(pa.float32())),
            tmp_path / "data" / "train" / f"{i}.parquet",
        )
    scores = {
        "subject_id": [1, 2, 4],
        "prediction_time": [day(1), day(1), day(51)],
        "predicted_boolean_probability": pa.array([0.7, 0.2, 0.1], pa.float32()),
    }
    pq.write_table(pa.table(scores), tmp_path / "predictions.parquet")
    protocol = example("meds", tmp_path)
    result = lmduck.validate(protocol, thresholds=[0.7])
    assert [row["outcome"] for row in rows_of(result.rows(), landmark=1)] == ["target", "event_free", "censored"]
    assert rows_of(result.metrics, landmark=1, metric="sensitivity")[0]["estimate"] == 1
    assert lmduck.landmark_table(protocol)["LAB//CRP"].to_pylist() == [0.1, None, None, 0.1, 7, None]
