"""The Matplotlib style of every figure, with a palette that colour-blind readers can use."""

from pathlib import Path

STYLE = Path(__file__).with_name("tokenbook.mplstyle")

# Okabe and Ito's palette.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
GREY = "#7F7F7F"

# The two phases of generation keep their colours through the whole book.
PREFILL = BLUE
DECODE = ORANGE
