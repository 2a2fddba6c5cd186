"""Where a model runs."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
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


class _Settings:
    """torch's, which belong to the process, as the first of any concurrent callers found them."""

    lock = threading.Lock()
    callers = 0
    threads = 1
    tf32 = True


@contextmanager
def own_arithmetic(threads: int | None) -> Iterator[None]:
    """On at most so many threads, and in true single precision on a GPU."""
    with _Settings.lock:
        if not _Settings.callers:
            _Settings.threads = torch.get_num_threads()
            _Settings.tf32 = torch.backends.cudnn.allow_tf32
        _Settings.callers += 1
        torch.backends.cudnn.allow_tf32 = False
        torch.set_num_threads(min(threads or _Settings.threads, _Settings.threads))
    try:
        yield
    finally:
        with _Settings.lock:
            _Settings.callers -= 1
            torch.set_num_threads(_Settings.threads)
            if not _Settings.callers:
                torch.backends.cudnn.allow_tf32 = _Settings.tf32


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return f"CPU, {threads} thread{'s' * (threads > 1)}"
