"""From a path to bytes and numbered lines, however the file was saved."""

import codecs
import gzip
import io
import os
import re
import unicodedata
import zlib
from pathlib import Path
from typing import NamedTuple

from mm_jax.io.errors import InputError, place, quoted

MAX_BYTES = 2**29

_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_FOREIGN = {
    b"PK\x03\x04": "a zip archive, a workbook or an .npz file",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\xfd7zXZ": "an xz archive",
    b"%PDF": "a PDF",
    b"{\\rtf": "rich text",
}
# Byte-order marks of files that were joined, zero-width spaces, and DOS's end-of-file mark.
_INVISIBLE = re.compile("[\ufeff\u200b\x1a]")


class Line(NamedTuple):
    number: int
    text: str


def read_bytes(path: Path) -> bytes:
    """A file's contents, unpacked if it is gzip, whatever its name."""
    too_large = InputError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB. Split it.")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise too_large
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path}: damaged gzip ({error}). Copy the file again.") from None
    if len(data) > MAX_BYTES:
        raise too_large
    return data


def _decode(path: Path, data: bytes) -> str:
    for magic, kind in _FOREIGN.items():
        if data.startswith(magic):
            raise InputError(f"{path}: this is {kind}. Save or unpack it as plain text.")
    marked = [encoding for mark, encoding in _ENCODINGS.items() if data.startswith(mark)]
    # Text that is not UTF-8 and bears no mark most often comes from a spreadsheet on Windows.
    for encoding in marked[:1] or ["utf-8", "cp1252"]:
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    raise InputError(f"{path}: not text in a known encoding. Save it as UTF-8.")


def text_lines(path: Path, data: bytes) -> list[Line]:
    """Every line, without its ending."""
    text = _decode(path, data).replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{place(path, line)}: binary data, not text. Save it as UTF-8 text.")
    if not text.isascii() or "\x1a" in text:
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text).replace("\xa0", " "))
    return [Line(number, line) for number, line in enumerate(text.split("\n"), 1)]


def split_label(source: str | Path) -> tuple[str | None, Path]:
    """Take LABEL=FILE apart, unless a file really has that name."""
    if isinstance(source, Path) or "=" not in source or os.path.lexists(source):
        return None, Path(source)
    label, path = source.split("=", 1)
    if not label.strip() or not path:
        raise InputError(f"{quoted(source)}: no such file. To label a file, write LABEL=FILE.")
    # A shell does not expand the ~ in LABEL=~/FILE.
    return label.strip(), Path(os.path.expanduser(path))  # noqa: PTH111 (it never raises)
