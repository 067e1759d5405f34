"""Select the training device and precision, and configure the process for them."""

import ctypes
import os
import platform

import torch

from spamsift.errors import SpamsiftError

# The mallopt parameters of glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


def select_device(name: str) -> torch.device:
    """Return the device `name`. For "auto", prefer CUDA, then MPS, then the CPU."""
    available_names = ["cuda"] if torch.cuda.is_available() else []
    available_names += ["mps"] if torch.backends.mps.is_available() else []
    available_names += ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name != "auto" and name not in available_names:
        choices = ", ".join(["auto", *available_names])
        raise SpamsiftError(f"--device '{name}' is not available; pass one of: {choices}")
    return torch.device(available_names[0] if name == "auto" else name)


def supports_bf16(device: torch.device) -> bool:
    """Return whether `device` has native bf16. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def configure_process(device: torch.device) -> None:
    """Enable deterministic CUDA kernels, and tune glibc's allocator for large tensors."""
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=True)
    if platform.libc_ver()[0] == "glibc":
        # By default, malloc unmaps a large tensor when it is freed, so every step causes the same
        # page faults again.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)
