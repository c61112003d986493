"""The colours and Matplotlib settings that all figures share."""

from contextlib import AbstractContextManager
from typing import Any

import matplotlib

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
INK, PALE = "#333333", "#e6e6e6"

_SETTINGS: Any = {
    "font.size": 10,
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": PALE,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "pdf.fonttype": 42,  # Journals reject Type 3 fonts.
    "text.parse_math": False,  # Labels hold user text, in which $ is literal.
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
}


def apply_style() -> AbstractContextManager[None]:
    return matplotlib.rc_context(_SETTINGS)
