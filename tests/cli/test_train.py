import json
import re
import resource
import shutil
import signal
import subprocess
import time
from copy import replace
from pathlib import Path

import msgspec
import pytest
import torch
from helpers import (
    CLI_COMMAND,
    SPAM_TEXT,
    TINY_TRAINING_ARGUMENTS,
    assert_cli_error,
    make_labeled_rows,
    read_manifest_json,
    run_cli_subprocess,
    write_csv,
)

from spamsift import Classifier
from spamsift.checkpoint.output_directory import lock_output_directory, resolve_output_directory
from spamsift.checkpoint.paths import TRAINING_STATE_FILE
from spamsift.data.dataset import DatasetSpec
from spamsift.labels import BINARY_CLASSES
from spamsift.training import distill
from spamsift.training.config import TrainingConfig
from spamsift.training.loading import load_gpt
from spamsift.training.run import TrainingRun, read_plan
from spamsift.training.train import train_model
from spamsift.training.weights import load_base_model


@pytest.fixture
def evaluate_to_json(run_cli):
    def evaluate_checkpoint(checkpoint, *options):
        return json.loads(
            run_cli("evaluate", "--checkpoint", checkpoint, *options, "--json").stdout
        )

    return evaluate_checkpoint


def read_weight_bytes(checkpoint_directory):
    return (Path(checkpoint_directory) / "model.safetensors").read_bytes()


def list_file_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_run_reports_each_epoch_and_records_the_best(trained_run):
    assert len(re.findall(r"Epoch \d: train loss .* validation loss", trained_run.stdout)) == 4
    assert "unseen built-in codes and notices" in trained_run.stdout
    assert "spamsift classify --checkpoint" in trained_run.stdout
    manifest = read_manifest_json(trained_run.checkpoint_directory)
    best_record = max(
        (record for record in manifest["history"] if record["end_of_epoch"]),
        key=lambda record: (record["validation"]["accuracy"], -record["validation"]["loss"]),
    )
    assert len(manifest["history"]) >= 10
    assert manifest["settings"].keys() == msgspec.to_builtins(TrainingConfig()).keys()
    evaluation_lines = [line for line in trained_run.stdout.splitlines() if "| val" in line]
    assert all(line.endswith(" real rows") for line in evaluation_lines)
    assert manifest["best_epoch"] == best_record["epoch"]
    assert best_record["validation"]["rows"] >= 28


@pytest.mark.slow
def test_checkpoint_has_the_weights_of_the_best_epoch(run_cli, trained_run):
    # Inverted validation labels make later epochs worse. The book preset has a constant learning
    # rate, so a shorter run is a prefix of a longer one.
    rows = make_labeled_rows(20, 20, seed=1)
    write_csv(
        "inverted.csv", [("ham" if label == "spam" else "spam", text) for label, text in rows]
    )
    arguments = [*trained_run.arguments, "--preset", "book", "--val-data", "inverted.csv"]
    assert run_cli(*arguments, "--epochs", 4, "--out", "full").returncode == 0
    best_epoch = read_manifest_json("full")["best_epoch"]
    assert best_epoch < 4
    assert run_cli(*arguments, "--epochs", best_epoch, "--out", "prefix").returncode == 0
    assert read_weight_bytes("full") == read_weight_bytes("prefix")


@pytest.mark.slow
def test_weights_do_not_depend_on_the_evaluation_interval(run_cli, trained_run):
    assert run_cli(*trained_run.arguments, "--eval-every", 1, "--eval-iter", 5).returncode == 0
    [run_directory] = Path("checkpoints").iterdir()
    assert read_weight_bytes(run_directory) == read_weight_bytes(trained_run.checkpoint_directory)
    steps = [record["step"] for record in read_manifest_json(run_directory)["history"]]
    assert steps == list(range(1, len(steps) + 1))
    assert str(run_directory) in run_cli("classify", "hi").stderr


@pytest.mark.parametrize(
    ("options", "expected_substrings"),
    [
        (["--layers", 3], ["has 2 blocks"]),
        (["--layers", 1, "--train-layers", 2], ["--train-layers 1"]),
        (["--split", "0.5,0.1"], ["three fractions"]),
        (["--split", "0.9,0,0.1"], ["--val-data"]),
        (["--max-false-alarms", 0.01], ["299", "--val-data"]),
        (["--lr", 1e30], ["not finite", "--lr"]),
        (["--max-false-alarms", "1e-320"], ["--max-false-alarms"]),
        (["--from", ""], ["--from"]),
        (["--device", "tpu"], ["cpu"]),
        (["--preset", "fast"], ["best"]),
        (["--epochs", 0], ["--epochs"]),
        (["--data", "missing.csv"], ["missing.csv"]),
        (["--base", "."], ["config.json"]),
    ],
)
def test_invalid_option_fails_without_output(run_cli, trained_run, options, expected_substrings):
    assert_cli_error(
        run_cli(*trained_run.arguments, *options, "--out", "run"), *expected_substrings
    )
    assert not Path("run").exists()


