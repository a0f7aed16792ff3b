"""`onepass tokenize` against the `tokenizers` package: the same ids and the same offsets."""

import json
import random
import unicodedata

import pytest
from harness import run
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?"
LINES = r"+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN35 = CONTRACTIONS + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]" + LINES
QWEN2 = CONTRACTIONS + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]" + LINES
LLAMA3 = CONTRACTIONS + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]" + LINES
NFC = {"type": "NFC"}

PHRASES = (
    "the of and payment Card refund transfer wasn't I'LL we've she'd they're I'm it'S 'ſ a b x 7 42 2024 3.14 ٣٤ ½ Ⅷ "
    'https://example.com/a?b=c {"key":[1,2]} ... --> café naïve Straße İstanbul Việt Привет λόγος שָׁלוֹם مَرْحَبًا हिन्दी '
    "বাংলা தமிழ் สวัสดี 你好世界 こんにちは がぎぐ カード 한국어 😀 👍🏽 👩‍👩‍👧 🇯🇵 ❤️ ▁ ▁▁ \u212b \u0958 \ufb2c \uf900"
)
WORDS = PHRASES.split()
SPACES = [*" " * 12, *"\n\n\t\r\v\f\x1c\x85\xa0\u180e\u2000\u200b\u2028\u3000\ufeff", "\r\n"]
MARKS = "\u0300\u0301\u0307\u0308\u0315\u0323\u0327\u0334\u0344\u0345\u05b0\u093c\u09be\u0f73\u1161\u11a7\u11a8\u3099"
BLOCKS = [(0, 0x80), (0x20, 0x7F), (0x80, 0x250), (0x300, 0x1200), (0x1E00, 0x3400), (0x4E00, 0x4F00), (0xAC00, 0xD7A4)]
BLOCKS += [(0xE000, 0x20000), (0x1F300, 0x1FB00), (0x20000, 0x110000)]


def seeded_strings(count, added=()):
    generator = random.Random(count)

    def fragment():
        word, kind = generator.choice(WORDS), generator.randrange(12)
        if kind < 2:
            return generator.choice(SPACES) * generator.choice([1, 1, 1, 2, 3, generator.randrange(40)])
        if kind == 2:
            return "".join(generator.choices(MARKS, k=generator.randint(1, 3)))
        if kind == 3:
            block = generator.choice(BLOCKS)
            return "".join(chr(generator.randrange(*block)) for _ in range(generator.randint(1, 5)))
        if kind == 4:
            return unicodedata.normalize("NFD", word)
        if kind in (5, 6) and added:
            token = generator.choice(generator.choice([added, added[:8], added[-8:]]))
            return token[: generator.choice([None, None, None, -1])]
        return generator.choice(["", " ", " "]) + word

    return ["".join(fragment() for _ in range(generator.randrange(10))) for _ in range(count)]


def tokenize(path, texts, *flags):
    result = run("tokenize", path, *flags, input="".join(json.dumps(text) + "\n" for text in texts))
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def assert_same(config, texts, folder):
    path = folder / "tokenizer.json"
    path.write_text(json.dumps(config))
    expected = Tokenizer.from_file(str(path)).encode_batch(texts, add_special_tokens=False)
    rows = zip(texts, expected, tokenize(path, texts), tokenize(path, texts, "--offsets"), strict=True)
    for text, theirs, ids, ours in rows:
        same = ids == ours["ids"] == theirs.ids and list(map(tuple, ours["offsets"])) == theirs.offsets
        assert same, f"{text[:200]!a}\n{str(ours)[:600]}\n{theirs.ids[:60]} {theirs.offsets[:60]}"


def assert_same_on_seeded(config, count, folder):
    assert_same(config, seeded_strings(count, [token["content"] for token in config["added_tokens"]]), folder)


def sequence(kind, *parts):
    return {"type": "Sequence", kind: list(parts)}


def byte_level(prefix=False, regex=False):
    return {"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": False, "use_regex": regex}


def metaspace(scheme="always", split=True):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}


def split(pattern, behavior="Isolated", invert=False, kind="Regex"):
    return {"type": "Split", "pattern": {kind: pattern}, "behavior": behavior, "invert": invert}


def split_bytes(*arguments, **options):
    return sequence("pretokenizers", split(*arguments, **options), byte_level())


def replace(pattern, content, kind="String"):
    return {"type": "Replace", "pattern": {kind: pattern}, "content": content}


