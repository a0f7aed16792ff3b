"""One name over Laya's English and multilingual weights; and the fields that --extras adds."""

import json
import shutil

import pytest
from harness import serve

QUESTIONS = {
    "late": {"type": "noul", "instructions": "Is it late?"},
    "team": {"type": "choice", "instructions": "Who?", "criteria": {"billing": "charges", "post": None, "none": None}},
    "lone": {"type": "choice", "instructions": "Which?", "criteria": {"only": None}},
    "mood": {"type": "score", "instructions": "How angry?", "criteria": ["calm", "cross", "furious"]},
}
# Model-written.
ENGLISH = [
    "I was charged twice for my order, please refund me.",
    "Pump 4 is leaking.",
    "José Muñoz from São Paulo says the invoice was never sent to pedidos@la.empresa.es",
    "We can’t log in and it’s urgent",
    "Oil prices tumble as Opec lifts output",
    "Lufthansa Pilots Strike Grounds Flights",
    "Nakamura beats Rodriguez in Madrid final",
    "set timer ten minutes",
    "dim kitchen lights",
    "play La Vie En Rose by Edith Piaf",
    "WHERE IS MY PARCEL",
    "card declined",
    "Thanks for the quick reply, it works now.\nJuan de la Cruz\nCalle de los Olivos 4, Las Palmas",
    {"text": "my card was declined", "country": "de", "currency": "eur"},
    {"asunto": "Where is my parcel?", "id": 7, "tags": ["vip", "eu-west"]},
]
OTHERS = [
    "Me cobraron dos veces y quiero que me devuelvan el dinero",
    "no me llego el pedido",
    "no me has contestado",
    "necesito refund please",
    "problema con el tracking del shipping, is urgent",
    "cancelar suscripcion",
    "Fui cobrado duas vezes e quero meu dinheiro de volta",
    "a entrega do produto atrasou",
    "o app nao abre no meu iPhone after the update",
    "as compras do site",
    "Ich wurde zweimal belastet",
    "mijn pakket is in de war",
    "NO PUEDO PAGAR CON LA TARJETA",
    "Aggiungi Dancing In The Dark alla playlist",
    "Spiel The Sound Of Silence in der Kueche",
    "annuler ma commande",
    "nie dziala logowanie",
    "siparisim hala gelmedi",
    "tolong batalkan pesanan",
    "stang av lampan",
    "tilaukseni myohastyi",
    "mera order abhi tak nahi aaya",
    "Problème de connexion",
    "С меня дважды списали деньги",
    "the 請求が二重になっています",
    {"subject": "This is the ticket that you have asked for and they need it", "body": "no puedo pagar con la tarjeta"},
    {"subject": "This is the ticket that you have asked for and they need it", "body": "NO PUEDO PAGAR CON LA TARJETA"},
    {"amount": 12},
    "",
]


@pytest.fixture(scope="module")
def bundle(checkpoint, tmp_path_factory):
    folder = shutil.copytree(checkpoint("laya"), tmp_path_factory.mktemp("bundle") / "both")
    shutil.copytree(checkpoint("laya-multilingual"), folder / "multilingual")
    return folder


@pytest.fixture(scope="module")
def server(bundle, checkpoint):
    with serve(bundle, checkpoint("laya"), bundle / "multilingual", "--extras") as server:
        yield server


def routing(server, **fields):
    """Also checks that the weights that it names are those that answered."""
    request = {"questions": QUESTIONS, **fields}
    response = server.ask(request)
    variant = response["x_routing"]["model"]
    alone = server.ask(request | {"task": None, "model": "laya" if variant == "english" else "multilingual"})
    assert response["answers"] == alone["answers"] and response["model"] == "both" and "x_routing" not in alone
    return variant, response["x_routing"]["reason"]


def test_only_english_goes_to_the_english_weights(server):
    assert [state for state in ENGLISH + OTHERS if routing(server, state=state)[0] == "english"] == ENGLISH


