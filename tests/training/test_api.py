import numpy as np
import pandas as pd
import pytest
from helpers import make_labeled_rows

from spamsift.errors import SpamsiftError
from spamsift.training import train_classifier

FRAME = pd.DataFrame(make_labeled_rows(), columns=["Label", "Text"])


@pytest.mark.slow
def test_interrupted_dataframe_run_resumes_to_the_weights_of_the_command(
    trained_run, tiny_gpt2_directory, capsys
):
    def interrupt_in_third_epoch(record, origin_description):
        if record.epoch == 3:
            raise KeyboardInterrupt

    options = {"base": tiny_gpt2_directory, "epochs": np.int64(4), "lr": 3e-3, "batch_size": 16}
    with pytest.raises(KeyboardInterrupt):
        train_classifier(FRAME, "run", on_evaluation=interrupt_in_third_epoch, **options)
    result = train_classifier(data=FRAME, resume="run")
    weights, expected_weights = (
        (directory / "model.safetensors").read_bytes()
        for directory in (result.classifier.directory, trained_run.checkpoint_directory)
    )
    assert weights == expected_weights
    assert [source.name for source in result.classifier.manifest.sources] == ["DataFrame"]
    assert [record.epoch for record in result.history if record.end_of_epoch] == [1, 2, 3, 4]
    assert f"validation loss {result.history[-1].validation:.4f}" in trained_run.stdout
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"epochs": 0}, "epochs=0"),
        ({"layers": 1.5}, "layers=1.5"),
        ({"layers": 3}, "has 2 blocks"),
        ({"split": (0.5, 0.1)}, "three fractions"),
        ({"preset": "fast"}, "default, best, book"),
        ({"data": FRAME.Text}, "type Series"),
        ({"data": FRAME[["Text"]]}, "DataFrame.*label"),
    ],
)
def test_invalid_argument_raises_and_writes_nothing(
    options, expected_message, tiny_gpt2_directory, tmp_path
):
    with pytest.raises(SpamsiftError, match=expected_message):
        train_classifier(
            **{"data": FRAME} | options, base=tiny_gpt2_directory, output_directory="a"
        )
    assert list(tmp_path.iterdir()) == []
