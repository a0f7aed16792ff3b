"""The WordPiece and Unigram tokenizers of the BERT family against the `tokenizers` package."""

import base64
import json
import random
import unicodedata

import pytest
from harness import run
from huggingface_hub import constants, errors, hf_hub_download
from test_tokenizer import (
    FLAGGED_TOKENS,
    MARKS,
    NFC,
    SPACES,
    WORDS,
    assert_same,
    assert_same_on_seeded,
    byte_level,
    changed,
    metaspace,
    replace,
    seeded_strings,
    sequence,
    tokenize,
)
from tokenizers import Tokenizer

PUBLISHED = {
    "wordpiece": ("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"),
    "unigram": ("FacebookAI/xlm-roberta-base", "e73636d4f797dec63c3081bb6ed5c7b0bb3f2089"),
    "roberta": ("FacebookAI/roberta-large-mnli", "2a8f12d27941090092df78e4ba6f0928eb5eac98"),
}
# The insides of the large blocks of ideographs and syllables are left out.
EVERY_CHARACTER = list(
    map(chr, [*range(0x3500), *range(0x4D00, 0x4F00), *range(0x9F00, 0xAD00), *range(0xD700, 0xD800)])
)
EVERY_CHARACTER += map(chr, [*range(0xF800, 0x13500), *range(0x16100, 0x17000), *range(0x1AF00, 0x20100)])
EVERY_CHARACTER += map(chr, range(0x2A600, 0x30000, 16))
EVERY_CHARACTER += map(chr, [*range(0xE0000, 0xE0200), 0xF0000, 0xFFFFD, 0xFFFFE, 0x10FFFD, 0x10FFFF])


def published(name):
    repository, revision = PUBLISHED[name]
    try:
        path = hf_hub_download(repository, "tokenizer.json", revision=revision)
    except errors.LocalEntryNotFoundError:
        if constants.HF_HUB_OFFLINE:
            pytest.skip(f"{repository} is not in the cache, and HF_HUB_OFFLINE is set")
        raise
    with open(path) as file:
        return json.load(file) | {"truncation": None, "padding": None, "post_processor": None}


@pytest.fixture(scope="module")
def wordpiece():
    return published("wordpiece")


@pytest.fixture(scope="module")
def roberta():
    return published("roberta")


@pytest.fixture(scope="module")
def unigram():
    return published("unigram")


@pytest.fixture(scope="module")
def small_unigram(unigram):
    return changed(unigram, {"vocab": unigram["model"]["vocab"][:8000]}, added_tokens=unigram["added_tokens"][:4])


def saved(config, folder):
    path = folder / "tokenizer.json"
    path.write_text(json.dumps(config))
    return path


def assert_same_ids(config, texts, folder):
    """Offsets are compared where `tokenizers` gets them right, which is unless Precompiled removes a character."""
    path = saved(config, folder)
    tokenizer = Tokenizer.from_file(str(path))
    expected = tokenizer.encode_batch(texts, add_special_tokens=False)
    removed = {character for character in set("".join(texts)) if not tokenizer.normalizer.normalize_str(character)}
    for text, theirs, ours in zip(texts, expected, tokenize(path, texts, "--offsets"), strict=True):
        assert ours["ids"] == theirs.ids, ascii(text[:200])
        if removed.isdisjoint(text):
            assert list(map(tuple, ours["offsets"])) == theirs.offsets, ascii(text[:200])


def spellings(config):
    return [token["content"] for token in config["added_tokens"]]


@pytest.mark.parametrize("name", ["wordpiece", "roberta"])
def test_seeded_strings(name, request, tmp_path):
    assert_same_on_seeded(request.getfixturevalue(name), 20_000, tmp_path)


def test_seeded_strings_and_ties_on_unigram(unigram, tmp_path):
    ties = [letter * size for letter in "aez.-_=!0哈ㅋه" for size in range(1, 70)]
    assert_same_ids(unigram, seeded_strings(20_000, spellings(unigram)) + ties, tmp_path)


def bert_normalizer(**flags):
    defaults = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}
    return {"type": "BertNormalizer"} | defaults | flags


def strip(left, right):
    return {"type": "Strip", "strip_left": left, "strip_right": right}


WORDPIECE_VARIANTS = {
    "cased": {"normalizer": bert_normalizer(lowercase=False)},
    "cased without accents": {"normalizer": bert_normalizer(lowercase=False, strip_accents=True)},
    "uncased with accents": {"normalizer": bert_normalizer(strip_accents=False)},
    "unclean": {"normalizer": bert_normalizer(clean_text=False, handle_chinese_chars=False)},
    "separate steps": {"normalizer": sequence("normalizers", {"type": "NFD"}, {"type": "Lowercase"})},
    "short words": {"model": {"max_input_chars_per_word": 5}},
    "no prefix": {"model": {"continuing_subword_prefix": ""}},
    "flagged tokens": {"added_tokens": FLAGGED_TOKENS},
}
UNIGRAM_VARIANTS = {
    "no split": {"normalizer": NFC, "pre_tokenizer": metaspace(split=False)},
    "strip left": {"normalizer": strip(True, False), "pre_tokenizer": metaspace("first")},
    "strip right": {"normalizer": strip(False, True), "pre_tokenizer": metaspace()},
}


@pytest.mark.parametrize("name", WORDPIECE_VARIANTS)
def test_wordpiece_variants(name, wordpiece, tmp_path):
    assert_same_on_seeded(changed(wordpiece, **WORDPIECE_VARIANTS[name]), 500, tmp_path)


@pytest.mark.parametrize("name", UNIGRAM_VARIANTS)
def test_unigram_variants(name, small_unigram, tmp_path):
    assert_same_on_seeded(changed(small_unigram, **UNIGRAM_VARIANTS[name]), 500, tmp_path)


