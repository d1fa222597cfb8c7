"""A dismissed finding follows its faces and people, and goes when they do."""

import pytest

from tests.service.galleries.people.conftest import FUTURE, candidates
from tests.service.stored import AS_IT_IS, check_consistent, everyone, everything, picture
from virtface_models.errors import InvalidRequest, NotFound
from virtface_service.backup.archive import Archive
from virtface_service.backup.load import restore
from virtface_service.backup.save import backup
from virtface_service.galleries.review.reviewer import finding_id
from virtface_service.store import dismissal_rows
from virtface_service.store.dismissal_rows import Finding


def numbers(deployment):
    rows = everything(deployment)
    return {row.person: row.number for row in rows["people"]} | {row.id: row.number for row in rows["faces"]}


def dismissed(deployment):
    (gallery,), names = everything(deployment)["galleries"], {n: name for name, n in numbers(deployment).items()}
    with deployment.database.reading() as connection:
        found = dismissal_rows.of_gallery(connection, gallery.id)
    return {(kind, *sorted(names[n] for n in both if n)) for kind, *both in found}


def test_dismissals_and_details_survive_merging_backup_and_a_new_model(deploy, deployment, site, new_pack, tmp_path):
    site.galleries.put("staff", {"unique": True, "retention_days": 90})
    details = {"metadata": {"site": "york"}, "expires_at": FUTURE}
    faces = {
        person: site.enroll("staff", person, [picture(seed)], details=details, unique=False, **AS_IT_IS).faces[0].id
        for seed, person in enumerate("abcd")
    }
    number, (row,) = numbers(deployment), everything(deployment)["galleries"]
    pairs = [Finding.duplicate(number[one], number[another]) for one, another in ("ab", "ac", "ad", "ad")]
    for finding in (*pairs, Finding("poor", number[faces["a"]]), Finding("mislabelled", number[faces["b"]])):
        deployment.reviewer.dismiss("staff", finding_id(row, finding))
    for wrong in (
        Finding("poor", number["a"]),
        Finding("duplicate", 1, 1),
        Finding("duplicate", 1, 2),
        Finding("poor", 99),
    ):
        with pytest.raises(NotFound):
            deployment.reviewer.dismiss("staff", finding_id(row, wrong))
    with pytest.raises(InvalidRequest):
        deployment.reviewer.dismiss("staff", "poor-1")

    site.people.merge("staff", "a", "c", force=True)
    site.people.delete("staff", "b")
    expected = {("duplicate", "c", "d"), ("poor", faces["a"])}
    assert dismissed(deployment) == expected
    exported = site.people.export("staff", "c")
    assert (exported.dismissed_duplicates, [each.dismissed for each in exported.faces]) == (1, [("poor",), ()])

    backup(deployment, tmp_path / "faces.zip")
    restored = deploy(data_dir=tmp_path / "restored", model=new_pack)
    with Archive(tmp_path / "faces.zip") as archive:
        restore(restored, archive)
    restored.reembed()
    assert dismissed(restored) == expected
    assert everyone(restored, "staff") == everyone(deployment, "staff")
    assert (restored.galleries.get("staff").unique, restored.galleries.get("staff").retention_days) == (True, 90)
    assert candidates(restored, picture(0), aligned=True, where=["site:york"]) == ["c", "d"]
    with pytest.raises(NotFound):
        restored.reviewer.dismiss("staff", finding_id(row, Finding("poor", numbers(restored)[faces["d"]])))

    site.galleries.delete("staff", confirm="staff")
    assert everything(deployment)["dismissals"] == []
    check_consistent(restored)