@pytest.mark.parametrize("spam_count", [0, 1])
def test_too_few_rows_of_one_label_is_an_error(run_cli, tiny_gpt2_directory, spam_count):
    data_path = write_csv("imbalanced.csv", make_labeled_rows(50, spam_count))
    result = run_cli("train", "--base", tiny_gpt2_directory, "--data", data_path)
    assert_cli_error(result, "no spam", "at least 3")


def test_existing_checkpoint_is_not_overwritten(run_cli, trained_run):
    directory = trained_run.checkpoint_directory
    assert_cli_error(run_cli(*trained_run.arguments, "--out", directory), "already exists")
    assert_cli_error(run_cli("train", "--resume", directory), "already finished")


def test_concurrent_runs_cannot_share_an_output_directory(run_cli, trained_run):
    assert resolve_output_directory(None) != resolve_output_directory(None)
    with lock_output_directory(Path("run")):
        assert_cli_error(run_cli(*trained_run.arguments, "--out", "run"), "another run")


@pytest.mark.slow
def test_rare_spam_is_learned_within_the_fpr_limit(run_cli, evaluate_to_json, tiny_gpt2_directory):
    data_path = write_csv("rare.csv", make_labeled_rows(2000, 20))
    validation_path = write_csv("validation.csv", make_labeled_rows(120, 20, seed=1))
    options = ["--val-data", validation_path, "--max-false-alarms", 0.05, "--split", "1,0,0"]
    options += ["--from-scratch", "--preset", "best", "--epochs", 1, "--lr", 3e-3, "--out", "run"]
    result = run_cli("train", "--base", tiny_gpt2_directory, "--data", data_path, *options)
    assert "On the validation split" in result.stdout
    metrics = evaluate_to_json("run", "--data", validation_path)
    assert metrics["rows"] == 140
    assert f"threshold is {metrics['threshold']:.4f}" in result.stdout
    assert metrics["recall"] > 0.8
    assert metrics["confusion"]["fp"] <= 1


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.slow
def test_interrupted_run_resumes_to_the_same_weights(run_cli, trained_run, signal_number):
    run_directory = Path("checkpoints/run")
    command = [*CLI_COMMAND, *map(str, trained_run.arguments), "--out", run_directory]

    def restore_sigint_handler():  # a shell starts background jobs with SIGINT ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, preexec_fn=restore_sigint_handler, **streams) as process:
        while not (run_directory / TRAINING_STATE_FILE).exists():
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(signal_number)
        assert b"Traceback" not in process.communicate()[1]
    assert "builtin" in run_cli("classify", "hi").stderr
    assert_cli_error(run_cli("classify", "--checkpoint", run_directory, "hi"), "--resume")
    assert_cli_error(run_cli(*trained_run.arguments, "--out", run_directory), "--resume")
    resume_arguments = ["train", "--resume", run_directory]
    assert_cli_error(run_cli(*resume_arguments, "--epochs", 9), "configuration saved")
    assert run_cli(*resume_arguments).returncode == 0
    assert read_weight_bytes(run_directory) == read_weight_bytes(trained_run.checkpoint_directory)
    assert list_file_names(run_directory) == list_file_names(trained_run.checkpoint_directory)


@pytest.mark.slow
def test_run_resumes_within_an_epoch(trained_run, tiny_gpt2_directory):
    base_model = str(tiny_gpt2_directory)
    config = TrainingConfig(base=base_model, layer_count=2, min_steps=0, save_interval=3)
    spec = DatasetSpec([str(trained_run.data_path)])

    def create_run(directory, on_evaluation, resumed_dataset=None):
        Path(directory).mkdir(exist_ok=True)
        device = torch.device("cpu")
        return TrainingRun(spec, Path(directory), device, on_evaluation, resumed_dataset)

    def interrupt_at_step_5(record, _):
        if record.step == 5:
            raise KeyboardInterrupt

    train_model(config, create_run("reference", print))
    with pytest.raises(KeyboardInterrupt):
        train_model(config, create_run("resumed", interrupt_at_step_5))
    saved_config, dataset = read_plan(Path("resumed"), spec)
    steps = []
    resumed_run = create_run("resumed", lambda record, _: steps.append(record.step), dataset)
    train_model(saved_config, resumed_run)
    assert steps[0] == 4
    assert read_weight_bytes("resumed") == read_weight_bytes("reference")


