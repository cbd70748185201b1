import pytest

from tokmap.remote.address import Address


@pytest.mark.parametrize(
    ("text", "parts", "sibling", "container"),
    [
        ("data/a?::b.txt", ["data", "a?::b.txt"], "data/x", None),
        ("a%20b.txt", ["a%20b.txt"], "x", None),
        ("HTTPS://me:pw@host/d/a%20b.txt?sig=1/2::3", ["d", "a b.txt"], "HTTPS://me:pw@host/d/x?sig=1/2::3", None),
        ("s3://bucket/d/a?.txt", ["bucket", "d", "a?.txt"], "s3://bucket/d/x", None),
        (
            "zip://d/a.txt::https://host/c.zip?k=1",
            ["d", "a.txt"],
            "zip://d/x::https://host/c.zip?k=1",
            "https://host/c.zip?k=1",
        ),
    ],
)
def test_what_follows_a_name_is_kept_apart_from_it(text, parts, sibling, container):
    address = Address.parse(text)
    assert (str(address), address.parts, address.name) == (text, parts, parts[-1])
    assert (str(address.sibling("x")), address.container) == (sibling, container)


@pytest.mark.parametrize("slash", ["", "/"])
def test_a_file_in_a_folder_keeps_the_query_and_messages_do_not(slash):
    file = Address.parse(f"https://me:pw@host/cache{slash}?sig=1").child("a")
    assert (str(file), file.shown) == ("https://me:pw@host/cache/a?sig=1", "https://host/cache/a")


def test_caching_layers_are_dropped():
    assert str(Address.parse("simplecache::zip://a::filecache::s3://b/c.zip")) == "zip://a::s3://b/c.zip"
