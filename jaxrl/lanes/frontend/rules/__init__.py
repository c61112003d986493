"""One rule for each StableHLO operation: what it does to arrays of symbolic scalars."""

from jaxrl.lanes.frontend.rules import control, elementwise, indexing, linalg, reductions, shape
from jaxrl.lanes.frontend.rules.base import Rule

RULES: dict[str, Rule] = {
    **control.RULES,
    **elementwise.RULES,
    **indexing.RULES,
    **linalg.RULES,
    **shape.RULES,
    **reductions.RULES,
}
