"""Escapes user-defined names for LaTeX and Markdown. Jinja escapes HTML itself."""

import re

_LATEX_ESCAPES = {
    **{character: rf"\{character}" for character in "&%$#_{}"},
    # After a line break (\\), LaTeX would read these as its arguments.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "²": "$^2$",
    "³": "$^3$",
    "°": r"$^\circ$",
    "µ": r"$\mu$",
    "…": r"\ldots{}",
    "“": "``",
    "”": "''",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    "—": "---",
    "→": r"$\rightarrow$",
    "–": "--",
    "\n": " ",
    "\N{NO-BREAK SPACE}": "~",
}
_LAST_LATIN_CODE_POINT = 0x17F
_MISSING_GLYPHS = "«»ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲųſ"
"""The Latin characters that LaTeX's default font encoding lacks."""
_MINUS_SIGN = re.compile(r"(?<![^\s(])-(?=\d)")


def escape_latex(text: str) -> str:
    """Return `text` as LaTeX source, with a non-Latin character as its code point."""
    return "".join(map(_escape_latex_character, _MINUS_SIGN.sub("−", text)))


def _escape_latex_character(character: str) -> str:
    if character in _LATEX_ESCAPES:
        return _LATEX_ESCAPES[character]
    # pdflatex fails on a character without a glyph, so write its code point.
    is_latin = ord(character) <= _LAST_LATIN_CODE_POINT and character.isprintable()
    return character if is_latin and character not in _MISSING_GLYPHS else f"U+{ord(character):04X}"


def escape_markdown(text: str) -> str:
    """Return `text` as one line of Markdown, in which no character is markup."""
    escaped = re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", " ".join(text.split()))
    return re.sub(r"^([-+=])(?=\D)", r"\\\1", escaped)
