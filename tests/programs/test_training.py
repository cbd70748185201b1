"""The training programs in readers/, run as a user would run them."""

import json
import math
import re
import runpy
import shutil
import sys

import numpy as np
import pytest

import tokmap
from tests.chat import conversations, write_chats, write_tokenizer
from tests.programs.launch import launch
from tests.support import ROOT, TOKENIZER, flat, texts

pytestmark = pytest.mark.slow


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs a program from its command line in this process, which has imported torch already. Gives its output."""

    def run(program, *arguments):
        monkeypatch.setattr(sys, "argv", [program, *map(str, arguments)])
        runpy.run_path(str(ROOT / "readers" / program), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.syspath_prepend(ROOT / "readers")
    return run


@pytest.fixture
def cache(tmp_path):
    return tokmap.build(tmp_path / "cache", iter(texts(20)), tokenizer=TOKENIZER).path


def test_the_loss_falls(run, cache):
    losses = [float(loss) for loss in re.findall("loss (\\S+)", run("train.py", cache, 5))]
    assert losses[-1] < losses[0] - 1


def test_the_demo_builds_a_cache_and_trains_on_it(run):
    assert re.search(r"written: [\d,]+ tokens.*step +0 +loss", run("quickstart.py", 1), re.S)


def test_ddp_resumes_on_other_numbers_of_ranks_with_the_same_global_batches(cache, tmp_path):
    def train(ranks, checkpoint, steps, **options):
        flags = ["--steps", steps, "--global-batch", 8, "--seq-len", 16]
        log = launch("readers/train_ddp.py", ranks, cache, tmp_path / checkpoint, *flags, **options)
        lines = re.findall("step (.*) rank (.*) loss (.*) starts (.*)", log)
        rows = sorted([*map(json.loads, line)] for line in lines)
        steps = [rows[at : at + ranks] for at in range(0, len(rows), ranks)]
        return [([start for row in step for start in row[3]], sum(row[2] for row in step) / ranks) for step in steps]

    unbroken = train(2, "unbroken.pt", 14, by_torchrun=True)  # an epoch has 5 steps
    resumed = train(2, "resumed.pt", 4) + train(1, "resumed.pt", 10) + train(4, "resumed.pt", 14)
    assert len(unbroken) == 14
    assert [batch for batch, _ in resumed] == [batch for batch, _ in unbroken]
    assert [loss for _, loss in resumed] == pytest.approx([loss for _, loss in unbroken], abs=1e-3)


def test_the_five_stage_curriculum_reports_a_loss_for_each_corpus(run, tmp_path):
    names = ["tinystories", "babylm_easy", "babylm_hard", "simple_wikipedia", "fineweb_edu"]
    for seed, name in enumerate(names):
        tokmap.build(tmp_path / "cache" / name, iter(texts(100, seed)), tokenizer=TOKENIZER, val_tail=0.1)
    (tmp_path / "readers").mkdir()
    file = shutil.copy(ROOT / "readers" / "curriculum.toml", tmp_path / "readers")
    log = run("train_curriculum.py", file, 2)
    assert re.findall("after (\\w+)", log) == names
    losses = [float(loss) for loss in re.findall("validation loss (\\S+)", log)]
    assert len(losses) == 25
    assert max(losses[-5:]) < min(losses[:5])


def test_the_trainer_program_saves_a_model(run, tmp_path):
    cache = tokmap.build(tmp_path / "cache", iter(texts(60)), tokenizer=TOKENIZER).path
    run("train_trainer.py", cache, tmp_path / "out", 2)
    assert (tmp_path / "out" / "checkpoint-2" / "model.safetensors").exists()


def test_evaluation_equals_a_plain_sum_at_any_stride_and_world_size(run, tmp_path):
    import torch

    from tests.hf.support import tiny

    sources = {name: iter(texts(count, count)) for name, count in (("few", 4), ("more", 9))}
    cache = tokmap.open(tokmap.build(tmp_path / "cache", sources, tokenizer=TOKENIZER, val_tail=0.5).path, "val")
    model = tiny(vocab_size=600, num_hidden_layers=1).eval()
    model.save_pretrained(tmp_path / "model")
    program = runpy.run_path(str(ROOT / "readers" / "evaluate.py"))
    for stride, ranks in ((5, 3), (16, 1), (1, 2)):
        expected = []
        for source in cache.sources:
            ids, loss = torch.tensor(tokmap.open(cache.path, "val", source).tokens().tolist()), 0
            for at in range(1, len(ids)):
                start = max(-(-(at - 16) // stride), 0) * stride  # of the first row that reaches this token
                loss -= model(ids[None, start:at]).logits[0, -1].log_softmax(0)[ids[at]].item()
            size = len(cache.decode([token for token in ids[1:].tolist() if token != 3]).encode())
            expected.append([loss, len(ids) - 1, size])
        sums = sum(program["totals"](model, cache, 16, stride, rank=rank, world_size=ranks) for rank in range(ranks))
        assert sums.flatten().tolist() == pytest.approx(flat(expected), rel=1e-4)
    printed = re.findall(r"loss (\S+), (\S+) bits", run("evaluate.py", cache.path, tmp_path / "model", 16, 1))
    for (loss, bits), (total, targets, size) in zip(printed, expected, strict=True):
        assert (float(loss), float(bits)) == pytest.approx((total / targets, total / math.log(2) / size), rel=1e-4)


def test_fill_in_the_middle_moves_the_middle_to_the_end(run, cache):
    rows = run("fill_in_the_middle.py", cache, 2, 2, 2).splitlines()
    assert {row.count("<bos>") for row in rows} == {0, 3}
    fim = runpy.run_path(str(ROOT / "readers" / "fill_in_the_middle.py"))["FillInTheMiddle"](-1, -2, -3, rate=1)
    row = fim(np.arange(20), np.random.default_rng(1)).tolist()
    suffix, middle = row.index(-2), row.index(-3)
    assert row[1:suffix] + row[middle + 1 :] + row[suffix + 1 : middle] == list(range(17))


def test_reweighting_favours_the_harder_source(run, tmp_path):
    sources = {"easy": iter(["the same " * 300] * 4), "hard": iter(texts(100))}
    tokmap.build(tmp_path / "cache", sources, tokenizer=TOKENIZER, val_tail=0.1)
    log = run("train_reweighted.py", tmp_path / "cache", 60)
    counts = [int(count) for count in re.findall(r"(\d+) samples", log)]
    assert counts[:2] == [80, 80] and sum(counts[-2:]) == 480 and counts[-1] > 1.5 * counts[-2]


def test_one_curriculum_pretrains_and_then_fine_tunes(run, tmp_path):
    tokenizer = write_tokenizer(tmp_path / "tokenizer")
    tokmap.build(tmp_path / "text", iter(texts(100)), tokenizer=tokenizer)
    rows = tokmap.Source(write_chats(tmp_path / "sft.jsonl", conversations(60)), chat=True)
    tokmap.build(tmp_path / "chat", rows, tokenizer=tokenizer)
    log = run("pretrain_then_finetune.py", tmp_path / "text", tmp_path / "chat")
    first, second = ([*map(float, re.findall(f"{name}: loss (\\S+)", log))] for name in ("pretraining", "chat"))
    assert first[-1] < first[0] - 1 and len(second) > 3 and second[-1] < first[0] - 1
