import json
import shutil

import pytest
import torch

from spamsift import SpamsiftError
from spamsift.labels import BINARY_CLASSES
from spamsift.training.config import TrainingConfig
from spamsift.training.weights import (
    BASE_ALIASES,
    PINNED_REVISIONS,
    load_base_model,
    load_base_tokenizer,
    read_base_config,
)

TEXTS = ["Don't pay £4.50 at example.com/x1 🙂", "привет 你好 I'LL  be\nthere at 10:45pm"]


def load_truncated_model(base, layer_count):
    return load_base_model(TrainingConfig(base=str(base), layer_count=layer_count), BINARY_CLASSES)


@pytest.mark.slow
@pytest.mark.parametrize("base", ["gpt2", "smollm2"])
def test_token_ids_and_hidden_states_match_transformers(base):
    from transformers import AutoModel, AutoTokenizer

    repository = BASE_ALIASES[base]
    revision = PINNED_REVISIONS[repository]
    hf_model = AutoModel.from_pretrained(repository, revision=revision, dtype="float32").eval()
    hf_tokenizer = AutoTokenizer.from_pretrained(repository, revision=revision)
    model = load_truncated_model(base, read_base_config(base).layer_count).eval()
    model.head = torch.nn.Identity()
    tokenizer = load_base_tokenizer(base)
    for text in TEXTS:
        token_ids = tokenizer.encoding.encode_ordinary(text)
        assert token_ids == hf_tokenizer(text)["input_ids"]
        with torch.no_grad():
            hidden_states = model(torch.tensor([token_ids]))
            expected_states = hf_model(torch.tensor([token_ids])).last_hidden_state
        torch.testing.assert_close(hidden_states, expected_states, atol=1e-3, rtol=1e-4)


def test_smollm2_tokenizer_emits_no_special_or_out_of_range_ids():
    token_ids = load_base_tokenizer("smollm2").encode("a \U00040000 <|endoftext|> <filename>")
    assert min(token_ids) > 16
    assert max(token_ids) < 49152


def test_unsupported_architecture_is_rejected(tiny_gpt2_directory, tmp_path):
    config_path = shutil.copytree(tiny_gpt2_directory, tmp_path / "relu") / "config.json"
    hf_config = json.loads(config_path.read_text()) | {"activation_function": "relu"}
    config_path.write_text(json.dumps(hf_config))
    with pytest.raises(SpamsiftError, match="activation_function"):
        read_base_config("relu")


def test_layer_count_keeps_the_first_blocks(tiny_gpt2_directory):
    full_model = load_truncated_model(tiny_gpt2_directory, 2)
    truncated_model = load_truncated_model(tiny_gpt2_directory, 1)
    assert len(truncated_model.h) == 1
    assert torch.equal(truncated_model.h[0].mlp.c_fc.weight, full_model.h[0].mlp.c_fc.weight)
