"""Drops the instructions, loops and branches that no output depends on."""

import dataclasses

from jaxrl.lanes.ir.program import Block, Branch, Loop, Program, Scalar


def eliminate_dead_code(program: Program) -> Program:
    live: set[Scalar] = set()
    pending = [scalar for result in program.outputs for scalar in result]
    while pending:
        scalar = pending.pop()
        if scalar not in live:
            live.add(scalar)
            pending.extend(scalar.args)
    return dataclasses.replace(program, body=_filter_live(program.body, live))


def _filter_live(block: Block, live: set[Scalar]) -> Block:
    kept: Block = []
    for statement in block:
        if isinstance(statement, Scalar):
            if statement in live:
                kept.append(statement)
        elif isinstance(statement, Loop):
            if results := [scalar for scalar in statement.results if scalar in live]:
                test, body = _filter_live(statement.test, live), _filter_live(statement.body, live)
                kept.append(Loop(results, test, statement.condition, body))
        elif otherwise := {x: other for x, other in statement.otherwise.items() if x in live}:
            kept.append(Branch(statement.condition, _filter_live(statement.body, live), otherwise))
    return kept
