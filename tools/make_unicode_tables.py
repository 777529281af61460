"""Writes src/text/bpe/unicode_tables.h: where `tokenizers` and Debian 12's libraries see Unicode differently.

Needs Python 3.11, whose Unicode version is that of PCRE2 10.42, and the packages `tokenizers` and `unicodedata2`.
"""

import importlib
import subprocess
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import tokenizers
from tokenizers import Regex, normalizers, pre_tokenizers

HEADER = Path(__file__).resolve().parents[1] / "src/text/bpe/unicode_tables.h"
CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
CATEGORIES = "Cf Ll Lm Lo Lt Lu Mc Me Mn Nd Nl No Pc Pd Pe Pf Pi Po Ps Sc Sk Sm So Zs"


def ranges(characters: Iterable[str]) -> list[tuple[int, int]]:
    result: list[tuple[int, int]] = []
    for code in sorted(map(ord, characters)):
        if result and result[-1][1] == code - 1:
            result[-1] = (result[-1][0], code)
        else:
            result.append((code, code))
    return result


def class_members(characters: Iterable[str]) -> str:
    """A C++ literal of what goes between the brackets of a regex class."""
    members = (rf"\\x{{{a:X}}}" + (rf"-\\x{{{b:X}}}" if b > a else "") for a, b in ranges(characters))
    return '"' + "".join(members) + '"'


def matched_by(pattern: str) -> set[str]:
    return set(CHARACTERS) - set(normalizers.Replace(Regex(pattern), "").normalize_str("".join(CHARACTERS)))


def known_to_pcre2(category: str) -> set[str]:
    return {c for c in CHARACTERS if unicodedata.category(c).startswith(category)}


def isolated_by(splitter: pre_tokenizers.PreTokenizer) -> set[str]:
    return {piece for piece, _ in splitter.pre_tokenize_str("aa".join(["", *CHARACTERS, ""])) if len(piece) == 1}


def unknown_to_normalizers() -> set[str]:
    newest = importlib.import_module("unicodedata2")
    unknown = set()
    for character in CHARACTERS:
        # U+0345 and U+0334 have the highest and the lowest combining class, so any mark moves past one of them.
        probe = f"\u0345{character}\u0334"
        if normalizers.NFKD().normalize_str(probe) != newest.normalize("NFKD", probe):
            unknown |= {character, newest.normalize("NFD", character)[0]}
    return unknown


def newer_lowercase() -> list[tuple[str, str]]:
    pairs = ((c, normalizers.Lowercase().normalize_str(c)) for c in CHARACTERS)
    return [(upper, lower) for upper, lower in pairs if lower != upper.lower()]


def array(element: str, rows: Iterable[str]) -> str:
    pairs = ", ".join("{" + row + "}" for row in rows)
    return f"std::to_array<std::pair<{element}, {element}>>({{{pairs}}})"


def main() -> None:
    if unicodedata.unidata_version != "14.0.0":
        raise SystemExit("run this with Python 3.11")
    newer = {name: matched_by(rf"\p{{{name}}}") - known_to_pcre2(name) for name in CATEGORIES.split()}
    newer_characters = array(
        "std::string_view", (f'"{name}", {class_members(members)}' for name, members in newer.items() if members)
    )
    more_digits = isolated_by(pre_tokenizers.Digits(individual_digits=True)) - matched_by(r"\p{N}")
    punctuation, category_p = isolated_by(pre_tokenizers.Punctuation()), matched_by(r"\p{P}")
    not_normalized = array("char32_t", (f"0x{a:X}, 0x{b:X}" for a, b in ranges(unknown_to_normalizers())))
    lowercase = array("char32_t", (f"0x{ord(a):X}, 0x{ord(b):X}" for a, b in newer_lowercase()))
    HEADER.write_text(f"""#pragma once

// Written by tools/make_unicode_tables.py from `tokenizers` {tokenizers.__version__}, whose parts follow several
// versions of Unicode. The strings are members of a regex class.

#include <array>
#include <string_view>
#include <utility>

namespace quire::bpe {{

/// By general category, the characters that the reference's regexes know and PCRE2 10.42 does not.
inline constexpr auto kNewerCharacters = {newer_characters};

/// What the Digits pre-tokenizer takes beyond category N.
inline constexpr std::string_view kMoreDigits = {class_members(more_digits)};

/// What the Punctuation pre-tokenizer takes beyond category P, and what of that category it leaves.
inline constexpr std::string_view kMorePunctuation = {class_members(punctuation - category_p)};
inline constexpr std::string_view kNotPunctuation = {class_members(category_p - punctuation)};

/// Sorted ranges, first and last, of characters that are too new for the reference to normalize.
inline constexpr auto kNotNormalized = {not_normalized};

/// Sorted capitals that utf8proc 2.8 does not know, each with its small letter.
inline constexpr auto kNewerLowercase = {lowercase};

}}  // namespace quire::bpe
""")
    subprocess.run(["clang-format-19", "-i", HEADER], check=True)


if __name__ == "__main__":
    main()