def added_token(content, *flags):
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"id": 0, "content": content} | {name: name in flags for name in names}


def changed(config, model=None, **fields):
    return config | fields | {"model": config["model"] | (model or {})}


def train(pre_tokenizer, **options):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(vocab_size=3000, show_progress=False, **options)
    tokenizer.train_from_iterator(seeded_strings(3001), trainer)
    return json.loads(tokenizer.to_str())


@pytest.fixture(scope="module")
def english(real_modernbert):
    return json.loads((real_modernbert / "tokenizer.json").read_text())


@pytest.fixture(scope="module")
def multilingual():
    config = train(pre_tokenizers.Metaspace(), limit_alphabet=300, special_tokens=["<pad>", "<eos>", "<bos>", "<unk>"])
    vocabulary = config["model"]["vocab"]
    for byte in range(256):
        vocabulary[f"<0x{byte:02X}>"] = len(vocabulary)
    runs = [added_token(character * size) for character in "\n\t▁" for size in range(1 + (character == "▁"), 32)]
    return changed(
        config,
        {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"},
        normalizer=replace(" ", "▁"),
        added_tokens=[*config["added_tokens"], added_token("<mask>", "lstrip", "special"), *runs],
    )


@pytest.fixture(scope="module")
def qwen():
    config = train(pre_tokenizers.ByteLevel(use_regex=False), initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    return changed(
        config,
        {"merges": [" ".join(pair) for pair in config["model"]["merges"]]},
        normalizer=NFC,
        pre_tokenizer=split_bytes(QWEN35),
        added_tokens=[added_token(content) for content in ["<|im_start|>", "<|im_end|>", "<think>", "</think>"]],
    )


SHAPES = ["english", "multilingual", "qwen"]


@pytest.mark.parametrize("shape", SHAPES)
def test_seeded_strings(shape, request, tmp_path):
    assert_same_on_seeded(request.getfixturevalue(shape), 20_000, tmp_path)


def test_recorded_english_ids(real_modernbert):
    expected = [66, 50276, 67, 186, 186, 68, 187, 187, 69, 190, 187, 70, 50275, 71]
    assert tokenize(real_modernbert, ["a  b\t\tc\n\nd\r\ne   f", ""]) == [expected, []]


@pytest.mark.parametrize("shape", SHAPES)
def test_long_words(shape, request, tmp_path):
    generator = random.Random(1)
    alphabets = ["a", "=", " ", "\n", " \t\n", "7", "ab", "etaoinshr", "你好世界", MARKS, "\u0301\u0323"]
    texts = ["e" + "".join(generator.choices(letters, k=size)) for letters in alphabets for size in (17, 257, 12_000)]
    assert_same(request.getfixturevalue(shape), texts, tmp_path)


FLAGGED_TOKENS = [
    added_token("the", "single_word"),
    added_token("<left>", "lstrip"),
    added_token("<right>", "rstrip"),
    added_token("<both>", "lstrip", "rstrip", "normalized"),
    added_token("cafe\u0301", "normalized", "single_word"),
    added_token("a b", "normalized"),
    added_token("<right> x"),
    added_token("\t"),
    added_token(""),
]
PREPEND = {"type": "Prepend", "prepend": "▁"}
BEHAVIORS = ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
BYTE_LEVEL_VARIANTS = {
    "qwen2": {"pre_tokenizer": split_bytes(QWEN2)},
    "llama3": {"pre_tokenizer": split_bytes(LLAMA3)},
    **{
        f"digits {alone=}": {
            "pre_tokenizer": sequence(
                "pretokenizers", {"type": "Digits", "individual_digits": alone}, byte_level(regex=True)
            )
        }
        for alone in (False, True)
    },
    "gpt2 by regex": {"pre_tokenizer": split_bytes(f"(?:{GPT2})")},
    "qwen by regex": {"pre_tokenizer": split_bytes(f"(?:{QWEN35})")},
    "other syntax": {"pre_tokenizer": split_bytes(r"^\S|\P{L}$|[\u3040-\u309f\p{Han}]+|\d{2}|\x{1F600}|(a|b)+?\.")},
    "prefix space": {"pre_tokenizer": byte_level(prefix=True, regex=True)},
    "prefix on each piece": {"pre_tokenizer": sequence("pretokenizers", split(QWEN2), byte_level(prefix=True))},
    "no split": {"pre_tokenizer": byte_level(), "normalizer": None},
    "string split": {"pre_tokenizer": split_bytes("payment", "MergedWithPrevious", kind="String")},
    "flagged tokens": {"added_tokens": FLAGGED_TOKENS},
    **{
        f"{behavior} {invert=}": {"pre_tokenizer": split_bytes(r"\s|\p{N}+", behavior, invert)}
        for behavior in BEHAVIORS
        for invert in (False, True)
    },
}
SUBSTITUTES = ["a", "ee", "😀", "😀e"]  # of 1, 2, 4 and 5 bytes
METASPACE_VARIANTS = {
    **{
        f"{scheme} {splits=}": {"pre_tokenizer": metaspace(scheme, splits), "normalizer": None}
        for scheme in ("always", "first", "never")
        for splits in (False, True)
    },
    "old spelling": {"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True}},
    "first after a split": {"pre_tokenizer": sequence("pretokenizers", split(r"\p{N}"), metaspace("first"))},
    "first after a removal": {"pre_tokenizer": metaspace("first"), "normalizer": replace(" ", "")},
    "gemma": {"pre_tokenizer": split(" ", "MergedWithPrevious", kind="String")},
    "llama2": {"pre_tokenizer": None, "normalizer": sequence("normalizers", PREPEND, replace(" ", "▁"))},
    **{f"e becomes {text}": {"normalizer": sequence("normalizers", NFC, replace("e", text))} for text in SUBSTITUTES},
    "regex replace": {"normalizer": sequence("normalizers", replace(r"\s{2,}", " e", "Regex"), NFC)},
    "flagged tokens": {"added_tokens": FLAGGED_TOKENS, "normalizer": sequence("normalizers", NFC, replace(" ", "▁"))},
    "fused unknowns": {"model": {"byte_fallback": False}},
    "separate unknowns": {"model": {"byte_fallback": False, "fuse_unk": False}},
    "dropped unknowns": {"model": {"byte_fallback": False, "unk_token": None}},
}


@pytest.mark.parametrize("name", BYTE_LEVEL_VARIANTS)
def test_byte_level_variants(name, qwen, tmp_path):
    assert_same_on_seeded(changed(qwen, **BYTE_LEVEL_VARIANTS[name]), 500, tmp_path)


@pytest.mark.parametrize("name", METASPACE_VARIANTS)
def test_metaspace_variants(name, multilingual, tmp_path):
    assert_same_on_seeded(changed(multilingual, **METASPACE_VARIANTS[name]), 500, tmp_path)


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_merges_in_any_order_and_repeated(ignore_merges, qwen, tmp_path):
    merges = random.Random(2).choices(qwen["model"]["merges"], k=4000)
    assert_same_on_seeded(changed(qwen, {"merges": merges, "ignore_merges": ignore_merges}), 500, tmp_path)


def test_vocabularies_that_lack_bytes(multilingual, tmp_path):
    assert_same_on_seeded(train(pre_tokenizers.ByteLevel(), limit_alphabet=100), 500, tmp_path)
    vocabulary = {token.replace("<0xE", "<gone"): number for token, number in multilingual["model"]["vocab"].items()}
    assert_same_on_seeded(changed(multilingual, {"vocab": vocabulary}), 500, tmp_path)


def one_token_for_each_piece(pre_tokenizer):
    model = {"type": "BPE", "vocab": {"<unk>": 0}, "merges": [], "unk_token": "<unk>", "fuse_unk": True}
    return {"added_tokens": [], "pre_tokenizer": pre_tokenizer, "model": model}


@pytest.mark.parametrize("pattern", [QWEN35, r"\p{L}+|\p{M}+|\p{N}+|\s+"], ids=["scanner", "regex"])
def test_the_class_of_every_character(pattern, tmp_path):
    text = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x33500), *range(0xE0000, 0xE0200)]))
    assert_same(one_token_for_each_piece(split(pattern)), [text], tmp_path)


