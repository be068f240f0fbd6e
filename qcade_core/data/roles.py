"""Finds which column of a log has which role, such as the action or the reward."""

import re
from collections.abc import Mapping, Sequence

from qcade_core.errors import UserError
from qcade_core.tables.names import heading_key
from qcade_core.tables.table import DataTable

# Other headings for a role. They count only where no column has the role's own name.
OTHER_HEADINGS = {
    "action": ("a", "idaction"),
    "reward": ("r", "payoff"),
    "cost": (),
    "done": ("terminated", "terminal", "is_terminal", "is_done", "end", "ended", "final"),
    "truncated": (),
    "episode": (),
    "time": (),
    "next_state": ("s'", "state'"),
    "state": (),
}
# A column with such a heading is refused until it is declared, because as an input it would hide the episodes.
_LIKE_A_ROLE = {
    "done": r"dones|terminals|terminates|terminations?|isterminated|ends",
    "truncated": r"timeouts?|truncations?|timelimit|istruncated|timelimittruncated",
    "episode": r"(ep|traj|trajectory|episode)(s|id|no|number|index|idx)?",
}

Roles = dict[str, str]  # maps each role that a table has to the heading of its column


def likely_headings(declared: Mapping[str, str], features: Sequence[str]) -> list[str]:
    return [*declared.values(), *features, *OTHER_HEADINGS, *sum(OTHER_HEADINGS.values(), ())]


def find_roles(table: DataTable, declared: Mapping[str, str], features: Sequence[str], needs_rewards: bool) -> Roles:
    """Returns the heading for each role: the one `declared` by --columns, or else one named like the role.

    A column that --columns or --features names is never given another role because of its heading, except for time.
    """
    roles = {role: table.require(name) for role, name in declared.items()}
    as_features = set(map(table.require, features))
    for role, others in OTHER_HEADINGS.items():
        taken = set(roles.values()) | (set() if role == "time" else as_features)
        if role in roles or (role in ("reward", "cost") and roles.keys() & {"reward", "cost"}):
            continue
        if role == "state" and ("next_state" in roles or len(table.headings) == len(roles) + 1):
            others = ("s",)
        for name in (role, *others):
            heading = table.find(name)
            # A column called end or final may hold a date or a mark.
            if heading and heading not in taken and (name not in ("end", "final") or table.holds_flags(heading)):
                roles[role] = heading
                break
    missing = ["action"] if "action" not in roles else []
    missing += ["reward"] if needs_rewards and not roles.keys() & {"reward", "cost"} else []
    if missing:
        raise UserError(
            f"{table.source} has no column called {' or '.join(missing)}. {table.list_headings()} "
            f"Say which is meant: --columns {' '.join(f'{role}=NAME' for role in missing)}"
        )
    for role in roles.keys() & {"action", "reward", "cost", "done"}:
        if roles[role] in as_features:
            raise UserError(f"{roles[role]} is the {role}, which a policy cannot know. Take it out of --features.")
    _refuse_unnamed_roles(table, roles, as_features)
    if "state" in declared and features:
        raise UserError("The observation is one state column, or else --features. Leave one of them out.")
    if features:
        roles.pop("state", None)
    if "next_state" in roles and "state" not in roles:
        if "next_state" in declared or not table.find("state") or not features:
            raise UserError(f"{table.source} has a next_state and no state. Name that too: --columns state=NAME")
        del roles["next_state"]  # it is the next value of a feature called state
    return roles


def _refuse_unnamed_roles(table: DataTable, roles: Roles, inputs: set[str]) -> None:
    for heading in (heading for heading in table.headings if heading not in {*roles.values(), *inputs}):
        for role, likeness in _LIKE_A_ROLE.items():
            is_like = re.fullmatch(likeness, heading_key(heading)) and (role == "episode" or table.holds_flags(heading))
            if is_like and role not in roles:
                raise UserError(
                    f"{table.source}: {heading} looks like the {role} column. If it is, add --columns "
                    f"{role}={heading}. If it is an input, list it with the others in --features."
                )


def refuse_unnamed_next_values(table: DataTable, headings: Sequence[str]) -> None:
    """Raises an error if an input looks like the next value of another column, as s_next does beside s.

    As an input, such a column would show the policy the future.
    """
    by_key = {heading_key(heading): heading for heading in table.headings}
    for later in headings:
        key = heading_key(later)
        stems = {re.sub(r"^(new|next)", "", key), re.sub(r"(next|new|prime|after|')$", "", key)}
        stems |= {re.sub(r"^to|to$", "from", key), re.sub(r"after$", "before", key)}
        stems |= {key[:-1]} if re.fullmatch(r"(s|state|obs)[p2]", key) else set()
        for now in (by_key[stem] for stem in stems - {key} if stem in by_key):
            is_all = {*headings} <= {now, later}
            cure = f"add --columns state={now} next_state={later}" if is_all else f"call it next_{now}"
            raise UserError(
                f"{table.source}: {later} looks like the next value of {now}. If it is, {cure}. "
                "If it is not, list the inputs with --features."
            )
