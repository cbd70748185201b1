"""Which files a path stands for, and opening them, for `build` and `convert` alike.

Why was a file skipped? The summary gives a reason in brackets, and `--dry-run` gives one for every file. Look for its
words in `select.RULES`, which lists every rule in order and names the function that applies it. A file that got no
reason was not reached by the path (`walk.py`), or comes after the source's token budget was met.

One rule lies elsewhere, since it needs the ids: of pickles that hold one corpus at several `seq_len`, a conversion
leaves out those that only repeat the start of a fuller one (`interop/formats/pkl.py`).

    walk           a path -> the `InputFile`s that it reaches: folders, globs, URLs, and members of archives
    select         those files -> a `Listing` of the ones to read, and of the others with their reasons
                   the rules are in side_files, table_logs, copies, merges and unpacked_archives
    comparisons    the proof that a file is a copy, and the record of it
    members        the same rules for the members of an archive, as it is read
    overlaps       files that several sources of one build reach
    token_folders  which of the selected files a conversion takes
    stamps         what a build records of each file, to notice a change
    opening        a file -> its stored bytes; content decompresses them, and archives and arrow look inside
    sniff          what a file's first bytes say that it is; token_formats does that for other tools' token files
    splits         the split that a name speaks of
    fields         a field of a row by its name, and a loss mask from a field of labels
"""
