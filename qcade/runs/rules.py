"""Finds a rule of the user's own, which plays in a policy's place or against it."""

import inspect
from collections.abc import Callable
from typing import Any

from qcade.envs.imports import attribute, import_users_module
from qcade_core.errors import UserError

Rule = Callable[[Any, dict[str, Any]], Any]
"""A user's function that maps the environment's own observation and info to an action."""


def find_rule(given: str | Rule, flag: str) -> Rule:
    """Returns the user's rule, which was `given` to `flag` as a function or as FILE.py:RULE."""
    rule = given
    if isinstance(given, str):
        module, _, name = given.rpartition(":")
        if not (module and name.isidentifier()):
            raise UserError(f"{flag} takes FILE.py:RULE, such as shop.py:rule, not {given!r}.")
        rule = attribute(import_users_module(module), name)
    try:
        inspect.signature(rule).bind("observation", "info")  # type: ignore[arg-type]
    except TypeError:
        raise UserError(f"{flag} must be a function that takes (observation, info) and returns an action.") from None
    return rule  # type: ignore[return-value]
