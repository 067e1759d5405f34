"""Run the examples in the documentation, in an empty working directory."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import REPOSITORY_ROOT, TINY_TRAINING_ARGUMENTS

README_PATH = REPOSITORY_ROOT / "README.md"
CONSOLE_EXAMPLE_PATTERN = re.compile(r"^\$ (spamsift .*)\n((?:(?!\$ |```).*\n)*)", re.MULTILINE)


def run_shell_command(command):
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": search_path}
    result = subprocess.run(
        command, shell=True, capture_output=True, encoding="utf-8", env=environment
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def normalize_output_line(line):
    """Mask numbers, and remove the reference to model-written rows: the test data has none."""
    return re.sub(r"[-+]?\d[\d.,]*%?", "0", line).replace(" and model-written", "").split()


def read_python_example(relative_path):
    markdown = (REPOSITORY_ROOT / relative_path).read_text(encoding="utf-8")
    return re.search(r"```python\n(.*?)```", markdown, re.DOTALL)[1]


@pytest.mark.slow
def test_readme_commands_print_the_documented_output(tiny_gpt2_directory, trained_run):
    examples = CONSOLE_EXAMPLE_PATTERN.findall(README_PATH.read_text(encoding="utf-8"))
    assert {command.split()[1] for command, _ in examples} >= {"classify", "train", "evaluate"}
    for command, documented_output in examples:
        if command.startswith("spamsift classify"):
            actual, expected = run_shell_command(command).split("\t"), documented_output.split("\t")
            assert actual[0] == expected[0]
            assert float(actual[1]) == pytest.approx(float(expected[1]), abs=0.002)
            continue
        if command.startswith("spamsift train"):  # the real run takes minutes and a download
            command = f"spamsift train --base {tiny_gpt2_directory} --data {trained_run.data_path}"
            command += f" {' '.join(TINY_TRAINING_ARGUMENTS)}"
        actual_lines = list(map(normalize_output_line, run_shell_command(command).splitlines()))
        for line in documented_output.splitlines():
            assert line == "..." or normalize_output_line(line) in actual_lines


def test_python_api_example_runs():
    Path("example.py").write_text(read_python_example("docs/commands.md"))
    assert run_shell_command("python example.py").startswith("Prediction(label='ham'")


def test_evaluation_loop_example_runs():
    printed_values = []
    exec(read_python_example("docs/how-it-works.md"), {"print": printed_values.append})
    assert [(metrics.rows, metrics.accuracy) for metrics in printed_values[-1]] == [(2, 1)] * 2


def test_relative_links_resolve():
    for page_path in [README_PATH, *REPOSITORY_ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page_path.read_text(encoding="utf-8")):
            assert (page_path.parent / target).exists(), f"{page_path.name}: {target}"
