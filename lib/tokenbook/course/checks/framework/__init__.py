"""What a chapter's checks are written with."""

from tokenbook.course.checks.framework.attempt import Attempt, Call, Mistake, brief
from tokenbook.course.checks.framework.registry import Checks

__all__ = ["Attempt", "Call", "Checks", "Mistake", "brief"]
