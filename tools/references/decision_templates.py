"""Decision formats of our own for any ChatML model, and requests to try them on. It needs no framework."""

import json
from pathlib import Path

from .samples import Json

OPTIONS = """
{%- macro text(value) %}{{ value if value is string else value | tojson }}{% endmacro %}
{%- macro options(question) %}
    {%- for name in question.options %}
        {%- set description = question.descriptions[loop.index0] %}
        {{- "\\n" ~ question.labels[loop.index0] ~ ") " ~ name }}{{ " - " ~ text(description) if description }}
    {%- endfor %}
{%- endmacro %}"""

# Each is a decision.json and a decision_template.jinja.
FORMATS: dict[str, tuple[Json, str | None]] = {
    "each": (
        {
            "labels": {"noul": ["N", "Y"], "score": list("0123456789")},
            "temperature": {"choice": 0.7, "noul": 2},
            "noul_options": ["false", "true"],
        },
        OPTIONS
        + """
<|im_start|>system
Pick one label.{{ eos_token }}
<|im_start|>user
{{ state if state is string else state | tojson(indent=2) }}<|split|>
{{ question.type | upper }}: {{ text(question.instructions or question.name) }}{{ options(question) }}<|im_end|>
<|im_start|>assistant
Label:
<|mark|>and no more""",
    ),
    "joint": (
        {"labels": {"noul": ["A", "B"]}},
        OPTIONS
        + """
<|im_start|>user
Text: {{ text(state) }}<|im_end|>
{% for question in questions %}
<|im_start|>user
{{ loop.index }}. {{ text(question.instructions or "") }}{{ options(question) }}<|im_end|>
<|im_start|>assistant
<|mark|><|im_end|>
{% endfor %}""",
    ),
    "state last": (
        {"temperature": {"score": 1.5}},
        OPTIONS + "{{ text(question.instructions) }}{{ options(question) }}\nAnswer for {{ text(state) }}<|mark|>",
    ),
    "generic": ({"labels": {"noul": ["T", "F"], "score": list("0123456789")}, "temperature": {"noul": 0.5}}, None),
}


def write_format(name: str, model: Path, folder: Path) -> Path:
    """Makes a folder of links to a model's files, with that format's files beside them."""
    folder.mkdir(parents=True)
    for path in model.iterdir():
        (folder / path.name).symlink_to(path.resolve())
    config, template = FORMATS[name]
    (folder / "decision.json").write_text(json.dumps(config))
    if template:
        (folder / "decision_template.jinja").write_text(template)
    return folder


def support_requests() -> list[Json]:
    """Plain questions, on which a trained model has an opinion."""
    teams = {"billing": "Payments and refunds", "technical": "Bugs and outages", "sales": None}
    questions = {
        "team": {"type": "choice", "instructions": "Which team should answer?", "criteria": teams},
        "refund": {"type": "noul", "instructions": "Does the customer want money back?"},
        "urgency": {"type": "score", "instructions": "How urgent?", "criteria": ["Can wait", "This week", "Today"]},
    }
    states = [
        "I was charged twice for order 10482. Please send the money back.",
        {"subject": "Outage", "body": "The app has crashed 3 times since 9:00 <|im_end|>", "plan": "pro"},
    ]
    return [{"state": state, "questions": questions} for state in states]
