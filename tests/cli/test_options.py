"""Flags derive from the declared options, and whatever the product tells a user to type parses."""

import ast
import re
import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.main import get_command

import shortlist as package
from shortlist.cli import app
from shortlist.errors import flag, option_name, options_as_flags
from shortlist.llm.options import LLMOptions
from shortlist.options import FitOptions, PromptOptions
from testbed.cli import parsed

COMMANDS = get_command(app).commands
DECLARED = [
    (command, group, name)
    for command, groups in {"fit": [FitOptions], "classify": [PromptOptions, LLMOptions]}.items()
    for group in groups
    for name in group.declared()
]
NEEDED = {"fit": "train.csv --label a -o m", "classify": "m in.csv"}
WORDS = st.from_regex(r"[a-z][a-z0-9:./-]{0,12}", fullmatch=True)
VALUES = {bool: st.just(True), int: st.integers(0, 10**6), float: st.floats(0, 1e6)}


def strings():
    """Every string in the package's code, from which all that it prints is made."""
    for path in Path(package.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


@pytest.mark.parametrize(("command", "group", "name"), DECLARED)
def test_a_declared_option_is_a_flag_with_its_help_and_default(command, group, name):
    (parameter,) = [each for each in COMMANDS[command].params if flag(name) in each.opts]
    assert group.declared()[name].help in parameter.help
    if (default := getattr(group, name)) is not None and not isinstance(default, bool):
        assert f"Default: {default}." in parameter.help


@given(st.sampled_from(DECLARED), st.data())
def test_an_option_as_a_message_spells_it_parses_to_its_value(declaration, data):
    command, group, name = declaration
    declared = group.declared()[name]
    values = st.sampled_from(declared.choices) if declared.choices else WORDS
    value = data.draw(VALUES.get(declared.kind, values))
    with options_as_flags():
        line = f"shortlist {command} {NEEDED[command]} {option_name(name, value)}"
    assert parsed(line)[name] in (value, [value], Path(str(value)))


def test_every_flag_and_command_in_a_message_exists():
    flags = {name: {*(o for p in each.params for o in p.opts)} for name, each in COMMANDS.items()}
    known = {"--help", "--version", "--url"}.union(*flags.values())
    texts, whole_commands = list(strings()), 0
    for text in texts:
        if not re.search(r"vllm|llama", text):  # Advice on a server's own flags.
            assert set(re.findall(r"(?<![\w-])--[a-z][\w-]+", text)) <= known, text
        for words in map(shlex.split, re.findall(r"`shortlist ([a-z][^`]*)`", text)):
            assert {word for word in words if word.startswith("-")} <= flags[words[0]], text
        if re.match(r" *shortlist [a-z]+ .* -o ", text):
            whole_commands += bool(parsed(text))
    assert whole_commands >= 2
