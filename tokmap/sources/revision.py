"""The revision of the reading rules: which files are read, and which documents their rows give.

A build records it, and so does the name of each entry in its journal. To change a rule, raise `REVISION` and add a
line to the tables in `compat.py` that says which inputs the change may touch. Then:

- a finished build is still reused, with a warning if it would now be read differently (`writers/compat.py`);
- unfinished work is kept, but for those inputs (`writers/jobs/source_job.py`).
"""

REVISION = 2
