"""Load a pretrained base model from the Hugging Face Hub or from a directory."""

import json
import re
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import RemoteEntryNotFoundError
from msgspec.structs import replace
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from spamsift.checkpoint.manifest import Preprocessing, TokenizerConfig
from spamsift.errors import SpamsiftError
from spamsift.labels import ClassMap
from spamsift.text.domain_filter import DEFAULT_FILTER_PATH, DomainFilter
from spamsift.text.tokenizer import WINDOW_TOKENS, Tokenizer
from spamsift.training.config import ModelConfig, TrainingConfig
from spamsift.training.model import SpamGPT

BASE_ALIASES = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M",
    "gpt2": "openai-community/gpt2",
    "distilgpt2": "distilbert/distilgpt2",
}
PINNED_REVISIONS = {
    "HuggingFaceTB/SmolLM2-135M": "93efa2f097d58c2a74874c7e644dbc9b0cee75a2",
    "openai-community/gpt2": "607a30d783dfa663caf39e06633721c8d4cfcd7e",
    "distilbert/distilgpt2": "2290a62682d06624634c1f46a6ad5be0f47f38aa",
}
# Maps each `ModelConfig` field to its key in the family's config.json.
HF_CONFIG_KEYS = {
    "gpt2": {
        "layer_count": "n_layer",
        "hidden_size": "n_embd",
        "head_count": "n_head",
        "kv_head_count": "n_head",
        "intermediate_size": "n_inner",
        "context_length": "n_positions",
        "vocab_size": "vocab_size",
        "norm_epsilon": "layer_norm_epsilon",
    },
    "llama": {
        "layer_count": "num_hidden_layers",
        "hidden_size": "hidden_size",
        "head_count": "num_attention_heads",
        "kv_head_count": "num_key_value_heads",
        "intermediate_size": "intermediate_size",
        "context_length": "max_position_embeddings",
        "vocab_size": "vocab_size",
        "norm_epsilon": "rms_norm_eps",
        "rope_theta": "rope_theta",
    },
}
# Keys of config.json that change the architecture, and the values that `model.py` implements.
SUPPORTED_HF_VALUES = {
    "activation_function": ("gelu_new", "gelu_pytorch_tanh"),
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
    "hidden_act": ("silu",),
    "rope_scaling": (None,),
    "rope_type": ("default",),
    "attention_bias": (False,),
    "mlp_bias": (False,),
}
# The tokenizers that `Tokenizer` implements, by family. The padding token is end-of-text.
VOCAB_SIZES = {"gpt2": 50257, "llama": 49152}
PAD_IDS = {"gpt2": 50256, "llama": 0}
# Maps each module of `model.py` to Llama's modules. GPT-2's names need no mapping.
LLAMA_MODULE_NAMES = {
    "wte": ["embed_tokens"],
    "ln_1": ["input_layernorm"],
    "attn.c_attn": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "attn.c_proj": ["self_attn.o_proj"],
    "ln_2": ["post_attention_layernorm"],
    "mlp.gate": ["mlp.gate_proj"],
    "mlp.c_fc": ["mlp.up_proj"],
    "mlp.c_proj": ["mlp.down_proj"],
    "ln_f": ["norm"],
}
# Byte-level BPE files write the space and the unprintable bytes as code points from 256 upward.
CODE_POINT_TO_BYTE = dict(
    enumerate((byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()), 256)
)


def load_base_model(config: TrainingConfig, classes: ClassMap) -> SpamGPT:
    """Return the base's first blocks with a zero-initialized head, which gives uniform logits."""
    base_config = read_base_config(config.base)
    model_config = replace(
        base_config, layer_count=config.layer_count, context_length=WINDOW_TOKENS
    )
    if config.from_scratch:
        return build_random_model(model_config, classes)
    with torch.device("meta"):
        placeholders = SpamGPT(model_config, classes).state_dict()
    try:
        hf_tensors = _open_base_tensors(config.base)
        weights = {
            name: torch.zeros(placeholder.shape)
            if name.startswith("head.")
            else _convert_hf_weight(name, hf_tensors, model_config)
            for name, placeholder in placeholders.items()
        }
        if model_config.family == "gpt2":
            weights["wpe.weight"] = weights["wpe.weight"][:WINDOW_TOKENS].clone()
        model = build_model_from_weights(model_config, classes, weights)
    except (SafetensorError, KeyError, ValueError, RuntimeError) as error:
        raise SpamsiftError(
            f"the weights of {config.base} are corrupt or do not match its config.json; download "
            "it again, or choose another --base"
        ) from error
    if model_config.layer_count < base_config.layer_count:
        model.ln_f.reset_parameters()  # it was trained on the output of a removed block
    return model


def _convert_hf_weight(name: str, hf_tensors: dict[str, Any], config: ModelConfig) -> Tensor:
    weight = torch.cat([hf_tensors[key][:] for key in get_hf_weight_names(name, config)]).float()
    return weight.T.contiguous() if is_conv1d_weight(name, config) else weight


def get_hf_weight_names(name: str, config: ModelConfig) -> list[str]:
    """Return the names of the Hugging Face tensors whose concatenation is the parameter `name`."""
    if config.family == "gpt2":
        return [name]
    [(block_index, module_name)] = re.findall(r"(?:h\.(\d+)\.)?(.+)\.weight", name)
    prefix = f"layers.{block_index}." if block_index else ""
    return [f"{prefix}{hf_name}.weight" for hf_name in LLAMA_MODULE_NAMES[module_name]]


