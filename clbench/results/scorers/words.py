"""Splits a text in any script into the words, numbers and symbols that carry its meaning."""

import unicodedata

import regex

# Chinese, Japanese, Thai and their neighbours put no spaces between words, so each character counts as one.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}]"
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}_\u200c\u200d]--{_UNSPACED}]"
_QUOTE = r"[\p{Quotation_Mark}`]"
_STOP = r"[\p{Terminal_Punctuation}…¿¡]"
_PIECE = regex.compile(
    rf"""
    # A number keeps its sign and its inner marks, as in -3.14 and 1/2.
      (?P<word> (?: (?<![{_LETTER})\]]) - )? (?: (?<![{_LETTER}.]) \. )? \d+ (?: [.,:/] \d+ )* {_LETTER}* )
    # A word may end as C# and C++ do.
    | (?P<word> {_LETTER}+ (?: (?: \# | \+\+ ) (?!{_LETTER}) )? )
    # Quotes and the punctuation of a sentence are skipped. The marks in != and .env are not.
    | {_QUOTE} | [,;—] | [{_STOP}--\p{{ASCII}}]
    | (?<![.:!?]) [.:!?]++ (?= \s | $ | {_QUOTE} | {_STOP} | {_UNSPACED} | [)\]] )
    # A hyphen between words is skipped, and the minus in a-b is not.
    | (?<=\p{{L}}) [-–] (?=\p{{L}}{{2}})
    # Anything else is a symbol, an emoji, or a character of a script without spaces.
    | (?P<word> (?=\S) \X )
    """,
    regex.VERBOSE | regex.V1,
)
_SPELLINGS = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},  # These are the full-width forms of ASCII.
    **str.maketrans({"−": "-", "‐": "-", "‑": "-", "٫": ".", "٬": ",", "⁄": "/"}),
    # These only steer the layout: the soft hyphen, marks of direction, and the choice of an emoji's style.
    **dict.fromkeys((0xAD, 0x200B, 0x200E, 0x200F, 0xFE0E, 0xFE0F, 0xFEFF)),
}
_OTHER_DIGIT = regex.compile(r"[\d--0-9]", regex.V1)
_DASH_BEFORE_DIGIT = regex.compile(r"–(?=\d)")
_THOUSANDS = regex.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?![\d]|,\d)")
_BOLD = regex.compile(r"(?<![\w*])\*\*(?=\S)([^*\n]+)(?<=\S)\*\*(?![\w*])")
_OPTION = regex.compile(r"\A\s*\(?(\p{L})\)\.?\s*\Z")
_UNSPACED_CHARACTER = regex.compile(_UNSPACED)


def words(text: str) -> list[str]:
    """In lower case, and without quotes or the punctuation of a sentence. Signs and symbols stay."""
    # `casefold` would make "Maße" and "Masse" one word.
    text = unicodedata.normalize("NFC", text.translate(_SPELLINGS)).replace("İ", "i").lower()
    text = _OTHER_DIGIT.sub(lambda digit: str(unicodedata.digit(digit[0], 0)), text)
    text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), _DASH_BEFORE_DIGIT.sub("-", text))
    text = _OPTION.sub(r"\1", _BOLD.sub(r"\1", text))
    found = [piece["word"] for piece in _PIECE.finditer(text) if piece["word"]]
    # A text that is nothing but punctuation means that punctuation.
    return found or regex.findall(r"(?=\S)\X", text)


def length_in_words(text: str) -> float:
    """A word of a script without spaces has about three characters."""
    return sum(1 / 3 if _UNSPACED_CHARACTER.match(word) else 1 for word in words(text))
