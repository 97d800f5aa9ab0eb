"""Rules on single config values."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple


class Rule(NamedTuple):
    """A predicate on a config value, and the end of the message "it must be ..."."""

    is_valid: Callable[[Any], bool]
    description: str


def _is_positive(value: Any) -> bool:
    numbers = value if isinstance(value, tuple) else (value,)
    return isinstance(value, bool | str) or all(0 < number < math.inf for number in numbers)


def make_choice_rule(*choices: str) -> Rule:
    """Returns the rule that a value is one of `choices`."""
    return Rule(choices.__contains__, f"{', '.join(choices[:-1])} or {choices[-1]}")


POSITIVE = Rule(_is_positive, "above zero")  # Applies to every key without another rule.
NON_NEGATIVE = Rule(lambda value: 0 <= value < math.inf, "zero or more")
FRACTION = Rule(lambda value: 0 <= value <= 1, "between 0 and 1")
DROPOUT_RATE = Rule(lambda rate: 0 <= rate < 1, "at least 0 and below 1")
