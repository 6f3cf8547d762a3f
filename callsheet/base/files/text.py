"""A file's bytes as text. Each library is imported when a file first needs it.

Whatever cannot be read raises ValueError, with the cause and a hint.
"""

import contextlib
import io
import logging
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import PurePath

from callsheet.base.errors import last_line
from callsheet.base.values import shorten

MAX_TEXT = 10_000_000
WEB_PAGES = (".html", ".htm", ".xhtml")
SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
DOCUMENTS = (".docx", ".doc", ".odt", ".rtf", ".epub", ".pptx", ".ppt", ".odp")

_OTHER_IMAGES = (".heic", ".heif", ".avif", ".tif", ".tiff", ".bmp", ".dng")
_CONFIDENT = 0.3
_SAMPLED_LINES = 2000
_NOT_LATIN = re.compile(rb"[\0\x81-\x83]|(?:[\x80-\xff][\x40-\xff]){2}|^\xff\xfe|^\xfe\xff|^\s*<")
_OTHER_SCRIPT = re.compile(rb"[\x80-\xff]{6}")
# What other code pages, and UTF-8 among other bytes, look like as Windows-1252.
_MISREAD = re.compile(r"[ðþýÐÞÝƒ‚\ufffd]|\w[³¹¿][a-z]|Ã[¡-¿]|â€|[^\0-\x7f]{4}")


def file_text(data: bytes) -> str:
    """A text file in any common encoding, without its BOM and with plain line ends."""
    if b"\0" not in data:
        with contextlib.suppress(UnicodeDecodeError):
            return _decoded(data, "utf-8")
    import chardet

    guess = chardet.detect(
        sample := _sample(data),
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        prefer_superset=True,
        include_encodings=None if _NOT_LATIN.search(sample) else _latin_pages(sample),
    )
    if not (encoding := guess["encoding"]):
        raise ValueError("It is not text. Save it as UTF-8 text.")
    try:
        text = _decoded(data, encoding)
    except UnicodeDecodeError:
        raise ValueError(f"Only a part of it is {encoding} text. Save it as UTF-8.") from None
    western = text == _decoded(data, "cp1252", "replace")
    likely = not western if _OTHER_SCRIPT.search(sample) else western and not _MISREAD.search(text)
    # A few names in a table say little about a code page, and a wrong guess would misspell them.
    if guess["confidence"] < _CONFIDENT and not likely:
        line = next((each for each in io.StringIO(text) if not each.isascii()), "").strip()
        raise ValueError(
            f"It is not UTF-8, and may not be {encoding} either, which gives {shorten(line, 80)!r}"
            ". Save it as UTF-8, which Excel calls CSV UTF-8."
        )
    return text


def _decoded(data: bytes, encoding: str, errors: str = "strict") -> str:
    return io.TextIOWrapper(io.BytesIO(data), encoding, errors).read().removeprefix("\ufeff")


def _latin_pages(sample: bytes) -> list[str]:
    """An ñ before a vowel is Spanish, though statistics take it for the Polish ń."""
    return ["cp1252"] + ["cp1250", "cp1254", "cp1257"] * (not re.search(rb"\xf1[aeo]", sample))


def _sample(data: bytes) -> bytes:
    """The words that tell code pages apart, which a table's digits and repeats would drown."""
    if b"\0" in data or data.lstrip().startswith(b"<"):  # UTF-16, or markup that names its own.
        return data
    lines = islice(
        (each[:10_000] for each in io.BytesIO(data) if not each.isascii()), _SAMPLED_LINES
    )
    return b" ".join(dict.fromkeys(re.split(rb"[\x00-\x3f]+", b" ".join(lines))))


def cause_and_hint(error: ValueError) -> tuple[str, str]:
    cause, _, hint = str(error).rpartition(". ")
    return (f"{cause}.", hint) if cause else (hint, "Correct that.")


@contextlib.contextmanager
def reading() -> Iterator[None]:
    """Around a format's library, which a damaged file can make raise anything."""
    try:
        yield
    except Exception as error:
        why = last_line(error).rstrip(".")
        raise ValueError(f"It cannot be read ({why}). Save it again, without a password.") from None


def pdf_pages(data: bytes) -> list[str]:
    from pypdf import PdfReader

    logging.getLogger("pypdf").setLevel(logging.ERROR)
    pages, size = [], 0
    with reading():
        for page in PdfReader(io.BytesIO(data)).pages:
            pages.append(page.extract_text().encode(errors="replace").decode())
            if (size := size + len(pages[-1])) > MAX_TEXT:
                break
    require_short(size)
    if not any(map(str.strip, pages)):
        raise ValueError("It holds no text. If it is a scan, put it through OCR first.")
    return pages


def require_short(characters: int) -> None:
    if characters > MAX_TEXT:
        raise ValueError(f"It holds more than {MAX_TEXT:,} characters. Split it.")


def document_text(data: bytes, name: str = "") -> str:
    """A PDF, a document, slides, a spreadsheet, a web page or text, as text or Markdown.

    The content decides the format. The `name`'s ending does only for what has no signature.
    """
    import anydoc

    from callsheet.base.files.docx import as_shown

    suffix, kind = PurePath(name).suffix.lower(), anydoc.format_from_bytes(data)
    if kind == "pdf" or suffix == ".pdf":
        return "\n\n".join(f"[page {n}]\n{text}" for n, text in enumerate(pdf_pages(data), start=1))
    if kind or suffix in (*DOCUMENTS, *SPREADSHEETS):
        with reading():  # "reject" keeps the file on this machine.
            text = anydoc.to_markdown_bytes(
                as_shown(data) if kind == "docx" else data, ocr="reject"
            )
    elif suffix in _OTHER_IMAGES:
        raise ValueError("Models cannot see images of this kind. Save it as a JPEG or a PNG.")
    else:
        text = _markdown(file_text(data)) if suffix in WEB_PAGES else file_text(data)
    require_short(len(text))
    return text


def _markdown(html: str) -> str:
    from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

    options = ConversionOptions(
        extract_metadata=False,
        compact_tables=True,
        sup_symbol="^",
        inline_data_media="alt_text_only",
        preprocessing=PreprocessingOptions(remove_forms=False),  # Some sites are one large form.
    )
    with reading():
        return convert(html, options).content or ""
