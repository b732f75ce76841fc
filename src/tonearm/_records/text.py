"""The text files that come with data."""

from tonearm._errors import TonearmError, printable, unreadable
from tonearm._storage.places import AnyPath


def read_text(path: AnyPath) -> str:
    """UTF-8, with any line ending read as a newline."""
    advice = f"{printable(path)} is not UTF-8 text. Save it as UTF-8 (in Excel, as 'CSV UTF-8')."
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise TonearmError(advice) from None
    except OSError as error:
        raise unreadable(path, error) from None
    if "\0" in text:
        raise TonearmError(f"{advice} It holds zero bytes, as UTF-16 does.")
    return text