def is_conv1d_weight(name: str, config: ModelConfig) -> bool:
    """GPT-2's `Conv1D` stores (in, out), the transpose of the (out, in) of `nn.Linear`."""
    return config.family == "gpt2" and bool(re.search(r"\.c_\w+\.weight", name))


def _open_base_tensors(base: str) -> dict[str, Any]:
    """Return lazy tensor slices by name, so that unused blocks are never read from disk."""
    path = resolve_base_file(base, "model.safetensors", "model.safetensors.index.json")
    shard_paths = [path]
    if path.suffix == ".json":
        shard_names = set(json.loads(path.read_bytes())["weight_map"].values())
        shard_paths = [resolve_base_file(base, shard_name) for shard_name in shard_names]
    return {
        re.sub(r"^(transformer|model)\.", "", key): shard.get_slice(key)
        for shard in (safe_open(shard_path, "pt") for shard_path in shard_paths)
        for key in shard.keys()  # noqa: SIM118
    }


def read_base_config(base: str) -> ModelConfig:
    """Read the base's config.json, and reject an architecture that `model.py` lacks."""
    unsupported_error = SpamsiftError(
        f"{base} is not a GPT-2 or SmolLM2 with its original vocabulary; choose another --base"
    )
    try:
        hf_config = json.loads(resolve_base_file(base, "config.json").read_bytes())
        rope_parameters = hf_config.get("rope_parameters") or {}
        hf_config = {"layer_norm_epsilon": 1e-5} | hf_config | rope_parameters
        family = hf_config.get("model_type", "gpt2")
        if family == "gpt2":
            hf_config["n_inner"] = hf_config.get("n_inner") or 4 * hf_config["n_embd"]
        fields = {name: hf_config[key] for name, key in HF_CONFIG_KEYS[family].items()}
        config = ModelConfig(family=family, pad_id=PAD_IDS[family], **fields)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise unsupported_error from error
    if config.vocab_size != VOCAB_SIZES[family]:
        raise unsupported_error
    for key, supported_values in SUPPORTED_HF_VALUES.items():
        if key in hf_config and hf_config[key] not in supported_values:
            raise SpamsiftError(
                f"the config.json of {base} sets {key} to {hf_config[key]}, but spamsift supports "
                f"only {supported_values[0]}; choose another --base"
            )
    if config.context_length < WINDOW_TOKENS:
        raise SpamsiftError(
            f"{base} has a context length of {config.context_length} tokens, but the minimum is "
            f"{WINDOW_TOKENS}; choose another --base"
        )
    return config


def load_base_tokenizer(base: str, preprocessing: Preprocessing = Preprocessing.NONE) -> Tokenizer:
    model_config = read_base_config(base)
    tokenizer_config = TokenizerConfig(
        pad_id=model_config.pad_id,
        split_digits=model_config.family == "llama",
        preprocessing=preprocessing,
    )
    domain_filter = None
    if preprocessing == Preprocessing.PLACEHOLDERS:
        domain_filter = DomainFilter(DEFAULT_FILTER_PATH.read_bytes())
    path = resolve_base_file(base, "vocab.json", "tokenizer.json")
    try:
        content = json.loads(path.read_bytes())
        token_ids = content["model"]["vocab"] if path.name == "tokenizer.json" else content
        tokens = sorted(token_ids, key=token_ids.get)[: model_config.vocab_size]
        vocabulary = [token.translate(CODE_POINT_TO_BYTE) for token in tokens]
        return Tokenizer(vocabulary, tokenizer_config, domain_filter)
    except (ValueError, KeyError, TypeError) as error:
        raise SpamsiftError(f"{path.name} of {base} is corrupt; choose another --base") from error


def resolve_base_file(base: str, *file_names: str) -> Path:
    """Return the path of the first of `file_names` that `base` has, downloading it if needed."""
    repository, _, requested_revision = BASE_ALIASES.get(base, base).partition("@")
    revision = requested_revision or PINNED_REVISIONS.get(repository)
    for file_name in file_names:
        if Path(base).is_dir():
            if (Path(base) / file_name).is_file():
                return Path(base) / file_name
            continue
        try:
            cached_path = try_to_load_from_cache(repository, file_name, revision=revision)
            if isinstance(cached_path, str):
                return Path(cached_path)
            return Path(hf_hub_download(repository, file_name, revision=revision))
        except RemoteEntryNotFoundError:
            continue
        except Exception as error:  # huggingface_hub also raises its HTTP library's exceptions
            raise SpamsiftError(
                f"{base} is not a directory, and downloading its {file_name} from huggingface.co "
                f"failed ({type(error).__name__}); check the name and the network, or pass a "
                "directory to --base"
            ) from error
    raise SpamsiftError(f"{base} has no {file_names[0]}; pass a saved GPT-2 or SmolLM2 to --base")


def build_model_from_weights(
    config: ModelConfig, classes: ClassMap, weights: dict[str, Tensor]
) -> SpamGPT:
    """Build a model on `weights` without copying them. Every key and shape must match."""
    with torch.device("meta"):  # skips the random initialization
        model = SpamGPT(config, classes)
    model.load_state_dict(weights, assign=True)
    return model


def build_random_model(config: ModelConfig, classes: ClassMap) -> SpamGPT:
    """Build an untrained model with GPT-2's initialization."""
    model = SpamGPT(config, classes)
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.normal_(module.weight, std=0.02)
        if isinstance(module, nn.Linear) and module.bias is not None:
            nn.init.zeros_(module.bias)
    return model
