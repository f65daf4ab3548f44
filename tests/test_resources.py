"""Memory limits, spill files, and runs that are stopped part-way."""

import os
import pty
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest
from support import PBC, assert_same, cohort
from threadpoolctl import threadpool_info, threadpool_limits

import lmduck


@pytest.fixture(scope="module")
def extract(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extract")
    duckdb.execute(
        f"""
        copy (select i as subject_id, 1 + hash(i) % 99 as time, hash(i, 1) % 2 as event from range(100000) as t (i))
            to '{folder}/followup.parquet';
        copy (select i as subject_id, s as landmark, 20 as horizon, hash(i, s) % 1000 / 1000 as risk
            from range(100000) as t (i), range(60) as u (s)) to '{folder}/predictions.parquet'
        """
    )
    (folder / "protocol.toml").write_text(
        'followup = "followup.parquet"\npredictions = "predictions.parquet"\nmetrics = ["auc"]\n'
    )
    return folder


def test_a_memory_limit_changes_no_result(extract, tmp_path):
    limited = lmduck.validate(extract / "protocol.toml", memory_limit="160MB", temp_directory=tmp_path, threads=2)
    assert_same(limited.metrics, lmduck.validate(extract / "protocol.toml").metrics)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("row", ["99999, 0, 20, 0.5", "7, 59, 20, 0.5"])
def test_a_duplicate_is_found_in_rows_that_are_checked_in_shares(extract, row):
    query = f"from '{extract}/predictions.parquet' where landmark % 5 = 4 or landmark = 0 union all values ({row})"
    with pytest.raises(lmduck.InputError, match="duplicate predictions"):
        lmduck.validate(extract / "protocol.toml", predictions={"query": query}, memory_limit="200MB", threads=2)


def test_an_id_that_is_repeated_too_often_to_sort_is_refused(extract):
    followup = {"query": "select 7 as subject_id, 1 as time, 0 as event from range(5000000)"}
    with pytest.raises(lmduck.InputError, match=r"followup\.subject_id .*7"):
        lmduck.validate(extract / "protocol.toml", followup=followup, memory_limit="160MB", threads=2)


def test_a_cell_is_the_same_among_hundreds():
    landmarks = [i / 200 for i in range(520)]
    data = cohort(3, landmarks=landmarks, models="a") | {"metrics": ["observed", "auc", "brier"]}
    together = lmduck.validate(**data).metrics
    for landmark in (landmarks[0], landmarks[511], landmarks[519]):
        own = together.filter(together["landmark"].to_numpy() == landmark)
        assert_same(own, lmduck.validate(**data, landmarks=[landmark]).metrics)


def test_runs_side_by_side_agree_and_leave_blas_as_it_was():
    jobs = [cohort(seed, models="a") for seed in range(3)]
    alone = [lmduck.validate(**job).metrics for job in jobs]
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        for result, expected in zip(pool.map(lambda job: lmduck.validate(**job), jobs * 8), alone * 8, strict=True):
            assert_same(result.metrics, expected)
        assert threadpool_info() == before


def test_running_out_of_memory_says_what_to_change(tmp_path):
    greedy = {
        "query": (
            "select subject_id, len(list(subject_id::varchar || 'padding' || i)) as time, 1 as event from "
            "range(1) as s (subject_id), range(20000000) as t (i) group by 1"
        )
    }
    with pytest.raises(lmduck.InputError, match="Raise `memory_limit`"):
        lmduck.validate(**cohort(1) | {"followup": greedy}, memory_limit="64MB", temp_directory=tmp_path)
    assert not list(tmp_path.iterdir())


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_no_spill_and_earlier_results_whole(stop, extract, tmp_path):
    out, spill = tmp_path / "out", tmp_path / "spill"
    spill.mkdir()
    lmduck.validate(**cohort(1), report=False).write(out)
    before = {path: path.read_bytes() for folder in (out, extract) for path in folder.iterdir()}
    settings = [
        "memory_limit=160MB",
        "threads=2",
        f"temp_directory={spill}",
        "uncertainty.method=bootstrap",
        "uncertainty.replicates=100000",
    ]
    command = [
        sys.executable,
        "-m",
        "lmduck",
        "validate",
        extract / "protocol.toml",
        "--out",
        out,
        *(f"--set={each}" for each in settings),
    ]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        try:
            wait_until(lambda: list(spill.glob("*/*")))
            assert stat.S_IMODE(next(spill.iterdir()).stat().st_mode) == 0o700
            process.send_signal(stop)
            printed = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert (process.returncode, printed) == ((-9, "") if stop == signal.SIGKILL else (130, "Interrupted.\n"))
    wait_until(lambda: not list(spill.iterdir()))
    assert before == {path: path.read_bytes() for folder in (out, extract) for path in folder.iterdir()}


def test_progress_shows_on_a_terminal():
    reader, writer = pty.openpty()
    command = [sys.executable, "-m", "lmduck", "validate", PBC]
    subprocess.run(command, stderr=writer, stdout=subprocess.DEVNULL, check=True, env=os.environ | {"TERM": "xterm"})
    os.close(writer)
    shown = b""
    while b"Estimating" not in shown:
        shown += os.read(reader, 65536)
    assert b"Reading" in shown
