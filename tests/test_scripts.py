import re
import shutil
import subprocess
import sys

import pytest
from helpers import HAM_TEXT, REPOSITORY_ROOT, SPAM_TEXT, make_labeled_rows, write_csv

pytestmark = pytest.mark.slow


def run_script(relative_path, *arguments):
    command = [sys.executable, REPOSITORY_ROOT / relative_path, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_entry_scripts_run_their_commands(trained_run):
    options = ["--checkpoint", trained_run.checkpoint_directory]
    assert "--train-layers" in run_script("scripts/train.py", "--help")
    assert "Precision" in run_script("scripts/evaluate.py", *options)
    assert run_script("scripts/classify.py", *options, SPAM_TEXT).startswith("spam")


def test_quality_benchmark_reports_files_peers_and_obfuscations(trained_run):
    write_csv("ham.csv", make_labeled_rows(20, 0, seed=1))
    write_csv("spam.csv", make_labeled_rows(0, 20, seed=1))
    write_csv("noisy.csv", [("spam", SPAM_TEXT)] * 15 + [("spam", HAM_TEXT)] * 5)
    options = ["--files", "noisy.csv", "--eer", "ham.csv", "spam.csv"]
    options += ["--obfuscate", "ham.csv", "spam.csv", "--sample-size", 5]
    checkpoint_directory = trained_run.checkpoint_directory
    output = run_script("benchmarks/quality.py", checkpoint_directory, "--peers", "svm", *options)
    assert "| noisy.csv: spam | 20 | 75.0% |" in output
    assert "| svm | 0.0% | 0.0% to 0.0% |" in output
    assert re.search(r"\| spam \| HTML entities \| [\d.]+% \| 0\.0 \|", output)


def test_folds_benchmark_counts_errors_by_label(trained_run):
    rows = [("ham", HAM_TEXT, 0), ("spam", SPAM_TEXT, 0)] * 10
    rows += [("spam", HAM_TEXT, 0)] * 3 + [("ham", SPAM_TEXT, 0)] * 2
    rows += [("spam", HAM_TEXT, 1), ("ham", SPAM_TEXT, 1)] * 4
    write_csv("folds.csv", rows, ("label", "text", "fold"))
    shutil.copytree(trained_run.checkpoint_directory, "work/fold0")  # an existing run is reused
    output = run_script("benchmarks/folds.py", "folds.csv", "--only", 0, "--work", "work")
    assert re.fullmatch(r"spamsift: 5 \w+ \(2 ham \+ 3 spam\)\n", output)


def test_speed_benchmark_imports_and_lists_its_sections():
    assert "--parts" in run_script("benchmarks/speed.py", "--help")
