"""Fill-in-the-middle as a transform: half of the rows become prefix, suffix, middle. It prints a few.

python readers/fill_in_the_middle.py CACHE PREFIX_ID SUFFIX_ID MIDDLE_ID

The ids are those of the tokenizer's three markers, such as <|fim_prefix|>.
"""

import sys
from dataclasses import dataclass

import numpy as np

import tokmap


@dataclass
class FillInTheMiddle:
    prefix: int
    suffix: int
    middle: int
    rate: float = 0.5

    def __call__(self, tokens: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if len(tokens) < 4 or rng.random() >= self.rate:
            return tokens
        kept = tokens[:-3]  # a row keeps its length, so the markers take the place of its last tokens
        start, stop = sorted(rng.integers(len(kept) + 1, size=2))
        return np.concatenate(
            [[self.prefix], kept[:start], [self.suffix], kept[stop:], [self.middle], kept[start:stop]]
        )


def main(cache: str, *markers: str) -> None:
    dataset = tokmap.TokMapDataset(cache, 32, output="tokens", transform=FillInTheMiddle(*map(int, markers)))
    for row in tokmap.TokMapLoader(dataset, 8, arrays="numpy").batch(0):
        print(repr(dataset.cache.decode(row)))


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    main(*sys.argv[1:])
