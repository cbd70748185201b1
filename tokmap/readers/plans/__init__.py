"""What a run reads, and how it goes on from a saved state.

A plan says which samples a run takes, in which order. There is a class for each kind: `DatasetPlan`, `MixturePlan` and
`CurriculumPlan`. `BatchOrder` cuts a plan's samples into steps and ranks.

What `load_state_dict` does
---------------------------

`BatchOrder.restore` checks the dict (`state.py`) and calls `resume` (`resume.py`), which compares the saved settings
with the plan's:

1. They agree. The run goes to the saved step. If it has changed course before, the plan is first laid out again from
   the position of that change, which the state holds.
2. They differ, and `on_change="raise"`. The error says what differs.
3. They differ, and `on_change="continue"`. This is a change of course, in four steps:

   - `SavedPlan.position` works out what each source has given, as a `RunPosition` (`saved.py`, `position.py`).
   - The new plan's `take_over` matches those sources with its own, or refuses.
   - Its `lay_out` orders the rest of the run from that position.
   - Its `notes` say which tokens may repeat, from the shards that the sources share (`repeats.py`, `sharing.py`).

The loader is altered only after all of that has succeeded. If a state is refused because a cache has grown since, the
error names the version to open.

A worked example
----------------

A cache has six extents of 16 tokens, which the seed shuffles into the order D A E B F C. A curriculum has two stages:

    stage 0   seq_len 8,  48 tokens   is dealt D A E, as 6 blocks
    stage 1   seq_len 16, 48 tokens   is dealt B F C, as 3 blocks

A stage shuffles its own blocks. Say that stage 0 serves A1 E0 D0 E1 A0 D1, where A1 is the second half of A. At batch
size 2, the state after two steps has `consumed: 4` and the settings. It needs no more, since the rest follows:

    RunPosition   stage 0, with 32 tokens done
    SourceCount   4 samples, 32 tokens
    PoolCursor    3 extents dealt; its `rest` is the BlockRange 4 to 6 of stage 0's blocks, which is A0 D1

The user now branches a cooldown. Stage 0 is cut to 32 tokens, so it has ended, and stage 1 becomes 48 tokens at
seq_len 8. Those 6 blocks are first the cursor's rest, A0 D1, and then the 4 blocks of the next extents, B and F. No
token repeats, and C is still unseen. Had stage 1 kept its seq_len of 16, it could not use the two halves. They would
wait for the next pass, with a warning.

From then on the state has version 2, and holds two positions. `change` is the one above, from which a restart lays the
plan out in the same way. `now` is where the run stands, from which the next change would start.

A mixture is simpler. Each source is read in an order of its own, so its `SourceCount` is all that the next plan needs.

What `seen` does
----------------

A plan's `served` lists the samples so far, layout by layout (`served.py`), and `seen.py` marks the documents under
their spans. In the example, the position of the change also records the BlockRange 0 to 4 as `served`. That is how A,
E and D are still known to be touched once stage 0 has been edited.
"""
