"""Random conversations in which each text is a word of its own, and the check that a rendering must pass."""

import json
import random
import re
from collections import Counter
from itertools import count
from typing import NamedTuple

from tokmap.conversation import BrokenRow
from tokmap.encoders.chat.records import ChatSettings, Setup
from tokmap.encoders.chat.renderer import Renderer
from tokmap.sources.chat import ChatFields

MESSAGE, CALLS, TOOLS, REASONING = "dropped message", "dropped calls", "dropped tools", "dropped reasoning"
_WORD = re.compile(r"zq\d+x")


class Word(NamedTuple):
    """What must become of one word of a generated row."""

    kind: str  # the note that must be given if it is not printed
    is_trained: bool


class Generated:
    """A row with all roles, calls in each form, reasoning, parts, opening replies and empty turns."""

    def __init__(self, seed):
        self._chance, self._numbers, self._is_trained = random.Random(seed), count(), False
        self.words, self.has_calls, messages = {}, False, []
        for role in self._pick([], [], [], ["system"], ["system"], ["developer"], ["system", "developer"]):
            messages.append(self._message(role))
        if self._sometimes(0.12):
            messages.append(self._reply())
        for _ in range(self._pick(1, 1, 2, 3)):
            messages.append(self._message("user"))
            if self._sometimes(0.35):
                messages += self._call_and_results()
                if self._sometimes(0.2):
                    del messages[max(at for at, one in enumerate(messages) if one["role"] == "assistant") + 1 :]
                    break
            messages.append(self._reply())
            if self._sometimes(0.04):
                messages.append(self._message(self._pick("system", "developer", "user")))
        self.row = {"messages": messages}
        if self.has_calls and self._sometimes(0.7):
            self._is_trained = False
            parameters = {"type": "object", "properties": {"at": {"type": "string", "description": self._word(TOOLS)}}}
            function = {"name": self._word(TOOLS), "description": self._word(TOOLS), "parameters": parameters}
            self.row["tools"] = [{"type": "function", "function": function}]
        self.words = {word: self.words[word] for word in _WORD.findall(json.dumps(self.row))}

    def _pick(self, *options):
        return self._chance.choice(options)

    def _sometimes(self, share):
        return self._chance.random() < share

    def _word(self, kind):
        word = f"zq{next(self._numbers)}x"
        self.words[word] = Word(kind, self._is_trained)
        return word

    def _text(self, kind=MESSAGE):
        return self._pick("{}", "{}", "{}", "{}", " {}\n", 'é "{}"\n\n1.', "{} <b>").format(self._word(kind))

    def _content(self):
        if self._sometimes(0.05):
            return ""
        if self._sometimes(0.15):
            key = self._pick("text", "text", "value")
            return [{"type": "text", key: self._text()} for _ in range(self._pick(1, 2))]
        return self._text()

    def _message(self, role):
        self._is_trained = False
        return {"role": role, "content": self._content()}

    def _reply(self, is_empty=False):
        flag = self._pick({"weight": 0}, {"train": False}, {"masked": 1}) if self._sometimes(0.1) else {}
        self._is_trained = not flag
        reply = {"role": "assistant", "content": self._pick("", None) if is_empty else self._content()} | flag
        form = self._pick(*[None] * 10, "reasoning_content", "thinking", "reasoning", "tags", "part")
        if form == "tags":
            reply["content"] = f"<think>\n{self._text(REASONING)}\n</think>\n\n{'' if is_empty else self._text()}"
        elif form == "part":
            thought = {"type": "thinking", "thinking": self._text(REASONING)}
            reply["content"] = [thought] if is_empty else [thought, {"type": "text", "text": self._text()}]
        elif form:
            reply[form] = self._text(REASONING)
        return reply

    def _call_and_results(self):
        self.has_calls = True
        reply, form = self._reply(self._sometimes(0.7)), self._pick("nested", "nested", "flat", "function_call")
        functions = []
        for _ in range(1 if form == "function_call" else self._pick(1, 1, 2)):
            arguments = {self._word(CALLS): self._text(CALLS), "n": 2}
            functions.append({"name": self._word(CALLS), "arguments": self._pick(arguments, json.dumps(arguments))})
        ids = [{"id": f"call{next(self._numbers):05}"} for _ in functions]
        if form == "function_call":
            reply["function_call"] = functions[0]
        else:
            nested = [{"type": "function", "function": one} for one in functions]
            reply["tool_calls"] = [
                id | one for id, one in zip(ids, nested if form == "nested" else functions, strict=True)
            ]
        role, results = self._pick("tool", "tool", "tool", "function", "ipython"), []
        for id in ids:
            results.append(self._message(role) | {"name": "look", "tool_call_id": id["id"]})
            if self._sometimes(0.15):
                results[-1]["content"] = {"found": self._text()}
        return [reply, *results]


def renderer(template, added, **named_tokens):
    tokens = {"bos_token": "<bos>", "eos_token": "<eos>"} | named_tokens
    return Renderer(
        Setup(ChatSettings({"default": template}, {}, "2025-01-31"), "t", tokens, [*added, *tokens.values()], [])
    )


def outcomes(renderer, seeds, stops, never_trained, train_on="assistant"):
    """Check the conversations of these seeds, and count how many pass, are broken or have each kind of note."""
    found = Counter()
    for seed in seeds:
        generated = Generated(seed)
        try:
            documents = renderer.render(ChatFields().read(generated.row).text, train_on)
        except BrokenRow as error:
            found["template fails" if "template fails on it" in str(error) else "refused"] += 1
            continue
        notes = {note.partition(":")[0].replace("part", "message") for one in documents for note in one.notes}
        if documents:
            _check(generated, documents, notes, stops, never_trained)
        else:
            assert not any(word.is_trained for word in generated.words.values()), seed
        found.update([*notes, "noted" if notes else "passed"])
    return found


def _trained_runs(document):
    """The text of each run of trained characters."""
    runs, last = [], None
    for start, end in sorted(document.spans):
        runs.append((runs.pop() if start == last else "") + document.text[start:end])
        last = end
    return runs


def _check(generated, documents, notes, stops, never_trained):
    text = "".join(one.text for one in documents)
    runs = [run for one in documents for run in _trained_runs(one)]
    context = f"{generated.row}\n{text!r}\n{runs}\n{notes}"
    printed, trained = set(_WORD.findall(text)), set(_WORD.findall(" ".join(runs)))
    lost = {word.kind for name, word in generated.words.items() if name not in printed}
    if "after last reply" not in notes:
        assert lost == notes & {MESSAGE, CALLS, TOOLS, REASONING}, context
    wanted = {name for name in printed if generated.words[name].is_trained}
    assert trained < wanted if "outside blocks" in notes else trained == wanted, context
    assert not re.search(r'\{\\"zq', text), context  # arguments that were encoded twice
    assert not re.search(r"""(text|thinking|value)['"]: ?['"][^'"]*zq""", text), (
        context
    )  # parts that were printed whole
    assert "no stop" in notes or all(run.rstrip().endswith(stops) for run in runs), context
    assert not any(never_trained.search(run) for run in runs), context
