"""A chat tokenizer, templates that each have one of the habits of real ones, and conversations."""

import json
import random
from itertools import groupby

from tokenizers import Tokenizer

from tests.support import TOKENIZER, texts

PROMPT = "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
CALLS = "{% for call in m.tool_calls %}<call>{{ call.function.name }}{{ call.function.arguments | tojson }}{% endfor %}"
TEMPLATES = {
    "plain": "{{ bos_token }}{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    + PROMPT,
    "markers": "{% for m in messages %}<|start|>{{ m.role + '\n' }}{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content }}<|end|>{% endgeneration %}{% else %}{{ m.content }}<|end|>{% endif %}{{ '\n' }}"
    "{% endfor %}" + PROMPT,
    "trims": "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content | trim }}<|end|>{% endfor %}" + PROMPT,
    "merges system": "{% for m in messages if m.role != 'system' %}<|start|>{{ m.role + '\n' }}"
    "{% if loop.first and messages[0].role == 'system' %}{{ messages[0].content + '\n\n' }}{% endif %}"
    "{{ m.content }}<|end|>\n{% endfor %}" + PROMPT,
    "drops reasoning": "{% for m in messages %}<|start|>{{ m.role }}\n"
    "{{ m.content if loop.last else m.content.split('</think>')[-1] }}<|end|>\n{% endfor %}" + PROMPT,
    "tools": "{% if tools %}<|start|>tools\n{{ tools | tojson }}<|end|>{% endif %}{% for m in messages %}"
    "<|start|>{{ m.role }}\n{{ m.content }}" + CALLS + "<|end|>\n{% endfor %}" + PROMPT,
    "reads the clock": "{{ strftime_now('%Y-%m-%d') }} {{ mood }}{% for m in messages %}<|start|>{{ m.role }}\n"
    "{{ m.content }}<|end|>\n{% endfor %}" + PROMPT,
}


def write_tokenizer(folder, template=TEMPLATES["plain"]):
    folder.mkdir(exist_ok=True)
    tokenizer = Tokenizer.from_file(str(TOKENIZER))
    tokenizer.add_special_tokens(["<|start|>", "<|end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<bos>", "eos_token": "<eos>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": template}))
    return folder


def turns(*contents, system=None):
    messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(contents)]
    return [{"role": "system", "content": system}, *messages] if system else messages


def conversations(count, seed=0):
    chance, words = random.Random(seed), iter(texts(8 * count, seed, words=(1, 12)))
    return [
        turns(*(next(words) for _ in range(2 * chance.randint(1, 3))), system=chance.choice([None, next(words)]))
        for _ in range(count)
    ]


def write_chats(path, chats):
    rows = (chat if isinstance(chat, dict) else {"messages": chat} for chat in chats)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def trained(cache, index):
    """The text of each run of trained tokens."""
    runs = groupby(zip(cache[index].tolist(), cache.mask(index).tolist(), strict=True), lambda pair: pair[1])
    return [cache.decode([token for token, _ in run]) for is_trained, run in runs if is_trained]
