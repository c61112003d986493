"""Lowers structured loops and branches to a control-flow graph of basic blocks."""

from dataclasses import dataclass, field

from jaxrl.lanes.ir.program import Block, Branch, Loop, Program, Scalar

_MAX_INSTRUCTIONS = 1024  # LLVM's time grows faster than a block's length.


@dataclass
class BasicBlock:
    """Runs `instructions`, and then the parallel copies `phi_copies` (destination: source).

    It then jumps to the block at index `target`. It falls through instead if `target` is None, or
    if `condition` is true in any lane.
    """

    instructions: list[Scalar] = field(default_factory=list)
    phi_copies: dict[Scalar, Scalar] = field(default_factory=dict)
    target: int | None = None
    condition: Scalar | None = None

    @property
    def is_full(self) -> bool:
        return self.target is None and len(self.instructions) >= _MAX_INSTRUCTIONS


def linearize(program: Program) -> list[BasicBlock]:
    """The entry block holds only the inputs. The exit block is empty, for the stores."""
    blocks = [
        BasicBlock([scalar for argument in program.inputs for scalar in argument]),
        BasicBlock(),
    ]
    _append_statements(program.body, blocks)
    return [*blocks, BasicBlock()]


def _append_statements(block: Block, blocks: list[BasicBlock]) -> None:
    for statement in block:
        if isinstance(statement, Loop):
            blocks[-1].phi_copies = {x: x.args[0] for x in statement.results}
            header_index = len(blocks)
            blocks.append(BasicBlock())
            _append_statements(statement.test, blocks)
            latch = _append_conditional(statement.condition, statement.body, blocks)
            latch.phi_copies, latch.target = {x: x.args[1] for x in statement.results}, header_index
        elif isinstance(statement, Branch):
            blocks[-1].phi_copies = statement.otherwise
            _append_conditional(statement.condition, statement.body, blocks)
        else:
            if blocks[-1].is_full:
                blocks.append(BasicBlock())
            blocks[-1].instructions.append(statement)


def _append_conditional(condition: Scalar, block: Block, blocks: list[BasicBlock]) -> BasicBlock:
    """Appends `block`, to be skipped unless `condition` holds in a lane. Returns its last block."""
    predecessor = blocks[-1]
    blocks.append(BasicBlock())
    _append_statements(block, blocks)
    predecessor.condition, predecessor.target = condition, len(blocks)
    blocks.append(BasicBlock())
    return blocks[-2]
