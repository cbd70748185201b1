"""`add_columns`: storing values for the documents of a finished cache, with no token rewritten.

    values     what the user gives -> tables of rows, in order; files does that for Parquet, JSONL and CSV
    placing    those rows -> for each shard, the row that each of its documents gets: by position, or by keys
    add        each shard's old columns and its new values -> a new column file; then the one commit

A cell may be null, which is a value that can replace another, or not be given at all, which changes nothing. So between
these steps each column is a struct of one field, `value`, and it is the struct that is null where nothing was given.
"""
