"""`--help` is complete, since the manual's reference is made from it."""

import re

import pytest

from dataraft_dbt.cli.main import build_parser, main


def help_of(capsys, *words):
    with pytest.raises(SystemExit) as ended:
        main(list(words))
    assert ended.value.code == 0
    return capsys.readouterr().out


def commands_under(parser):
    for action in parser._actions:
        for command in action.choices.values() if isinstance(action.choices, dict) else ():
            yield command
            yield from commands_under(command)


def test_each_command_is_listed_once_and_the_daily_ones_first(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = help_of(capsys)
    assert text == help_of(capsys, "--help")
    assert sorted(re.findall(r"(?m)^  (\w+)  ", text)) == sorted(build_parser().commands.choices)
    assert re.findall(r"(?m)^(\w.*):\n  (\w+)", text)[0] == ("Every day", "publish")
    assert "\n   " not in text, "a summary takes two lines"


def test_each_command_and_option_is_described_in_sentences():
    commands = list(commands_under(build_parser()))
    assert "dataraft cloud publish" in [command.prog for command in commands]
    for command in commands:
        texts = {a.dest: a.help for a in command._actions if a.dest != "help" and a.nargs != "A..."}
        for name, text in (texts | {"its description": command.description}).items():
            assert re.fullmatch(r"(?s)[A-Z].*\.\s*", text or ""), (command.prog, name)
        assert command.format_help().startswith(f"usage: {command.prog}")
