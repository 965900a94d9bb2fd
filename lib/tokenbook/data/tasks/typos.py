"""Add typos to a text at a chosen rate."""

import random
import string

from tokenbook.core.errors import check_number, check_seed


def add_typos(text: str, rate: float, seed: int = 0) -> str:
    """Drop, double, replace or swap with the next a share `rate` of the letters.

    A Latin letter is replaced by any other. Any other letter, such as a Chinese character, is
    replaced by one from elsewhere in the text.
    """
    check_number("rate", rate, 0, 1)
    check_seed(seed)
    draw, typed = random.Random(seed), list(text)
    others = [letter for letter in text if letter.isalpha() and not letter.isascii()]
    for i, letter in enumerate(text):
        if letter.isalpha() and typed[i] == letter and draw.random() < rate:
            slip = draw.choice(["drop", "double", "replace", "swap"])
            if slip == "swap" and text[i + 1 : i + 2].isalpha():
                typed[i], typed[i + 1] = text[i + 1], letter
            elif slip in ("replace", "swap"):
                latin = string.ascii_lowercase.replace(letter, "")
                typed[i] = draw.choice(latin if letter.isascii() else others)
            else:
                typed[i] = "" if slip == "drop" else 2 * letter
    return "".join(typed)
