"""Finding which of a text table's cells are holes."""

from collections.abc import Collection, Sequence

import numpy as np

from pyroimpute.errors import some_of
from pyroimpute.io.tables.base import spellings_of
from pyroimpute.io.tables.dialect import MISSING_TOKENS, Bare
from pyroimpute.kinds.table.schema import TableSchema
from pyroimpute.kinds.table.spelling import NUMBER, looks_dated

ALWAYS_LABELS = frozenset({"None", "-"})


def _bare(cells: list[str]) -> list[str]:
    joined = "\0".join(["", *cells, ""])
    spaced = "\t" in joined or (" " in joined and (" \0" in joined or "\0 " in joined))
    return [cell.strip() for cell in cells] if spaced else cells


class HoleFinder:
    """Which cells are holes. Among labels that takes thought: NA may be Namibia.

    `note` every cell, `decide` once, and then `holes` can tell.
    """

    def __init__(
        self, names: Sequence[str], quoted: Sequence[bool], chosen: Collection[str]
    ) -> None:
        self.names = names
        self.quoted = np.array(quoted, bool)  # the columns whose cells are
        self.chosen = {each for token in chosen for each in spellings_of(token)}
        self.tokens = sorted({"", *MISSING_TOKENS, *self.chosen})
        self.codes = {token: code for code, token in enumerate(self.tokens, 1)}
        self.held = np.zeros((len(names), 1 + len(self.tokens)), bool)
        self.missing = np.ones_like(self.held)  # until decided, any token is a hole
        self.missing[:, 0] = False
        self.held_quoted = np.zeros_like(self.held)
        self.only_bare = np.zeros_like(self.held)  # where a token in quotation marks is a label

    def _places(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[int]]:
        """The rows and columns of the cells that are tokens, and their codes."""
        # In the order in which they were read, which is the order in which they lie in memory.
        flat = _bare(cells.ravel().tolist())
        found = np.frombuffer(bytes(map(self.codes.__contains__, flat)), bool).nonzero()[0]
        rows, columns = np.divmod(found, cells.shape[1])
        return rows, columns, [self.codes[flat[place]] for place in found.tolist()]

    def note(self, cells: np.ndarray) -> None:
        rows, columns, codes = self._places(cells)
        self.held[columns, codes] = True
        quoted = self._are_quoted(cells, rows, columns, self.quoted[columns])
        self.held_quoted[columns[quoted], np.array(codes, int)[quoted]] = True

    def _are_quoted(
        self, cells: np.ndarray, rows: np.ndarray, columns: np.ndarray, asked: np.ndarray
    ) -> np.ndarray:
        quoted = asked.copy()
        quoted[asked] = [
            bool(each) and type(each) is not Bare for each in cells[rows[asked], columns[asked]]
        ]
        return quoted

    def holes(self, cells: np.ndarray) -> np.ndarray:
        holes = np.zeros(cells.shape, bool)
        rows, columns, codes = self._places(cells)
        labels = self._are_quoted(cells, rows, columns, self.only_bare[columns, codes])
        holes[rows, columns] = self.missing[columns, codes] & ~labels
        return holes

    def saw(self, token: str) -> bool:
        return any(self.held[:, self.codes[each]].any() for each in spellings_of(token))

    @property
    def saw_empty_cell(self) -> bool:
        named = [not name.startswith("Unnamed: ") for name in self.names]
        return bool(self.held[named, self.codes[""]].any())

    def decide(self, values: Sequence[Sequence[str]], schema: TableSchema | None) -> list[str]:
        """From a sample of each column's other cells. Returns what the user should be told."""
        columns = {column.name.casefold(): column for column in schema.filled} if schema else {}
        known = [columns.get(name.casefold()) for name in self.names]
        held = [{token for token in self.tokens if own[self.codes[token]]} for own in self.held]
        numeric = [
            not column.levels if column else _mostly_numeric(cells)
            for column, cells in zip(known, values, strict=True)
        ]
        # A token among labels is missing if the file plainly uses it so.
        in_use = set() if self.saw_empty_cell else {"NA"}
        for column, number, cells, own in zip(known, numeric, values, held, strict=True):
            in_use |= own if number and (cells or column) else set()
        # If a file quotes its holes among numbers, its quotation marks say nothing.
        plain = ~self.held_quoted[numeric].any(0) & ~np.isin(["", *self.tokens], list(self.chosen))
        self.only_bare = np.outer(self.quoted & ~np.array(numeric), plain)
        verdicts: dict[tuple[str, bool], list[str]] = {}
        for place, (name, column) in enumerate(zip(self.names, known, strict=True)):
            among_labels = (
                set()
                if self.chosen
                else in_use - ALWAYS_LABELS - set(column.codes if column else ())
            )
            tokens = {"", *self.chosen, *(MISSING_TOKENS if numeric[place] else among_labels)}
            self.missing[place, 1:] = [token in tokens for token in self.tokens]
            for token in () if numeric[place] else sorted(held[place] - {""}):
                code = self.codes[token]
                is_label = self.only_bare[place, code] and self.held_quoted[place, code]
                shown = f'"{token}"' if is_label else token
                verdicts.setdefault((shown, token in tokens and not is_label), []).append(name)
        return [_verdict(token, missing, names) for (token, missing), names in verdicts.items()]


def _mostly_numeric(cells: Sequence[str]) -> bool:
    cells = [cell.lstrip("<>=≤≥ ") for cell in cells]  # which may be censored
    return 2 * sum(bool(NUMBER.fullmatch(cell) or looks_dated(cell)) for cell in cells) >= len(
        cells
    )


def _verdict(token: str, missing: bool, names: Sequence[str]) -> str:
    bare = token.strip('"')
    where = f"{token} in {some_of(names)}"
    if missing:
        return f"{where} is read as missing. If it is a label, give --missing ''."
    return f"{where} is read as a label. If it means missing, give --missing '{bare}'."
