"""The processes that train one model together: one alone, or those that torchrun started."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

Loss = Callable[..., Tensor]


class _LossOf(nn.Module):
    """DistributedDataParallel watches a `forward`, and a stage has a model and a guide instead."""

    def __init__(self, stage: nn.Module, loss: Loss) -> None:
        super().__init__()
        self.stage = stage
        self.loss = loss

    def forward(self, *arguments: Any) -> Tensor:
        return self.loss(*arguments)


@dataclass(frozen=True)
class World:
    """Each process takes its share of every batch. The first reports, and writes the files."""

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def averaged(self, stage: nn.Module, loss: Loss) -> Loss:
        """The loss, with its gradients averaged over the processes."""
        if self.size == 1:
            return loss
        return DistributedDataParallel(
            _LossOf(stage, loss), broadcast_buffers=False, find_unused_parameters=True
        )

    def maximum(self, *figures: float) -> list[float]:
        """Whatever decides a branch or a learning rate must be the same in every process."""
        if self.size == 1:
            return list(figures)
        together = torch.tensor(figures, dtype=torch.float64, device="cpu")
        distributed.all_reduce(together, distributed.ReduceOp.MAX)
        return together.tolist()


ALONE = World()


def launched_world() -> World:
    return World(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))


@contextmanager
def joined(world: World, device: torch.device) -> Iterator[torch.device]:
    """Waits for every process, and gives this process's own device."""
    if world.size == 1:
        yield device
        return
    gpus = torch.cuda.device_count() if device.type == "cuda" else 0
    if gpus:
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus))
    # NCCL needs a GPU for each process.
    has_own_gpu = gpus >= int(os.environ.get("LOCAL_WORLD_SIZE", world.size))
    distributed.init_process_group("cpu:gloo,cuda:nccl" if has_own_gpu else "gloo")
    try:
        yield device
    finally:
        distributed.destroy_process_group()
