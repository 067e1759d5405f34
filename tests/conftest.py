import json
import os
import shutil
from copy import replace
from types import SimpleNamespace

import pytest
from helpers import (
    TINY_TRAINING_ARGUMENTS,
    build_tiny_model,
    make_labeled_rows,
    run_cli_subprocess,
    write_csv,
)
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

# Tests must not download the UCI corpus or inherit the shell's default checkpoint.
os.environ["SPAMSIFT_UCI"] = os.devnull
os.environ.pop("SPAMSIFT_CHECKPOINT", None)


@pytest.fixture(autouse=True)
def isolated_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def tiny_gpt2_directory(tmp_path_factory):
    """A randomly initialized two-layer GPT-2 in the Hugging Face format."""
    import torch
    from safetensors.torch import save_file

    from spamsift.training.weights import is_conv1d_weight, resolve_base_file

    directory = tmp_path_factory.mktemp("gpt2")
    torch.manual_seed(0)
    model = build_tiny_model("gpt2", hidden_size=32, intermediate_size=128)
    state_dict = {
        name: tensor.T.contiguous() if is_conv1d_weight(name, model.config) else tensor
        for name, tensor in model.state_dict().items()
        if not name.startswith("head")
    }
    save_file(state_dict, directory / "model.safetensors")
    config = {"n_layer": 2, "n_embd": 32, "n_head": 2, "n_positions": 128, "vocab_size": 50257}
    (directory / "config.json").write_text(json.dumps(config))
    shutil.copy(resolve_base_file("gpt2", "vocab.json"), directory)
    return directory


@pytest.fixture(scope="session")
def tiny_llama_directory(tmp_path_factory):
    """A randomly initialized two-layer SmolLM2, with sharded weights and a tokenizer.json."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    from spamsift.training.weights import resolve_base_file

    directory = tmp_path_factory.mktemp("llama")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    config = LlamaConfig(vocab_size=49152, num_attention_heads=4, num_key_value_heads=2, **sizes)
    LlamaForCausalLM(config).save_pretrained(directory, max_shard_size="4MB")
    shutil.copy(resolve_base_file("smollm2", "tokenizer.json"), directory)
    return directory


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory, tiny_gpt2_directory):
    """One `spamsift train` run on the tiny GPT-2. Tests must not modify its files."""
    directory = tmp_path_factory.mktemp("trained")
    data_path = write_csv(directory / "messages.csv", make_labeled_rows())
    arguments = ["train", "--base", tiny_gpt2_directory, "--data", data_path]
    arguments += TINY_TRAINING_ARGUMENTS
    result = run_cli_subprocess(*arguments, "--out", directory / "tiny", cwd=directory)
    assert result.returncode == 0, result.stderr
    return SimpleNamespace(
        checkpoint_directory=directory / "tiny",
        data_path=data_path,
        stdout=result.stdout,
        arguments=arguments,
    )


@pytest.fixture(scope="session")
def classifier(trained_run):
    from spamsift import Classifier

    return Classifier.load(trained_run.checkpoint_directory)


@pytest.fixture
def run_cli(capsys):
    """Run the CLI in this process, which avoids importing torch again."""
    from spamsift.cli import run_command

    def run_in_process(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            run_command([str(argument) for argument in arguments])
        stdout, stderr = capsys.readouterr()
        return SimpleNamespace(returncode=exit_info.value.code or 0, stdout=stdout, stderr=stderr)

    return run_in_process


# Module scope: while Playwright's event loop runs, no other can start in this thread.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    executable_names = ("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=next(filter(None, map(shutil.which, executable_names)), None),
            args=["--disable-background-networking", "--disable-component-update"],
        )


@pytest.fixture
def short_exit_training(monkeypatch):
    """Train a student's early exit for one epoch: all of them take minutes on the whole corpus."""
    from spamsift.training import distill

    config = replace(distill.DISTILLATION_CONFIG, exit_epochs=1)
    monkeypatch.setattr(distill, "DISTILLATION_CONFIG", config)
