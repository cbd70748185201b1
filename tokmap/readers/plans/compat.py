"""What serves only the states of the first release.

It gave every source the same weight in a `Mixture` of one cache's random windows with `num_samples`. A state that it
saved goes on in that order.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tokmap.notes import Note
from tokmap.readers.plans.mixture import MixturePlan
from tokmap.readers.plans.plan import RunPlan
from tokmap.readers.sampling.blends import BlendSegment, by_size, normalised
from tokmap.readers.sampling.layout import Layout
from tokmap.readers.sampling.mixture import MixtureLayout

FIRST_RELEASE = b"first release"  # the `course` of such a plan
EQUAL_WEIGHTS = Note(
    "first release",
    "This state was saved when a Mixture of one cache's random windows with num_samples gave every source the same "
    "weight. It goes on at those saved weights. To weight the sources by their sizes, start afresh without the state",
)


class WindowsBySize(MixtureLayout):
    """A mixture of one cache's random windows, weighted by size, which also keeps the first release's equal parts."""

    def __init__(self, equal_parts: Mapping[str, Layout], *arguments: Any) -> None:
        super().__init__(*arguments)
        self.equal_parts = equal_parts


def as_first_released(plan: RunPlan) -> RunPlan:
    """The plan that the first release made of the same arguments."""
    if not isinstance(plan, MixturePlan) or (layout := _first_layout(plan.planned)) is plan.planned:
        return plan
    stages = (replace(plan.stages[0], layout=layout),)
    return replace(plan, stages=stages, planned=layout, current=layout, course=FIRST_RELEASE)


def _first_layout(layout: MixtureLayout) -> MixtureLayout:
    if isinstance(layout, WindowsBySize):
        parts, shares = layout.equal_parts, normalised(by_size(layout.equal_parts))
    else:
        parts = {
            name: _first_layout(one) if isinstance(one, MixtureLayout) else one for name, one in layout.parts.items()
        }
        shares = dict(layout.weights)
        if parts == layout.parts:
            return layout
    segment = BlendSegment(layout.segment.seq_len, layout.size, shares)
    return MixtureLayout(parts, segment, layout.seed, layout.may_repeat, layout.caps)