def test_odd_words_are_routed_like_any_other(server):
    for state in ["x" * 40 + "ing", "'s", "a's'd", "é" * 40, "it’", "n't " + "o'" * 30, "-" * 50]:
        assert routing(server, state=state)[1] in ("English text", "another language", "undecided")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"lang": "pt-BR"}, ("multilingual", "lang")),
        ({"lang": "EN_us.UTF-8", "state": OTHERS[0]}, ("english", "lang")),
        ({"lang": "und", "lang_guess": "es"}, ("multilingual", "lang_guess")),
        ({"lang": None, "lang_guess": ""}, ("english", "English text")),
        ({"lang": "en", "task": "multilingual"}, ("multilingual", "task")),
        ({"lang": "es", "model": "english"}, ("english", "model")),
        ({"model": "laya-multilingual"}, ("multilingual", "model")),
    ],
)
def test_what_the_request_says_comes_first(server, fields, expected):
    assert routing(server, **{"state": ENGLISH[0], **fields}) == expected


@pytest.mark.parametrize(("field", "value"), [("lang", 5), ("task", "typed-decisions")])
def test_a_bad_hint_is_refused(server, field, value):
    status, body = server.post({"state": "a", "questions": QUESTIONS, field: value})
    assert (status, json.loads(body)["detail"][0]["loc"]) == (422, ["body", field])


def test_each_state_of_a_batch_has_its_own_route(server):
    body = json.dumps({"states": [ENGLISH[0], OTHERS[0]], "questions": QUESTIONS})
    results = json.loads(server.send("POST", "/v1/systemone/batch", body)[2])["results"]
    assert [result["x_routing"]["model"] for result in results] == ["english", "multilingual"]


def test_there_are_no_extras_unless_asked_for(server, bundle):
    many = {"type": "choice", "instructions": "Which?", "criteria": [f"queue number {i}" for i in range(70)]}
    request = {"state": ENGLISH[0], "questions": {"many": many, **QUESTIONS}}
    with serve(bundle) as plain:
        assert b'"x_' not in plain.post(request)[1]
        expected = plain.ask(request)["answers"]
    for name, answer in server.ask(request)["answers"].items():
        assert set(answer) - set(expected[name]) == {"x_action", "x_answer_confidence"}
        field = "noul" if name == "late" else "probabilities"
        assert answer[field] == pytest.approx(expected[name][field], abs=1e-3)


@pytest.mark.reference
def test_layas_extras_are_the_packages(server, checkpoint):
    from references.laya_package import LayaPackage

    agent = LayaPackage(checkpoint("laya")).agent
    seen = []
    for state in ENGLISH:
        expected = agent.predict(state, QUESTIONS)["answers"]
        for name, answer in server.ask({"model": "laya", "state": state, "questions": QUESTIONS})["answers"].items():
            assert answer["x_action"] == pytest.approx(expected[name]["action"], abs=1e-3)
            assert answer["x_answer_confidence"] == pytest.approx(expected[name]["answer_confidence"], abs=1e-3)
            seen.append(answer["x_action"]["act_probability"])
    assert max(seen) - min(seen) > 0.1


@pytest.mark.reference
def test_deciders_extras_are_the_packages(checkpoint):
    from references.decider_package import DeciderPackage

    questions = {name: QUESTIONS[name] for name in ("late", "team", "mood")}
    expected = DeciderPackage(checkpoint("decider-2b")).decider.system_one(ENGLISH[0], questions)["answers"]
    with serve(checkpoint("decider-2b"), "--extras", "--precision", "f32", "--device", "cpu") as server:
        answers = server.ask({"state": ENGLISH[0], "questions": questions})["answers"]
    assert "x_level_fit" in answers["mood"]
    for name, theirs in expected.items():
        own = {
            f"x_{key.removeprefix('x_')}": value
            for key, value in theirs.items()
            if key not in answers[name] or key == "x_p_max"
        }
        assert {key for key in answers[name] if key.startswith("x_")} == set(own)
        for key, value in own.items():
            assert answers[name][key] == pytest.approx(value, abs=1e-3)
