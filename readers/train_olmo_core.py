"""Pretrain a small model with OLMo-core's Trainer, on one device. Run it again to resume.

python readers/train_olmo_core.py CACHE SAVE_FOLDER [STEPS]

It needs ai2-olmo-core. On several devices, give the loader the data-parallel rank and world size.
"""

import sys
from collections.abc import Iterator
from itertools import islice

import torch
from olmo_core.data import DataCollator, TextDataLoaderBase
from olmo_core.nn.transformer import TransformerConfig
from olmo_core.optim import AdamWConfig
from olmo_core.train import Duration, TrainerConfig
from olmo_core.train.callbacks import Callback, CheckpointerCallback
from olmo_core.train.train_module import TransformerTrainModuleConfig
from olmo_core.utils import get_default_device, seed_all

import tokmap

SEQ_LEN, BATCH_SIZE = 16, 12


class OLMoLoader(TextDataLoaderBase):
    """A `TokMapLoader` over a dataset or mixture with `output="hf"`, in the form that OLMo-core's Trainer takes."""

    def __init__(self, loader: tokmap.TokMapLoader, work_dir: str, vocab_size: int) -> None:
        super().__init__(
            collator=DataCollator(pad_token_id=0, vocab_size=vocab_size),  # only OLMo-core's evaluators use it
            work_dir=work_dir,
            global_batch_size=loader.batch_size * loader.world_size * loader.dataset.seq_len,
            dp_world_size=loader.world_size,
            dp_rank=loader.rank,
        )
        self.loader = loader

    @property
    def total_batches(self) -> int:
        return len(self.loader)

    def reshuffle(self, epoch: int | None = None, **_: object) -> None:
        self._epoch = epoch  # the loader has a new order for each epoch by itself

    def _iter_batches(self) -> Iterator[dict]:
        # After a checkpoint at an epoch's last step, the Trainer still expects that epoch's empty rest.
        return map(olmo_batch, islice(self.loader, self.total_batches - self.batches_processed))

    def get_mock_batch(self) -> dict:
        return olmo_batch(self.loader.batch(self.loader.step))

    def state_dict(self) -> dict:
        return {"loader": self.loader.state_dict(), "batches": self.batches_processed, "tokens": self.tokens_processed}

    def load_state_dict(self, state_dict: dict) -> None:
        self.loader.load_state_dict(state_dict["loader"])
        self.batches_processed, self.tokens_processed = state_dict["batches"], state_dict["tokens"]


def olmo_batch(batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """OLMo-core makes the labels itself, from the ids and a mask."""
    if "position_ids" in batch:
        raise ValueError("OLMo-core keeps documents apart by doc_lens, not position_ids. Leave mask_documents out.")
    return {"input_ids": batch["input_ids"], "label_mask": batch["labels"] != -100}


class Report(Callback):
    def pre_step(self, batch: dict) -> None:
        print(f"step {self.step} epoch {self.trainer.epoch} starts {batch['input_ids'][:, :4].tolist()}", flush=True)

    def log_metrics(self, step: int, metrics: dict[str, float]) -> None:
        if "train/CE loss" in metrics:
            print(f"step {step} loss {metrics['train/CE loss']}", flush=True)


def main(cache: str, save_folder: str, steps: str = "200") -> None:
    seed_all(0)
    dataset = tokmap.TokMapDataset(cache, SEQ_LEN, output="hf")
    vocab_size = dataset.cache.vocab_size
    loader = OLMoLoader(tokmap.TokMapLoader(dataset, BATCH_SIZE), save_folder, vocab_size)
    model = TransformerConfig.llama_like(d_model=64, vocab_size=vocab_size, n_layers=2, n_heads=4).build()
    module = TransformerTrainModuleConfig(
        rank_microbatch_size=BATCH_SIZE * SEQ_LEN, max_sequence_length=SEQ_LEN, optim=AdamWConfig(lr=3e-3)
    ).build(model, device=get_default_device())
    config = (
        TrainerConfig(save_folder, max_duration=Duration.steps(int(steps)), metrics_collect_interval=1)
        .with_callback("checkpointer", CheckpointerCallback(save_interval=6, save_async=False))
        .with_callback("report", Report())
    )
    config.build(module, loader).fit()


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
