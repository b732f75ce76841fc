"""Following the advice of a SchemaError, as a user does who pastes it."""

import re

import pytest

import tonearm


def use(data):
    """Asks for all that is found only on demand."""
    return data.sample(0), data.labels, data.schema


def pasted(error):
    """The arguments that the message's own text gives."""
    advice = re.search(r"Pass (one of these:\n)?(.*)", str(error)[len(error.problem) :], re.S)
    return [eval(f"dict({line})", {"tonearm": tonearm}) for line in advice[2].splitlines()]


def suggested(source, match, ask=use, **options):
    """A Dataset for each suggestion, best first. Each must work as it is printed."""
    with pytest.raises(tonearm.SchemaError, match=match) as caught:
        ask(tonearm.Dataset(source, **options))
    printed = pasted(caught.value)
    assert printed == caught.value.suggestions[: len(printed)]
    opened = [tonearm.Dataset(source, **options | arguments) for arguments in printed]
    for data in opened:
        ask(data)
    return opened


def names_of(data):
    classes = data.classes
    return [classes[label] if label >= 0 else None for label in data.labels]
