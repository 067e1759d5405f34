import json
import shutil

import pytest
from helpers import SPAM_TEXT, make_labeled_rows, read_manifest_json

from spamsift import Classifier, SpamsiftError
from spamsift.checkpoint.manifest import read_manifest, write_manifest
from spamsift.checkpoint.paths import BASE_FILES, DOMAIN_FILTER_FILE, MANIFEST_FILE, REPORT_FILE

DATA_FILES = (*BASE_FILES, DOMAIN_FILTER_FILE)


@pytest.fixture
def checkpoint_copy(trained_run, tmp_path):
    return shutil.copytree(trained_run.checkpoint_directory, tmp_path / "copy")


@pytest.mark.parametrize("file_name", [MANIFEST_FILE, *DATA_FILES])
def test_load_reports_truncated_or_missing_file(checkpoint_copy, file_name):
    path = checkpoint_copy / file_name
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(SpamsiftError, match=file_name):
        Classifier.load(checkpoint_copy)
    path.unlink()
    with pytest.raises(SpamsiftError, match=file_name):
        Classifier.load(checkpoint_copy)


@pytest.mark.parametrize("file_name", DATA_FILES)
def test_load_reports_file_with_flipped_bit(checkpoint_copy, file_name):
    path = checkpoint_copy / file_name
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(SpamsiftError, match=file_name):
        Classifier.load(checkpoint_copy)


@pytest.mark.parametrize(
    "overrides", [{"classes": [["ham"]]}, {"decision": {"scale": "x"}}, {"sizes": None}], ids=str
)
def test_load_reports_invalid_manifest_value(checkpoint_copy, overrides):
    content = read_manifest_json(checkpoint_copy) | overrides
    (checkpoint_copy / MANIFEST_FILE).write_text(json.dumps(content))
    with pytest.raises(SpamsiftError, match=f"{MANIFEST_FILE} is missing or corrupt"):
        Classifier.load(checkpoint_copy)


def test_load_ignores_unknown_manifest_keys(checkpoint_copy, classifier):
    content = read_manifest_json(checkpoint_copy) | {"owner": "operations"}
    content["decision"]["note"] = "from a later release"
    (checkpoint_copy / MANIFEST_FILE).write_text(json.dumps(content))
    assert Classifier.load(checkpoint_copy).classify(SPAM_TEXT) == classifier.classify(SPAM_TEXT)


def test_load_reports_unsupported_format_version(checkpoint_copy):
    (checkpoint_copy / MANIFEST_FILE).write_text(json.dumps({"format": 99}))
    with pytest.raises(SpamsiftError, match="version 99"):
        Classifier.load(checkpoint_copy)


def test_manifest_round_trip_preserves_file_name_with_surrogates(checkpoint_copy):
    content = read_manifest_json(checkpoint_copy)
    content["sources"][0]["name"] = "caf\udce9.csv"
    (checkpoint_copy / MANIFEST_FILE).write_text(json.dumps(content))
    write_manifest(checkpoint_copy, read_manifest(checkpoint_copy))
    assert read_manifest_json(checkpoint_copy) == content


def test_checkpoint_contains_no_absolute_path_or_message_text(trained_run):
    directory = trained_run.checkpoint_directory
    assert {path.name for path in directory.iterdir()} == {MANIFEST_FILE, REPORT_FILE, *DATA_FILES}
    private_strings = [str(directory.parent.parent), "site-packages", "model.py"]
    private_strings += [text for _, text in make_labeled_rows()]
    for path in directory.iterdir():
        content = path.read_bytes()
        assert not [string for string in private_strings if string.encode() in content]
