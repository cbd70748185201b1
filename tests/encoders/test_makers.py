"""The files that makers publish, long documents, lost text, and both major releases of tokenizers."""

import base64
import json
from importlib.metadata import version

import pytest
import sentencepiece
import tiktoken
import tokenizers
from xxhash import xxh3_64_hexdigest

import tokmap
from tests.encoders.vocabularies import (
    CODE_POINTS,
    FAST,
    SLOW,
    as_file,
    bpe,
    byte_level,
    encoder_of,
    mostly_slow,
    needs_0x,
    ranks,
    sentencepiece_model,
    spec,
    step,
    tangles,
)
from tests.support import GOLDEN, documents, manifest, texts, write_jsonl
from tokmap import Source, TokMapError, TokMapWriter
from tokmap.encoders import bytelevel, cutting, encoder
from tokmap.encoders import ranks as ranks_files
from tokmap.encoders.backend import IS_V1
from tokmap.encoders.unicode import changed_characters

TEXTS = [text for text in tangles(200, seed=3) if "▁" not in text]


def written(path, tokenizer, docs=TEXTS, **options):
    writer = TokMapWriter(path, tokenizer, **options)
    writer.add_docs(docs)
    return writer.summary


@pytest.mark.parametrize("is_live", [False, True])
def test_a_sentencepiece_model_gives_its_library_s_ids_and_decodes_without_the_file(tmp_path, is_live):
    file, live = as_file(sentencepiece_model()), sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model())
    assert written(tmp_path, live if is_live else file).engine == "fast"
    file.unlink()
    assert documents(tmp_path) == live.encode(TEXTS, add_bos=True, add_eos=True)
    assert [*map(tokmap.open(tmp_path).text, range(len(TEXTS)))] == TEXTS


def test_tekken_s_special_tokens_come_first(tmp_path):
    vocab = [{"rank": rank, "token_bytes": base64.b64encode(token).decode()} for token, rank in ranks().items()]
    config = {"pattern": bytelevel.TEKKEN, "default_vocab_size": 430, "default_num_special_tokens": 30}
    (tmp_path / "tekken.json").write_text(json.dumps({"config": config, "vocab": vocab}))
    assert written(tmp_path / "out", tmp_path / "tekken.json").engine == "fast"
    used = {token: rank for token, rank in ranks().items() if rank < 400}
    theirs = tiktoken.Encoding("tekken", pat_str=bytelevel.TEKKEN, mergeable_ranks=used, special_tokens={})
    assert documents(tmp_path / "out") == [[1, *(id + 30 for id in theirs.encode(text)), 2] for text in TEXTS]


def write_ranks(file):
    file.write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ranks().items()))
    return file


def test_a_ranks_file_is_known_by_its_content(tmp_path, monkeypatch):
    file = write_ranks(tmp_path / "tokenizer.model")
    with pytest.raises(TokMapError, match="(?s)is a ranks file.*tiktoken.Encoding"):
        written(tmp_path / "out", file)
    monkeypatch.setitem(ranks_files.PUBLISHED, ranks_files.ranks_hash(ranks()), ranks_files._llama3)
    written(tmp_path / "out", file)
    theirs = tiktoken.Encoding("llama", pat_str=bytelevel.LLAMA3, mergeable_ranks=ranks(), special_tokens={})
    assert documents(tmp_path / "out") == [[128_000, *theirs.encode(text), 128_001] for text in TEXTS]


QWEN = ranks_files._qwen()._replace(specials={"<|endoftext|>": 5000})


@needs_0x
@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_qwen_s_ranks_compose_a_text_as_its_tokenizer_json_does(tmp_path, monkeypatch, engine):
    monkeypatch.setitem(ranks_files.PUBLISHED, ranks_files.ranks_hash(ranks()), lambda: QWEN)
    theirs = tiktoken.Encoding("qwen", pat_str=bytelevel.QWEN2, mergeable_ranks=ranks(), special_tokens={})
    file, compose = write_ranks(tmp_path / "qwen.tiktoken"), tokenizers.normalizers.NFC().normalize_str
    some = [*TEXTS, "cafe\u0301", "a\u07fd\u0334"]  # a newer NFC would swap the last two marks
    assert written(tmp_path / "out", file, some, engine=engine).engine == engine.replace("auto", "fast")
    assert documents(tmp_path / "out") == [[*theirs.encode(compose(text)), 5000] for text in some]
    assert tokmap.open(tmp_path / "out").encode("cafe\u0301").tolist() == theirs.encode("café")
    written(tmp_path / "parsed", file, ["<|endoftext|>\u0338"], engine=engine, parse_special=True)
    assert documents(tmp_path / "parsed") == [[5000, *theirs.encode("\u0338"), 5000]]


