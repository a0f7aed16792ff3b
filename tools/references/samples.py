"""Seeded requests of every kind and shape, and the probabilities in a response. It needs no framework."""

import json
import random
from typing import Any

from checkpoints.vocabulary import WORDS

Json = dict[str, Any]

SENTENCES = [
    "I was charged twice for my March invoice. Please send the money back.",
    "Pump 4 has been leaking since noon.",
    "The app crashes when I open the order page!",
    "Thanks, that's all I needed; you've been great.",
    "Die Rechnung wurde doppelt abgebucht.",
    "请退款，谢谢。",
    "Верните деньги",
    "cafe\u0301 nai\u0308ve \U0001f44d\U0001f3fd",
    "a  b\t\tc\n\nd\r\ne   f ",
    "Say [MASK] yes <mask><mask>[MASK].",
    "[SEP] <eos> |||EMAIL_ADDRESS||| [unused7]",
    'quote " slash \\ nul \x00 bell \x07',
    "ends with newlines\n\n",
]
SCALARS = [0, -7, 12345678901234567890123, 1.0, 0.1, 1e-05, 1e16, -2.5e-7, True, False, None, ""]


def text_of(value: Any) -> str:
    """A value as prompts hold it."""
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def words(rng: random.Random, count: int) -> str:
    """Each word is one token of a tokenizer that make_checkpoint.py trains."""
    return " ".join(rng.choices(WORDS, k=count))


def phrase(rng: random.Random, most_words: int) -> str:
    return rng.choice(SENTENCES) if rng.random() < 0.25 else words(rng, rng.randint(1, most_words))


def text_value(rng: random.Random, most_words: int) -> Any:
    """A string, an object or an array."""
    shape = rng.random()
    if shape < 0.7:
        return phrase(rng, most_words)
    if shape < 0.85:
        return {rng.choice(WORDS): phrase(rng, most_words), "é": [rng.choice(SCALARS), {}]}
    return [phrase(rng, most_words), rng.choice(SCALARS)]


def description(rng: random.Random) -> Any:
    return rng.choice([None, "", words(rng, 3), words(rng, 5), {rng.choice(WORDS): rng.choice(SCALARS)}, []])


def varied_question(rng: random.Random, for_laya: bool = False) -> Json:
    """With `for_laya` some have Laya's own keys, which other models refuse."""
    kind = rng.choice(["choice", "choice", "score", "noul"])
    question: Json = {"type": kind}
    if kind == "noul" or rng.random() < 0.9:
        question["instructions"] = text_value(rng, 10)
    if kind == "choice":
        count = rng.choice([1, 2, 2, 3, 4, 5, 6, 10, 11, 14])
        names = [name + rng.choice(["", "", "", "_case", "[MASK]"]) for name in rng.sample(WORDS, count)]
        question["criteria"] = names if count > 6 or rng.random() < 0.3 else {name: description(rng) for name in names}
    elif kind == "score":
        count = rng.choice([1, 2, 3, 5, 6, 10])
        question["criteria"] = [(description(rng) or "") if count <= 5 else words(rng, 2) for _ in range(count)]
    else:
        count = 2
        if rng.random() < 0.6:
            question["criteria"] = {side: description(rng) for side in rng.sample(["true", "false"], rng.randint(0, 2))}
        if rng.random() < 0.3:
            question["labels"] = {"true": "\u00a0 sure\n", "false": "not at all"}
    if rng.random() < 0.2:
        question["option_order"] = rng.sample(range(count), count)
    return {key: value for key, value in question.items() if for_laya or key not in ("labels", "option_order")}


def varied_requests(count: int, seed: int = 0, for_laya: bool = False) -> list[Json]:
    """All within Laya's budgets. One in ten has sequences longer than ModernBERT's local window."""
    rng = random.Random(seed)
    requests = []
    for index in range(count):
        state = text_value(rng, 25)
        if index % 10 == 3:
            state = words(rng, rng.randint(130, 200))
        elif index % 20 == 7:
            state = rng.choice(["", {}, []])
        questions = {f"q{number}": varied_question(rng, for_laya) for number in range(rng.choice([1, 1, 1, 2, 3]))}
        requests.append({"state": state, "questions": questions})
    return requests


def without_nouls(requests: list[Json]) -> list[Json]:
    """For a model that refuses them, each noul becomes a choice between no and yes."""
    choice = {"type": "choice", "criteria": ["no", "yes"]}
    return [
        request
        | {"questions": {name: q | choice if q["type"] == "noul" else q for name, q in request["questions"].items()}}
        for request in requests
    ]


def probabilities_of(response: Json) -> list[list[float]]:
    """For each question, in the order of its options."""
    return [
        [1 - answer["noul"], answer["noul"]] if answer["type"] == "noul" else list(answer["probabilities"].values())
        for answer in response["answers"].values()
    ]


def largest_difference(first: list[list[float]], second: list[list[float]]) -> float:
    return max(abs(a - b) for pair in zip(first, second, strict=True) for a, b in zip(*pair, strict=True))
