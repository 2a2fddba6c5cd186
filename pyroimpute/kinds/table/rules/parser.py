"""A rule's text as a condition. Python's parser gives the tree, and nothing of it is executed."""

import ast
import math
import re
from collections.abc import Mapping
from itertools import pairwise
from keyword import iskeyword
from typing import Any, NamedTuple

import numpy as np

from pyroimpute.errors import InputError, some_of
from pyroimpute.kinds.table.column import key_of
from pyroimpute.kinds.table.rules.expressions import (
    Cell,
    Condition,
    Constant,
    Either,
    Every,
    Power,
    Product,
    Reciprocal,
    Sum,
    Term,
    Within,
)
from pyroimpute.kinds.table.rules.variables import Variable

MAX_LENGTH = 5000
WORDS = ("and", "or", "not", "in", "True", "False")
SPELLINGS = {"=": "==", "^": "**", "<>": "!=", "≤": "<=", "≥": ">=", "≠": "!="}
OPPOSITES = {ast.Eq: ast.NotEq, ast.Lt: ast.GtE, ast.Gt: ast.LtE, ast.In: ast.NotIn}
OPPOSITES |= {second: first for first, second in OPPOSITES.items()}
ALLOWED = "A rule compares names, numbers and quoted labels, with + - * / and **."


class Parsed(NamedTuple):
    condition: Condition
    names: tuple[str, ...]
    result: str | None  # the column that stands alone on one side of an equation
    is_equation: bool
    factors: frozenset[str]  # columns whose values may have gaps between those that are possible


def quoted(name: str) -> str:
    """A column's name as a rule spells it."""
    return name if name.isidentifier() and not iskeyword(name) else f"`{name}`"


def parse(text: str, variables: Mapping[str, Variable | float]) -> Parsed:
    """`variables` has a number for each constant column."""
    parser = _Parser(text, variables)
    if len(text) > MAX_LENGTH:
        raise parser.error(f"is longer than {MAX_LENGTH:,} characters.")
    try:
        tree = ast.parse(parser.with_placeholders(), mode="eval").body
        with np.errstate(all="ignore"):
            condition = parser.condition(tree, False)
    except (SyntaxError, RecursionError, MemoryError, OverflowError):
        raise parser.error(
            f"cannot be read. {ALLOWED} Put `backticks` round an odd name."
        ) from None
    if not (names := tuple(dict.fromkeys(parser.names(tree)))):
        raise parser.error("names no column that varies.")
    is_equation = isinstance(tree, ast.Compare) and isinstance(tree.ops[0], ast.Eq)
    result = parser.result(tree.left, tree.comparators[0]) if is_equation else None  # type: ignore[attr-defined]
    return Parsed(condition, names, result, is_equation, frozenset(parser.factors))


