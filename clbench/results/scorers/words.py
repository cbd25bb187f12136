"""Splits a text in any script into the words, numbers and symbols that carry its meaning."""

import unicodedata

import regex

# Chinese, Japanese, Thai and their neighbours put no spaces between words, so each character counts as one.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}]"
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}_\u200c\u200d]--{_UNSPACED}]"
_QUOTE = r"[\p{Quotation_Mark}`《》]"
_STOP = r"[\p{Terminal_Punctuation}…¿¡]"
_EDGE = rf"(?: \s | $ | {_QUOTE} | {_STOP} | {_UNSPACED} )"
_PIECE = regex.compile(
    rf"""
    # A number keeps its sign and its inner marks, as in -3.14, 1/2, 5! and 6'.
      (?P<word> (?: (?<![{_LETTER})\]]) - )? (?: (?<![{_LETTER}.]) \. )?
               \d+ (?: [.:/] \d+ )* (?: !(?!=) | ['"] )? )
    # A word may end as C# and C++ do.
    | (?P<word> {_LETTER}+ (?: (?: \# | \+\+ ) (?!{_LETTER}) )? )
    # Quotes are skipped, unless they touch a bracket as in f'(x) and print('x').
    | (?<![(\[=]) {_QUOTE} (?![()\[\]])
    # So is the punctuation that ends a word or a sentence. The marks in != and `cd ..` are not.
    | [{_STOP}--\p{{ASCII}}] | — | (?<=\S) [,;]
    | (?<![\s.:!?]|^) [.:!?]++ (?={_EDGE}) | (?<=\w\ ) [!?] (?=\s|$)
    # A hyphen between words is skipped, and the minus in x-sin(x) is not.
    | (?<=\p{{L}}{{2}}) [-–] (?=\p{{L}}{{2}})
    # Anything else is a symbol, an emoji, or a character of a script without spaces.
    | (?P<word> (?=\S) \X )
    """,
    regex.VERBOSE | regex.V1,
)
_SPELLINGS = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},  # These are the full-width forms of ASCII.
    **str.maketrans({"−": "-", "‐": "-", "‑": "-", "٫": ".", "٬": ",", "⁄": "/", "ی": "ي", "ک": "ك"}),
    # These only steer the layout: the soft hyphen, marks of direction, and the choice of an emoji's style.
    **dict.fromkeys((0xAD, 0x200B, 0x200E, 0x200F, 0xFE0E, 0xFE0F, 0xFEFF)),
    **dict.fromkeys((0x640, *range(0x64B, 0x653))),  # Arabic may be written with or without its vowel marks.
}
_OTHER_DIGIT = regex.compile(r"[\d--0-9]", regex.V1)
_DASH_BEFORE_DIGIT = regex.compile(r"–(?=\d)")
_THOUSANDS = regex.compile(r"(?<![\d.,(\[])[1-9]\d{0,2}(?:(?:,\d\d){1,4},\d{3}|(?:,\d{3})+)(?!\d|,\d)")
_ZERO_DECIMALS = regex.compile(r"(?<=(?<![.\d])\d{1,30})\.0+(?!\d|\.\d)")
_HALF_WIDTH = regex.compile(r"[\uff61-\uff9f]+")
_QUOTED_NUMBER = regex.compile(r"""(?<!\S)(['"])([^'"]{0,200}\d)\1""")
_BOLD = regex.compile(r"(?<![\w*])\*\*(?=\S)([^*\n]+)(?<=\S)\*\*(?![\w*])")
_OPTION = regex.compile(r"\A\s*\(?(\p{L})\)\.?\s*\Z")
_UNSPACED_CHARACTER = regex.compile(_UNSPACED)


def words(text: str) -> list[str]:
    """In lower case, and without quotes or the punctuation of a sentence. Signs and symbols stay."""
    # `casefold` would make "Maße" and "Masse" one word.
    text = unicodedata.normalize("NFC", text.translate(_SPELLINGS)).replace("İ", "i").lower()
    text = _OTHER_DIGIT.sub(lambda digit: str(unicodedata.digit(digit[0], 0)), text)
    text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), _DASH_BEFORE_DIGIT.sub("-", text))
    text = _HALF_WIDTH.sub(lambda kana: unicodedata.normalize("NFKC", kana[0]), _ZERO_DECIMALS.sub("", text))
    text = _OPTION.sub(r"\1", _BOLD.sub(r"\1", _QUOTED_NUMBER.sub(r"\2", text)))
    found = [piece["word"] for piece in _PIECE.finditer(text) if piece["word"]]
    # A text that is nothing but punctuation means that punctuation.
    return found or regex.findall(r"(?=\S)\X", text)


def length_in_words(text: str) -> float:
    """A word of a script without spaces has about three characters."""
    return sum(max(1, len(_UNSPACED_CHARACTER.findall(word)) / 3) for word in text.split())
