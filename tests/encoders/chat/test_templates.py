"""Under any template, a conversation is trained as its row says, or what was lost of it is reported."""

import random
import re
from collections import Counter

import pytest

from tests.encoders.chat.generated import outcomes, renderer
from tests.encoders.chat.templates import NEVER_TRAINED, TOKENS, real_templates, template
from tests.support import LONG
from tokmap.conversation import BrokenRow, Conversation, to_text
from tokmap.encoders.chat.document import DocumentMaker
from tokmap.encoders.chat.sandbox import Template

_TOKEN = re.compile(r"""<[^<>\s'"{}]+>|\[/?[A-Z_]{3,}\]|\[gMASK\]""")
_TEXTS = ["a", "a", "b c", " a", "a\n", "\n\na ", "", " ", "<think>", "<think>\nx\n</think>\n\na", "</think>", "é\n1"]


def test_every_text_is_printed_or_reported_and_only_replies_and_their_stops_are_trained():
    found = Counter()
    for seed in range(30 * LONG):
        source, stops = template(seed)
        train_on = ("assistant", "assistant", "each")[seed % 3]
        first = seed * 20 // LONG  # so that even the few templates of a default run meet 600 conversations
        found += outcomes(renderer(source, TOKENS), range(first, first + 20), stops, NEVER_TRAINED, train_on)
    kinds = ("passed", "dropped message", "dropped calls", "dropped tools", "dropped reasoning", "no stop")
    assert all(found[kind] > 10 for kind in kinds) and found["refused"] < 30 * LONG, found


def assert_the_quick_way_agrees(renderer, seed, monkeypatch):
    """Gives the number of documents that were made the quick way."""
    chance, rows = random.Random(seed), []
    for _ in range(30):
        roles = [*chance.choice([[], [], ["system"], ["assistant"]]), *["user", "assistant"] * chance.randint(1, 2)]
        texts = chance.choice([_TEXTS[:6], _TEXTS])
        messages = [{"role": role, "content": chance.choice(texts)} for role in roles]
        rows.append((to_text(Conversation(messages)), chance.choice(["assistant", "last", "each", "all"])))

    def results():
        for row in rows:
            try:
                yield renderer.render(*row)
            except BrokenRow as error:
                yield str(error)

    plain, made = DocumentMaker.plain, []
    with monkeypatch.context() as patch:
        patch.setattr(DocumentMaker, "plain", lambda *arguments: made.append(plain(*arguments)) or made[-1])
        quick = list(results())
        patch.setattr(DocumentMaker, "plain", lambda *_: None)
        assert quick == list(results())
    return len(made) - made.count(None)


def test_a_plain_conversation_gets_the_same_document_by_its_frame_as_by_marks(monkeypatch):
    made = 0
    for seed in range(15 * LONG):
        made += assert_the_quick_way_agrees(renderer(template(seed)[0], TOKENS), seed, monkeypatch)
    assert made > 100


def tokens_and_prompt_text(source):
    """What looks like a template's tokens, and a regex for its BOS, its default system text and a reply's header."""
    compiled = Template(source, {"bos_token": "<bos>", "eos_token": "<eos>"}, "2025-01-31")

    def render(as_parts, *texts, **variables):
        contents = [[{"type": "text", "text": text}] if as_parts else text for text in texts]
        messages = [{"role": ("user", "assistant")[at % 2], "content": one} for at, one in enumerate(contents)]
        try:
            return compiled.render({"messages": messages} | variables)
        except BrokenRow:
            return ""

    as_parts = "QQ" not in render(False, "QQ")
    bare, prompt = render(as_parts, "QQ"), render(as_parts, "QQ", add_generation_prompt=True)
    tokens = {*_TOKEN.findall(source + prompt + render(as_parts, "QQ", "AA", "QQ", "AA")), "<bos>", "<eos>"}
    default_text = re.findall("[A-Za-z]+ [A-Za-z]+ [A-Za-z]+", bare.partition("QQ")[0])
    header = [token for token in _TOKEN.findall(prompt.removeprefix(bare))[:1] if "think" not in token]
    openings = [rf"\A\s*{re.escape(token)}" for token in header if prompt.startswith(bare)]
    return tokens, re.compile("|".join([*map(re.escape, ["<bos>", *default_text]), *openings]))


@pytest.mark.skipif(LONG == 1, reason="set TOKMAP_TEST_LONG=1")
def test_the_same_holds_under_real_templates(monkeypatch):
    """With -s, it prints the counts."""
    found, templates = Counter(), real_templates()
    for seed, (name, source) in enumerate(templates.items()):
        tokens, never_trained = tokens_and_prompt_text(source)
        one = renderer(source, tokens)
        counts = outcomes(one, range(100 * seed, 100 * seed + 100), (*tokens,), never_trained)
        assert counts["refused"] < 15 < counts["passed"] + counts["noted"], name
        assert_the_quick_way_agrees(one, seed, monkeypatch)
        found += counts
    print(f"{len(templates)} templates: {found}")
    assert len(templates) > 50
