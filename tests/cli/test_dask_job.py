import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import HAM_TEXT, REPOSITORY_ROOT, SPAM_TEXT, make_labeled_rows, parse_json_lines

pytestmark = pytest.mark.slow


def run_dask_job(input_location, *options):
    script_path = REPOSITORY_ROOT / "scripts/score_dask.py"
    command = [sys.executable, script_path, input_location, "out", *options]
    return subprocess.run(command, capture_output=True, text=True)


def read_job_output(result, expected_exit_code=0):
    assert result.returncode == expected_exit_code, result.stderr
    assert {path.stat().st_mode & 0o777 for path in Path("out").iterdir()} == {0o600}
    return pd.read_parquet("out")


@pytest.mark.parametrize("input_format", ["csv", "parquet"])
def test_job_classifies_every_row_of_every_partition(trained_run, classifier, input_format):
    rows = [*make_labeled_rows(), ("ham", "NA"), ("ham", "z" * 60_000)]
    frame = pd.DataFrame(rows, columns=["label", "text"])
    Path("in").mkdir()
    for index in range(3):
        write_partition = getattr(frame[index * 101 :][:101], f"to_{input_format}")
        write_partition(f"in/{index}.{input_format}", index=False)
    input_location = "in/*.csv" if input_format == "csv" else "in"
    result = run_dask_job(input_location, "--checkpoint", trained_run.checkpoint_directory)
    output = read_job_output(result, expected_exit_code=2)
    assert "1 rows were rejected" in result.stderr
    expected = [prediction.label for prediction in classifier.classify_many(frame["text"][:-1])]
    assert output["label"][:-1].tolist() == expected
    assert output["input_label"].tolist() == frame["label"].tolist()
    assert "50,000" in output["error"].iloc[-1]


def test_csv_output_matches_the_classify_command(run_cli):
    Path("a.csv").write_text(f"id,from,body\n007,Ann,well, {HAM_TEXT}\n008,Bob,NA\n")
    Path("b.csv").write_text(f"body;id;from\n{SPAM_TEXT};009;Cy\n")
    Path("c.csv").write_text("id,from,body\n")
    Path("rules.toml").write_text("block.senders = ['bob']")
    options = ["--sender-column", "from", "--rules", "rules.toml"]
    shutil.copytree(REPOSITORY_ROOT / "tests/released/format2/checkpoint", "checkpoints/latest")
    result = run_dask_job("*.csv", *options)
    assert "Using the checkpoint checkpoints/latest" in result.stderr
    output = read_job_output(result).rename(columns={"body": "text"})
    options += ["--format", "jsonl"]
    results = [run_cli("classify", "--input", name, *options) for name in ("a.csv", "b.csv")]
    expected = pd.DataFrame(parse_json_lines("".join(result.stdout for result in results)))
    assert output["id"].tolist() == ["007", "008", "009"]
    assert output["rule"][1] == "block sender bob"
    for column_name in ("from", "text", "label", "action", "model"):
        assert output[column_name].tolist() == expected[column_name].tolist()


def test_parquet_index_int64_ids_and_partition_keys_are_preserved():
    ids = pd.array([2**62 + 1, None], "Int64")
    frame = pd.DataFrame(
        {"id": ids, "text": [HAM_TEXT, SPAM_TEXT], "tags": [[1], []], "label": "x"}
    )
    partitions = {
        1: frame.set_axis(pd.RangeIndex(5, 7, name="row")),
        2: frame.set_axis(pd.Index([9, 2], name="row")).iloc[:, ::-1],  # reversed column order
    }
    for day, partition in partitions.items():
        Path(f"in/day={day}").mkdir(parents=True)
        partition.to_parquet(f"in/day={day}/a.parquet")
    output = read_job_output(run_dask_job("in"))
    assert output["row"].tolist() == [5, 6, 9, 2]
    assert output["day"].tolist() == [1, 1, 2, 2]
    assert output["id"].dropna().tolist() == [2**62 + 1] * 2
    assert output["input_label"].tolist() == ["x"] * 4


def test_invalid_partition_prints_one_error_line_and_removes_the_output():
    Path("a.csv").write_text(f"id,text\n1,{HAM_TEXT}\n")
    result = run_dask_job("*.csv", "--text-column", "body", "--checkpoint", "builtin")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
    assert "a.csv" in result.stderr
    assert list(Path().iterdir()) == [Path("a.csv")]
