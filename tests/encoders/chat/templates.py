"""Chat templates: real ones, and others that are put together at random from their habits."""

import json
import os
import random
import re
from importlib.util import find_spec
from pathlib import Path

TOKENS = ["<|start|>", "<|end|>", "<|user|>", "<|assistant|>", "<|tool|>", "<|system|>", "[Q]", "[A]"]
NEVER_TRAINED = re.compile(r"<bos>|<\|start\|>|assistant|\[[QA]\]|Default|Tools")

_ROLE_TOKEN = "<|{{ 'user' if m.role == 'user' else 'system' if m.role in ('system', 'developer') else 'tool' }}|>"
# What opens a message, what opens a reply, what closes each, and the tokens that a reply may end in.
_TURNS = {
    "closed": ("<|start|>{{ m.role }}\n", "<|start|>assistant\n", "<|end|>{{ '\n' }}", "<|end|>", ("<|end|>",)),
    "open": (_ROLE_TOKEN, "<|assistant|>", "", "", ("<|user|>", "<|tool|>")),
    "no prompt": ("[Q] ", " ", "[A]", "<|end|>", ("<|end|>",)),
}
_ROLES = ["m.role", "m.role in ('system', 'user', 'assistant', 'tool')", "m.role in ('user', 'assistant', 'ipython')"]
_CONTENTS = [
    "{{ m.content or '' }}",
    "{{ (m.content or '') | trim }}",
    "{{ m.content if m.content is string }}",
    "{{ (m.content or '').split('</think>')[-1] if m.role == 'assistant' else m.content }}",
    "{{ m.content | tojson if m.role == 'tool' else m.content or '' }}",
    "{% if m.content is string %}{{ m.content }}{% elif m.content %}{{ m.content[0].text }}{% endif %}",
    "{% for part in m.content or [] if part.type == 'text' %}{{ part.text }}{% endfor %}",
]
_EACH_CALL = "{%% for c in %s %%}%s;{%% endfor %%}"
_CALLS = [
    "",
    _EACH_CALL % ("m.tool_calls", "{{ c.function.name }}({{ c.function.arguments | tojson }})"),
    _EACH_CALL % ("m.tool_calls", "{{ c.function.name + ' ' + c.function.arguments }}"),
    _EACH_CALL % ("m.tool_calls", "{{ c.name }}{% for k, v in c.arguments.items() %} {{ k }}={{ v }}{% endfor %}"),
    _EACH_CALL % ("(m.tool_calls or [])[:1]", "{{ c.function | tojson }}"),
    _EACH_CALL % ("m.tool_calls if m.content is none", "{{ c.function | tojson }}"),
]
_REASONINGS = [
    "",
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}",
    "{% if m.thinking and loop.last %}<think>{{ m.thinking }}</think>{% endif %}",
]
_OPENINGS = [
    ("", ""),
    ("{{ bos_token }}", ""),
    ("", "{% if loop.first %}{{ bos_token }}{% endif %}"),
    ("", "{% if loop.first and m.role != 'system' %}<|start|>system\nDefault text.<|end|>{% endif %}"),
    ("{% if messages[0].role != 'system' %}Default text.{% endif %}", ""),
]
_TOOLS = [
    "",
    "{% if tools %}Tools: {{ tools | tojson }}{% endif %}",
    "{% for t in tools or [] %}Tools: {{ t.function.name }}{% endfor %}",
]


def template(seed):
    """A template, and the tokens that a reply may end in."""
    pick = random.Random(seed).choice
    style = pick(["closed", "closed", "open", "no prompt"])
    opening, header, closing, stop, stops = _TURNS[style]
    content = pick(_CONTENTS)
    pieces = [header, pick(_REASONINGS) + content + pick(_CALLS), stop]
    # A generation block may be absent, be right, leave the stop out, or hold the header too.
    if block := pick([None, None, None, (1, 3), (1, 2), (0, 3)]):
        pieces.insert(block[1], "{% endgeneration %}")
        pieces.insert(block[0], "{% generation %}")
    before, first = pick(_OPENINGS)
    reply = "".join(pieces).replace("\n", "{{ '\n' }}")
    turn = f"{{% if m.role == 'assistant' %}}{reply}{{% else %}}{opening}{content}{closing}{{% endif %}}"
    prompt = "" if style == "no prompt" else f"{{% if add_generation_prompt %}}{header}{{% endif %}}"
    return (
        f"{pick(_TOOLS)}{before}{{% for m in messages if {pick(_ROLES)} %}}{first}{turn}{{% endfor %}}{prompt}",
        stops,
    )


def real_templates():
    """Those that trl ships, and those of any tokenizers in the folders under TOKMAP_VOCABULARIES."""
    files = Path(find_spec("trl").origin).parent.glob("chat_templates/*.jinja")
    found = {file.stem: file.read_text() for file in sorted(files)}
    if folder := os.environ.get("TOKMAP_VOCABULARIES"):
        configs = sorted(Path(folder).glob("*/tokenizer_config.json"))
        found |= {f"{file.parent.name}/": json.loads(file.read_bytes()).get("chat_template") for file in configs}
    return {name: source for name, source in found.items() if source}
