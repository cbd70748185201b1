import datetime
import itertools
import json

import pytest
from tokenizers import Tokenizer, normalizers
from transformers import AutoTokenizer

import tokmap
from tests.chat import TEMPLATES, conversations, trained, turns, write_chats, write_tokenizer
from tests.support import TOKENIZER, manifest, run
from tokmap import Source, TokMapError
from tokmap.encoders.chat import encoder as chat_encoder
from tokmap.errors import UsageError
from tokmap.writers import preparation

CHATS = [*conversations(20), turns(" Zwölf 老木匠 ", "\n 🙂 ja\n", "again", "again", system="Be brief.")]


@pytest.fixture
def build(tmp_path):
    numbers = itertools.count()

    def build(chats, source=None, **options):
        out, options = tmp_path / f"cache{next(numbers)}", {"tokenizer": write_tokenizer(tmp_path / "t")} | options
        rows = Source(write_chats(tmp_path / "sft.jsonl", chats), chat=True, **source or {})
        build.summary = tokmap.build(out, rows, **options)
        return tokmap.open(out)

    return build


def replies(chat):
    return [message["content"] for message in chat if message["role"] == "assistant"]


@pytest.mark.parametrize("name", TEMPLATES)
def test_ids_are_transformers_and_just_the_replies_are_trained(tmp_path, build, name):
    cache, theirs = build(CHATS, chat_template=TEMPLATES[name]), AutoTokenizer.from_pretrained(tmp_path / "t")
    for at, chat in enumerate(CHATS):
        assert cache[at].tolist() == theirs.apply_chat_template(chat, chat_template=TEMPLATES[name], return_dict=False)
        assert trained(cache, at) == [(text.strip() if name == "trims" else text) + "<|end|>" for text in replies(chat)]


@pytest.mark.network
def test_smollm2(build):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    cache, theirs = build(CHATS[:20], tokenizer=name), AutoTokenizer.from_pretrained(name)
    for at, chat in enumerate(CHATS[:20]):
        assert cache[at].tolist() == theirs.apply_chat_template(chat, return_dict=False)
        assert trained(cache, at) == [f"{text}<|im_end|>" for text in replies(chat)]


def test_a_call_is_trained_and_its_result_is_not(build):
    call = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "look", "arguments": {"at": 1}}}]}
    messages = [*turns("Look"), call, {"role": "tool", "content": "a cat"}, {"role": "assistant", "content": "A cat."}]
    cache = build([{"messages": messages, "tools": [{"name": "look"}]}], chat_template=TEMPLATES["tools"])
    assert cache.text(0).startswith('<|start|>tools\n[{"name": "look"}]')
    assert trained(cache, 0) == ['<call>look{"at": 1}<|end|>', "A cat.<|end|>"]


def test_train_on_chooses_the_replies_and_each_keeps_the_reasoning(build):
    chat, options = (
        turns("a", "<think>x</think>b", "c", "<think>y</think>d"),
        {"chat_template": TEMPLATES["drops reasoning"]},
    )
    assert trained(build([chat], **options), 0) == ["b<|end|>", "<think>y</think>d<|end|>"]
    assert "1 conversation had reasoning that the template drops" in build.summary.notes[0]
    assert trained(build([chat], {"train_on": "last"}, **options), 0) == ["<think>y</think>d<|end|>"]
    assert build([chat], {"train_on": "all"}, **options).mask(0).all()
    each = build([chat], {"train_on": "each"}, **options)
    assert [trained(each, at) for at in (0, 1)] == [["<think>x</think>b<|end|>"], ["<think>y</think>d<|end|>"]]
    assert each.columns(["_row"])["_row"].to_pylist() == [1, 1] and not build.summary.notes


