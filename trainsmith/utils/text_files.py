"""Reads text files as people save them."""

import codecs


def decode_text(data: bytes) -> str:
    """UTF-8, or the UTF-16 that Windows tools write, with line ends made uniform."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
