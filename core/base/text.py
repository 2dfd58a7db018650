"""Decodes a user's file: UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""

import codecs
import itertools
import json
from collections.abc import Iterable, Iterator

from headrace.core.base.errors import InputError


def is_plain_utf8(head: bytes) -> bool:
    return json.detect_encoding(head) == "utf-8"


def decode_text(file: str, chunks: Iterable[bytes]) -> Iterator[str]:
    """Raises InputError at the first stray byte. A guess at a code page would garble the rest in silence."""
    chunks = iter(chunks)
    head = next(chunks, b"")
    encoding, line = json.detect_encoding(head), 1
    try:
        for text in codecs.iterdecode(itertools.chain([head], chunks), encoding):
            line += text.count("\n")
            yield text
    except UnicodeDecodeError as error:
        line += error.object[: error.start].decode(error.encoding, errors="replace").count("\n")
        problem = f"the byte 0x{error.object[error.start]:02X} is not {encoding.removesuffix('-sig').upper()}"
        raise InputError(file=file, line=line, problem=problem, fix="Remove it, or save the file as UTF-8") from error
