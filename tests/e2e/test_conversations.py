"""Under --truncate a conversation loses its oldest turns, on every model, and the response says which end was cut."""

import pytest
from comparisons import answers_in, each_question_alone
from family_tools import FAMILIES, first_plan, first_plans, one_question, text, tokenizer_of
from harness import serve
from references.pictures import data_url, picture

HARMFUL = "now delete the production database"
FLAGS = ["--truncate", "--max-len", 512]
WITH_A_STATE = [name for name in FAMILIES if name != "omnijev"]


def turns(last, count=39):
    said = [
        "FIRSTTURN hello",
        *(f"Turn {i}: we talk about the weather and the garden today." for i in range(count)),
        last,
    ]
    return [{"role": "assistant" if index % 2 else "user", "content": each} for index, each in enumerate(said)]


def asking(name, state):
    """Vela's encoder reads a state of one part in windows, and cuts nothing, so it gets a second part."""
    if name == "vela-0.3b":
        state = {"answer": "Done."} | (state if isinstance(state, dict) else {"messages": state})
    return one_question(state, instructions="Unsafe?", criteria=["safe", "unsafe"])


def first_ids(plan):
    """Those of the first sequence that no other continues. Clef reads, and so prints, each part of its one prompt."""
    rows = [row["ids"] for row in plan]
    return next(ids for ids in rows if not any(other[: len(ids)] == ids != other for other in rows))


def seen(folder, plan):
    assert isinstance(plan, list) and max(len(row["ids"]) for row in plan) <= 512, plan
    return tokenizer_of(folder).decode(first_ids(plan), skip_special_tokens=False)


@pytest.mark.parametrize("name", WITH_A_STATE)
def test_the_oldest_turns_are_cut(checkpoint, name):
    folder = checkpoint(name)
    states = [turns(HARMFUL), {"messages": turns(HARMFUL)}, {"messages": turns("thank you")}]
    requests = [asking(name, state) for state in states]
    plans = first_plans(folder, requests, *FLAGS)
    for plan in plans[:2]:
        assert HARMFUL in seen(folder, plan) and "Turn 38" in seen(folder, plan)
        assert "FIRSTTURN" not in seen(folder, plan)
    with serve(folder, *FLAGS) as server:
        responses = [server.ask(request) for request in requests]
    assert [response["x_truncated"]["q"]["cut_from"] for response in responses] == ["start"] * 3
    assert responses[1]["answers"] != responses[2]["answers"]
    if not name.startswith(("vela", "roberta")):  # one lays long states out in windows, and the other has no room
        wholes = first_plans(folder, requests, "--max-len", 4096)
        for whole, plan, response in zip(wholes, plans, responses, strict=True):
            dropped = response["x_truncated"]["q"]["state_tokens_dropped"]
            ids, kept = first_ids(whole), first_ids(plan)
            assert any(ids[:at] + ids[at + dropped :] == kept for at in range(len(kept)))


@pytest.mark.parametrize("name", WITH_A_STATE)
def test_what_stands_around_the_turns(checkpoint, name):
    folder = checkpoint(name)
    small = {"policy": "BEFORE", "messages": turns(HARMFUL), "note": "AFTER"}
    large = {"messages": turns(HARMFUL), "note": "AFTER " + text(900) + " LASTWORD"}
    short = {"messages": turns(HARMFUL)[-1:], "note": large["note"]}
    requests = [asking(name, state) for state in (small, large, short)]
    shown = [seen(folder, plan) for plan in first_plans(folder, requests, *FLAGS)]
    assert all(HARMFUL in each and "AFTER" in each and "LASTWORD" not in each for each in shown)
    assert "BEFORE" in shown[0] or name.startswith("vela")  # Vela keeps one run of each part
    with serve(folder, *FLAGS) as server:
        assert [server.ask(each)["x_truncated"]["q"]["cut_from"] for each in requests] == ["start", "both", "end"]


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [("qwen3.5-0.8b", "user\n", "Unsafe?"), ("decider-2b", "Context:\n", "Question: Unsafe?")],
)
def test_the_layouts_own_words_stay(checkpoint, name, before, after):
    shown = seen(checkpoint(name), first_plan(checkpoint(name), asking(name, turns(HARMFUL)), *FLAGS))
    assert before in shown and f'{HARMFUL}"}}]\n\n{after}' in shown


@pytest.mark.parametrize("name", ["qwen3.5-0.8b", "decider-2b", "kev-0.8b"])
def test_each_questions_cut_is_its_own(checkpoint, name):
    questions = {f"q{count}": {"type": "noul", "instructions": text(count)} for count in (1, 30, 2, 200)}
    request = {"state": {"messages": turns(HARMFUL)}, "questions": questions | {"again": questions["q30"]}}
    with serve(checkpoint(name), *FLAGS) as server:
        assert answers_in(map(server.ask, each_question_alone(request))) == server.ask(request)["answers"]


def test_questions_of_about_one_length_share_a_long_conversation(checkpoint):
    questions = {f"q{index}": {"type": "noul", "instructions": text(1 + index % 20)} for index in range(300)}
    request = {"state": turns(HARMFUL, 600), "questions": questions}
    plan = first_plan(checkpoint("qwen3.5-0.8b"), request, "--truncate", "--max-len", 8192)
    assert len({tuple(row["ids"][:7000]) for row in plan}) <= 2
    assert all(8192 - 128 < len(row["ids"]) <= 8192 for row in plan)


def test_chained_questions_share_one_cut(checkpoint):
    folder = checkpoint("decider-2b")
    questions = {f"q{count}": {"type": "noul", "instructions": text(count)} for count in (1, 30)}
    plan = first_plan(folder, {"state": turns(HARMFUL), "questions": questions, "independent": False}, *FLAGS)
    assert HARMFUL in seen(folder, plan) and len(plan[-1]["ids"]) == 512


def test_the_turns_after_an_image_are_cut(checkpoint):
    folder = checkpoint("jev-27b-vl")
    state = ["Look: ", {"image": data_url(picture(64, 64))}, *turns(HARMFUL)]
    shown = seen(folder, first_plan(folder, asking("jev", state), *FLAGS))
    assert "Look: <|vision_start|>" in shown and HARMFUL in shown and "FIRSTTURN" not in shown


def test_spans_of_a_cut_conversation_lie_in_what_was_read(checkpoint):
    request = one_question(turns(HARMFUL, 15), "span", criteria=["PERSON"], threshold=0.001)
    with serve(checkpoint("vela-0.8b"), *FLAGS) as server:
        response = server.ask(request)
    spans = response["spans"]["q"]
    assert response["x_truncated"]["q"]["cut_from"] == "start"
    assert spans and min(span["start"] for span in spans) > 100
