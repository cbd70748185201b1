"""`add_columns`: storing values for the documents of a finished cache, with no token rewritten.

    add        takes the lock, runs the steps below, and commits
    values     turns what the user gives into tables of cells; `files` and `csv_types` do that for files
    placing    finds the row that each document gets, by its position or by its key (`keys`)
    update     writes each shard's new column file, from its old columns and those rows

A *cell* may be null, which is a value that can replace another, or not be given at all, which changes nothing.
`cells` keeps the two apart.
"""
