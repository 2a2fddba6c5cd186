"""The form in which every kind of data reaches the stages."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """Items whose cells are each seen, hidden with their truth known, or unknown (neither).

    All three tensors are shaped (n, *item). `values` is finite everywhere, because NaN under a
    mask still poisons gradients: an unknown cell holds a stand-in that no loss scores.
    In a batch to be filled, the hidden cells are those to draw, and their values are not read.
    """

    values: Tensor
    seen: Tensor
    hidden: Tensor
    context: Any = None  # what else a kind of data knows of the items; indexed as they are

    @classmethod
    def whole(cls, values: Tensor) -> "Batch":
        """Complete items, with every cell seen."""
        return cls.hiding(values, torch.zeros_like(values, dtype=torch.bool))

    @classmethod
    def hiding(cls, values: Tensor, holes: Tensor) -> "Batch":
        """Complete items, with the cells where `holes` is True hidden."""
        return cls(values, ~holes, holes)

    @classmethod
    def with_unknown(cls, values: Tensor, holes: Tensor) -> "Batch":
        """Items whose truth is not known where `holes` is True, or where they are NaN."""
        holes = holes | values.isnan()
        return cls(values.masked_fill(holes, 0), ~holes, torch.zeros_like(holes))

    @classmethod
    def to_fill(cls, values: Tensor) -> "Batch":
        """Items whose cells are to be drawn where they are NaN."""
        holes = values.isnan()
        return cls.hiding(values.masked_fill(holes, 0), holes)

    @property
    def known(self) -> Tensor:
        return self.seen | self.hidden

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, items: slice | Tensor) -> "Batch":
        context = None if self.context is None else self.context[items]
        return Batch(self.values[items], self.seen[items], self.hidden[items], context)

    def hide(self, holes: Tensor) -> "Batch":
        """Also hide the seen cells where `holes` is True."""
        return replace(self, seen=self.seen & ~holes, hidden=self.hidden | (self.seen & holes))

    def split(self, size: int) -> list["Batch"]:
        return [self[start : start + size] for start in range(0, len(self), size)]

    def to(self, device: torch.device) -> "Batch":
        values, seen, hidden = (each.to(device) for each in (self.values, self.seen, self.hidden))
        return Batch(values, seen, hidden, self.context)
