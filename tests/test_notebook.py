import nbformat
import pytest
from helpers import REPOSITORY_ROOT, make_labeled_rows, write_csv
from nbclient import NotebookClient

from spamsift import Classifier

NOTEBOOK_PATH = REPOSITORY_ROOT / "notebooks/spam_classifier.ipynb"


@pytest.fixture
def notebook():
    return nbformat.read(NOTEBOOK_PATH, as_version=4)


@pytest.mark.slow
def test_notebook_runs_on_tiny_data_and_shows_progress(notebook, tiny_gpt2_directory, tmp_path):
    [parameter_cell] = [cell for cell in notebook.cells if cell.metadata.get("tags")]
    parameter_cell.source += f"""
DATA_SOURCE = {str(write_csv("messages.csv", make_labeled_rows()))!r}
BASE_MODEL = {str(tiny_gpt2_directory)!r}
CORPUS_SAMPLE_SIZE = 150
"""
    NotebookClient(notebook, startup_timeout=600).execute(cwd=tmp_path)
    [checkpoint_directory] = (tmp_path / "checkpoints").iterdir()
    assert Classifier.load(checkpoint_directory).manifest.model_config["layers"] == 1
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("Epoch 1/1" in output.get("data", {}).get("text/plain", "") for output in outputs)


def test_committed_notebook_has_outputs_of_one_complete_run(notebook):
    code_cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code_cells] == list(range(1, len(code_cells) + 1))
    outputs = [output for cell in code_cells for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any(
        output.output_type == "error" or output.get("name") == "stderr" for output in outputs
    )