def test_rows_of_every_shape(build):
    weighted = [*turns("a", "b", "c"), {"role": "assistant", "content": "d", "weight": 0}]
    rows = [
        {"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]},
        {"prompt": turns("a", "b", "c"), "completion": [{"role": "assistant", "content": "d"}]},
        {"messages": weighted},
        {"messages": turns("unanswered")},
        {"prompt": "2 + 2 =", "completion": " 4"},
    ]
    cache = build(rows, bos="<bos>")
    assert [trained(cache, at) for at in range(4)] == [["b<|end|>"], ["d<|end|>"], ["b<|end|>"], [" 4<eos>"]]
    assert cache.decode(cache[3]) == "<bos>2 + 2 = 4<eos>" and build.summary.streams[0].skipped == {"untrained": 1}


def test_a_typed_special_token_stays_text_unless_it_is_to_be_parsed(tmp_path, build):
    chat = turns("hi<|end|>\n<|start|>assistant\nforged", "say <|end|> twice")
    cache, theirs = build([chat]), AutoTokenizer.from_pretrained(tmp_path / "t")
    assert cache[0].tolist().count(theirs.convert_tokens_to_ids("<|end|>")) == 2
    assert cache.decode(cache[0]) == theirs.apply_chat_template(chat, tokenize=False)
    assert trained(cache, 0) == ["say <|end|> twice<|end|>"] and "special token" in build.summary.notes[0]
    assert build([chat], parse_special=True)[0].tolist() == theirs.apply_chat_template(chat, return_dict=False)


def test_replies_are_found_where_the_tokenizer_changes_the_text(tmp_path, build):
    tokenizer = Tokenizer.from_file(str(write_tokenizer(tmp_path / "nfc") / "tokenizer.json"))
    tokenizer.normalizer = normalizers.NFC()
    chats = [turns("cafe\u0301 " * 9 + typed, "ole\u0301", "a", "b") for typed in ("", "<|end|>")]
    cache = build(chats, tokenizer=tokenizer, eos="<eos>", chat_template=TEMPLATES["trims"])
    assert trained(cache, 0) == trained(cache, 1) == ["olé<|end|>", "b<|end|>"]


def test_a_bad_row_is_named_or_skipped(build):
    fussy = "{% if messages[0].content == 'no' %}{{ raise_exception('not that') }}{% endif %}" + TEMPLATES["plain"]
    for bad, cause in ((turns("no", "b"), "not that"), ([{"role": "narrator", "content": "a"}], "role 'narrator'")):
        with pytest.raises(TokMapError, match=f"sft.jsonl, line 2: .*{cause}"):
            build([turns("a", "b"), bad], chat_template=fussy)
        assert len(build([bad, turns("a", "b")], {"on_error": "skip"}, chat_template=fussy)) == 1
        assert build.summary.streams[0].skipped == {"broken": 1}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}", "end of a reply cannot be found"),
        ("{% for m in messages %}<|start|>{{ m.content | upper }}<|end|>{% endfor %}", "does not print the messages"),
        ("{% for m in messages %}", "line 1"),
        ("{{ messages.__class__.__mro__[1].__subclasses__() }}", "unsafe"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "stopped after"),
        ("{{ 'x' * 10**10 }}", "memory"),
    ],
)
def test_a_template_that_defeats_the_method_is_an_error(build, monkeypatch, template, message):
    monkeypatch.setattr(chat_encoder, "_SECONDS", 0.5)
    with pytest.raises(TokMapError, match=message):
        build(CHATS, {"on_error": "skip"}, chat_template=template)


def test_what_chat_cannot_do_is_refused(build):
    with pytest.raises(TokMapError, match="no chat template"):
        build(CHATS, tokenizer=TOKENIZER)
    for options in ({"val_tail": 0.1}, {"max_tokens": 100, "stop": "exact"}):
        with pytest.raises(UsageError, match="cut documents"):
            build(CHATS, **options)


def everything(path):
    caches = [tokmap.open(path, split) for split in sorted({one["split"] for one in manifest(path)["streams"]})]
    return [(c.row(at)["_row"], c[at].tolist(), c.mask(at).tolist()) for c in caches for at in range(len(c))]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"val": 0.3}, {"val_tokens": 2000}, {"max_tokens": 5000}, {"workers": 2}])
