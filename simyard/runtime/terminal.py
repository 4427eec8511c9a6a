"""Making arbitrary text safe to print."""

import re

_CONTROL_CHARACTER_PATTERN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_URL_CREDENTIALS_PATTERN = re.compile(r"(?<=://)\S{1,1000}@")


def escape_control_characters(text: str) -> str:
    """Replace terminal control characters and undecodable bytes with backslash escapes. Tabs and newlines stay."""
    return _CONTROL_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_surrogates(text: str) -> str:
    """Escape the lone surrogates that JSON and file names can hold, so that `text` can be written as UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def redact_credentials(text: str) -> str:
    """Remove `user:password@` from every URL in `text`."""
    return _URL_CREDENTIALS_PATTERN.sub("", text)
