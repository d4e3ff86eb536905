"""Decode the text files that editors and spreadsheets save."""

import charset_normalizer

ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # In order of preference.
UNDECODABLE_MESSAGE = "is not UTF-8, UTF-16 or Windows-1252 text: save it as UTF-8"


def decode_text(data: bytes) -> str | None:
    """Return the text with LF line ends, or None if `data` is in none of `ENCODINGS`."""
    # The library's own ranking is for prose: it reads a short UTF-8 header with µ or × as cp1252.
    matches = charset_normalizer.from_bytes(data, cp_isolation=ENCODINGS, threshold=float("inf"))
    match = min(matches, key=lambda candidate: ENCODINGS.index(candidate.encoding), default=None)
    return None if match is None else str(match).replace("\r\n", "\n").replace("\r", "\n")
