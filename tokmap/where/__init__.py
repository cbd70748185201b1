"""Filters written as text, such as `score >= 3 and lang in [en, de]`. They are parsed, and never run as code.

`conditions` says what a filter means for one row. `tables` gives the same answers for a whole Arrow table.
"""

from tokmap.where.conditions import Where
from tokmap.where.parsing import parse_where
from tokmap.where.values import Unreadable

__all__ = ["Unreadable", "Where", "parse_where"]
