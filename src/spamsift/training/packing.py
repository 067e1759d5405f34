"""Sequence packing: concatenate a batch's messages into a few rows, to skip the padding."""

import heapq
import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from spamsift.training.device import supports_bf16
from spamsift.training.model import SpamGPT

TARGET_ROW_LENGTH = 128  # in tokens; the cost of attention is quadratic in it
ROW_LENGTH_MULTIPLE = 4  # few distinct shapes let the CPU's matrix library reuse compiled kernels


class PackedBatch(NamedTuple):
    input_ids: Tensor  # (row_count, row_length)
    position_ids: Tensor  # (row_count, row_length): each token's index in its own message
    last_token_indices: Tensor  # (B,): each message's last token in the flattened rows


class PackedModel(nn.Module):
    """Runs `model` on packed batches, with bf16 autocast if the device supports it."""

    def __init__(self, model: SpamGPT, force_fp32: bool = False) -> None:
        super().__init__()
        self.model, self.pad_id, self.classes = model, model.pad_id, model.classes
        self.use_bf16 = not force_fp32 and supports_bf16(model.head.weight.device)

    def forward(self, input_ids: Tensor) -> Tensor:
        """Return the logits (B, classes) at each row's last non-padding token."""
        batch = pack_sequences(input_ids, self.pad_id)
        with torch.autocast(input_ids.device.type, torch.bfloat16, enabled=self.use_bf16):
            logits: Tensor = self.model(
                batch.input_ids, batch.position_ids, batch.last_token_indices
            )
        return logits


def pack_sequences(padded_ids: Tensor, pad_id: int) -> PackedBatch:
    """Assign each sequence, longest first, to the shortest row, which balances the row lengths."""
    token_mask = padded_ids != pad_id
    lengths: list[int] = token_mask.sum(dim=1).tolist()
    row_count = max(1, sum(lengths) // max(TARGET_ROW_LENGTH, *lengths))
    row_heap = [(0, row_index) for row_index in range(row_count)]  # (used length, row index)
    assignments = [(0, 0)] * len(lengths)  # (offset, row index) of each sequence
    for sequence_index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        offset, row_index = assignments[sequence_index] = row_heap[0]
        heapq.heapreplace(row_heap, (offset + lengths[sequence_index], row_index))
    row_length = ROW_LENGTH_MULTIPLE * math.ceil(max(row_heap)[0] / ROW_LENGTH_MULTIPLE)

    start_indices = torch.tensor(
        [row_index * row_length + offset for offset, row_index in assignments],
        device=padded_ids.device,
    )
    sequence_indices, positions = token_mask.nonzero(as_tuple=True)
    flat_indices = start_indices[sequence_indices] + positions
    input_ids, position_ids = padded_ids.new_zeros(2, row_count, row_length)
    input_ids.view(-1)[flat_indices] = padded_ids[token_mask]
    position_ids.view(-1)[flat_indices] = positions
    return PackedBatch(input_ids, position_ids, start_indices + token_mask.sum(dim=1) - 1)
