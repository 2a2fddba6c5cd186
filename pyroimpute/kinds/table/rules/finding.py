"""A table's rules: those that the user gives, checked, and those that its rows keep."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from pyroimpute.errors import InputError
from pyroimpute.kinds.table.column import Column
from pyroimpute.kinds.table.column_types import DurationColumn, NumberColumn
from pyroimpute.kinds.table.rules.cases import CaseSearch, calendar_rules
from pyroimpute.kinds.table.rules.equations import EquationSearch
from pyroimpute.kinds.table.rules.evidence import Sample, kept, typos
from pyroimpute.kinds.table.rules.orders import found_orders, found_running_totals, is_close
from pyroimpute.kinds.table.rules.parser import Parsed, parse
from pyroimpute.kinds.table.rules.rule import Gap, Names, Rule
from pyroimpute.kinds.table.rules.rulebook import Rulebook, connected
from pyroimpute.kinds.table.scale import fit_scale

MOST_SEARCHED_COLUMNS = 1000
CHECKED_ROWS = 5000
MOST_BROKEN = 0.2  # of the rows, by a rule that the user gives
MOST_GAPS = 20


def given_rules(texts: Sequence[str], names: Names, sample: Sample) -> list[Rule]:
    rules = [Rule(text=text.strip()) for text in dict.fromkeys(texts)]
    for count in range(len(rules)):
        _check_possible(rules[: count + 1], names, searched=False)
    for place, rule in enumerate(rules):
        parsed = parse(rule.text, names)
        values = sample.whole(*parsed.names)
        rows = values.shape[1]
        tight, loose = (rows - int(kept(parsed, values, each).sum()) for each in (False, True))
        # Whole numbers are not rounded ones, unless the rule divides or scales.
        may_round = any(mark in rule.text for mark in "*/^") or (values % 1).any()
        rounded = tight - loose > (0 if may_round else typos(rows, 0.05)) and (
            may_round or tight < rows / 2
        )
        if (broken := loose if rounded else tight) > max(MOST_BROKEN * rows, rows > 1):
            example = values[:, kept(parsed, values, rounded).argmin()]
            cells = (
                _cell(sample.variables[name].column, value)
                for name, value in zip(parsed.names, example, strict=True)
            )
            raise InputError(
                f"The rule {rule.text!r} contradicts the data: {broken:,} of {rows:,} rows break "
                f"it, such as one with {', '.join(cells)}."
            )
        rules[place] = replace(
            rule, rounded=bool(rounded), approximate=bool(rounded) and tight > 0.2 * rows
        )
    for count in range(len(rules)):
        _check_possible(rules[: count + 1], names, searched=True)
    return rules


def _cell(column: Column, value: float) -> str:
    if column.levels:
        return f"{column.name} = {column.levels[int(value)]!r}"
    return f"{column.name} = {column.on_axis(np.array(value))}".removesuffix("T00:00:00.000000")


def _check_possible(rules: Sequence[Rule], names: Names, searched: bool) -> None:
    """That the last can hold with the others. Narrowing shows most faults, and a search all."""
    book = Rulebook(rules, names, ())
    system = next(each for each in book.systems if rules[-1] in each.rules)
    region = system.region(np.full((2, len(system.variables), 1), np.nan))
    region.modes[:] = [[rule.rounded] for rule in system.rules]
    possible = region.narrow().all()
    if possible and searched:
        wanted = np.array([[each.origin] for each in system.variables])
        possible = (
            region.keeps(values := region.nearest(wanted, {})).all() and np.isfinite(values).any()
        )
    if not possible:
        others = " and ".join(repr(rule.text) for rule in system.rules[:-1])
        fault = f"contradicts {others}" if others else "contradicts the data, or the bounds given"
        raise InputError(f"The rule {rules[-1].text!r} {fault}: no row could keep it.")


def found_rules(
    sample: Sample, given: Sequence[Parsed], series: np.ndarray | None
) -> Iterator[Rule]:
    """`series` numbers each row's, if the rows are in time and in order."""
    sample = replace(
        sample, variables=dict(islice(sample.variables.items(), MOST_SEARCHED_COLUMNS))
    )
    some = sample.thinned(CHECKED_ROWS)
    search = EquationSearch(some)
    equations = [
        each for each in given if each.is_equation and set(each.names) <= set(search.names)
    ]
    for each in search.found():
        if not (given and search.follows(each.parsed, equations)):
            equations.append(each.parsed)
            yield each.rule
    said = [set(each.names) for each in given]
    for rule in found_orders(some, equations):
        if set(parse(rule.text, sample.variables).names) not in said:
            yield rule
    cases = CaseSearch(sample)
    yield from cases.cases(connected(each.names for each in equations) + said)
    yield from cases.skips()
    yield from calendar_rules(sample)
    if series is not None:
        yield from found_running_totals(sample, series)


def gaps_of(rules: Sequence[Rule], names: Names, sample: Sample) -> list[tuple[Gap, Column]]:
    """A stay of days between dates that span years is too fine to learn, but as a column."""
    parsed = [parse(rule.text, names) for rule in rules if type(rule) is Rule]
    tied = connected(each.names for each in parsed if each.is_equation)
    gaps: list[tuple[Gap, Column]] = []
    for each in parsed:
        pair = [sample.variables[name] for name in each.names]
        if len(pair) != 2 or any(set(each.names) <= own for own in tied):
            continue
        alike = len({(own.step, own.column.form) for own in pair}) == 1
        if not alike or any(own.is_closed or own.place is None for own in pair):
            continue
        values = sample.whole(*each.names)
        values = values[:, kept(each, values)]
        if values.shape[1] < 10 or not is_close(*values):
            continue
        order = slice(None, None, 1 if np.median(values[0] - values[1]) >= 0 else -1)
        (later, earlier), differences = pair[order], np.subtract(*values[order])
        if later.step:
            differences = differences.round(
                (later.column.scale and later.column.scale.decimals) or 0
            )
        if len(np.unique(differences)) < 2:
            continue
        name = f"{later.name} - {earlier.name}"
        column = (NumberColumn if later.unit == 1 else DurationColumn)(
            name=name,
            type="number",
            role="modelled",
            missing_share=1 - len(differences) / len(sample),
            scale=fit_scale(differences, may_close=False),
        )
        tied = connected([*tied, each.names])
        if name not in names:
            gaps.append(
                (Gap(text=name, column=name, later=later.name, earlier=earlier.name), column)
            )
    return gaps[:MOST_GAPS]
