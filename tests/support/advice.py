"""Taking advice out of a message as a user would, in Python's spelling or as flags."""

import ast
import re

import tonearm
from support.cli import run_command, shell_words

_WORD = r"""(?:'[^']*'|"[^"]*"|[^\s'"])+"""
_FLAG = rf"--(?:skip-bad|no-label|overwrite|append|resume|[a-z-]+-only)\b|--[a-z-]+ {_WORD}"
_OFFER = re.compile(r"(?:\b[Pp]ass|\bwith|\bor|\bin|\band) (?=--[a-z]|[a-z_]+=[^\s.,])")


def _starts(message):
    """The rest of the line, from each place where something is offered."""
    head, _, choices = message.partition("Pass one of these:\n")
    ends = (head[found.end() :].partition("\n")[0] for found in _OFFER.finditer(head))
    return [*ends, *map(str.strip, choices.splitlines())]


def offered_keywords(message):
    """A dict for each offer: the longest text that is keyword arguments."""
    offers = []
    for line in _starts(message):
        for end in range(len(line), 0, -1):
            try:
                ast.parse(call := f"dict({line[:end].rstrip('.')})")
                offers.append(eval(call, {"tonearm": tonearm, "targets": tonearm.targets}))
                break
            except (SyntaxError, NameError, AttributeError):
                continue
    return offers


def offered_flags(message):
    """A list of words for each offer, as a shell splits it."""
    found = (re.match(rf"(?:(?:{_FLAG}) ?)+", line) for line in _starts(message))
    return [shell_words(match[0].strip().rstrip(".,")) for match in found if match]


def offered_command(message):
    (line,) = re.findall(r"`tonearm (\w+ [^`]+)`", message)
    return shell_words(line)


def follow_in_python(work, arguments, words, depth=3):
    """Every offer must get past the error that made it. Returns the first one's result."""
    try:
        result = work(**arguments)
    except tonearm.TonearmError as error:
        message = str(error)
    else:
        assert words is None, f"nothing was refused with {words!r}"
        return result
    assert re.search(words or "", message), message
    assert depth, message
    assert not re.search(r"(?<!\S)--[a-z]", re.sub("`[^`]*`", "", message)), message
    offers = offered_keywords(message)
    assert offers, message
    return [follow_in_python(work, arguments | offer, None, depth - 1) for offer in offers][0]  # noqa: RUF015


def follow_with_flags(command, flags, words, depth=3):
    """`command(flags)` gives the arguments of one run."""
    done = run_command(*command(flags), status=None)
    if done.returncode == 0:
        assert words is None, f"nothing was refused with {words!r}"
        return
    message = done.stderr.rpartition("error: ")[2]
    assert re.search(words or "", message), message
    assert depth, message
    offers = offered_flags(message)
    assert offers, message
    for offer in offers:
        follow_with_flags(command, [*flags, *offer], None, depth - 1)
