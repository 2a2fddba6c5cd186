"""Where a model runs."""

import torch

from pyroimpute.errors import InputError


def choose_device(name: str | torch.device) -> torch.device:
    """The named device, if it is here. "auto" is a CUDA GPU where there is one, or else the CPU."""
    present = ["cpu"]
    if name != "cpu" and torch.cuda.is_available():
        present = ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count())), "cpu"]
    if str(name) not in ("auto", *present):
        raise InputError(f"There is no device {name} here. Use one of: auto, {', '.join(present)}.")
    return torch.device(present[0] if name == "auto" else name)


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return f"CPU, {threads} thread{'s' * (threads > 1)}"
