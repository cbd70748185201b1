"""The versions in a manifest."""

import pytest

import tokmap
from tests.support import manifest, rewrite_manifest, write_ids
from tokmap import TokMapError
from tokmap.format.manifest import Manifest
from tokmap.storage.opening import open_cache


@pytest.fixture
def grown(tmp_path):
    write_ids(tmp_path, {"a": [[1, 2]]})
    write_ids(tmp_path, {"b": [[3]], "a": [[4, 5, 6]]}, mode="a")
    return write_ids(tmp_path, {"b": [[7]]}, mode="a")


def test_each_commit_marks_what_it_added_and_version_1_has_no_key(grown):
    streams = manifest(grown)["streams"]
    assert [stream.get("added_in") for stream in streams] == [None, 2]
    assert [[shard.get("added_in") for shard in stream["shards"]] for stream in streams] == [[None, 2], [2, 3]]


def test_an_earlier_version_has_the_streams_that_it_had_then(tmp_path):
    first = open_cache(write_ids(tmp_path, {"a": [[1, 2]]})).manifest
    second = open_cache(write_ids(tmp_path, {"b": [[3]], "a": [[4]]}, mode="a")).manifest
    third = open_cache(write_ids(tmp_path, {"b": [[5]]}, mode="a")).manifest
    assert [third.at_version(version) for version in (1, 2, 3)] == [first, second, third]
    assert [each.last_version for each in (first, second, third)] == [1, 2, 3]


def test_no_documents_make_no_version_and_no_stream(grown):
    content = open_cache(grown).manifest
    added = Manifest(tokenizer=content.tokenizer)
    for source in ("a", "new"):
        added.extend("train", source, [], skipped={"empty": 2})
    content.add_version(added)
    assert content.last_version == 3
    assert [(stream.source, stream.skipped) for stream in content.streams] == [("a", {"empty": 2}), ("b", {})]


def test_a_merge_starts_again_at_version_1(grown, tmp_path_factory):
    merged = tokmap.merge([grown], tmp_path_factory.mktemp("merged")).path
    assert open_cache(merged).manifest.last_version == 1


def test_shards_whose_versions_go_backwards_are_refused(grown):
    rewrite_manifest(grown, lambda content: content["streams"][0]["shards"].reverse())
    with pytest.raises(TokMapError, match="do not add up"):
        tokmap.open(grown)
