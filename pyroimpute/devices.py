"""Where a model runs."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from pyroimpute.errors import InputError


def choose_device(name: str | torch.device) -> torch.device:
    """The named device, if it is here. "auto" is a CUDA GPU where there is one, or else the CPU."""
    present = ["cpu"]
    if name != "cpu" and torch.cuda.is_available():
        present = ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count())), "cpu"]
    if str(name) not in ("auto", *present):
        raise InputError(f"There is no device {name} here. Use one of: auto, {', '.join(present)}.")
    return torch.device(present[0] if name == "auto" else name)


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Natively: emulated, it is slower than single precision."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def quick_arithmetic(network: nn.Module, like: Tensor) -> AbstractContextManager[Any]:
    """bfloat16 for a network's bulk while it trains. Flows, losses and draws never use it."""
    if network.training and like.dtype == torch.float32 and has_bfloat16(like.device):
        return torch.autocast(like.device.type, torch.bfloat16, cache_enabled=False)
    return nullcontext()


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return f"CPU, {threads} thread{'s' * (threads > 1)}"
