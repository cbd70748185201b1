"""Samples as Megatron-Core's GPTDataset gives them, with no index to build. It prints the first one.

python readers/megatron_dataset.py CACHE [SEQ_LEN]

Return such datasets from the dataset provider of a Megatron program. Megatron reads them in order, and resumes by
its count of consumed samples, so give the training one a Mixture: that is shuffled already.
"""

import sys

import torch

import tokmap


def megatron_rows(cache: str, seq_len: int, mask_documents: bool = False, **options: object) -> tokmap.TokMapDataset:
    """Rows of `seq_len + 1` tokens that overlap by one, as Megatron cuts them.

    `mask_documents` stands for its reset_position_ids, reset_attention_mask and eod_mask_loss together.
    """
    return tokmap.TokMapDataset(
        cache, seq_len + 1, stride=seq_len, output="hf", mask_documents=mask_documents, **options
    )


class GPTSamples(torch.utils.data.Dataset):
    def __init__(self, rows: tokmap.TokMapDataset | tokmap.Mixture, create_attention_mask: bool = True) -> None:
        self.rows, self.create_attention_mask = rows, create_attention_mask

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int | None) -> dict[str, torch.Tensor]:
        row = self.rows[index or 0]  # None asks for a sample that only fills a batch
        ids = row["input_ids"]
        positions = row.get("position_ids", torch.arange(len(ids)))[:-1]
        sample = {
            "tokens": ids[:-1].clone(),
            "labels": ids[1:].clone(),
            "loss_mask": (row["labels"][1:] != -100).float() * (index is not None),
            "position_ids": positions,
        }
        if self.create_attention_mask:  # true where a token may not look
            documents = (positions == 0).cumsum(0)
            sample["attention_mask"] = ~(documents[:, None] == documents).tril()[None]
        return sample


def main(cache: str, seq_len: str = "16") -> None:
    rows = tokmap.Mixture(megatron_rows(cache, int(seq_len), mask_documents=True), num_samples="1M", seed=1234)
    for name, values in GPTSamples(rows, create_attention_mask=False)[0].items():
        print(name, values.tolist())


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
