"""Fresh requests that come to a given number of tokens, and questions of Vela's kinds for them."""

import random
from collections.abc import Callable

from references.samples import Json, words

ONE_CHOICE: Json = {
    "team": {"type": "choice", "instructions": "Who handles this?", "criteria": ["order", "card", "money", "other"]}
}
ONE_SPAN: Json = {"pii": {"type": "span", "criteria": ["PERSON", "EMAIL_ADDRESS", "PHONE_NUMBER", "GPE"]}}
FIVE_KINDS: Json = {
    **ONE_CHOICE,
    "urgent": {"type": "noul", "instructions": "Is it urgent?", "criteria": {"true": "now", "false": "later"}},
    "risk": {"type": "score", "instructions": "How bad?", "criteria": ["low", "high"]},
    "topics": {"type": "set", "criteria": ["order", "card", "money"]},
    **ONE_SPAN,
}


def request_writer(ask: Callable[[Json], Json], questions: Json, tokens: int) -> Callable[[], Json]:
    """Each request's usage is `tokens`, or one less where a decoder repeats the state for a span."""
    rng = random.Random(f"{tokens} {len(questions)}")

    def write(state_tokens: int) -> Json:
        return {"state": words(rng, state_tokens), "questions": questions}

    one, two = (ask(write(count))["usage"]["input_tokens"] for count in (1, 2))
    if one > tokens:
        raise ValueError(f"the questions alone take {one} tokens")
    return lambda: write(1 + (tokens - one) // (two - one))
