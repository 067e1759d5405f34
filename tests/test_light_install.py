"""Run the CLI with only the packages that requirements-light.txt installs."""

import subprocess
import sys
from importlib import metadata

import pytest
import requests
from helpers import HAM_TEXT, REPOSITORY_ROOT, assert_cli_error, write_csv
from packaging.requirements import Requirement


def resolve_distributions(names):
    """Return the distributions in `names` and their transitive dependencies."""
    distributions, pending_names = {}, list(names)
    while pending_names:
        distribution = metadata.distribution(pending_names.pop())
        if distributions.setdefault(distribution.name, distribution) is distribution:
            pending_names += [
                requirement.name
                for requirement in map(Requirement, distribution.requires or [])
                if not requirement.marker or requirement.marker.evaluate({"extra": ""})
            ]
    return distributions.values()


@pytest.fixture(scope="module")
def light_command(tmp_path_factory):
    """The CLI, in an interpreter whose site directory has symlinks to those packages only."""
    site_directory = tmp_path_factory.mktemp("light")
    lines = (REPOSITORY_ROOT / "requirements-light.txt").read_text().splitlines()
    distributions = resolve_distributions(
        Requirement(line).name for line in lines if line[0] != "#"
    )
    top_level_paths = {
        file.parts[0]: distribution.locate_file(file.parts[0])
        for distribution in [*distributions, metadata.distribution("spamsift")]
        for file in distribution.files
        if file.parts[0] != ".."
    }
    for name, path in (top_level_paths | {"spamsift": REPOSITORY_ROOT / "src/spamsift"}).items():
        (site_directory / name).symlink_to(path)
    code = f"import sys; sys.path.append({str(site_directory)!r}); import spamsift.__main__"
    return [sys.executable, "-I", "-S", "-c", code]


@pytest.fixture
def run_light_cli(light_command):
    return lambda *arguments: subprocess.run(
        [*light_command, *arguments], capture_output=True, encoding="utf-8"
    )


def test_classify_handles_arguments_and_text_files(run_light_cli, tmp_path):
    (tmp_path / "rules.toml").write_text("[block]\npatterns = ['jackpot']\n")
    (tmp_path / "cp1251.txt").write_bytes("Встретимся завтра у метро в шесть\n".encode("cp1251"))
    write_csv("in.csv", [("ham", HAM_TEXT)])
    result = run_light_cli("classify", "--explain", "--rules", "rules.toml", HAM_TEXT)
    assert result.stdout.startswith("ham\t")
    assert run_light_cli("classify", "--input", "in.csv").stdout.endswith(f"{HAM_TEXT}\n")
    assert "Встретимся" in run_light_cli("classify", "--input", "cp1251.txt").stdout


@pytest.mark.slow
def test_serve_classifies_requests(light_command):
    command = [*light_command, "serve", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            url = process.stderr.readline().split()[-1].decode()
            response = requests.post(f"{url}/classify", json={"texts": [HAM_TEXT]}, timeout=30)
        finally:
            process.terminate()
    assert response.json()["predictions"][0]["label"] == "ham"


@pytest.mark.slow
@pytest.mark.parametrize(
    "command_line",
    [
        "train",
        "train --from builtin --data in.csv",
        "evaluate",
        "distill",
        "export --out a",
        "pick --input in.csv",
        "review --input in.csv",
        "calibrate --data in.csv",
        "classify --input in.parquet",
        "classify --input in.xlsx",
    ],
)
def test_missing_dependency_error_has_the_install_command(run_light_cli, command_line):
    import pandas as pd

    frame = pd.read_csv(write_csv("in.csv", [("ham", HAM_TEXT)]))
    frame.to_parquet("in.parquet")
    frame.to_excel("in.xlsx")
    assert_cli_error(run_light_cli(*command_line.split()), "this command requires", "pip install")
