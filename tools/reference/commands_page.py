"""The command reference, from the argument parser. argparse's own layout varies, so isn't used."""

from argparse import Action, ArgumentParser
from collections.abc import Iterable, Iterator
from inspect import cleandoc

from dataraft_dbt.cli.main import GROUPS, build_parser
from dataraft_dbt.cli.shared import FINDING_THE_LAKE

# The page that explains each command.
GUIDES = {
    "guides/publishing.md": "publish",
    "guides/dbt.md": "dbt",
    "guides/pull-requests.md": "check",
    "guides/operating.md": "list history show diff rollback report verify prune retire",
    "guides/failures.md": "failures",
    "guides/reading.md": "export tag lock sources",
    "guides/mirror.md": "mirror restore",
    "guides/adopting.md": "adopt",
    "guides/contracts.md": "contract",
    "engines/engines.md": "doctor",
    "guides/erasure.md": "erase compact",
    "guides/schedules.md": "run",
    "guides/dbt-cloud.md": "cloud",
}


def command_blocks() -> Iterator[str]:
    """Give the page's Markdown blocks: the options that find the lake, and then each command."""
    commands = build_parser().commands.choices
    guide_of = {name: page for page, names in GUIDES.items() for name in names.split()}
    yield _table(_groups(commands["list"])[FINDING_THE_LAKE])
    for title, names in GROUPS.items():
        yield f"## {title}"
        for name in names:
            yield from _command(commands[name], "###", f" See [the guide](../{guide_of[name]}).")


def _command(parser: ArgumentParser, heading: str, link: str = "") -> Iterator[str]:
    """Give the blocks of one command, and of the commands under it."""
    yield f"{heading} {parser.prog}"
    yield cleandoc(parser.description or "") + link
    if nested := [action.choices for action in parser._actions if isinstance(action.choices, dict)]:
        for command in nested[0].values():
            yield from _command(command, f"{heading}#")
        return
    groups = _groups(parser)
    lake = ["[LAKE OPTIONS]"] if groups.pop(FINDING_THE_LAKE, None) else []
    actions = groups.pop(parser._positionals.title) + groups.pop(parser._optionals.title)
    needed = [
        _spelling(action) for action in actions if action.required or not action.option_strings
    ]
    usage = parser.usage or " ".join([parser.prog, *needed, "[OPTIONS]", *lake])
    yield f"```text\n{usage}\n```"
    yield _table(actions)
    for title, more in groups.items():
        yield f"{title.capitalize()}:"
        yield _table(more)


def _groups(parser: ArgumentParser) -> dict[str, list[Action]]:
    """Give a command's arguments by their group's title, without those that all commands have."""
    return {
        group.title: [a for a in group._group_actions if a.dest not in ("help", "json")]
        for group in parser._action_groups
    }


def _table(actions: Iterable[Action]) -> str:
    """Give arguments as a table, or no text if there are none."""
    rows = [f"| {_cell(action)} | {action.help % ()} |" for action in actions]
    return "\n".join(["| Argument | Meaning |", "| --- | --- |", *rows]) if rows else ""


def _cell(action: Action) -> str:
    """Give all the spellings of an argument, as code."""
    if not action.option_strings:
        return f"`{action.metavar}`"
    spellings = [_spelling(action), *action.option_strings[1:]]
    return ", ".join(f"`{spelling}`" for spelling in spellings)


def _spelling(action: Action) -> str:
    """Spell an argument as it is typed, such as `--select SELECTOR ...`."""
    value = action.metavar or action.dest.upper()
    if action.choices:
        value = "{" + ",".join(action.choices) + "}"
    value = {0: "", "?": f"[{value}]", "*": f"[{value} ...]", "+": f"{value} ..."}.get(
        action.nargs, value
    )
    return " ".join([*action.option_strings[:1], value]).strip()
