"""Searching the people whose metadata meets a condition."""

import tracemalloc

import numpy as np
import pytest

from tests.service.galleries.people.conftest import candidates, on_sqlite
from tests.service.races import once_before
from tests.service.stored import everything, fill_gallery
from virtface_models.errors import InvalidRequest
from virtface_models.pipeline.decide import decide_search
from virtface_service.galleries.base import indexes
from virtface_service.index import MOST_KEYS, FaceIndex
from virtface_service.store import person_rows


def listed(site, where):
    people, cursor = [], None
    while True:
        page = site.people.page("staff", where=where, limit=1, cursor=cursor)
        people += [each.person for each in page.items]
        if not (cursor := page.next_cursor):
            return people


def test_the_list_and_the_search_compare_top_level_values_as_text(site, face):
    people = {
        "number": {"floor": 3, "on": True},
        "nested": {"home": {"floor": 3}, "floor": [3], "on": None},
        "longer": {"floor": 33, "path": 'a:"b"\\%_'},
        "text": {"floor": "3", "cite\u0301": "Mu\u0308nchen", "blank": ""},
    }
    for seed, (person, metadata) in enumerate(people.items()):
        site.enroll("staff", person, [face(seed)], details={"metadata": metadata})
    expected = {
        ("floor:3",): ["number", "text"],
        ("floor:3", "on:true"): ["number"],
        ("floor:3", "floor:33"): [],
        ("FLOOR:3",): [],
        ("on:null",): [],
        ('path:a:"b"\\%_',): ["longer"],
        ("cité:München",): ["text"],
        ("blank:",): ["text"],
    }
    assert {where: listed(site, where) for where in expected} == expected
    assert {where: sorted(candidates(site, face(0), where=where)) for where in expected} == expected
    for wrong in (["floor"], ["a:\0"], ["a:b"] * 9):
        with pytest.raises(InvalidRequest, match="where"):
            listed(site, wrong)


@on_sqlite
def test_a_rare_site_is_found_behind_closer_people_and_fpir_counts_its_people(deployment, site, face, old_pack):
    vectors = np.stack([*(face(1, n).vector for n in range(200)), face(2).vector, face(3).vector])
    fill_gallery(deployment, "staff", vectors, metadata=lambda n: {"site": "bath" if n < 200 else "york"})
    site.galleries.put("staff", {"fmr": 0.5})
    site.enroll("staff", "p200", [face(2, 1)])
    answer = site.identify("staff", face(1), where=["site:york"])
    assert {each.person: each.metadata for each in answer.faces[0].candidates} == {
        person: {"site": "york"} for person in ("p200", "p201")
    }
    assert answer.threshold == decide_search(old_pack, people=2).threshold < site.galleries.get("staff").threshold


@pytest.mark.parametrize("other_keys", [0, MOST_KEYS], ids=["read with the index", "read on demand"])
def test_a_replica_follows_changes_of_metadata(site, other, face, other_keys):
    def in_york():
        return sorted(candidates(other, face(0), where=["site:york"]))

    def move(person, place):
        site.people.patch_metadata("staff", person, {"site": place})

    site.enroll("staff", "first", [face(9)], details={"metadata": {f"k{n}": n for n in range(other_keys)}})
    for seed, person in enumerate("abc"):
        site.enroll("staff", person, [face(seed)], details={"metadata": {"site": "york" if seed else "bath"}})

    def write_and_follow():
        move("a", "york"), move("b", None)
        site.enroll("staff", "d", [face(3)], details={"metadata": {"site": "york"}})
        if other_keys:
            candidates(other, face(0))

    if other_keys:
        candidates(other, face(0))
    with once_before(indexes, "label_of", write_and_follow):  # while the key's values are being read
        assert in_york() == ["a", "c", "d"]
    site.people.delete("staff", "a")
    site.enroll("staff", "e", [face(4)])
    site.enroll("staff", "b", [face(1)], details={"metadata": {"site": "york"}})
    assert in_york() == ["b", "c", "d"]
    with once_before(FaceIndex, "search_part", lambda: move("c", "bath")):
        assert in_york() == ["b", "d"]


@pytest.mark.parametrize("other_keys", [0, MOST_KEYS], ids=["read with the index", "read on demand"])
def test_someone_who_is_merged_while_the_labels_are_read_is_found(site, other, face, other_keys):
    site.enroll("staff", "first", [face(9)], details={"metadata": {f"k{n}": n for n in range(other_keys)}})
    # The others are nearer to the probe than the kept person's own face is.
    for person, own in {"merged": face(0), "kept": face(1), **{f"p{n}": face(0, n) for n in range(1, 10)}}.items():
        site.enroll("staff", person, [own], details={"metadata": {"site": "york"}})
    if other_keys:
        candidates(other, face(0))
    with once_before(person_rows, "metadata_between", lambda: site.people.merge("staff", "merged", "kept", force=True)):
        assert candidates(other, face(0), where=["site:york"])[0] == "kept"


@on_sqlite
def test_large_metadata_is_not_held_all_at_once_when_an_index_is_read(deployment, site, face):
    visits = {"site": "york", "visits": [{} for _ in range(400)]}
    fill_gallery(deployment, "staff", np.stack([face(n).vector for n in range(4000)]), metadata=lambda n: visits)
    tracemalloc.start()
    try:
        assert candidates(site, face(1), where=["site:york"])[0] == "p1"
        assert tracemalloc.get_traced_memory()[1] < 50 * 2**20
    finally:
        tracemalloc.stop()


@on_sqlite
def test_only_so_many_keys_are_held_in_memory(deployment, site, face):
    site.enroll("staff", "ada", [face(1)], details={"metadata": {f"k{n}": n for n in range(40)}})
    for first in (*range(0, 40, 8), 20, 0):
        assert candidates(site, face(1), where=[f"k{n}:{n}" for n in range(first, first + 8)]) == ["ada"]
    index = deployment.indexes.of(everything(deployment)["galleries"][0], 128)
    assert sum(index.knows(f"k{n}") for n in range(40)) == 16


@on_sqlite
def test_no_search_reads_everyone_for_a_key_that_is_old_new_or_nobodys(site, face, monkeypatch):
    site.enroll("staff", "ada", [face(1)], details={"metadata": {"site": "york"}})
    candidates(site, face(1))
    monkeypatch.delattr(person_rows, "metadata_between")
    site.enroll("staff", "bob", [face(2)], details={"metadata": {"cite\u0301": 3}})
    found = [candidates(site, face(1), where=[where]) for where in ("site:york", "cité:3", "floor:3")]
    assert found == [["ada"], ["bob"], []]
