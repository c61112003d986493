"""Orders the instructions, and groups those with the same guard into branches."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import cast

from jaxrl.lanes.ir.program import Block, Branch, Loop, Program, Scalar, Statement
from jaxrl.lanes.passes.guards import Guard, find_guards


def schedule(program: Program) -> Program:
    return dataclasses.replace(program, body=_Scheduler(program).schedule_block(program.body))


class _Scheduler:
    def __init__(self, program: Program) -> None:
        self.guards = find_guards(program)
        self.use_counts = Counter(x for result in program.outputs for x in result)
        self.use_counts.update(
            x for statement in program.body for x in _list_operands(statement, self.guards)
        )

    def schedule_block(self, block: Block) -> Block:
        """Schedules in sweeps: all ready unguarded statements, then those of each mask."""
        dependencies = _find_dependencies(block, self.guards)
        sort_keys: dict[Statement, tuple[int, int]] = {}
        for statement in _iterate_postorder(dependencies):
            guard = self.guards.get(statement) if isinstance(statement, Scalar) else None
            mask_index = guard.mask.index if guard else -1
            sweep, latest_mask_index = max(
                map(sort_keys.__getitem__, dependencies[statement]), default=(0, -1)
            )
            sort_keys[statement] = sweep + (latest_mask_index > mask_index), mask_index

        scheduled: Block = []
        in_order = sorted(sort_keys, key=sort_keys.__getitem__)
        for (_, mask_index), group in itertools.groupby(in_order, sort_keys.__getitem__):
            statements = list(map(self._schedule_nested, group))
            scheduled += statements if mask_index < 0 else [self._make_branch(statements)]
        return scheduled

    def _schedule_nested(self, statement: Statement) -> Statement:
        if isinstance(statement, Loop):
            test, body = self.schedule_block(statement.test), self.schedule_block(statement.body)
            return dataclasses.replace(statement, test=test, body=body)
        if isinstance(statement, Branch):
            return dataclasses.replace(statement, body=self.schedule_block(statement.body))
        return statement

    def _make_branch(self, statements: Block) -> Branch:
        """Wraps instructions that share a guard. Only live-out values get a skipped value."""
        body = cast(list[Scalar], statements)  # Only instructions have guards.
        otherwise: dict[Scalar, Scalar] = {}
        for x in body:
            if other := self.guards[x].otherwise:
                otherwise[x] = otherwise.get(other, other)
        inside = Counter(arg for x in body for arg in x.args)
        live_out = {x: y for x, y in otherwise.items() if self.use_counts[x] > inside[x]}
        return Branch(self.guards[body[0]].mask, statements, live_out)


def _find_dependencies(
    block: Block, guards: dict[Scalar, Guard]
) -> dict[Statement, list[Statement]]:
    """For each statement, those of the same block that must come before it."""
    definitions = {x: statement for statement in block for x in _list_results(statement)}
    dependencies = {}
    for statement in block:
        found = dict.fromkeys(map(definitions.get, _list_operands(statement, guards)))
        dependencies[statement] = [x for x in found if x and x is not statement]
    return dependencies


def _list_results(statement: Statement) -> Iterable[Scalar]:
    if isinstance(statement, Loop):
        return statement.results
    return statement.otherwise if isinstance(statement, Branch) else (statement,)


def _list_operands(statement: Statement, guards: dict[Scalar, Guard]) -> Iterable[Scalar]:
    if isinstance(statement, Scalar):
        return (guards[statement].mask, *statement.args) if statement in guards else statement.args
    inside = statement.body
    if isinstance(statement, Loop):
        inside = [*statement.results, *statement.test, *inside]
    return (x for inner in inside for x in _list_operands(inner, guards))


def _iterate_postorder(dependencies: dict[Statement, list[Statement]]) -> Iterator[Statement]:
    """Depth-first postorder, which defines values near their uses to lower register pressure."""
    used = {dependency for statements in dependencies.values() for dependency in statements}
    roots = [x for x in dependencies if x not in used]
    visited = set()
    for root in roots:
        stack = [(root, iter(dependencies[root]))]
        while stack:
            statement, remaining = stack[-1]
            if dependency := next((x for x in remaining if x not in visited), None):
                visited.add(dependency)
                stack.append((dependency, iter(dependencies[dependency])))
            else:
                stack.pop()
                yield statement
