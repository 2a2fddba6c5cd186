"""The user's options, and the settings that a model file records. Nothing here imports torch."""

import codecs
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from pyroimpute.errors import InputError, some_of

FLOW_LAYERS = ("planar", "iaf")
SIZES = ("small", "large")
KINDS = ("table", "image", "signal", "video", "volume", "array", "tokens")
LAYOUTS = ("whole", "patches")
PRESETS = ("default", "paper")
STAGE_TITLES = {
    "full": "stage one",
    "partial": "stage two",
    "critic": "critic",
    "fine_tune": "fine-tuning",
}
MAX_LATENT_DIM = 128
MAX_MEMBERS = 64
MAX_CANDIDATES = 256

Bounds = tuple[Any, Any]  # numbers or dates; None leaves that side to the data
# A model file's settings are checked against such limits before anything is built.
Width = Annotated[int, Meta(ge=1, le=4096)]
Depth = Annotated[int, Meta(ge=0, le=8)]


@dataclass(frozen=True, kw_only=True)
class FullSettings:
    """All that it takes to build stage one."""

    networks: Any  # of the kind's `network_size`
    latent_dim: Annotated[int, Meta(ge=1, le=MAX_LATENT_DIM)]
    kl_weight: float = 1.0
    shared: bool = False  # one stage one serves all the members


@dataclass(frozen=True, kw_only=True)
class PartialSettings:
    """All that it takes to build stage two and its critic."""

    networks: Any
    context_dim: Width
    flow_depth: Annotated[int, Meta(ge=1, le=16)]
    flow_hidden: Width
    critic_hidden: Annotated[int, Meta(ge=0, le=4096)] = 0  # 0 is no critic
    # The critic chooses each draw from so many latents, unless the user says.
    candidates: Annotated[int, Meta(ge=1, le=MAX_CANDIDATES)] = 1
    flow: Annotated[tuple[str, ...], Meta(max_length=16)] = FLOW_LAYERS
    preset: str = "default"
    # Of drawing. Each round's cells count as seen in the next.
    rounds: Annotated[int, Meta(ge=1, le=16)] = 1
    mean_latents: Annotated[int, Meta(ge=1, le=1024)] = 64  # that a member's best guess averages


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """What the user says about a table's file. None leaves it to the file."""

    missing_tokens: Sequence[str] = ()
    header: bool | None = None
    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    worksheet: str | None = None

    def __post_init__(self) -> None:
        if len(self.separator or ",") != 1:
            raise InputError(f"--sep takes one character, tab or space, not {self.sep!r}.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"There is no encoding {self.encoding!r}. Try cp1252.") from None

    @property
    def separator(self) -> str | None:
        return {"tab": "\t", "\\t": "\t", "space": " "}.get(self.sep or "", self.sep)


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """What the user says about a table's columns."""

    categorical: Iterable[Hashable] = ()
    numeric: Iterable[Hashable] = ()
    ignore: Iterable[Hashable] = ()
    bounds: Mapping[Any, Bounds] = field(default_factory=dict)
    day_first: bool | None = None
    file: FileOptions = field(default_factory=FileOptions)
    # The columns that link the rows. None finds them, and False is none.
    time: Any = None
    group: Any = None
    rules: Any = None  # text, or a list of it. False is none at all
    found_rules: bool = True

    def rules_wanted(self) -> tuple[list[str], bool]:
        """Those given, and whether to seek others."""
        listed = [] if self.rules is None or isinstance(self.rules, bool) else self.rules
        texts = (
            list(listed)
            if isinstance(listed, Iterable) and not isinstance(listed, str)
            else [listed]
        )
        if not all(isinstance(each, str) for each in texts):
            raise InputError(f'rules must be text, such as ["end >= start"], not {self.rules!r}.')
        return texts, self.found_rules and self.rules is not False

    def declared(self, names: Sequence[str]) -> dict[str, str]:
        """By column, which of the first three it is listed under."""
        declared: dict[str, str] = {}
        for option in ("categorical", "numeric", "ignore"):
            for name in columns_named(option, getattr(self, option), names):
                if declared.setdefault(name, option) != option:
                    raise InputError(
                        f"Column {name!r} cannot be both {declared[name]} and {option}."
                    )
        return declared

    def bounds_by_column(self, names: Sequence[str]) -> dict[str, Bounds]:
        return {
            name: pair
            for entry, pair in self.bounds.items()
            for name in columns_named("bounds", [entry], names)
        }


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """What the user says about the data, and the size of its model. None leaves it to the data."""

    kind: str | None = None
    size: str | None = None
    layout: str | None = None
    channels_last: bool = False
    table: TableOptions = field(default_factory=TableOptions)
    data_dir: Path | None = None
    invert_mask: bool = False
    needs_latent: bool = False  # the user has asked for something of each item's latent

    def __post_init__(self) -> None:
        one_of("size", self.size or SIZES[0], SIZES)
        one_of("layout", self.layout or LAYOUTS[0], LAYOUTS)


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """Steps are for each stage of each member, and minutes for them all."""

    steps: int | None = None
    minutes: float | None = None
    latent_dim: int | None = None
    members: int | None = None
    flow: str | Sequence[str] | None = FLOW_LAYERS
    preset: str = "default"
    seed: int = 0
    device: Any = "auto"

    def __post_init__(self) -> None:
        for name, most in (
            ("steps", None),
            ("latent_dim", MAX_LATENT_DIM),
            ("members", MAX_MEMBERS),
        ):
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name), most)
        if self.minutes is not None and not (
            isinstance(self.minutes, Real) and 0 < self.minutes < math.inf
        ):
            raise InputError(f"minutes must be a number above 0, not {self.minutes!r}.")
        one_of("preset", self.preset, PRESETS)
        flow_layers(self.flow)


def columns_named(option: str, listed: Any, names: Sequence[str]) -> list[str]:
    """One entry may list several columns, with commas between, unless it is itself a name."""
    several = isinstance(listed, Iterable) and not isinstance(listed, str)
    entries = map(column_name, listed if several else [listed])
    named = [
        part.strip()
        for entry in entries
        for part in ([entry] if entry in names else entry.split(","))
    ]
    for name in named:
        if name not in names:
            raise InputError(f"{option} names {name!r}, but the columns are {some_of(names, 20)}.")
    return named


def column_name(label: Hashable) -> str:
    return str(label).strip()


def one_of(name: str, value: Any, choices: Sequence[str]) -> str:
    if value not in choices:
        raise InputError(f"{name} must be {' or '.join(choices)}, not {value!r}.")
    return value


def whole_number(name: str, value: Any, most: int | None = None) -> int:
    if not (isinstance(value, Integral) and 1 <= int(value) <= (most or math.inf)):
        limits = f"from 1 to {most}" if most else "above 0"
        raise InputError(f"{name} must be a whole number {limits}, not {value!r}.")
    return int(value)


def flow_layers(flow: str | Sequence[str] | None) -> tuple[str, ...]:
    """The layers in "planar,iaf" or a list of them. "none" and None are no flow."""
    names = flow.split(",") if isinstance(flow, str) else flow or ()
    layers = tuple(name.strip().lower() for name in names)
    if layers == ("none",):
        return ()
    if not set(layers) <= set(FLOW_LAYERS) or len(layers) > 16:
        raise InputError(f"Unknown flow {flow!r}. Use planar, iaf, planar,iaf or none.")
    return layers
