"""Shows a scalar program as text, for debugging."""

from collections.abc import Iterable, Iterator

from jaxrl.lanes.ir.program import Block, Loop, Program, Scalar


def format_program(program: Program) -> str:
    lines = [
        *(f"input {n}: {_format_values(x)}" for n, x in enumerate(program.inputs)),
        *_format_block(program.body),
        *(f"output {n}: {_format_values(x)}" for n, x in enumerate(program.outputs)),
    ]
    return "\n".join(lines) + "\n"


def _format_block(block: Block) -> Iterator[str]:
    for statement in block:
        if isinstance(statement, Scalar):
            yield _format_instruction(statement)
        elif isinstance(statement, Loop):
            yield "loop:"
            yield from _indent(map(_format_instruction, statement.results))
            yield from _indent(_format_block(statement.test))
            yield f"while any {_format_values([statement.condition])}:"
            yield from _indent(_format_block(statement.body))
        else:
            yield f"if any {_format_values([statement.condition])}:"
            yield from _indent(_format_block(statement.body))
            yield "else:"
            pairs = statement.otherwise.items()
            yield from _indent(f"%{x.index} = {_format_values([value])}" for x, value in pairs)


def _format_instruction(scalar: Scalar) -> str:
    return f"%{scalar.index}: {scalar.dtype} = {scalar.op} {_format_values(scalar.args)}"


def _format_values(scalars: Iterable[Scalar]) -> str:
    return ", ".join(f"%{x.index}" if x.value is None else str(x.value) for x in scalars)


def _indent(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)