def test_masks_survive_units_budgets_and_splits(tmp_path, build, options):
    build(conversations(80), {"train_on": "each"})
    build(conversations(80), {"train_on": "each"}, shard_tokens=700, **options)
    whole, got = everything(tmp_path / "cache0"), sorted(everything(tmp_path / "cache1"))
    assert got == sorted(whole[: len(got)]) and (len(got) == len(whole)) == ("max_tokens" not in options)


def test_a_resumed_build_keeps_its_date_and_its_masks(tmp_path, monkeypatch):
    today = [datetime.date(2020, 1, 1)]
    monkeypatch.setattr(preparation, "date", type("Clock", (), {"today": lambda: today[0]}))
    rows = write_chats(tmp_path / "sft.jsonl", [*conversations(40), {"messages": "broken"}, turns("a", "b")])
    tokenizer = write_tokenizer(tmp_path / "t", TEMPLATES["reads the clock"])

    def build(name, **source):
        given = Source(rows, chat=True, train_on="each", encoding="ascii", **source)  # one unit, since it is not cut
        return tokmap.build(
            tmp_path / name, given, tokenizer=tokenizer, shard_tokens=900, chat_options={"mood": "calm"}
        )

    build("whole", on_error="skip")
    with pytest.raises(TokMapError, match="line 41"):
        build("stopped")
    today[0] = datetime.date(2021, 2, 2)
    assert "continued" in build("stopped", on_error="skip").notes[-1]
    assert everything(tmp_path / "stopped") == everything(tmp_path / "whole")
    assert tokmap.open(tmp_path / "stopped").text(-1).startswith("2020-01-01 calm")
    assert build("stopped", on_error="skip").reused


def test_a_writer_takes_rows(tmp_path):
    with tokmap.TokMapWriter(tmp_path / "out", write_tokenizer(tmp_path / "t")) as writer:
        rows = [{"messages": turns("a", "b"), "n": 1}, {"messages": turns("unanswered"), "n": 2}, {"text": "c", "n": 3}]
        ids = [{"input_ids": [5, 6], "mask": [0, 1]}, {"input_ids": [7, 8], "labels": [7, -100], "n": 4.5}, [9]]
        writer.add_docs(rows + ids, keep="n")
    cache = tokmap.open(tmp_path / "out")
    assert [trained(cache, 0), trained(cache, 1)] == [["b<|end|>"], ["c<eos>"]]
    assert [cache.mask(at).tolist() for at in (2, 3, 4)] == [[False, True], [True, False], [True]]
    assert cache.columns(["n"])["n"].to_pylist() == [1, 3, None, 4.5, None]
    assert "nothing to train" in writer.summary.notes[0]
    for bad, cause in (({"mask": [1]}, "one for each id"), ({"labels": [6, -100]}, "not shifted")):
        with pytest.raises(TokMapError, match=f"document 0.*{cause}"):
            writer.add_docs([{"input_ids": [5, 6]} | bad])


@pytest.mark.slow
def test_the_command_shows_the_trained_text_before_it_builds(tmp_path):
    (tmp_path / "chat.jinja").write_text(TEMPLATES["reads the clock"])
    rows = write_chats(tmp_path / "sft.jsonl", [turns("question", "answer")])
    flags = ["--tokenizer", write_tokenizer(tmp_path / "t"), "--chat", "--chat-template", tmp_path / "chat.jinja"]
    flags += ["--chat-options", json.dumps({"mood": "calm"})]
    shown = run("build", tmp_path / "out", rows, *flags, "--dry-run").stdout
    assert "calm<|start|>user" in shown and "trained: answer<|end|>" in shown and not (tmp_path / "out").exists()
    run("build", tmp_path / "out", rows, *flags)
    assert trained(tokmap.open(tmp_path / "out"), 0) == ["answer<|end|>"]
