"""After a signal or a write failure, an output is complete or absent, and a retry succeeds."""

import json
import os
import shutil
import signal
import subprocess
import sys
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import REPOSITORY_ROOT, assert_cli_error, make_labeled_rows, make_oov_rows, write_csv

from spamsift import SpamsiftError
from spamsift.checkpoint.manifest import find_latest_checkpoint, read_manifest, verify_checksums
from spamsift.checkpoint.output_directory import publish_directory
from spamsift.checkpoint.paths import MANIFEST_FILE, TRAINING_STATE_FILE, WEIGHTS_FILE

OUTPUT_DIRECTORY = Path("checkpoints/out")
KILL_COUNT = 20
# Each of these kills costs an ONNX export, so the default is lower.
TRAINING_KILL_COUNT = int(os.environ.get("SPAMSIFT_TEST_KILL_COUNT", "3"))
SIGNALS = (signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)
COMMANDS = {
    "adapt": "train --from checkpoint --data corrections.csv --out",
    "calibrate": "calibrate --checkpoint checkpoint --data sample.csv --out",
    "export": "export --checkpoint checkpoint --out",
    "dask": "score_dask --checkpoint checkpoint part*.csv",
    "train": "train --base base --data messages.csv --epochs 2 --lr 3e-3 --batch-size 16 --out",
    "distill": "distill --checkpoint teacher --out",
}


@pytest.fixture(scope="module")
def run_fork():
    command = [sys.executable, Path(__file__).with_name("fork_server.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as server:

        def send_request(arguments, **options):
            request = {"arguments": arguments, "cwd": str(Path.cwd()), **options}
            request["directory_name"] = OUTPUT_DIRECTORY.parent.name
            print(json.dumps(request), file=server.stdin, flush=True)
            return SimpleNamespace(**json.loads(server.stdout.readline()))

        yield send_request


@pytest.fixture
def scheduler_address():
    from distributed import LocalCluster

    options = {"processes": False, "protocol": "tcp://", "dashboard_address": None}
    with LocalCluster(n_workers=1, host="127.0.0.1", **options) as cluster:
        yield cluster.scheduler_address


@pytest.fixture(params=COMMANDS)
def command(request, tiny_gpt2_directory):
    """The arguments of a command that writes `OUTPUT_DIRECTORY`. Its input files are created."""
    shutil.copytree(REPOSITORY_ROOT / "tests/released/format2", ".", dirs_exist_ok=True)
    Path("base").symlink_to(tiny_gpt2_directory)
    if request.param == "distill":
        Path("teacher").symlink_to(request.getfixturevalue("trained_run").checkpoint_directory)
    write_csv("sample.csv", make_oov_rows(40))
    for index in range(8):
        write_csv(f"part{index}.csv", make_labeled_rows(100, 0, seed=index))
    arguments = [*COMMANDS[request.param].split(), str(OUTPUT_DIRECTORY)]
    is_resumable = request.param in ("train", "distill")
    return SimpleNamespace(name=request.param, arguments=arguments, is_resumable=is_resumable)


def read_output():
    """Return the content of each file, except the files that name their directory or time."""
    if (OUTPUT_DIRECTORY / MANIFEST_FILE).exists():
        verify_checksums(OUTPUT_DIRECTORY, manifest := read_manifest(OUTPUT_DIRECTORY))
        return manifest.checksums, manifest.policy, manifest.sources
    return {path.name: path.read_bytes() for path in OUTPUT_DIRECTORY.iterdir()}


def retry_command(run_fork, command):
    """Check that the failed `command` left no result, and complete it."""
    assert find_latest_checkpoint() is None
    is_started = (OUTPUT_DIRECTORY / TRAINING_STATE_FILE).exists()
    resume_arguments = ["train", "--resume", str(OUTPUT_DIRECTORY)]
    result = run_fork(resume_arguments if is_started else command.arguments)
    assert result.exit_code == 0, result.output
    assert not list(OUTPUT_DIRECTORY.parent.rglob(".*"))


@pytest.mark.slow
def test_killed_command_leaves_a_complete_output_or_none(request, run_fork, command):
    if command.name == "dask":
        command.arguments += ["--scheduler", request.getfixturevalue("scheduler_address")]
    reference = run_fork(command.arguments)
    assert reference.exit_code == 0, reference.output
    expected_output = read_output()
    kill_count = TRAINING_KILL_COUNT if command.is_resumable else KILL_COUNT
    event_indices = np.linspace(reference.event_count - 1, 0, kill_count, endpoint=False)
    for event_index, signal_number in zip(event_indices.astype(int).tolist(), cycle(SIGNALS)):
        shutil.rmtree(OUTPUT_DIRECTORY.parent)
        result = run_fork(command.arguments, event_index=event_index, signal=signal_number)
        assert result.exit_code in (-signal_number, 128 + signal_number), result.output
        assert "Traceback" not in result.output
        completion_path = OUTPUT_DIRECTORY / (MANIFEST_FILE if command.is_resumable else "")
        if not completion_path.exists():
            retry_command(run_fork, command)
        assert read_output() == expected_output


@pytest.mark.slow
def test_write_failure_leaves_no_output(run_fork, command):
    result = run_fork(command.arguments, max_file_size=4096 if command.name == "dask" else 100_000)
    assert_cli_error(
        SimpleNamespace(returncode=result.exit_code, stderr=result.output), "File too large"
    )
    if not (OUTPUT_DIRECTORY / TRAINING_STATE_FILE).exists():
        assert not list(OUTPUT_DIRECTORY.parent.iterdir())
    retry_command(run_fork, command)
    assert read_output()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["calibrate", "export"], indirect=True)
def test_existing_empty_directory_accepts_a_retry(run_fork, command):
    OUTPUT_DIRECTORY.mkdir(parents=True)
    inode = OUTPUT_DIRECTORY.stat().st_ino
    assert run_fork(command.arguments, max_file_size=100_000).exit_code == 2
    assert not list(OUTPUT_DIRECTORY.iterdir())
    assert run_fork(command.arguments, event_index=12, signal=signal.SIGKILL).exit_code < 0
    assert list(OUTPUT_DIRECTORY.glob("[a-z]*"))
    retry_command(run_fork, command)
    assert OUTPUT_DIRECTORY.stat().st_ino == inode


def test_concurrent_writer_does_not_overwrite_a_published_directory():
    def publish_weights(content, run_concurrently=lambda: None):
        with publish_directory(OUTPUT_DIRECTORY) as directory:
            run_concurrently()
            (directory / WEIGHTS_FILE).write_text(content)

    with pytest.raises(SpamsiftError, match="already exists"):
        publish_weights("second", lambda: publish_weights("first"))
    with pytest.raises(SpamsiftError, match="already exists"):
        publish_weights("third")
    assert read_output() == {WEIGHTS_FILE: b"first"}
    assert list(OUTPUT_DIRECTORY.parent.iterdir()) == [OUTPUT_DIRECTORY]