@pytest.mark.slow
def test_run_resumes_after_a_write_failure_without_retraining(run_cli, trained_run):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))

    # With frozen embeddings, the training state is below the limit and the final weights exceed it.
    arguments = [*trained_run.arguments, "--train-layers", 2, "--out"]
    assert_cli_error(
        run_cli_subprocess(*arguments, "run", preexec_fn=limit_file_size), "free space"
    )
    result = run_cli("train", "--resume", "run")
    assert (result.returncode, result.stdout.count("Epoch")) == (0, 0)
    assert Classifier.load("run").classify(SPAM_TEXT).label == "spam"
    assert run_cli(*arguments, "reference").returncode == 0
    assert read_weight_bytes("run") == read_weight_bytes("reference")


@pytest.mark.slow
def test_book_preset_balances_labels_and_trains_only_the_last_block(
    run_cli, evaluate_to_json, trained_run, tiny_gpt2_directory
):
    assert run_cli(*trained_run.arguments, "--preset", "book", "--out", "book").returncode == 0
    confusion = evaluate_to_json("book")["confusion"]
    label_counts = confusion["tp"] + confusion["fn"], confusion["tn"] + confusion["fp"]
    assert label_counts == pytest.approx((20, 20), abs=2)
    settings = read_manifest_json("book")["settings"]
    assert (settings["train_layers"], settings["plain_loss"]) == (1, True)

    base_config = TrainingConfig(base=str(tiny_gpt2_directory), layer_count=2)
    base_weights = load_base_model(base_config, BINARY_CLASSES).state_dict()
    updated_modules = {
        re.match(r"h\.\d+|\w+", name)[0]
        for name, weight in load_gpt(Path("book")).state_dict().items()
        if (weight - base_weights[name]).abs().max() > 1e-3  # more than the quantization error
    }
    assert updated_modules == {"h.1", "ln_f", "head"}


@pytest.mark.slow
def test_collapsed_model_does_not_become_the_default(run_cli, trained_run):
    result = run_cli(*trained_run.arguments, "--lr", 1e-300, "--epochs", 1)
    assert_cli_error(result, "every message", "--lr")
    assert "builtin" in run_cli("classify", "hi").stderr


def test_unrelated_plan_file_is_not_deleted(run_cli, tiny_gpt2_directory):
    Path("mine").mkdir()
    Path("mine/plan.json").write_text("{}")
    options = ["--base", tiny_gpt2_directory, "--data", "missing.csv", "--out", "mine"]
    assert_cli_error(run_cli("train", *options), "exists")
    assert_cli_error(run_cli("train", "--resume", "mine"), "plan.json", "corrupt")
    assert Path("mine/plan.json").read_text() == "{}"


@pytest.mark.slow
def test_distill_writes_a_smaller_accurate_checkpoint(run_cli, evaluate_to_json, trained_run):
    teacher_directory = trained_run.checkpoint_directory
    assert run_cli("distill", "--checkpoint", teacher_directory, "--out", "student").returncode == 0
    assert evaluate_to_json("student")["accuracy"] > 0.9
    assert len(read_weight_bytes("student")) < len(read_weight_bytes(teacher_directory)) / 3


@pytest.mark.slow
def test_distill_reduces_the_layer_count(run_cli, evaluate_to_json, trained_run, monkeypatch):
    config = replace(distill.DISTILLATION_CONFIG, layer_count=1, epochs=6, learning_rate=3e-3)
    monkeypatch.setattr(distill, "DISTILLATION_CONFIG", config)
    teacher_directory = trained_run.checkpoint_directory
    assert run_cli("distill", "--checkpoint", teacher_directory, "--out", "student").returncode == 0
    assert read_manifest_json("student")["shape"]["layers"] == 1
    assert evaluate_to_json("student")["accuracy"] > 0.9


@pytest.mark.slow
def test_non_ascii_paths_work_in_an_ascii_locale(tiny_gpt2_directory, trained_run):
    def run_in_ascii_locale(*arguments):
        environment = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
        result = run_cli_subprocess(*arguments, env=environment)
        assert result.returncode == 0, result.stderr
        assert "nanobind: leaked" not in result.stderr  # printed at exit if gc.freeze covers onnx
        return result.stdout

    data_path = shutil.copy(trained_run.data_path, "données.csv")
    options = ["--base", tiny_gpt2_directory, "--data", data_path, *TINY_TRAINING_ARGUMENTS]
    assert "modèles/a" in run_in_ascii_locale("train", *options, "--out", "modèles/a")
    run_in_ascii_locale("evaluate", "--checkpoint", "modèles/a")
    stdout = run_in_ascii_locale("classify", "--checkpoint", "modèles/a", "café ☕")
    assert stdout.endswith("\tcafé ☕\n")
