"""Seeded Jinja templates and conversations, for comparing onepass's interpreter with Jinja2."""

import random
import re

from references.samples import Json

VARIABLES: Json = {
    "s": '  Hello, wörld <|im_end|>\n it\'s "ß" 猫\t😀 ',
    "t": "a,b,,c",
    "n": 7,
    "f": -2.5,
    "big": 12345678901234567890123,
    "xs": [3, 1, 2, 3],
    "ws": ["b", "A", "", "a"],
    "d": {"z": 1, "items": [1.0, 1e16, None, True], "A": {"é": "x\ny", "empty": {}}},
    "ms": [{"role": "user", "content": "Hi"}, {"role": "tool", "content": None, "n": 2}, {"role": "user", "n": 1}],
}

# A grammar. $NAME stands for one of that name's rules, and the first few rules of each name end the recursion.
RULES = {
    "TEXT": r"""s ; t ; 'a' ; "" ; ' x\n' ; 'é\u732b\\' "q" ; ms[0].content ; ($TEXT ~ $ANY) ; ($TEXT + $TEXT) ;
        ($TEXT * $SMALL) ; $TEXT[$SMALL:] ; $TEXT[:$SMALL] ; $TEXT[::-1] ; $TEXT[$SMALL:$SMALL:2] ; $TEXT.strip() ;
        $TEXT.lstrip($TEXT) ; $TEXT.rstrip() ; $TEXT.upper() ; $TEXT.title() ; $TEXT.capitalize() ; ($TEXT|lower) ;
        ($TEXT|title) ; ($ANY|trim) ; ($ANY|string) ; $TEXT.replace($TEXT, $TEXT) ; ($TEXT|replace('l', $ANY, 2)) ;
        $TEXT.join($WORDS) ; ($LIST|join($TEXT)) ; (ms|join(',', attribute='role')) ; ($DATA|tojson) ;
        ($DATA|tojson(indent=$SMALL)) ; ($DATA|tojson(separators=(',', ':'), sort_keys=true)) ;
        ($DATA|tojson(ensure_ascii=True)) ; ($TEXT|indent($SMALL, $BOOL, blank=$BOOL)) ; $TEXT.removeprefix($TEXT) ;
        $TEXT.removesuffix('c') ; ('%s=%03d %.2f%% %-5r|' % ($ANY, $INT, $NUMBER, $ANY)) ; ('<%4s>'|format($TEXT)) ;
        '{}{{{x}'.format($ANY, x=$ANY) ; ($TEXT if $BOOL else $TEXT) ; m($ANY) ; m(b=$ANY, a=$ANY) ; ($TEXT|reverse) ;
        (($TEXT|safe + $TEXT) ~ '') ; (($TEXT|e) ~ '')""",
    "SMALL": "0 ; 1 ; 2 ; 3 ; -1 ; -3",
    "INT": """n ; 0 ; 1_0 ; -4 ; d.z ; $SMALL ; ns.count ; ($INT + $INT * $INT) ; ($INT - $INT) ; ($INT // $INT) ;
        ($INT % $INT) ; ($SMALL ** 3) ; (-$INT) ; ($TEXT|length) ; ($LIST|count) ; ($NUMBER|int) ; ($TEXT|int(5)) ;
        (' -012 '|int) ; ($INT|abs) ; (xs|sum) ; $TEXT.find($TEXT) ; $TEXT.rfind('l') ; $TEXT.count($TEXT) ;
        xs.index($SMALL) ; $LIST.count($ANY)""",
    "NUMBER": """f ; 0.1 ; 1e20 ; 2.5e-7 ; $INT ; $INT ; $INT ; ($NUMBER / $NUMBER) ; ($NUMBER * f) ; (f // $INT) ;
        ($INT % f) ; ($NUMBER|round(1)) ; (f|round(0, 'floor')) ; ($INT|float) ; ('1.50'|float) ; (f|abs)""",
    "BOOL": """true ; False ; (u is defined) ; (v is undefined) ; (n is odd) ; (n > 1) ; (f < 0) ; (not $ANY) ;
        ($ANY == $ANY) ; ($ANY != $ANY) ; ($NUMBER < $NUMBER <= $NUMBER) ; ($TEXT >= $TEXT) ; ($WORDS < $WORDS) ;
        ($TEXT in $TEXT) ; ($ANY not in $LIST) ; ($TEXT in d) ; ($ANY is $TEST) ; ($ANY is not $TEST) ;
        ($INT is divisibleby 3) ; ($INT is ge($INT)) ; ($BOOL and $BOOL or $BOOL) ; $TEXT.startswith(($TEXT, ' ')) ;
        $TEXT.endswith($TEXT) ; $TEXT.isalpha() ; $TEXT.isspace() ; ($TEXT is lower) ; ($ANY is sameas false)""",
    "TEST": """none ; string ; mapping ; iterable ; sequence ; number ; boolean ; integer ; float ; defined ; true""",
    "WORDS": """ws ; [] ; ['b', 'a',] ; t.split(',') ; s.split() ; (d|list) ; (d.keys()|list) ; $TEXT.split($TEXT) ;
        $TEXT.split(None, $SMALL) ; $TEXT.rsplit(',', $SMALL) ; $TEXT.rsplit(maxsplit=1) ; $TEXT.splitlines($BOOL) ;
        ($TEXT|list) ; ($WORDS|sort(reverse=$BOOL)) ; ($WORDS|sort(case_sensitive=true)) ; ($WORDS|unique|list) ;
        ($LIST|map('string')|list) ; ($WORDS|map('replace', 'a', $TEXT)|list) ; (ms|map(attribute='role')|list) ;
        ($TEXT.partition($TEXT)|list) ; ($TEXT.rpartition(',')|list)""",
    "LIST": """xs ; ms ; ws ; d['items'] ; $WORDS ; $WORDS ; $WORDS ; [$DATA, $DATA] ; ($LIST + $LIST) ;
        $LIST[$SMALL:] ; $LIST[$SMALL:$SMALL:-1] ; (range($SMALL, $SMALL * 2)|list) ; ($LIST|select|list) ;
        ($LIST|reject('$TEST')|list) ; (ms|selectattr('role', 'equalto', 'user')|list) ; (ms|rejectattr('n')|list) ;
        (ms|map(attribute='n', default=$DATA)|list) ; ($DICT|dictsort) ; ($DICT.items()|list) ; ($DICT|items|list) ;
        ($DICT.values()|list) ; ($LIST|reverse|list) ; (ms|sort(attribute='role')) ; ($LIST * $SMALL)""",
    "DICT": """d ; d.A ; {} ; ms.1 ; ms[-1] ; d['A'] ; {'k': 1} ; {$TEXT: $DATA, 'a': {'b': $DATA}} ;
        dict(d, a=$DATA, **ms[0])""",
    "DATA": "none ; [big] ; $TEXT ; $TEXT ; $NUMBER ; $BOOL ; $LIST ; $DICT ; ($DATA,) ; ($DATA, $DATA)",
    "ANY": """u ; v ; w ; $DATA ; $DATA ; $DATA ; $DATA ; $DATA ; $DICT.z ; $DICT.get($TEXT) ; $DICT.get('z', $ANY) ;
        $LIST[$SMALL] ; $TEXT[$SMALL] ; ($LIST|first) ; ($TEXT|last) ; ($WORDS|max) ; (xs|min) ; ($ANY or $ANY) ;
        ($ANY and $ANY) ; ($ANY if $ANY) ; ($ANY|default($ANY)) ; ($ANY|d('x', true)) ; $ANY.missing ; ($ANY + $ANY)""",
    "OPEN": "$GAP{% ; $GAP{% ; $GAP{%- ; $GAP{%+",
    "CLOSE": "%}$GAP ; %}$GAP ; -%}$GAP ; +%}$GAP",
    "BODY": """{{ $ANY }} ; {{- $TEXT -}}$GAP ; $GAP{{ v }} ; x$GAP ; $GAP{#- note #}$GAP ; $GAP{# a\nb -#} ;
        $OPEN set v = $ANY $CLOSE ; $BODY$BODY$BODY ; $BODY$GAP$BODY ; $OPEN set ns.count = ns.count + 1 $CLOSE ;
        $OPEN set v, w = $DATA, $DATA $CLOSE ; $OPEN set w $CLOSE$BODY$OPEN endset $CLOSE ;
        $OPEN if $ANY $CLOSE$BODY$OPEN elif $BOOL $CLOSE$BODY$OPEN else $CLOSE$BODY$OPEN endif $CLOSE ;
        $OPEN for v in $LIST $CLOSE$BODY$LOOP$BODY$OPEN else $CLOSE$BODY$OPEN endfor $CLOSE ;
        $OPEN for w in $ANY if w != $ANY $CLOSE$LOOP$BODY$OPEN endfor $CLOSE ;
        $OPEN for v, w in $DICT.items() $CLOSE$BODY$LOOP$OPEN endfor $CLOSE ;
        $OPEN filter upper|trim $CLOSE$BODY$OPEN endfilter $CLOSE ; $OPEN raw %}$GAP{{ x }}$OPEN endraw $CLOSE ;
        $OPEN with v = $ANY, w = v $CLOSE$BODY$OPEN endwith $CLOSE ;
        $OPEN generation $CLOSE$BODY$OPEN endgeneration $CLOSE""",
    "LOOP": """{{ loop.index }}/{{ loop.length }} ; {{ loop.first }}{{ loop.last }} ; {{ loop.revindex0 }} ;
        {{ loop.previtem }}{{ loop.nextitem }} ; {{ loop.cycle('a', 'b') }} ;
        {% if loop.index0 == $SMALL %}{% break %}{% endif %} ; {% if $BOOL %}{% continue %}{% endif %}""",
}
CHOICES = {name: [rule.strip() for rule in rules.split(" ;")] for name, rules in RULES.items()}
CHOICES["GAP"] = ["", "", " ", "\n", "\n  ", "\t\n\n", "\r\n"]
PRELUDE = """{% set v, w = 0, 'w' %}{% set ns = namespace(count=1) %}
{% macro m(a, b=n) %}({{ a }}{% set n = 1 %}{{ b }}){% endmacro %}"""


