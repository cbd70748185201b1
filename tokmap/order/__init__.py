"""Index arithmetic: numpy only, no I/O.

What these functions return is the sample order for a seed, which is promised never to change. That is also
why they use none of numpy's random generators, whose streams may.
"""
