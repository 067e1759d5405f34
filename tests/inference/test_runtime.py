import os
import shutil
from pathlib import Path

import pytest
from helpers import HAM_TEXT, REPOSITORY_ROOT, SPAM_TEXT

from spamsift import Classifier
from spamsift.inference.attribution import Word, select_salient_words
from spamsift.inference.cpu_count import get_cpu_count

CHECKPOINT_DIRECTORY = REPOSITORY_ROOT / "tests/released/format2/checkpoint"
TEXTS = [HAM_TEXT, SPAM_TEXT]


def compute_full_model_logits(classifier):
    return classifier.model.compute_logits(map(classifier.tokenizer.encode, TEXTS)).tolist()


def test_checkpoint_of_symbolic_links_loads():
    Path("links").mkdir()
    for index, path in enumerate(CHECKPOINT_DIRECTORY.iterdir()):
        Path(f"cache{index}").mkdir()
        Path("links", path.name).symlink_to(Path(shutil.copy(path, f"cache{index}/blob")).resolve())
    expected = Classifier.load(CHECKPOINT_DIRECTORY).examine_many(TEXTS)
    assert Classifier.load("links").examine_many(TEXTS) == expected


def test_overwriting_the_weights_does_not_affect_a_loaded_model():
    classifier = Classifier.load(shutil.copytree(CHECKPOINT_DIRECTORY, "copy"))
    expected = compute_full_model_logits(classifier)
    weights_path = Path("copy/model.safetensors")
    for content in (bytes(weights_path.stat().st_size), b""):
        weights_path.write_bytes(content)
        assert compute_full_model_logits(classifier) == expected


@pytest.mark.parametrize(
    ("membership", "files", "expected_count"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        (
            "3:cpuset:/\n2:cpu,cpuacct:/docker/a",
            {"cpu/cpu.cfs_quota_us": "200", "cpu/cpu.cfs_period_us": "100"},
            2,
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 64),
    ],
)
def test_cpu_count_respects_cgroup_quotas(tmp_path, monkeypatch, membership, files, expected_count):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert get_cpu_count(tmp_path) == 64
    contents = {f"sys/fs/cgroup/{name}": content for name, content in files.items()}
    for name, content in (contents | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert get_cpu_count(tmp_path) == expected_count


@pytest.mark.parametrize(
    ("spam_probability", "expected"), [(0.0001, ["mum"]), (0.3, ["win", "mum"]), (0.9999, ["win"])]
)
def test_words_of_an_improbable_label_are_not_salient(spam_probability, expected):
    words = [Word("win", 0, 3, 2.0), Word("a", 4, 5, 0.1), Word("mum", 6, 9, -1.0)]
    assert [word.text for word in select_salient_words(words, spam_probability)] == expected
