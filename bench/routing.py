#!/usr/bin/env python3
"""How much of each kind of text `laya` sends to its English weights, beside the `laya` package's own detector.

The texts are public data, given by their paths, and those that are not English lose their accents. A hash splits each
set in two. The word lists in src/models/laya/language.c were tuned on one half, and figures come from the other.
"""

import argparse
import csv
import gettext
import json
import random
import shutil
import subprocess
import tempfile
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from common import harness, write_checkpoint

Texts = Iterator[tuple[str, str]]  # a language and a text

LEAST_TEXTS = 50
PLAIN_LETTERS = str.maketrans(
    dict(zip("łŁøØđĐıðÐəƏ", "lLoOdDidDeE", strict=True))
    | {"ß": "ss", "æ": "ae", "Æ": "Ae", "œ": "oe", "þ": "th", "Þ": "Th"}
)


def ag_news(path: Path) -> Texts:
    """AG News's test.csv (Gulli; Zhang, Zhao and LeCun), of which the headlines are used"""
    with path.open(newline="") as file:
        yield from (("en", row[1]) for row in csv.reader(file))


def clinc(path: Path) -> Texts:
    """data_full.json of clinc/oos-eval (Larson and others): commands and questions to an assistant"""
    yield from (("en", text) for rows in json.loads(path.read_text()).values() for text, _ in rows)


def banking77(path: Path) -> Texts:
    """a CSV file of BANKING77 (Casanueva and others): support messages"""
    with path.open(newline="") as file:
        yield from (("en", row["text"]) for row in csv.DictReader(file))


def xsid(folder: Path) -> Texts:
    """data/xSID-0.7 of mainlp/xsid (van der Goot and others): translated commands, which keep their English titles"""
    for path in sorted([*folder.glob("*.valid.conll"), *folder.glob("*.test.conll")]):
        for line in path.read_text().splitlines():
            if line.startswith(("# text = ", "# text: ")):
                yield path.name.split(".")[0], line.removeprefix("# text").lstrip(" =:")


def home_assistant(folder: Path) -> Texts:
    """tests/ of OHF-Voice/intents (Home Assistant's contributors): commands to a house"""
    for path in sorted(folder.glob("*/*/*.yaml")):
        in_list = False
        for line in map(str.strip, path.read_text().splitlines()):
            in_list = line.endswith("sentences:") or (in_list and line.startswith(("- ", "#")))
            if in_list and line.startswith("- ") and not line.endswith("sentences:"):
                yield path.parts[-3], line[2:].strip("\"'")


def lingua(folder: Path) -> Texts:
    """language-testdata/sentences of pemistahl/lingua-py (from the Leipzig corpora), each cut to its first six words"""
    for path in sorted(folder.glob("*.txt")):
        yield from ((path.stem, " ".join(line.split()[:6])) for line in path.read_text().splitlines())


def messages(folder: Path) -> Texts:
    """/usr/share/locale: programs' messages of four words or more, less those that were left mostly in English"""
    for language in ["es", "pt", "pt_BR", "fr", "de", "it", "nl", "pl", "tr", "id", "ms"]:
        for path in sorted((folder / language / "LC_MESSAGES").glob("*.mo")):
            try:
                with path.open("rb") as file:
                    catalog = vars(gettext.GNUTranslations(file))["_catalog"]
            except (OSError, ValueError, IndexError):
                continue
            for english, text in catalog.items():
                if isinstance(english, str) and not path.name.startswith("iso_"):
                    words = [word for word in english.split() if word.isalpha()]
                    if len(words) >= 4 and 2 * sum(word in text.split() for word in words) < len(words):
                        yield from [("en", english), (language, text)] if language == "es" else [(language, text)]


SOURCES: list[Callable[[Path], Texts]] = [ag_news, clinc, banking77, xsid, home_assistant, lingua, messages]


def without_accents(text: str) -> str:
    letters = unicodedata.normalize("NFD", text).translate(PLAIN_LETTERS)
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def sample(texts: Texts, half: int, count: int) -> dict[str, list[str]]:
    """At most `count` distinct texts of one half, for each language that is written in Latin letters."""
    found: dict[str, set[str]] = {}
    for language, text in texts:
        if zlib.crc32(text.encode()) % 2 == half:
            found.setdefault(language, set()).add(text)
    samples = {}
    for language in sorted(found, key=lambda language: (language != "en", language)):
        chosen = random.Random(0).sample(sorted(found[language]), min(count, len(found[language])))
        chosen = chosen if language == "en" else list(map(without_accents, chosen))
        if len(chosen) >= LEAST_TEXTS and 2 * sum(map(str.isascii, chosen)) > len(chosen):
            samples[language] = chosen
    return samples


def routed_to_english(bundle: Path, texts: list[str]) -> list[bool]:
    question = {"q": {"type": "noul", "instructions": "?"}}
    lines = "".join(json.dumps({"state": text, "questions": question}) + "\n" for text in texts)
    command = [harness.BINARY, "inspect", str(bundle), "--rows", "--truncate"]
    rows = subprocess.run(command, input=lines, capture_output=True, text=True, check=True).stdout.splitlines()
    return [json.loads(row)["variant"] == "english" for row in rows]


def main() -> None:
    from laya.lang import is_english

    parser = argparse.ArgumentParser(description=__doc__)
    for source in SOURCES:
        parser.add_argument("--" + source.__name__.replace("_", "-"), type=Path, metavar="PATH", help=source.__doc__)
    parser.add_argument("--texts", type=int, default=2000, help="the most for each set and language")
    parser.add_argument("--tuning", action="store_true", help="use the tuning half, and print the misrouted texts")
    options = parser.parse_args()
    sources = [(source, path) for source in SOURCES if (path := getattr(options, source.__name__))]
    if not sources:
        parser.error("give the path of one set or more")
    with tempfile.TemporaryDirectory() as folder:
        bundle = write_checkpoint("laya", Path(folder), real_size=False)
        shutil.copytree(bundle, bundle / "multilingual")
        print("| Set | Language | Texts | Taken for English by onepass | By the package |\n|---|---|---|---|---|")
        for source, path in sources:
            for language, texts in sample(source(path), 0 if options.tuning else 1, options.texts).items():
                ours = routed_to_english(bundle, texts)
                shares = [f"{sum(taken) / len(texts):.1%}" for taken in (ours, map(is_english, texts))]
                print(f"| {source.__name__} | {language} | {len(texts)} | {shares[0]} | {shares[1]} |")
                for text, english in zip(texts, ours, strict=True):
                    if options.tuning and english != (language == "en"):
                        print(f"    {text!r}")


if __name__ == "__main__":
    main()
