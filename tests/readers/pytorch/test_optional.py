"""Reading without torch, and without torch's private names."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
import torch

import tokmap
from tests.support import ROOT, TOKENIZER, texts, write_ids
from tokmap import Curriculum, Mixture, Stage, TokMapDataset, TokMapError, TokMapLoader

NO_TORCH = "import sys; sys.modules['torch'] = sys.modules['datasets'] = None\n"


def python(program, folder):
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=folder, capture_output=True, text=True, env=environment
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def arrays_of(batch):
    return list(batch.values()) if isinstance(batch, dict) else list(batch) if isinstance(batch, tuple) else [batch]


@pytest.mark.parametrize("arrays", ["torch", "numpy"])
@pytest.mark.parametrize("dtype", ["int64", "int32", np.int32, torch.int32])
def test_every_kind_of_array_holds_the_same_batches(cache, arrays, dtype):
    for data in (
        TokMapDataset(cache, 50, mode="packed"),
        TokMapDataset(cache, 50, output="tokens"),
        Mixture(TokMapDataset(cache, 50, output="hf", mask_documents=True)),
        Curriculum({"a": cache}, [Stage("a", 10, tokens=100), Stage("a", 5, tokens=100)]),
    ):
        for found, plain in zip(TokMapLoader(data, 4, arrays=arrays, dtype=dtype), TokMapLoader(data, 4), strict=True):
            for ours, theirs in zip(arrays_of(found), arrays_of(plain), strict=True):
                assert type(ours) is (np.ndarray if arrays == "numpy" else torch.Tensor)
                assert np.asarray(ours).dtype == ("int64" if dtype == "int64" else "int32")
                assert np.asarray(ours).flags.c_contiguous
                assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arrays": "jax"}, "'torch', 'numpy'"),
        ({"dtype": "uint16"}, "'int64', 'int32'"),
        ({"dtype": "int32"}, "ids beyond int32"),
        ({"arrays": "numpy", "device": "cpu"}, "device applies"),
    ],
)
def test_arrays_that_cannot_be_given_are_refused(tmp_path, options, message):
    dataset = TokMapDataset(write_ids(tmp_path, [[2**31] * 9], vocab_size=2**31 + 1), 2)
    with pytest.raises(TokMapError, match=message):
        TokMapLoader(dataset, 1, **options)


def test_with_torch_datasets_are_torchs(cache):
    dataset = TokMapDataset(cache, 10)
    for data in (dataset, Mixture(dataset), Curriculum({"a": cache}, [Stage("a", 10)])[0]):
        assert isinstance(data, torch.utils.data.Dataset)


@pytest.mark.slow
def test_all_but_tensors_works_without_torch(tmp_path):
    program = f"""
import pickle, pydoc, tokmap
pydoc.render_doc(tokmap)
tokmap.build("built", iter(["some text " * 9]), tokenizer={str(TOKENIZER)!r})
tokmap.export("built", "flat", format="bin")
tokmap.convert("flat", "back")
print(tokmap.open("built").text(0)[:9], tokmap.verify("back").ok)
dataset = pickle.loads(pickle.dumps(tokmap.TokMapDataset("built", 2)))
curriculum = tokmap.Curriculum({{"a": "built"}}, [tokmap.Stage("a", 2)])
for data in dataset, tokmap.Mixture(dataset), curriculum:
    loader = tokmap.TokMapLoader(data, 3, arrays="numpy")
    loader.load_state_dict(tokmap.TokMapSampler(data, 3).state_dict(step=1))
    print([x.tolist() for x, _ in loader], len(next(iter(tokmap.TokMapSampler(data, 3)))))
for call in (
    lambda: dataset[0],
    lambda: curriculum[0].__getitems__([0, 1]),
    lambda: tokmap.TokMapLoader(dataset, 3),
    lambda: tokmap.build("x", tokmap.Source(hub="x"), tokenizer="x"),
):
    try:
        call()
    except tokmap.TokMapError as error:
        print(error)
"""
    lines = python(NO_TORCH + program, tmp_path)
    dataset = TokMapDataset(tmp_path / "built", 2)
    datas = dataset, Mixture(dataset), Curriculum({"a": dataset.cache}, [Stage("a", 2)])
    assert lines[:4] == ["some text True", *(f"{[x.tolist() for x, _ in TokMapLoader(d, 3)][1:]} 3" for d in datas)]
    assert [('arrays="numpy"' in line, re.search(r"tokmap\[(\w+)", line)[1]) for line in lines[4:]] == [
        *[(True, "torch")] * 3,
        (False, "datasets"),
    ]


@pytest.mark.slow
def test_the_jax_program_learns_without_torch(tmp_path):
    tokmap.build(tmp_path / "cache", iter(texts(40)), tokenizer=TOKENIZER)
    program = f"import runpy; runpy.run_path({str(ROOT / 'readers' / 'train_jax.py')!r})['main']('cache', '61')"
    losses = [float(line.split()[-1]) for line in python(NO_TORCH + program, tmp_path)]
    assert losses[0] == pytest.approx(np.log(600), abs=0.01)
    assert losses[-1] < losses[0] - 2


@pytest.mark.slow
def test_batches_and_positions_are_right_when_torchs_private_names_are_gone(tmp_path):
    write_ids(tmp_path, [range(100)])
    program = """
import sys, torch.utils.data._utils as private, tokmap
from torch.utils.data import DataLoader
fetcher = private.fetch.__dict__.pop("_MapDatasetFetcher")
sys.modules["torch.utils._pytree"], pytree = None, sys.modules["torch.utils._pytree"]
dataset = tokmap.TokMapDataset(".", 4)
print(tokmap.TokMapLoader(dataset, 2, shuffle=False).batch(1)[0].tolist())
sampler = tokmap.TokMapSampler(dataset, 2, shuffle=False)
private.fetch._MapDatasetFetcher, sys.modules["torch.utils._pytree"] = fetcher, pytree
batches = iter(DataLoader(dataset, batch_sampler=sampler, num_workers=1))
next(batches)
print(next(batches)[0].tolist(), sampler.state_dict()["step"])
"""
    batch = "[[8, 9, 10, 11], [12, 13, 14, 15]]"
    assert python(program, tmp_path) == [batch, f"{batch} 2"]
