"""Every key that a release stored or printed is still written. New keys may be added."""

import json
from pathlib import Path

import numpy as np
from helpers import make_labeled_rows, read_manifest_json, write_csv

from spamsift.checkpoint.manifest import read_manifest, write_manifest

RELEASED_JSON_KEYS = json.loads((Path(__file__).parent / "json_keys.json").read_text())


def collect_keys(value, prefix=""):
    """Return the dotted path of every key in nested dicts and lists."""
    if isinstance(value, list):
        return {key for item in value for key in collect_keys(item, prefix)}
    if not isinstance(value, dict):
        return set()
    nested_keys = (collect_keys(item, f"{prefix}{key}.") for key, item in value.items())
    return {prefix + key for key in value}.union(*nested_keys)


def test_manifest_round_trip_preserves_every_stored_value():
    directory = Path("format2/adapted")
    released_content = read_manifest_json(directory)
    write_manifest(directory, read_manifest(directory))
    rewritten_content = read_manifest_json(directory)
    assert collect_keys(released_content) <= collect_keys(rewritten_content)
    for key in released_content.keys() - {"format", "tokenizer"}:
        assert rewritten_content[key] == released_content[key]
    assert released_content["tokenizer"].items() <= rewritten_content["tokenizer"].items()


def test_training_writes_every_released_manifest_key(trained_run):
    released_keys = collect_keys(read_manifest_json("format2/checkpoint"))
    # This run has no early exit, and lowercase input needs no uppercase augmentation.
    released_keys -= {"sizes.exit.onnx", "sha256.exit.onnx", "settings.changes.capitals"}
    assert released_keys <= collect_keys(read_manifest_json(trained_run.checkpoint_directory))


def test_adaptation_writes_every_released_array_and_split(run_cli):
    options = ["--data", "format2/corrections.csv", "--out", "child"]
    assert run_cli("train", "--from", "format2/checkpoint", *options).returncode == 0
    with (
        np.load("format2/adapted/taught.npz") as released_content,
        np.load("child/taught.npz") as current_content,
    ):
        assert {name: current_content[name].dtype for name in released_content} == {
            name: released_content[name].dtype for name in released_content
        }
        assert set(current_content["rows"]["fingerprint"]) == set(
            released_content["rows"]["fingerprint"]
        )
    released_splits, current_splits = (
        json.loads(Path(directory, "splits.json").read_text())
        for directory in ("format2/adapted", "child")
    )
    assert current_splits.keys() == released_splits.keys()


def test_evaluate_prints_every_released_key(run_cli):
    path = write_csv("new.csv", make_labeled_rows(20, 20, seed=5))
    options = ["--checkpoint", "format2/adapted", "--against", "format2/checkpoint"]
    result = run_cli("evaluate", *options, "--data", path, "--json")
    assert set(RELEASED_JSON_KEYS["evaluate"]) <= collect_keys(json.loads(result.stdout))


def test_classify_prints_every_released_key(run_cli):
    options = ["--checkpoint", "format2/adapted", "--format", "jsonl", "--explain"]
    result = run_cli("classify", *options, "prize")
    assert set(RELEASED_JSON_KEYS["classify"]) <= collect_keys(json.loads(result.stdout))