class _Parser:
    def __init__(self, text: str, variables: Mapping[str, Variable | float]) -> None:
        self.text = text
        self.variables = variables
        self.named: dict[str, Variable | float] = {}  # by placeholder
        self.factors: set[str] = set()

    def error(self, fault: str) -> InputError:
        return InputError(f"The rule {self.text[:200]!r} {fault}")

    def with_placeholders(self) -> str:
        """A column's name need not be one that Python could read."""
        odd = [
            re.escape(name)
            for name in sorted(self.variables, key=len, reverse=True)
            if name in self.text and name[:1].isalpha() and not name.isidentifier()
        ]
        names = "|".join([*odd, r"[^\W\d]\w*"])
        tokens = rf"""'[^']*'|"[^"]*"|`([^`]*)`|(?<![\w.])({names})(?!\w)|<>|[<>=!]=|[=^≤≥≠]"""

        def replaced(token: re.Match[str]) -> str:
            name = token[2] if token[1] is None else token[1].strip()
            if name is None or token[2] in (*WORDS, "if", "then"):
                return SPELLINGS.get(token[0], token[0])
            if name not in self.variables:
                raise self.error(
                    f"names {name!r}, but the columns that a rule may name are "
                    f"{some_of(list(self.variables), 20)}. {ALLOWED}"
                )
            self.named[placeholder := f"_{len(self.named)}"] = self.variables[name]
            return placeholder

        text = re.sub(tokens, replaced, self.text.strip())
        return re.sub(r"^if (.+?),? then (.+)$", r"not (\1) or (\2)", text)

    def variable(self, node: ast.AST) -> Variable | None:
        found = self.named.get(node.id) if isinstance(node, ast.Name) else None
        return found if isinstance(found, Variable) else None

    def variables_in(self, *nodes: ast.AST) -> list[Variable]:
        return [
            found for node in nodes for each in ast.walk(node) if (found := self.variable(each))
        ]

    def names(self, *nodes: ast.AST) -> list[str]:
        return [each.name for each in self.variables_in(*nodes)]

    def result(self, left: ast.AST, right: ast.AST) -> str | None:
        alone = self.variable(left) or self.variable(right)
        return alone.name if alone else None

    def condition(self, node: ast.AST, negated: bool) -> Condition:
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return self.condition(operand, not negated)
            case ast.BoolOp(operator, values):
                parts = [self.condition(each, negated) for each in values]
                is_every = isinstance(operator, ast.And) != negated
            case ast.Compare(left, operators, others):
                kinds: list[Any] = [type(each) for each in operators]
                if not all(each in OPPOSITES for each in kinds):
                    raise self.error(f"cannot be read. {ALLOWED}")
                parts = [
                    self.comparison(a, OPPOSITES[kind] if negated else kind, b)
                    for kind, (a, b) in zip(kinds, pairwise([left, *others]), strict=True)
                ]
                is_every = not negated
            case _ if (flag := self.variable(node)) and flag.column.type == "flag":
                return Within(Cell(flag.name), 1 - negated, 1 - negated)
            case _:
                raise self.error("compares nothing. Use ==, !=, <, <=, > or >=.")
        if len(parts) > 1 and not is_every:
            self.factors.update(self.names(node))
        return parts[0] if len(parts) == 1 else (Every if is_every else Either)(parts)

    def comparison(self, left: ast.expr, kind: Any, right: ast.expr) -> Condition:
        if kind in (ast.In, ast.NotIn, ast.NotEq):
            self.factors.update(self.names(left, right))
        if kind in (ast.In, ast.NotIn):
            if not isinstance(right, ast.Tuple | ast.List | ast.Set):
                raise self.error("needs a list in brackets after 'in'.")
            each = ast.Eq if kind is ast.In else ast.NotEq
            parts = [self.comparison(left, each, one) for one in right.elts]
            return (Either if kind is ast.In else Every)(parts)
        for own, other in ((left, right), (right, left)):
            if isinstance(other, ast.Compare | ast.BoolOp) and kind in (ast.Eq, ast.NotEq):
                return self.equivalence(own, other, kind is ast.NotEq)
            label = self.variable(own)
            if label and label.column.levels and not self.is_arithmetic(label, other):
                return self.label_comparison(label, kind, other)
        variables = self.variables_in(left, right)
        result = self.result(left, right)
        first, second = (
            self.term(each, variables, kind is ast.Eq, result) for each in (left, right)
        )
        difference = Sum(first, second, subtracts=True)
        steps = [each.step / each.unit for each in variables]
        finest = min(filter(None, steps), default=1e-5)
        spare, apart = 1e-7 * finest * all(steps), 1e-4 * finest
        below, above = Within(difference, -math.inf, -apart), Within(difference, apart, math.inf)
        conditions: dict[Any, Condition] = {
            ast.Eq: Within(difference, 0, 0),
            ast.NotEq: Either([below, above]),
            ast.Lt: below,
            ast.Gt: above,
            ast.LtE: Within(difference, -math.inf, spare),
            ast.GtE: Within(difference, -spare, math.inf),
        }
        return conditions[kind]

    def equivalence(self, left: ast.AST, right: ast.AST, differs: bool) -> Condition:
        self.factors.update(self.names(left, right))
        return Either(
            [
                Every([self.condition(left, negated), self.condition(right, negated != differs)])
                for negated in (False, True)
            ]
        )

    def is_arithmetic(self, label: Variable, other: ast.AST) -> bool:
        return label.is_amount and not isinstance(getattr(other, "value", 0), str)

    def label_comparison(self, label: Variable, kind: Any, other: ast.AST) -> Condition:
        codes = label.column.codes
        if kind not in (ast.Eq, ast.NotEq):
            raise self.error(f"orders the labels of {label.name!r}. Use ==, != or in.")

        def is_code(name: str, code: int, wanted: bool) -> Condition:
            cell = Cell(name)
            sides = [Within(cell, -math.inf, code - 1), Within(cell, code + 1, math.inf)]
            return Within(cell, code, code) if wanted else Either(sides)

        if (second := self.variable(other)) and second.column.levels:
            pairs = [
                [
                    is_code(label.name, code, kind is ast.Eq),
                    is_code(second.name, own, kind is ast.Eq),
                ]
                for key, code in codes.items()
                if (own := second.column.codes.get(key)) is not None
            ]
            if kind is ast.Eq:
                return Either(list(map(Every, pairs)))
            return Every(list(map(Either, pairs)))
        if not isinstance(other, ast.Constant) or key_of(other.value) not in codes:
            raise self.error(
                f"must compare {label.name!r} with one of its labels, in quotes: "
                f"{some_of(label.column.levels, 10)}."
            )
        return is_code(label.name, codes[key_of(other.value)], kind is ast.Eq)

    def term(
        self, node: ast.AST, beside: list[Variable], in_equation: bool, result: str | None
    ) -> Term:
        def of(node: ast.AST) -> Term:
            return self.term(node, beside, in_equation, result)

        match node:
            case ast.Constant(str(date)):
                return self.date(date, beside)
            case ast.Constant(int(number) | float(number)):
                return Constant(float(number))
            case ast.Name(placeholder) if placeholder in self.named:
                return self.cell(self.named[placeholder], in_equation, result)
            case ast.UnaryOp(ast.UAdd(), operand):
                return of(operand)
            case ast.UnaryOp(ast.USub(), operand):
                return Sum(Constant(0), of(operand), True)
            case ast.BinOp(left, ast.Add() | ast.Sub() as operator, right):
                return Sum(of(left), of(right), isinstance(operator, ast.Sub))
            case ast.BinOp(left, ast.Mult() | ast.Div() as operator, right):
                if self.names(left) and self.names(right):
                    self.factors.update(self.names(node))
                divides = isinstance(operator, ast.Div)
                return Product(of(left), Reciprocal(of(right)) if divides else of(right))
            case ast.BinOp(base, ast.Pow(), power) if not self.names(power):
                exponent = float(of(power).value({}, False).low)
                if 0 < abs(exponent) < 100:
                    raised = Power(of(base), abs(exponent))
                    return raised if exponent > 0 else Reciprocal(raised)
        raise self.error(f"cannot be read. {ALLOWED} A power must be a number.")

    def cell(self, variable: Variable | float, in_equation: bool, result: str | None) -> Term:
        if not isinstance(variable, Variable):
            return Constant(variable)
        if not variable.is_amount:
            raise self.error(f"does arithmetic on {variable.name!r}, which holds labels.")
        half = variable.step / 2
        # A result may have been cut short, not rounded.
        rounding = (half, 2 * half) if variable.name == result else (0, half)
        return Cell(variable.name, variable.unit, rounding if in_equation else None, half > 0)

    def date(self, text: str, beside: list[Variable]) -> Term:
        dated: Any = next((each for each in beside if each.column.form == "date"), None)
        try:
            return Constant(dated.column.number_of(text) / dated.unit)
        except (AttributeError, ValueError):
            raise self.error(
                f"compares {text!r} with numbers. Put `backticks` round a column's name."
            ) from None
