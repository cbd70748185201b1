"""What test_frameworks.py runs beside Megatron-Core: each sample of its GPTDataset against the program's."""

import runpy
import sys
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.indexed_dataset import IndexedDataset
from megatron.core.datasets.utils import Split

import tokmap

program, cache = runpy.run_path(sys.argv[1]), tokmap.open(sys.argv[2])
tokmap.export(cache, "exported", format="megatron")
prefix = str(next(Path("exported").glob("*.idx")).with_suffix(""))
for is_apart, has_mask in product([False, True], repeat=2):
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=16,
        blend=([prefix], None),
        split="1,0,0",
        tokenizer=SimpleNamespace(eod=cache.eos_id, vocab_size=cache.vocab_size, unique_identifiers={}),
        create_attention_mask=has_mask,
        **dict.fromkeys(["reset_position_ids", "reset_attention_mask", "eod_mask_loss"], is_apart),
    )
    theirs = GPTDataset(
        IndexedDataset(prefix), prefix, np.arange(len(cache), dtype=np.int32), None, Split.train, config
    )
    # It shuffles the documents, and then the samples. So both are put in its order.
    with tokmap.TokMapWriter("shuffled", vocab_size=cache.vocab_size, eos=cache.eos_id, mode="w") as writer:
        writer.add_docs(cache[int(number)] for number in theirs.document_index)
    ours = program["GPTSamples"](program["megatron_rows"]("shuffled", 16, is_apart), has_mask)
    assert len(ours) == len(theirs)
    for number, place in enumerate(theirs.shuffle_index.tolist()):
        torch.testing.assert_close(ours[place], theirs[number], rtol=0, atol=0)
    torch.testing.assert_close(ours[None]["loss_mask"], theirs[None]["loss_mask"])
    print("equal samples:", len(ours))