def test_unigram_as_newer_transformers_saves_it(small_unigram, tmp_path):
    steps = strip(False, True), small_unigram["normalizer"], replace(" {2,}", "▁", "Regex")
    config = changed(small_unigram, normalizer=sequence("normalizers", *steps), pre_tokenizer=metaspace())
    assert_same_ids(config, seeded_strings(500, spellings(config)), tmp_path)


def spelled_in_bytes(config):
    """Returns a tokenizer whose ids show every byte that the normalizer gives, and whose offsets show every cut."""
    vocabulary = [["<unk>", 0.0], *([f"<0x{byte:02X}>", -1.0] for byte in range(256))]
    model = {"type": "Unigram", "vocab": vocabulary, "unk_id": 0, "byte_fallback": True}
    return config | {"model": model, "added_tokens": []}


def in_lines(texts):
    return [" ".join(texts[at : at + 50]) for at in range(0, len(texts), 50)]


def test_every_character_in_bert(wordpiece, tmp_path):
    assert_same_ids(spelled_in_bytes(wordpiece), in_lines([f"a{character}" for character in EVERY_CHARACTER]), tmp_path)
    lowercase = spelled_in_bytes(wordpiece) | {"normalizer": {"type": "Lowercase"}}
    assert_same_ids(
        lowercase,
        in_lines([text for text in EVERY_CHARACTER if unicodedata.category(text) in ("Lu", "Lt", "Nl", "So")]),
        tmp_path,
    )


def test_every_character_in_the_precompiled_rules(unigram, tmp_path):
    texts = [f"ª{character}" for character in EVERY_CHARACTER]
    texts += [unicodedata.normalize("NFD", text) for text in EVERY_CHARACTER if unicodedata.decomposition(text)]
    assert_same_ids(spelled_in_bytes(unigram), in_lines(texts), tmp_path)


@pytest.mark.parametrize("name", ["wordpiece", "small_unigram"])
def test_long_words(name, request, tmp_path):
    generator = random.Random(1)
    alphabets = ["a", "=", "ab", "etaoinshr", "你好世界", "한국어", "🇯🇵", MARKS]
    texts = ["".join(generator.choices(letters, k=size)) for letters in alphabets for size in (100, 101, 5000)]
    assert_same(request.getfixturevalue(name), texts, tmp_path)


@pytest.mark.parametrize("name", ["wordpiece", "roberta", "unigram"])
def test_a_users_text_never_yields_a_special_token(name, request, tmp_path):
    config = request.getfixturevalue(name)
    specials = spellings(config)
    wide = ["".join(chr(ord(letter) + 0xFEE0) for letter in token) for token in specials]
    broken = [token[:2] + filler + token[2:] for token in specials for filler in "\x01\u200b\u0301"]
    forms = specials + wide + broken + [token.lower() for token in specials]
    generator = random.Random(3)
    texts = forms + ["".join(generator.choices(forms + WORDS[:20] + SPACES[10:15], k=5)) for _ in range(2000)]
    path = saved(config, tmp_path)
    ids = {token["id"] for token in config["added_tokens"]}
    assert ids <= {number for line in tokenize(path, texts) for number in line}
    unknown = {token["id"] for token in config["added_tokens"] if "unk" in token["content"].lower()}
    for text, line in zip(texts, tokenize(path, texts, "--no-parse-special"), strict=True):
        assert (ids if text.isascii() else ids - unknown).isdisjoint(line), ascii(text)


WORDPIECE = {
    "type": "WordPiece",
    "vocab": {"[UNK]": 0, "a": 1},
    "unk_token": "[UNK]",
    "continuing_subword_prefix": "##",
    "max_input_chars_per_word": 100,
}
UNIGRAM = {"type": "Unigram", "vocab": [["<unk>", 0], ["a", -1]], "unk_id": 0}


def with_charsmap(data):
    text = data if isinstance(data, str) else base64.b64encode(data).decode()
    return {"model": UNIGRAM, "normalizer": {"type": "Precompiled", "precompiled_charsmap": text}}


REFUSALS = [
    ({"model": WORDPIECE | {"unk_token": "?"}}, 'unk_token: "?" is not in vocab'),
    ({"model": WORDPIECE | {"unk_token": None}}, "unk_token must be a string"),
    ({"model": WORDPIECE | {"max_input_chars_per_word": 1025}}, "from 0 to 1024"),
    ({"model": WORDPIECE | {"continuing_subword_prefix": "#" * 17}}, "over the limit of 16 bytes"),
    ({"model": WORDPIECE, "pre_tokenizer": byte_level()}, "ByteLevel is supported only with BPE"),
    ({"model": UNIGRAM | {"unk_id": 2}}, "unk_id must be the index of a token"),
    ({"model": UNIGRAM | {"vocab": [["a"]]}}, "vocab[0] must be a token and its score"),
    ({"model": UNIGRAM | {"vocab": [["a" * 129, 0]]}}, "over the limit of 128 characters"),
    (with_charsmap("?"), "is not base64"),
    (with_charsmap(b"\x08\0\0\0\0\0\0\0"), "it holds no whole trie"),
    (with_charsmap(b"\x04\0\0\0\0\0\0\0\xff\0"), "its replacements must be UTF-8"),
]


@pytest.mark.parametrize(("config", "cause"), REFUSALS, ids=[cause for _, cause in REFUSALS])
def test_a_bad_file_is_refused_with_the_cause(config, cause, tmp_path):
    result = run("tokenize", saved(config, tmp_path), input='"a"\n')
    assert result.returncode != 0 and result.stdout == "" and cause in result.stderr
