"""Making a view's index from a choice of documents, and keeping what is needed to make it again.

Pickles of large views name `Recipe`, `Choice`, `given_runs` and `runs_of_source`, with their arguments.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tokmap.arrays import Int64s
from tokmap.errors import TokMapError
from tokmap.mapped.indexes.folder import Facts, Make
from tokmap.mapped.indexes.index import Index, index_in_memory, index_name, pieces, stored_index
from tokmap.mapped.indexes.writer import Advance, IndexWriter
from tokmap.mapped.run_index import RunIndex, Runs, write_runs
from tokmap.mapped.tokens import ShardedTokens

Choose = Callable[[Any, Advance], Iterable[Runs]]  # gives the runs that it picks from a view, a piece at a time


class Choice(NamedTuple):
    """A way to pick documents from a view, such as a condition or a sample. It must pickle."""

    runs: Choose
    most: int  # the largest number of documents that it may pick


class View(Protocol):
    """What this module needs of a `CacheView`."""

    path: str
    stored: ShardedTokens

    @property
    def base_fingerprint(self) -> str: ...

    @property
    def fingerprint(self) -> str: ...

    def opener(self) -> "Callable[[], View]": ...


class Recipe(NamedTuple):
    """How a view with a stored index was chosen. The view's pickle holds this in place of its runs."""

    name: str  # of the index
    base: str  # the fingerprint of the view's base
    choice: Choice
    parent: Callable[[], View]  # opens the view that it was chosen from


class ViewIndex(RunIndex):
    """A view's runs and, if they are stored on disk, the recipe that makes them again."""

    def __init__(self, index: Index, recipe: Recipe | None = None) -> None:
        super().__init__(index)
        self.recipe = recipe


def chosen_index(base: View, parent: View, choice: Choice, inputs: Callable[[], object], is_stored: bool) -> ViewIndex:
    """The index of the documents of `base` that a choice picks from `parent`.

    A stored one is named by those two and by `inputs`, which gives all else that the choice depends on.
    """
    if not is_stored:
        return ViewIndex(index_in_memory(partial(_write, base, parent, choice)))
    named = inputs()

    def make(writer: IndexWriter) -> Facts:
        facts = _write_from_checked_offsets(base, parent, choice, writer)
        if inputs() != named:
            raise TokMapError(f"{base.path}: its columns changed while a condition was tested. Choose again.")
        return facts

    name = index_name("view", base.base_fingerprint, parent.fingerprint, named)
    return _stored(base, Recipe(name, base.base_fingerprint, choice, parent.opener()), make)


def unpickled_index(base: View, recipe: Recipe, fingerprint: str) -> ViewIndex:
    """The index that a pickle names. If it is missing, the recipe must give the same fingerprint as before."""

    def make(writer: IndexWriter) -> Facts:
        facts = _follow(base, recipe, writer)
        if facts["fingerprint"] != fingerprint:
            raise has_changed(base.path)
        return facts

    return _stored(base, recipe, make)


def has_changed(place: str) -> TokMapError:
    return TokMapError(f"{place}: has changed since it was opened. Open it again to read the new data.")


def _stored(base: View, recipe: Recipe, make: Make) -> ViewIndex:
    subject = f"the index of a view of {base.path}"
    return ViewIndex(stored_index(recipe.name, subject, make, partial(_follow, base, recipe)), recipe)


def _follow(base: View, recipe: Recipe, writer: IndexWriter) -> Facts:
    """Write an index again from its recipe."""
    return _write_from_checked_offsets(base, recipe.parent(), recipe.choice, writer)


def _write_from_checked_offsets(base: View, parent: View, choice: Choice, writer: IndexWriter) -> Facts:
    with base.stored.checking(), parent.stored.checking():
        return _write(base, parent, choice, writer)


def _write(base: View, parent: View, choice: Choice, writer: IndexWriter) -> Facts:
    return write_runs(writer, base.stored, base.base_fingerprint, choice.runs(parent, writer.advance), choice.most)


def given_runs(firsts: NDArray[Any], counts: NDArray[Any], view: View, advance: Advance) -> Iterator[Runs]:
    """A `Choose` function for runs that are known already."""
    for some in pieces(range(len(firsts))):
        yield Runs(*(numbers[some.start : some.stop].astype(np.int64) for numbers in (firsts, counts)))
        advance(len(some) / len(firsts))


def runs_of_source(number: int, view: Any, advance: Advance) -> Iterator[Runs]:
    """A `Choose` function for a view's runs in one source. It counts documents from the start of that source."""
    bounds: Int64s = view.base_documents[number : number + 2]
    wanted = range(*view.index.first_runs(bounds).tolist())
    for some in pieces(wanted):
        firsts, counts = view.index.runs(some)
        yield Runs(firsts - bounds[0], counts)
        advance(len(some) / len(wanted))