def test_every_character_that_normalization_touches(qwen, tmp_path):
    characters = list(map(chr, range(0x30000)))
    texts = [f"a\u0345{mark}\u0334" for mark in characters if unicodedata.category(mark).startswith("M")]
    for character in characters:
        if unicodedata.decomposition(character)[:1] not in ("", "<"):
            texts.append(f"{character} {unicodedata.normalize('NFD', character)} {character}\u0323")
    assert_same(qwen, texts, tmp_path)


def test_a_regex_takes_a_long_repeat_and_gives_up_on_runaway_backtracking(tmp_path):
    assert_same(one_token_for_each_piece(split(r"(?:a|bc)+|\s*\n|\s+")), ["abc" * 20_000 + " " * 20_000], tmp_path)
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps(one_token_for_each_piece(split(r"(?:a|aa)+\d"))))
    result = run("tokenize", path, input=json.dumps("a" * 100))
    assert result.returncode != 0 and "Regex gave up" in result.stderr


SMALL = {"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}}
REFUSALS = [
    (json.dumps(SMALL)[:-9], "invalid JSON at line 1"),
    ("[]", "model must be an object, but is missing"),
    ({"model": {"type": "WordLevel"}}, 'type "WordLevel" is not supported'),
    ({"model": {"dropout": 0.1}}, "dropout is not supported"),
    ({"model": {"end_of_word_suffix": "</w>"}}, "end_of_word_suffix is not supported"),
    ({"model": {"fuse_unk": "yes"}}, "fuse_unk must be a boolean"),
    ({"model": {"unk_token": "<unk>"}}, 'unk_token: "<unk>" is not in vocab'),
    ({"model": {"vocab": []}}, "vocab must be an object"),
    ({"model": {"vocab": {"a": -1}}}, 'the id of "a" must be a whole number'),
    ({"model": {"vocab": {"a": 2**21}}}, "from 0 to 2097151"),
    ({"model": {"vocab": {"a": 0, "b": 0}}}, '"b" has id 0, like an earlier token'),
    ({"model": {"vocab": {"a" * 4097: 0}}}, "over the limit of 4096"),
    ({"model": {"merges": ["a b", "b a"]}}, 'merges[1]: "ba" is not in vocab'),
    ({"model": {"merges": [["a", "c"]]}}, 'merges[0]: "c" is not in vocab'),
    ({"model": {"merges": ["a b b"]}}, 'merges[0]: must be "a b" or'),
    ({"model": {"merges": [7]}}, 'merges[0]: must be "a b" or'),
    ({"normalizer": sequence("normalizers", {"type": "NFKC"})}, 'normalizer: type "NFKC" is not supported'),
    ({"normalizer": sequence("normalizers", *[NFC] * 17)}, "more steps than the limit of 16"),
    ({"normalizer": replace("", "x")}, "String must have 1 to 256 bytes"),
    ({"pre_tokenizer": {"type": "Whitespace"}}, 'pre_tokenizer: type "Whitespace" is not supported'),
    ({"pre_tokenizer": sequence("pretokenizers", byte_level(), split("a"))}, "a step after ByteLevel"),
    ({"pre_tokenizer": metaspace("sometimes")}, 'prepend_scheme "sometimes" is not supported'),
    ({"pre_tokenizer": metaspace() | {"replacement": "ab"}}, "replacement must be one character"),
    ({"pre_tokenizer": split("a", "Kept")}, 'behavior "Kept" is not supported'),
    ({"pre_tokenizer": split("(a")}, "the Regex does not compile"),
    ({"pre_tokenizer": split("a*")}, "can match empty text"),
    *[
        ({"pre_tokenizer": split(pattern)}, "the Regex syntax at")
        for pattern in [r"\w", "a{1,2}+", "a{,2}", "[a&&b]", "[[:alpha:]]", "(?m).", "(?i:ss)", r"[\S]", "\\", r"\p"]
    ],
    ({"added_tokens": {}}, "added_tokens must be an array"),
    ({"added_tokens": [{"id": 3}]}, "added_tokens[0]: content must be a string"),
    ({"added_tokens": [added_token("x")] * 2}, '"x" is listed twice'),
    ({"added_tokens": [added_token("x" * 257)]}, "must have 1 to 256 bytes"),
    ({"added_tokens": [added_token("x", "normalized")], "normalizer": replace("x", "")}, "once normalized"),
]


@pytest.mark.parametrize(("change", "cause"), REFUSALS, ids=[cause for _, cause in REFUSALS])
def test_a_bad_file_is_refused_with_the_cause(change, cause, tmp_path):
    path = tmp_path / "tokenizer.json"
    path.write_text(change if isinstance(change, str) else json.dumps(changed(SMALL, **change)))
    result = run("tokenize", path, input='"ab"\n')
    assert result.returncode != 0 and result.stdout == ""
    assert str(path) in result.stderr and cause in result.stderr
