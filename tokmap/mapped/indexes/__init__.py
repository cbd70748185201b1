"""Indexes: arrays that take room for each document, such as a view's runs or a packing plan.

A function makes an index by writing its arrays a piece at a time. A small one is written to memory. A large one is
written once, to a folder under `TOKMAP_CACHE_DIR`, and every rank and worker maps it from there. Both kinds answer
the same look-ups, so the code that makes or reads an index never asks which it has.

    writer   the arrays while they are written
    folder   the files of a finished index, and their checksums
    index    finding or making one, under a lock, and making it again if it is damaged
"""
