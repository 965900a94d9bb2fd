"""A token budget: input, thinking and output share one context window."""

from dataclasses import KW_ONLY, dataclass

from tokenbook.core.errors import InputError, WindowError, check_integer


@dataclass(frozen=True)
class Budget:
    """A context window, and the tokens reserved in it for thinking and for the answer.

    Attributes:
        window: The most tokens that the model handles in one call, read and written together.
        thinking: Tokens kept free for the reasoning that comes before the answer.
        output: Tokens kept free for the answer. The reserves must leave at least one for input.
    """

    window: int
    _: KW_ONLY
    thinking: int = 0
    output: int = 0

    def __post_init__(self) -> None:
        check_integer("window", self.window, 1)
        check_integer("thinking", self.thinking, 0)
        check_integer("output", self.output, 0)
        if self.input < 1:
            raise InputError(
                f"Reserving {self.thinking + self.output:,} tokens leaves no room for input "
                f"in a window of {self.window:,}."
            )

    @property
    def input(self) -> int:
        """The most tokens that a prompt may have."""
        return self.window - self.thinking - self.output

    def left(self, used: int) -> int:
        """The room for more input after `used` tokens. It is negative if they overflow.

        Args:
            used: The tokens that the prompt has so far.

        Returns:
            The number of tokens that can still be added, which is `input` minus `used`.
        """
        check_integer("used", used, 0)
        return self.input - used

    def check(self, used: int) -> None:
        """Raise `WindowError` if a prompt of `used` tokens would eat into the reserves.

        Args:
            used: The length of the whole prompt, with its chat template.

        Raises:
            WindowError: `used` is more than `input`. The message says by how much.
        """
        if self.left(used) < 0:
            raise WindowError(
                f"The prompt has {used:,} tokens, {-self.left(used):,} too many: the window of "
                f"{self.window:,} keeps {self.thinking:,} for thinking "
                f"and {self.output:,} for output."
            )
