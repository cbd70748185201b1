"""TRL's trainer, with PEFT's adapters."""

import runpy
import subprocess
import sys
from pathlib import Path

import datasets
import pytest
from peft import LoraConfig, get_peft_model
from trl import SFTConfig, SFTTrainer
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

from tests.hf.support import (
    DOCS,
    EOS,
    PAD,
    VOCAB,
    arguments,
    loss_alone,
    rows,
    tiny,
    tokenizer,
    trainer_of,
    warnings_of_documents,
)
from tests.support import LONG, ROOT, wait_for, write_ids
from tokmap import Curriculum, Stage, TokMapError
from tokmap.hf import TokMapSFTTrainer

pytestmark = pytest.mark.slow


def sft(model, data, collator=None, eval_dataset=None, options=(), **settings):
    config = arguments(kind=SFTConfig, bf16=False, **settings)
    held_out = data if eval_dataset is None else eval_dataset
    return TokMapSFTTrainer(model, config, collator, data, held_out, tokenizer(), **dict(options))


def losses(trainer):
    trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history[:-1]] + [trainer.evaluate()["eval_loss"]]


@pytest.mark.parametrize("options", [{}, {"mode": "documents", "mask_documents": False}])
def test_with_lora_its_losses_are_those_of_tokmaps_trainer(chat, options):
    def model():
        return get_peft_model(tiny(), LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.1))

    settings = {"batch_size": 1, "parts": 2, "max_steps": 4, "learning_rate": 0.01, "logging_steps": 1}
    with warnings_of_documents() as texts:
        got = losses(sft(model(), rows(chat, **options), max_length=4, **settings))
    assert got == pytest.approx(losses(trainer_of(model(), rows(chat, **options), **settings)), rel=1e-4)
    assert got[-1] < loss_alone(tiny(), chat) - 0.01 and not texts


def test_the_program_is_killed_and_resumes_to_the_adapter_of_an_unbroken_run():
    tiny(use_cache=True).save_pretrained("model")
    tokenizer().save_pretrained("model")
    docs = [DOCS[number % 8] * (9 + number) for number in range(24)]
    write_ids("cache", [{"input_ids": ids, "mask": [at > 9 for at in range(len(ids))]} for ids in docs], VOCAB, eos=EOS)
    program = str(ROOT / "readers" / "train_sft.py")
    with subprocess.Popen([sys.executable, program, "model", "cache", "killed", "19"]) as process:
        saved = Path("killed/checkpoint-10/trainer_state.json")
        wait_for(lambda: process.poll() is not None or (saved.exists() and saved.stat().st_size), 300)
        process.kill()
    assert process.returncode == -9 and not Path("killed/checkpoint-19").exists()
    first_saved = saved.stat().st_mtime_ns
    for folder in ("killed", "whole"):
        runpy.run_path(program)["main"]("model", "cache", folder, "19")
    resumed, whole, early = (
        Path(folder, "adapter_model.safetensors").read_bytes() for folder in ("killed", "whole", "whole/checkpoint-10")
    )
    assert resumed == whole != early and saved.stat().st_mtime_ns == first_saved


def test_it_needs_no_use_cache_setting_and_warns_of_a_model_that_joins_documents(chat):
    trainer = sft(tiny(use_cache=True), rows(chat), assistant_only_loss=True)
    with warnings_of_documents() as texts:
        assert trainer.train().training_loss == pytest.approx(loss_alone(tiny(), chat), rel=1e-5)
    assert not texts and trainer.args.assistant_only_loss
    lora = {"peft_config": LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"])}
    with pytest.warns(UserWarning, match="Lfm2ForCausalLM does not keep"):
        sft(tiny("lfm2"), rows(chat), options=lora).train()


@pytest.mark.parametrize("settings", [{}, {"dataset_kwargs": {"skip_prepare_dataset": True}}])
def test_a_curriculum_trains_beside_held_out_data_of_either_kind(plain, settings):
    data = Curriculum({"a": plain}, [Stage("a", 8)], output="hf")
    held_out = {"ours": rows(plain), "theirs": datasets.Dataset.from_dict({"input_ids": DOCS, "labels": DOCS})}
    trainer = sft(tiny(), data, eval_dataset=held_out, batch_size=8, **settings)
    scores = trainer.evaluate() | trainer.evaluate(rows(plain))
    wanted = pytest.approx(loss_alone(tiny(), plain), rel=1e-5)
    assert [scores[f"eval{name}_loss"] for name in ("", "_ours", "_theirs")] == [wanted] * 3
    assert sft(tiny(), data, eval_dataset=held_out, max_steps=-1, **settings).train().global_step == 3


@pytest.mark.parametrize(
    ("row", "settings"),
    [
        ({"prompt": "5 6 7 ", "completion": "8 9 "}, {}),
        (
            {"messages": [{"role": "user", "content": "5 6 7"}, {"role": "assistant", "content": "8 9"}]},
            {"assistant_only_loss": True},
        ),
    ],
)
def test_held_out_text_is_scored_on_the_tokens_that_trl_alone_scores(chat, row, settings):
    words, held_out = tokenizer(), datasets.Dataset.from_list([row])
    words.chat_template = (
        "{% for m in messages %}{% if m.role == 'user' %}{{ m.content }} "
        "{% else %}{% generation %}{{ m.content }} 1{% endgeneration %}{% endif %}{% endfor %}"
    )
    config = arguments(kind=SFTConfig, bf16=False, **settings)
    ours, theirs = (
        kind(tiny(), config, None, data, held_out, words).eval_dataset[0]["labels"]
        for kind, data in ((TokMapSFTTrainer, rows(chat)), (SFTTrainer, held_out))
    )
    assert ours == theirs == [-100, -100, -100, 8, 9, EOS]


def test_what_would_change_the_rows_or_their_targets_is_refused(plain, chat):
    for cache, settings, message in (
        (chat, {"packing": True}, 'packing .* mode="packed"'),
        (chat, {"eval_packing": True}, "eval_packing"),
        (plain, {"assistant_only_loss": True}, "assistant_only_loss needs a loss mask"),
        (plain, {"completion_only_loss": True}, "completion_only_loss needs a loss mask"),
        (chat, {"completion_only_loss": False}, "--train-on all"),
        (chat, {"options": {"formatting_func": str}}, "formatting_func"),
        (chat, {"collator": DataCollatorForLanguageModeling(PAD)}, "DataCollatorForLanguageModeling drops"),
    ):
        with pytest.raises(TokMapError, match=message):
            sft(tiny(), rows(cache), **settings).train()


@pytest.mark.skipif(LONG == 1, reason="only in the long tests")
def test_trl_is_imported_only_for_its_trainer():
    program = "import sys; sys.modules['trl'] = None; from tokmap.hf import *; print('fine'); from tokmap.hf import "
    result = subprocess.run([sys.executable, "-c", program + "TokMapSFTTrainer"], capture_output=True, text=True)
    assert result.stdout == "fine\n" and "Run: pip install trl" in result.stderr
