"""How advice names an option: as an argument in Python, and as a flag on the command line."""

import json
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# Arguments that become one flag when they have this value.
_SWITCHES: dict[tuple[str, object], str] = {
    ("on_error", "skip"): "--skip-bad",
    ("label", False): "--no-label",
    ("test_size", True): "--test-size",
}
_NO_VALUE = object()

# For the whole process, since worker threads give advice too.
_uses_flags = False


@contextmanager
def spelling(*, flags: bool) -> Iterator[None]:
    global _uses_flags
    before, _uses_flags = _uses_flags, flags
    try:
        yield
    finally:
        _uses_flags = before


def option(name: str, value: object = _NO_VALUE) -> str:
    """`option("split")` is `split=` or `--split`, and `option("split", "val")` adds the value."""
    if not _uses_flags:
        return f"{name}=" if value is _NO_VALUE else f"{name}={_as_literal(value)}"
    flag = "--target" if name == "targets" else "--" + name.replace("_", "-")
    if value is _NO_VALUE:
        return flag
    if isinstance(value, list):
        return f"{flag} {shlex.quote(','.join(value))}"
    return _SWITCHES.get((name, value)) or f"{flag} {shlex.quote(_as_word(value))}"


def options(**values: object) -> str:
    separator = " " if _uses_flags else ", "
    return separator.join(option(name, value) for name, value in values.items())


def target_option(targets: Mapping[str, object], module: str = "targets") -> str:
    """`targets=` with these, or a `--target` for each. `module` is how Python reaches them."""
    if _uses_flags:
        return " ".join(_target_flag(name, target) for name, target in targets.items())
    listed = ", ".join(f'"{name}": {module}.{target!r}' for name, target in targets.items())
    # Only `Objects` holds another target.
    listed = listed.replace(", keypoints=Keypoints(", f", keypoints={module}.Keypoints(")
    return f"targets={{{listed}}}"


def one_target(name: str, target: object) -> str:
    """What to pass in place of the target that has this name."""
    return _target_flag(name, target) if _uses_flags else repr(target)


def _target_flag(name: str, target: object) -> str:
    text = f"{name}={target!r}"
    # Double quotes are easier to read around Python's single ones, but a shell acts on these.
    return f"--target {shlex.quote(text)}" if set(text) & set('"$`\\!') else f'--target "{text}"'


def _as_literal(value: object) -> str:
    if isinstance(value, list):
        return json.dumps(value)
    if isinstance(value, tuple):
        return f"({', '.join(map(str, value))})"
    return f'"{value}"' if isinstance(value, str) else str(value)


def _as_word(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
