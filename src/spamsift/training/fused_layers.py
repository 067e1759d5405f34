"""Replacement layers that export to fused ONNX operators instead of many elementwise ones."""

import torch
from torch import Tensor, nn
from torch.onnx import ops

from spamsift.text.tokenizer import WINDOW_TOKENS
from spamsift.training.model import AttentionContext, CausalSelfAttention


class FusedAttention(nn.Module):
    """Applies only the causal mask, so each row must hold one message, without packing."""

    def __init__(self, attention: CausalSelfAttention) -> None:
        super().__init__()
        self.config, self.c_attn, self.c_proj = attention.config, attention.c_attn, attention.c_proj
        if self.config.family == "llama":
            context = AttentionContext(self.config, torch.arange(WINDOW_TOKENS)[None])
            self.cos, self.sin = (
                nn.Buffer(table[0, 0, :, self.config.head_size // 2 :].clone(), persistent=False)
                for table in (context.cos, context.sin)
            )

    def forward(self, x: Tensor, _: AttentionContext) -> Tensor:
        head_count, kv_head_count = self.config.head_count, self.config.kv_head_count
        query_size, kv_size = self.config.hidden_size, kv_head_count * self.config.head_size
        qkv = self.c_attn(x)
        query, key, value = (
            qkv[..., :query_size],
            qkv[..., query_size:-kv_size],
            qkv[..., -kv_size:],
        )
        if self.config.family == "llama":
            rope_inputs = self.cos, self.sin, torch.arange(x.shape[1]).expand(x.shape[:2])
            query = ops.rotary_embedding(query, *rope_inputs, num_heads=head_count)
            key = ops.rotary_embedding(key, *rope_inputs, num_heads=kv_head_count)
        head_outputs = ops.symbolic(
            "Attention",
            (query, key, value),
            {"is_causal": 1, "q_num_heads": head_count, "kv_num_heads": kv_head_count},
            dtype=x.dtype,
            shape=x.shape,
        )
        output: Tensor = self.c_proj(head_outputs)
        return output


def build_fused_norm(norm: nn.RMSNorm) -> nn.RMSNorm:
    """Return a plain `nn.RMSNorm`, which exports as one operator, with the weight of `norm`."""
    fused_norm = nn.RMSNorm(norm.weight.shape, norm.eps)
    fused_norm.weight = norm.weight
    return fused_norm
