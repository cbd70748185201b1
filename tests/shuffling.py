"""The shuffle of documents in plain Python, laid out in full, for the tests to compare with."""

from xxhash import xxh3_64_intdigest


def child(key, *numbers):
    for number in numbers:
        key = (key + (number + 1) * 0x9E3779B97F4A7C15) % 2**64
        key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        key = (key ^ key >> 27) * 0x94D049BB133111EB % 2**64
        key ^= key >> 31
    return key


def shuffled_documents(count, key):
    """The numbers of so many documents, in the order of the pass with this key."""
    cuts = [(number * count + child(key, 0) % 64) // 64 for number in range(65)]
    stripes = [list(range(cuts[number], cuts[number + 1])) for number in range(64)]
    for number, stripe in enumerate(stripes):
        turn = child(key, 1, number) % max(len(stripe), 1)
        stripe[:] = stripe[turn:] + stripe[:turn]
    order = []
    for at in range(max(map(len, stripes))):
        numbers = sorted(range(64), key=lambda number: child(key, 2, at, number) >> 38)
        order += [stripes[number][at] for number in numbers if at < len(stripes[number])]
    return order


def in_pass(docs, seed, source, *numbers):
    """A source's documents in one pass. `numbers` are a dataset's epoch, or a curriculum's epoch and pass."""
    key = child(xxh3_64_intdigest(f"{seed}\0documents\0{source}".encode()), *numbers)
    return [docs[number] for number in shuffled_documents(len(docs), key)]