def test_a_cache_from_before_qwen_s_ranks_composed_is_reused_appended_to_and_searched(tmp_path, monkeypatch):
    file, rows = write_ranks(tmp_path / "qwen.tiktoken"), write_jsonl(tmp_path / "a.jsonl", ["un cafe\u0301 noir"])
    known, out = ranks_files.ranks_hash(ranks()), tmp_path / "out"
    monkeypatch.setitem(ranks_files.PUBLISHED, known, lambda: QWEN._replace(composes=False))
    tokmap.build(out, rows, tokenizer=file)
    assert manifest(out)["tokenizer"]["encoder_fingerprint"] == "c3698ec2f1f1dc07f98891a99769c104"  # as released
    monkeypatch.setitem(ranks_files.PUBLISHED, known, lambda: QWEN)
    summary = tokmap.build(out, rows, tokenizer=file)
    assert summary.reused and "keeps to that reading" in summary.notes[0]
    written(out, file, ["un cafe\u0301 noir"], mode="a")
    assert documents(out)[0] == documents(out)[1]
    assert [match.document for match in tokmap.open(out).find("un cafe\u0301 noir")] == [0, 1]


@pytest.mark.parametrize("shape", mostly_slow(FAST | SLOW))
def test_a_long_text_has_the_same_ids_in_pieces(shape, monkeypatch):
    text = "".join(f"{tangle} {words}" for tangle, words in zip(tangles(300, seed=4), texts(300), strict=True))
    whole = encoder_of((FAST | SLOW)[shape](), "reference")
    expected = whole.encode([text]).ids.tolist()
    monkeypatch.setattr(encoder, "LONG_TEXT", 1000)
    monkeypatch.setattr(cutting, "_PIECE", 500)
    assert (len(whole._cutter.cuts(text)) > 20) == (shape != "sentencepiece unigram")  # its normalizer is opaque
    assert whole.encode([text]).ids.tolist() == expected


def test_a_text_that_cannot_be_cut_and_would_not_fit_is_refused_by_its_row(tmp_path, monkeypatch):
    monkeypatch.setattr(encoder, "memory_limit", lambda: 10**8)
    rows, tokenizer = write_jsonl(tmp_path / "a.jsonl", ["short", "x" * 2**21, "last"]), as_file(byte_level())
    with pytest.raises(TokMapError, match="a.jsonl, line 2: is too long to tokenize"):
        tokmap.build(tmp_path / "out", rows, tokenizer=tokenizer, eos="<eos>")
    summary = tokmap.build(tmp_path / "out", Source(rows, on_error="skip"), tokenizer=tokenizer, eos="<eos>")
    assert summary.streams[0].skipped == {"too long": 1}
    assert tokmap.open(tmp_path / "out").columns(["_row"])["_row"].to_pylist() == [1, 3]


def test_lost_text_and_dropout_are_reported(tmp_path):
    def notes(name, **options):
        tokenizer = as_file(spec(bpe(["a", "b", "?", "ab"], [("a", "b")], **options)))
        summary = written(tmp_path / name, tokenizer, ["ab" * 20 + "é"] * 3, eos=None)
        assert documents(tmp_path / name)[0][:20] == [documents(tmp_path / name)[0][0]] * 20
        return " ".join(summary.notes)

    assert "3 characters were dropped for lack of a token, such as 'é'" in notes("dropped")
    assert "4.8% of the tokens (3 of 63) are the unknown token" in notes("unknown", unk_token="?")
    assert "dropout" in notes("dropout", dropout=0.9)


@needs_0x
def test_a_folder_without_a_vocabulary_is_refused(tmp_path):
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    # transformers 5 makes a blank tokenizer of such a folder, and transformers 4 fails on it.
    message = "holds no tokenizer that loads" if version("transformers").startswith("4.") else "holds no vocabulary"
    with pytest.raises(TokMapError, match=message):
        written(tmp_path / "out", tmp_path)
    assert not (tmp_path / "out").exists()


JSON_SHAPES = [name for name in FAST | SLOW if not name.startswith(("tiktoken", "tekken", "mistral", "sentencepiece"))]


def digests(shape):
    """The fingerprint, and a hash of the ids. The characters that are listed as changed are left out."""
    reference = encoder_of((FAST | SLOW)[shape](), "reference")
    changed = changed_characters(reference.tokenizer.spec())
    characters = [chr(code) for code in CODE_POINTS if code < 0x3400 or 0xA000 <= code < 0x20000]
    characters = [one for one in characters if not (changed and changed.match(one))]
    some = [
        "".join(f"x{one}7{one}-{one}\u0323 " for one in characters[at : at + 50])
        for at in range(0, len(characters), 50)
    ]
    ids = reference.encode([*some, *tangles(1000, seed=5)]).ids
    return [reference.info.encoder_fingerprint, xxh3_64_hexdigest(ids.tobytes())]


@pytest.mark.slow
@pytest.mark.parametrize("shape", JSON_SHAPES)
def test_ids_and_fingerprints_are_the_same_under_every_release_of_tokenizers(shape):
    assert digests(shape) == json.loads((GOLDEN / "tokenizer-shapes.json").read_text())[shape]


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_a_character_of_a_newer_unicode_gets_the_older_ids_or_is_refused(tmp_path, engine):
    tokenizer, text = as_file(byte_level(normalizers=[step("NFC")])), "a\u07fd\u0334"  # a newer NFC swaps the marks
    if IS_V1 and engine == "reference":
        with pytest.raises(TokMapError, match="U\\+07FD.*tokenizers<1"):
            written(tmp_path, tokenizer, [text], eos=None, engine=engine)
    else:
        written(tmp_path, tokenizer, [text], eos=None, engine=engine)
        assert tokmap.open(tmp_path).text(0) == text
