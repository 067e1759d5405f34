"""A GPT with a classification head. Its two model families differ in four components.

                GPT-2                          Llama (SmolLM2)
    positions   learned position embeddings    rotary position embeddings (RoPE)
    norm        LayerNorm                      RMSNorm, and no biases in any layer
    attention   multi-head                     grouped-query: heads share keys and values
    MLP         GELU                           SwiGLU

Module names match GPT-2's state dict, as in nanoGPT. There is no dropout: SmolLM2 has none, and in
GPT-2's first blocks its noise is larger than the differences between messages.

Shapes: B batch size, T sequence length, C hidden size, H attention heads, D = C / H head size.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from spamsift.labels import BINARY_CLASSES, ClassMap
from spamsift.training.config import ModelConfig


class RMSNorm(nn.RMSNorm):
    eps: float

    def forward(self, x: Tensor) -> Tensor:
        # On a CPU, this trains three times as fast as nn.RMSNorm.forward.
        return x * (x.square().mean(dim=-1, keepdim=True) + self.eps).rsqrt() * self.weight


def build_norm(config: ModelConfig) -> nn.LayerNorm | RMSNorm:
    norm_class = nn.LayerNorm if config.family == "gpt2" else RMSNorm
    return norm_class(config.hidden_size, config.norm_epsilon)


def build_linear(config: ModelConfig, in_features: int, out_features: int) -> nn.Linear:
    return nn.Linear(in_features, out_features, bias=config.family == "gpt2")


class AttentionContext:
    """The attention mask and RoPE tables for `position_ids` (B, T), shared by all blocks."""

    def __init__(self, config: ModelConfig, position_ids: Tensor) -> None:
        device = position_ids.device
        indices = torch.arange(position_ids.shape[1], device=device)
        distances = indices[:, None] - indices  # (T, T): query index - key index
        # Causal mask: a token attends to itself and to the earlier tokens of its own message.
        can_attend = (distances >= 0) & (distances <= position_ids[:, None, :, None])
        self.mask = torch.where(can_attend, 0.0, -torch.inf)  # (B, 1, T, T)
        if config.family == "llama":
            pair_count = config.head_size // 2
            exponents = torch.arange(pair_count, device=device) / pair_count
            frequencies = config.rope_theta**-exponents
            angles = position_ids[:, None, :, None] * frequencies  # (B, 1, T, D / 2)
            self.cos = torch.cat([angles.cos(), angles.cos()], dim=-1)
            self.sin = torch.cat([-angles.sin(), angles.sin()], dim=-1)

    def apply_rope(self, x: Tensor) -> Tensor:
        """Rotate feature pairs by position, so attention scores depend on relative position."""
        first_half, second_half = x.chunk(2, dim=-1)
        swapped_halves = torch.cat([second_half, first_half], dim=-1)
        return x * self.cos.to(x.dtype) + swapped_halves * self.sin.to(x.dtype)


class CausalSelfAttention(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.qkv_head_counts = [config.head_count, config.kv_head_count, config.kv_head_count]
        qkv_size = sum(self.qkv_head_counts) * config.head_size
        self.c_attn = build_linear(config, config.hidden_size, qkv_size)  # query, key and value
        self.c_proj = build_linear(config, config.hidden_size, config.hidden_size)

    def forward(self, x: Tensor, context: AttentionContext) -> Tensor:
        head_size = self.config.head_size
        qkv = self.c_attn(x).unflatten(-1, (-1, head_size)).transpose(1, 2)
        query, key, value = qkv.split(self.qkv_head_counts, dim=1)  # (B, H, T, D)
        if self.config.family == "llama":
            query, key = context.apply_rope(query), context.apply_rope(key)
            group_size = self.config.head_count // self.config.kv_head_count
            key = key.repeat_interleave(group_size, dim=1)
            value = value.repeat_interleave(group_size, dim=1)
        # On a CPU, this is three times as fast as F.scaled_dot_product_attention.
        scores = (query * head_size**-0.5) @ key.transpose(2, 3)  # (B, H, T, T)
        attention_weights = (scores + context.mask.to(scores.dtype)).softmax(dim=-1)
        head_outputs = attention_weights @ value  # (B, H, T, D)
        output: Tensor = self.c_proj(head_outputs.transpose(1, 2).flatten(2))  # (B, T, C)
        return output


class MLP(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        sizes = config.hidden_size, config.intermediate_size
        self.c_fc = build_linear(config, *sizes)
        self.gate = build_linear(config, *sizes) if config.family == "llama" else None
        self.c_proj = build_linear(config, config.intermediate_size, config.hidden_size)

    @property
    def input_projections(self) -> list[nn.Linear]:
        return [self.c_fc] if self.gate is None else [self.c_fc, self.gate]

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.c_fc(x)
        if self.gate is not None:
            hidden = hidden * F.silu(self.gate(x))
        else:
            # GPT-2 uses the tanh approximation. In bf16, exact GELU is as close and much faster.
            hidden = F.gelu(
                hidden, approximate="none" if hidden.dtype == torch.bfloat16 else "tanh"
            )
        output: Tensor = self.c_proj(hidden)
        return output


class Block(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.ln_1 = build_norm(config)
        self.attn = CausalSelfAttention(config)
        self.ln_2 = build_norm(config)
        self.mlp = MLP(config)

    def forward(
        self, x: Tensor, context: AttentionContext, output_indices: Tensor | None = None
    ) -> Tensor:
        x = x + self.attn(self.ln_1(x), context)
        if output_indices is not None:  # the MLP is per token, so it can skip the other tokens
            x = x.flatten(0, 1)[output_indices]
        output: Tensor = x + self.mlp(self.ln_2(x))
        return output


class SpamGPT(nn.Module):
    def __init__(self, config: ModelConfig, classes: ClassMap = BINARY_CLASSES) -> None:
        super().__init__()
        self.config, self.classes, self.pad_id = config, classes, config.pad_id
        hidden_size, is_gpt2 = config.hidden_size, config.family == "gpt2"
        self.wte = nn.Embedding(config.vocab_size, hidden_size)  # token embeddings
        self.wpe = nn.Embedding(config.context_length, hidden_size) if is_gpt2 else None
        self.h = nn.ModuleList(Block(config) for _ in range(config.layer_count))
        self.ln_f = build_norm(config)
        self.head = build_linear(config, hidden_size, len(classes))  # replaces the LM head

    @property
    def blocks(self) -> list[Block]:
        """`self.h`, with the element type that nn.ModuleList does not declare."""
        return [block for block in self.h if isinstance(block, Block)]

    def forward(
        self,
        input_ids: Tensor,
        position_ids: Tensor | None = None,
        output_indices: Tensor | None = None,
    ) -> Tensor:
        """Return the logits (B, T, classes) for `input_ids` (B, T).

        `position_ids` (B, T) restarts at 0 for each message of a packed sequence.
        `output_indices` (N,) selects tokens of the flattened batch, and gives logits (N, classes).
        """
        if position_ids is None:
            position_ids = torch.arange(input_ids.shape[1], device=input_ids.device)[None]
        x = self.wte(input_ids)  # (B, T, C)
        if self.wpe is not None:
            x = x + self.wpe(position_ids)
        context = AttentionContext(self.config, position_ids)
        *earlier_blocks, last_block = self.h
        for block in earlier_blocks:
            x = block(x, context)
        x = last_block(x, context, output_indices)
        # The final hidden states have outlier features, which need more precision than bf16 has.
        with torch.autocast(x.device.type, enabled=False):
            logits: Tensor = self.head(self.ln_f(x.float()))
        return logits