def expand(rule: str, generator: random.Random, depth: int) -> str:
    def replace(match: re.Match[str]) -> str:
        choices = CHOICES[match[1]]
        return expand(generator.choice(choices if depth > 0 else choices[:7]), generator, depth - 1)

    return re.sub(r"\$([A-Z]+)", replace, rule)


def generated_template(seed: int) -> str:
    generator = random.Random(seed)
    return PRELUDE + expand("$BODY$BODY" if seed % 2 else "{{ $DATA }}", generator, generator.randint(2, 4))


def conversations() -> list[Json]:
    """The variables that Transformers gives a chat template, for several kinds of chat."""
    city = {"type": "string", "description": "Où?", "enum": ["Paris", "Köln"]}
    days = {"type": "array", "description": "Days", "items": {"type": "integer"}, "default": [1]}
    parameters = {"type": "object", "properties": {"city": city, "days": days}, "required": ["city"]}
    tool = {"type": "function", "function": {"name": "weather", "description": "Forecast", "parameters": parameters}}
    arguments = {"city": "Köln", "days": [1, 2.5], "exact": True}
    call = {"type": "function", "id": "abcdef123", "function": {"name": "weather", "arguments": arguments}}
    system, user = {"role": "system", "content": "Be brief."}, {"role": "user", "content": ' Is it "wet"?\n猫 '}
    answer = {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nNo.", "reasoning_content": "Hm."}
    result = {"role": "tool", "name": "weather", "tool_call_id": "abcdef123", "content": "Rain"}
    blocks = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What is it?"}]}
    chats: list[Json] = [
        {"messages": [user], "enable_thinking": False},
        {"messages": [system, user, answer, user]},
        {"messages": [user, answer], "add_generation_prompt": False},
        {"messages": [blocks], "enable_thinking": True},
        {
            "messages": [system, user, {"role": "assistant", "content": "", "tool_calls": [call]}, result],
            "tools": [tool],
        },
    ]
    usual = {"bos_token": "<s>", "eos_token": "</s>", "tools": None, "documents": None, "add_generation_prompt": True}
    return [usual | chat for chat in chats]
