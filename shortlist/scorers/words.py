"""The words of a text, in any script. A model keeps the version that it was fitted with."""

import re
import unicodedata

VERSION = 2

_PUNCTUATION = r"\x00-/:-@\[-`{-\xbf\u2000-\u206f\u3000-\u303f\u060c\u061f\u0964"
_ALONE = r"?!$%€\u2600-\u27bf\u3040-\u30ff\u3400-\u9fff\U0001f300-\U0003134f"
# Not \w, which would cut Indic and Arabic words at every vowel sign.
_LETTER = rf"[^\s{_PUNCTUATION}{_ALONE}]"
_SUFFIX = rf"[+#]++(?![^\W\d])|(?<!\w\w\w)-(?!{_LETTER})"  # C++, C#, A-
_SIGN = r"[-+<>](?<!\S.)(?=\d)|[:;]-?[()](?!\w)|[£¥]"  # -1, <5, :)
_WORD = {
    1: re.compile(rf"{_LETTER}+|[{_ALONE}]"),
    2: re.compile(rf"{_LETTER}+(?:{_SUFFIX})?|[{_ALONE}]|{_SIGN}"),
}
_WORD_JOINTS = re.compile(r"_|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def name_as_words(name: str) -> str:
    return _WORD_JOINTS.sub(" ", name)


def words(text: str, version: int = VERSION) -> list[str]:
    """At least one: a text of punctuation alone is one word."""
    text = unicodedata.normalize("NFKC", text).casefold()
    return _WORD[version].findall(text) or [re.sub(r"[\s\0]", "", text) if version > 1 else ""]
