"""`onepass ask`: flags and standard input in, JSON or bars out."""

import json
import re

import pytest
from harness import ask_on_terminal, run, serve

STATE = 'I was charged "twice".'
FLAGS = [
    *("--choice", "What is this about?", "--options", "billing, shipping", "--option", "other=none, or x=y"),
    *("--score", "How urgent?", "--id", "urgency", "--options", "low,high", "--option", "now, a=b"),
    *("--noul", "Is a refund due?", "--option", "true=money is owed"),
]
REQUEST = {
    "state": STATE,
    "questions": {
        "q1": {
            "type": "choice",
            "instructions": "What is this about?",
            "criteria": {"billing": None, "shipping": None, "other": "none, or x=y"},
        },
        "urgency": {"type": "score", "instructions": "How urgent?", "criteria": ["low", "high", "now, a=b"]},
        "q3": {"type": "noul", "instructions": "Is a refund due?", "criteria": {"true": "money is owed"}},
    },
}


@pytest.fixture(scope="module")
def expected(checkpoint):
    with serve(checkpoint("laya")) as server:
        return server.post(REQUEST)[1].decode() + "\n"


def test_every_way_in_gives_the_servers_bytes(checkpoint, expected):
    model = checkpoint("laya")
    assert run("ask", model, input=json.dumps(REQUEST)).stdout == expected
    assert run("ask", model, "--state", STATE, *FLAGS).stdout == expected
    assert run("ask", *FLAGS, model, input=STATE + "\n").stdout == expected
    assert ask_on_terminal(model, "--state", STATE, *FLAGS, "--json") == (0, expected)


def test_bars_show_the_probabilities(checkpoint, expected):
    answers = json.loads(expected)["answers"]
    exit_code, shown = ask_on_terminal(checkpoint("laya"), "--state", STATE, *FLAGS)
    rows = re.findall(r"^ +([\d.]+)% ([# ]{24}) (.+)$", shown, re.MULTILINE)
    wanted = sorted(answers["q1"]["probabilities"].items(), key=lambda item: -item[1])
    wanted += zip(["0: low", "1: high", "2: now, a=b"], answers["urgency"]["probabilities"].values(), strict=True)
    wanted += [("yes", answers["q3"]["noul"]), ("no", 1 - answers["q3"]["noul"])]
    assert exit_code == 0 and [(label, percent) for percent, _, label in rows] == [
        (label, f"{100 * probability:.1f}") for label, probability in wanted
    ]
    assert all(abs(bar.count("#") - float(percent) * 0.24) < 0.6 for percent, bar, _ in rows)
    styled = ask_on_terminal(checkpoint("laya"), "--state", STATE, *FLAGS, TERM="xterm", LC_ALL="C.UTF-8")[1]
    assert "█" in styled and "\033[1m" in styled


def test_bars_make_text_harmless_and_say_what_they_leave_out(checkpoint):
    options = ",".join(f"\033[2J\x9b{i}\r." for i in range(13))
    arguments = ["--state", "word " * 2000, "--truncate", "--choice", "a\nb\a", "--options", options]
    exit_code, shown = ask_on_terminal(checkpoint("laya"), *arguments)
    assert exit_code == 0 and not re.search("[\0-\t\v-\x1f\x7f-\x9f]", shown) and shown.startswith("a\\x0ab\\x07\n")
    assert "for the other 3" in shown and re.search(r"Cut \d+ tokens from the end of the state for q1", shown)


@pytest.mark.parametrize(
    ("arguments", "given", "cause"),
    [
        ([], "", "standard input is empty"),
        ([], "{", "line 1"),
        ([], '{"state":"s","questions":{"a":{"type":"score","criteria":[null]}}}', "questions.a.score.criteria.0: "),
        (["--options", "a,b"], "", "must come after"),
        (["--state", "s", "--choice", "Which?"], "", "needs its options"),
        (["--state", "s", "--choice", "Which?", "--options", "a,,b"], "", "an option is empty"),
        (["--state", "s", "--choice", "Which?", "--options", "a,a"], "", 'no request: duplicate key "a"'),
        (["--state", "s", "--noul", "Is it?", "--options", "a,b"], "", "true=TEXT"),
        (["--state", "s", "--noul", "A?", "--id", "q2", "--noul", "B?"], "", 'duplicate key "q2"'),
        (["--state", "\udcff", "--noul", "Is it?"], "", "UTF-8"),
    ],
)
def test_a_bad_request_is_reported_before_a_model_is_loaded(tmp_path, arguments, given, cause):
    result = run("ask", tmp_path / "no-model", *arguments, input=given)
    assert result.returncode == 2 and cause in result.stderr


def test_a_state_alone_is_too_little_for_a_model_that_was_not_trained_here(checkpoint):
    for model in ["laya", checkpoint("laya")]:
        result = run("ask", model, "--state", "s")
        assert result.returncode == 2 and "needs a question" in result.stderr


def test_a_terminal_is_not_waited_on(tmp_path):
    assert ask_on_terminal(tmp_path) == (2, "")


def test_a_refusal_is_json_in_a_pipe_and_a_sentence_on_standard_error(checkpoint):
    result = run("ask", checkpoint("laya"), "--noul", "Is it?", input="word " * 2000)
    detail = json.loads(result.stdout)["detail"]
    assert (result.returncode, detail["error_type"]) == (2, "max_tokens_exceeded")
    assert detail["message"] in result.stderr


def test_the_requests_model_is_the_default(tmp_path):
    env = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    result = run("ask", input=json.dumps({**REQUEST, "model": "some/model"}), env=env)
    assert result.returncode != 0 and "some/model" in result.stderr
