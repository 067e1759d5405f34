import csv
import json
import os
import random
import subprocess
import sys
from pathlib import Path

from spamsift import Classifier
from spamsift.labels import BINARY_CLASSES

REPOSITORY_ROOT = Path(__file__).parent.parent
CLI_COMMAND = [sys.executable, "-m", "spamsift"]
TINY_TRAINING_ARGUMENTS = ["--epochs", "4", "--lr", "3e-3", "--batch-size", "16"]

HAM_WORDS = """see you at home later mum dinner tonight running late bus love sorry tomorrow lunch
gym film kids school garden walk coffee bed sleep work meeting sister dog park"""
SPAM_WORDS = """prize claim winner cash urgent bonus casino loan offer voucher jackpot reward
selected unclaimed guaranteed ringtone subscribe credit deal exclusive"""
HAM_TEXT = "see you at home for dinner tonight"
SPAM_TEXT = "urgent winner claim cash prize bonus"
# Pseudowords, which are out of vocabulary for every checkpoint.
OOV_WORDS = {
    "ham": "жолан мирек тавуш осенд бурих кельма дрофим улесь нагит шовер пелун зирта",
    "spam": "чакра фюмил щедок ялвин гэзум цорап хибель рюкас вошим эндаг лыпот кважи",
}


def make_labeled_rows(ham_count=200, spam_count=100, seed=0):
    """Return linearly separable (label, text) rows without near-duplicates."""
    rng = random.Random(seed)
    labels = ["ham"] * ham_count + ["spam"] * spam_count
    words = {"ham": HAM_WORDS.split(), "spam": SPAM_WORDS.split()}
    return [(label, " ".join(rng.sample(words[label], rng.randint(6, 9)))) for label in labels]


def make_oov_rows(row_count, seed=0):
    """Return (label, text) rows of `OOV_WORDS`, alternating between ham and spam."""
    rng = random.Random(seed)
    labels = [("ham", "spam")[index % 2] for index in range(row_count)]
    return [(label, " ".join(rng.sample(OOV_WORDS[label].split(), 5))) for label in labels]


def build_tiny_model(family, classes=BINARY_CLASSES, **config_overrides):
    from spamsift.training.config import ModelConfig
    from spamsift.training.weights import PAD_IDS, VOCAB_SIZES, build_random_model

    fields = {
        "family": family,
        "layer_count": 2,
        "hidden_size": 16,
        "head_count": 2,
        "kv_head_count": 2 if family == "gpt2" else 1,
        "intermediate_size": 64,
        "context_length": 128,
        "vocab_size": VOCAB_SIZES[family],
        "pad_id": PAD_IDS[family],
        "rope_theta": 1e4,
    }
    return build_random_model(ModelConfig(**fields | config_overrides), classes)


def write_csv(path, rows, header=("label", "text")):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return Path(path)


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def read_manifest_json(checkpoint_directory):
    return json.loads((Path(checkpoint_directory) / "checkpoint.json").read_text())


def run_cli_subprocess(*arguments, stdin="", env=None, **options):
    return subprocess.run(
        [*CLI_COMMAND, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        env={**os.environ, **(env or {})},
        **options,
    )


def assert_cli_error(result, *expected_substrings):
    """Assert exit code 2, no traceback, and one error line with all `expected_substrings`."""
    assert result.returncode == 2
    assert "Traceback" not in result.stderr
    lines = result.stderr.splitlines()
    [error_line] = [line for line in lines if line.startswith("spamsift: error: ")]
    for substring in expected_substrings:
        assert substring in error_line


def compute_accuracy(checkpoint, rows):
    predictions = Classifier.load(checkpoint).classify_many([text for _, text in rows])
    correct_count = sum(
        prediction.label == label for prediction, (label, _) in zip(predictions, rows, strict=True)
    )
    return correct_count / len(rows)
