"""The formulas of gates and measures, such as `nuclei.mean_GFP / cytoplasm.mean_GFP > 1.5`.

Python's parser reads one into a tree, and `value` walks that. Nothing in it is ever run as code.
"""

import ast
import operator
from collections.abc import Callable, Iterator
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from modeseek.core.arrays import Array

# In place of a threshold: the one that divides the collection's objects into two populations.
AUTO = "auto"
_MOST_LETTERS = 500
_OPERATIONS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.USub: np.negative,
    # One term can decide, though the other is unknown.
    ast.And: lambda first, second: np.where((first == 0) | (second == 0), 0, np.minimum(first, second)),
    ast.Or: lambda first, second: np.where((first == 1) | (second == 1), 1, np.maximum(first, second)),
    ast.Not: lambda passed: 1 - passed,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_HOW = 'Write it as in "nuclei.mean_dab > 0.2", with + - * /, brackets, and, or and not.'

# Gives the values of a level's column. With no level, the name is that of a measure or a gate.
LookUp = Callable[[str | None, str], Array]


class Formula(NamedTuple):
    """A test's value is 1 or 0, or NaN where it cannot be told."""

    tree: ast.expr
    # Of a test such as `x > 0.2, 0.4, 0.6`: the same test at its second and third threshold.
    higher_grades: tuple["Formula", ...] = ()

    @property
    def is_test(self) -> bool:
        return _is_test(self.tree)

    @property
    def columns(self) -> list[tuple[str | None, str]]:
        """What it looks up."""
        return list(_columns_in(self.tree))

    @property
    def class_names(self) -> list[str]:
        constants = (node.value for node in ast.walk(self.tree) if isinstance(node, ast.Constant))
        return [constant for constant in constants if isinstance(constant, str)]

    @property
    def automatic(self) -> list["Formula"]:
        """The terms that it compares with `auto`."""
        return [Formula(node.left) for node in _automatic_tests(self.tree)]

    def with_thresholds(self, thresholds: list[float]) -> str:
        """Write it with a number for each `auto`, or with `nan` where there is none."""
        tree = ast.parse(ast.unparse(self.tree), mode="eval").body  # a copy, since `parse` shares its trees
        for node, threshold in zip(_automatic_tests(tree), thresholds, strict=True):
            node.comparators = [ast.Name(f"{threshold:.6g}")]
        return ast.unparse(tree)

    def value(self, look_up: LookUp) -> Array:
        with np.errstate(all="ignore"):
            return _value(self.tree, look_up)


@lru_cache
def parse(text: str) -> Formula:
    """Raise a ValueError for anything but a formula."""
    if len(text) > _MOST_LETTERS:
        raise ValueError(f"a formula has at most {_MOST_LETTERS} letters. Give its parts names under [measures].")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        raise ValueError(f"{text!r} cannot be read. {_HOW}") from None
    formula = _graded(tree, text) if isinstance(tree, ast.Tuple) else Formula(tree)
    for part in (formula, *formula.higher_grades):
        _check(part.tree)
    if not formula.columns:
        raise ValueError(f"{text!r} names no column. {_HOW}")
    return formula


def _graded(tree: ast.Tuple, text: str) -> Formula:
    match tree.elts:
        case [
            ast.Compare(left, [ast.Gt() | ast.GtE() as test], [ast.Constant(float() | int() as weak)]) as first,
            ast.Constant(float() | int() as moderate),
            ast.Constant(float() | int() as strong),
        ] if weak < moderate < strong:
            higher = (Formula(ast.Compare(left, [test], [ast.Constant(least)])) for least in (moderate, strong))
            return Formula(first, tuple(higher))
    raise ValueError(
        f"{text!r} has commas. Write numbers with a decimal point, "
        'and grades as three rising thresholds: "nuclei.mean_dab > 0.2, 0.4, 0.6".'
    )


def _check(node: ast.expr) -> None:
    match node:
        case ast.Constant(int() | float()) | ast.Attribute(ast.Name()):
            return
        case ast.Name(name) if name != AUTO:
            return
        case ast.Compare(ast.Attribute(ast.Name()), [ast.Eq() | ast.NotEq()], [ast.Constant(str())]):
            return
        case ast.Compare(left, [ast.Gt() | ast.GtE() | ast.Lt() | ast.LtE()], [ast.Name(name)]) if name == AUTO:
            terms = [left]
        case ast.Compare(left, tests, others) if all(type(test) in _OPERATIONS for test in tests):
            terms = [left, *others]
        case ast.BinOp(left, operation, right) if type(operation) in _OPERATIONS:
            terms = [left, right]
        case ast.UnaryOp(ast.USub(), term):
            terms = [term]
        case ast.UnaryOp(ast.Not(), term) if _is_test(term):
            terms = [term]
        case ast.BoolOp(_, terms) if all(map(_is_test, terms)):
            pass
        case _:
            raise ValueError(f"{ast.unparse(node)!r} has no place in a formula. {_HOW}")
    for term in terms:
        _check(term)


def _is_test(node: ast.expr) -> bool:
    """A bare name may be that of an earlier gate."""
    is_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
    return is_negation or isinstance(node, ast.Compare | ast.BoolOp | ast.Name)


def _automatic_tests(tree: ast.expr) -> list[ast.Compare]:
    tests = (node for node in ast.walk(tree) if isinstance(node, ast.Compare))
    return [test for test in tests if ast.unparse(test.comparators[0]) == AUTO]


def _columns_in(node: ast.AST) -> Iterator[tuple[str | None, str]]:
    match node:
        case ast.Attribute(ast.Name(level), column):
            yield level.lower(), column
        case ast.Name(name) if name not in (AUTO, "nan"):
            yield None, name.lower()
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _columns_in(child)


def _value(node: ast.expr, look_up: LookUp) -> Any:
    def operate(operation: ast.AST, *terms: ast.expr) -> Any:
        return _OPERATIONS[type(operation)](*(_value(term, look_up) for term in terms))

    match node:
        case ast.Name("nan" | "auto"):
            return np.nan
        case ast.Constant(constant):
            return constant
        case ast.BinOp(left, operation, right):
            result = operate(operation, left, right)
            return np.where(np.isinf(result), np.nan, result)  # a ratio to 0 is unknown
        case ast.UnaryOp(operation, term):
            return operate(operation, term)
        case ast.BoolOp(operation, terms):
            return reduce(_OPERATIONS[type(operation)], (_value(term, look_up) for term in terms))
        case ast.Compare(left, tests, others):
            values = [_value(term, look_up) for term in (left, *others)]
            return reduce(np.minimum, map(_compared, tests, values, values[1:]))
    (column,) = _columns_in(node)
    return look_up(*column)


def _compared(test: ast.cmpop, first: Any, second: Any) -> Array:
    is_unknown = (first != first) | (second != second)  # NaN, also among the names of classes
    return np.where(is_unknown, np.nan, _OPERATIONS[type(test)](first, second))
