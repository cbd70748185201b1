"""`Address`: a local path or a URL, taken apart in this one place."""

import os
import re
from typing import NamedTuple
from urllib.parse import unquote

from tokmap.arguments import is_url, redact

_CACHING_LAYER = re.compile(r"(^|(?<=::))(simplecache|filecache|blockcache|cached)(://)?::")


class Address(NamedTuple):
    """Where a file or folder is. `str` gives it back whole, credentials and all; `shown` is for messages.

    >>> Address.parse("https://host/data/a%20b.jsonl?token=x")
    Address(scheme='https', path='https://host/data/a%20b.jsonl', ending='?token=x')
    >>> Address.parse("zip://a.jsonl::s3://bucket/corpus.zip")
    Address(scheme='zip', path='zip://a.jsonl', ending='::s3://bucket/corpus.zip')
    """

    scheme: str  # in lower case; "" for a local path
    path: str  # all up to the end of the name, the scheme included
    ending: str  # what follows the name: a web address's "?query", or the "::rest" of a chain

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Take a path or URL apart. fsspec's caching layers are dropped: nothing checks or renews their copies."""
        if not is_url(text):
            return cls("", text, "")
        text = _CACHING_LAYER.sub("", text)
        scheme = text.partition(":")[0].lower()
        path, mark, rest = text.partition("?" if scheme in ("http", "https") else "::")
        return cls(scheme, path, mark + rest)

    def __str__(self) -> str:
        return self.path + self.ending

    @property
    def shown(self) -> str:
        return redact(str(self))

    @property
    def is_url(self) -> bool:
        return bool(self.scheme)

    @property
    def is_web(self) -> bool:
        return self.scheme in ("http", "https")

    @property
    def is_s3(self) -> bool:
        return self.scheme in ("s3", "s3a")

    @property
    def on_disk(self) -> str | None:
        """The path of a local file, which a `file://` URL names too. None for any other URL."""
        return self.within if self.scheme in ("", "file") else None

    @property
    def container(self) -> str | None:
        """The rest of a chain, such as the archive that holds this member. None if it is no chain."""
        return self.ending[2:] if self.ending.startswith("::") else None

    @property
    def within(self) -> str:
        """The path less its scheme, such as a member's name in its archive."""
        return self.path.partition("://")[2] if self.scheme else self.path

    @property
    def parts(self) -> list[str]:
        """The names of the folders from the top, and then its own. A bucket is one of them, and a web host is not."""
        parts = (redact(self.path).rpartition("://")[2] if self.scheme else self.path).split("/")
        return [*map(unquote, parts[1:] or parts)] if self.is_web else parts

    @property
    def name(self) -> str:
        """Of the file or folder, with a web address's escapes undone."""
        return self._replace(path=self.path.rstrip("/")).parts[-1]

    def child(self, name: str) -> "Address":
        """A file in this folder. The name is put in as it stands, with no escapes added."""
        return self._replace(path=f"{self.path.removesuffix('/')}/{name}" if self.path else name)

    def folder(self, up: int = 0) -> "Address":
        """The folder that holds this file, or the one that lies `up` levels above that.

        >>> str(Address.parse("s3://bucket/a/b/c.txt").folder(1)), str(Address.parse("c.txt").folder(1))
        ('s3://bucket/a/', '..')
        """
        if not self.is_url:
            return self._replace(path=os.path.normpath(os.path.join(self.path, *[".."] * (up + 1))))
        folders = self.within.split("/")[: -up - 1]
        return self._replace(path=f"{self.scheme}://" + "".join(f"{name}/" for name in folders))

    def sibling(self, name: str) -> "Address":
        """Another file in the same folder."""
        return self._replace(path=self.path[: self.path.rfind("/") + 1] + name)
