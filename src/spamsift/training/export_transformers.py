"""Export a checkpoint in the Hugging Face format, which transformers loads without spamsift."""

from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace
from torch import Tensor

from spamsift.checkpoint.manifest import DecisionPolicy, Preprocessing
from spamsift.filesystem import write_json
from spamsift.text.placeholders import NUMBER_REPLACEMENTS, PUNCTUATION_REPLACEMENTS
from spamsift.text.tokenizer import APP_HASH_PATTERN, WINDOW_TOKENS, Tokenizer
from spamsift.training.loading import load_model
from spamsift.training.model import SpamGPT
from spamsift.training.state import save_tensors
from spamsift.training.weights import (
    CODE_POINT_TO_BYTE,
    HF_CONFIG_KEYS,
    get_hf_weight_names,
    is_conv1d_weight,
)

EXPORTED_CONTEXT_LENGTH = 8192  # a transformers pipeline does not truncate by default
PAD_TOKEN = "<|endoftext|>"
ARCHITECTURES = {"gpt2": "GPT2ForSequenceClassification", "llama": "LlamaForSequenceClassification"}
BACKBONE_PREFIXES = {"gpt2": "transformer", "llama": "model"}
# The subset of `normalize_text` that typical messages need, in the tokenizers library's syntax.
HTML_ENTITIES = {"&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#39;": "'", "&nbsp;": " "}
REGEX_REPLACEMENTS = {
    r"(?!\s)[\p{Cf}\p{Cc}\x{fe00}-\x{fe0f}]": "",
    r"(?<=[ -~])[\x{300}-\x{36f}]+": "",
    r"\s+": " ",
    "^ | $": "",
}
TOKENIZER_CONFIG = {
    "tokenizer_class": "PreTrainedTokenizerFast",
    "model_max_length": WINDOW_TOKENS,
    "pad_token": PAD_TOKEN,
    "split_special_tokens": True,
    "model_input_names": ["input_ids", "attention_mask"],
}


def export_to_transformers(checkpoint_directory: Path, output_directory: Path) -> None:
    model, tokenizer = load_model(checkpoint_directory)
    hf_weights = _convert_weights(model.gpt, model.policy)
    save_tensors(hf_weights, output_directory / "model.safetensors", {"format": "pt"})
    write_json(output_directory / "tokenizer.json", _convert_tokenizer(tokenizer))
    write_json(output_directory / "tokenizer_config.json", TOKENIZER_CONFIG)
    write_json(output_directory / "config.json", _convert_config(model.gpt))


def _convert_config(gpt: SpamGPT) -> dict[str, Any]:
    config = replace(gpt.config, context_length=EXPORTED_CONTEXT_LENGTH)
    return {
        **{key: getattr(config, name) for name, key in HF_CONFIG_KEYS[config.family].items()},
        "model_type": config.family,
        "architectures": [ARCHITECTURES[config.family]],
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), config.pad_id),
        "id2label": dict(enumerate(gpt.classes.names)),
        "label2id": {name: index for index, name in enumerate(gpt.classes.names)},
        "classes": gpt.classes,
    }


@torch.no_grad()
def _convert_weights(gpt: SpamGPT, policy: DecisionPolicy) -> dict[str, Tensor]:
    """Return the Hugging Face state dict, with the calibration of `policy` folded into the head."""
    config, weights = gpt.config, gpt.state_dict()
    head_weight = weights.pop("head.weight") * policy.scale
    if config.family == "gpt2":
        # The transformers head has no bias, so fold an equivalent offset into ln_f.
        spam_mask = torch.tensor(gpt.classes.spam_mask)
        head_bias = weights.pop("head.bias") * policy.scale + spam_mask * policy.bias
        norm_offset = torch.linalg.pinv(head_weight.double()) @ head_bias.double()
        weights["ln_f.bias"] = weights["ln_f.bias"] + norm_offset.float()
        position_ids = torch.arange(EXPORTED_CONTEXT_LENGTH).clamp(max=WINDOW_TOKENS - 1)
        weights["wpe.weight"] = weights["wpe.weight"][position_ids]
    hf_weights = {"score.weight": head_weight}
    kv_size = config.kv_head_count * config.head_size
    for name, weight in weights.items():
        hf_names = get_hf_weight_names(name, config)
        weight = weight.T if is_conv1d_weight(name, config) else weight
        is_qkv = len(hf_names) > 1
        tensors = weight.split([config.hidden_size, kv_size, kv_size]) if is_qkv else [weight]
        for hf_name, tensor in zip(hf_names, tensors, strict=True):
            hf_weights[f"{BACKBONE_PREFIXES[config.family]}.{hf_name}"] = (
                tensor.contiguous().clone()
            )
    return hf_weights


def _convert_tokenizer(tokenizer: Tokenizer) -> dict[str, Any]:
    """Return a tokenizer.json that also normalizes text and appends the terminating newline."""
    byte_to_code_point = {byte: code_point for code_point, byte in CODE_POINT_TO_BYTE.items()}
    token_ids = {
        token.translate(byte_to_code_point): token_id
        for token_id, token in enumerate(tokenizer.vocabulary)
    }
    token_ids.setdefault(PAD_TOKEN, tokenizer.pad_id)
    # tiktoken merges any adjacent pair whose concatenation is a token, lowest id first.
    pairs = (
        (token[:index], token[index:]) for token in token_ids for index in range(1, len(token))
    )
    merges = [(left, right) for left, right in pairs if left in token_ids and right in token_ids]

    normalizers = [
        *_build_replace_normalizers(HTML_ENTITIES),
        {"type": "NFKD"},
        *_build_replace_normalizers(REGEX_REPLACEMENTS),
        {"type": "NFC"},
    ]
    if tokenizer.config.strip_app_hash:
        normalizers += _build_replace_normalizers({APP_HASH_PATTERN: ""})
    if tokenizer.config.preprocessing == Preprocessing.PLACEHOLDERS:
        # No normalizer can look up a domain, so links stay as written, like some in training.
        normalizers.append({"type": "Lowercase"})
        normalizers += _build_replace_normalizers(PUNCTUATION_REPLACEMENTS | NUMBER_REPLACEMENTS)
    normalizers.append({"type": "Prepend", "prepend": " "})
    byte_level = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": False,
        "use_regex": False,
    }
    regex_split = {
        "type": "Split",
        "pattern": {"Regex": tokenizer.split_pattern},
        "behavior": "Isolated",
        "invert": False,
    }
    newline = "\n".translate(byte_to_code_point)
    single_template = [
        {"Sequence": {"id": "A", "type_id": 0}},
        {"SpecialToken": {"id": newline, "type_id": 0}},
    ]
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [regex_split, byte_level]},
        "model": {"type": "BPE", "vocab": token_ids, "merges": merges, "ignore_merges": True},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": single_template,
            "pair": [*single_template, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {
                newline: {"id": newline, "ids": [token_ids[newline]], "tokens": [newline]}
            },
        },
        "decoder": byte_level,
    }


def _build_replace_normalizers(replacements: dict[str, str]) -> list[dict[str, Any]]:
    return [
        {"type": "Replace", "pattern": {"Regex": pattern}, "content": replacement}
        for pattern, replacement in replacements.items()
    ]
