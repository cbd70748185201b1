"""Choosing documents: by their columns, at random, or by what they say.

`select` and `sample` are in `selection`, which reads conditions through `columns`. The rest is `find`:

    search          checks the queries, and looks for ids among the tokens
    text_search     looks for texts, in these steps:
      sieve         for a few exact texts, rules out most documents by their ids, on `token_pairs`
      passages      cuts the other documents into batches
      token_text    turns a batch into UTF-8, and a byte of that back into its token
      matching      finds exact texts in it, and serves for ids too
      overlap       finds shared runs of letters in it, on `letters` and `run_table`
"""
