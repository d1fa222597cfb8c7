"""People past their expiry or their gallery's retention never match, and are erased once."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from tests.service.galleries.people.conftest import FUTURE, candidates, on_sqlite
from tests.service.stored import AS_IT_IS, bytes_in, check_consistent, everything, expire, picture
from virtface_models.errors import ConfirmationNeeded, Forbidden, InvalidRequest, NotFound, Unavailable
from virtface_service.galleries.people import expiry
from virtface_service.store import person_rows, schema


@pytest.fixture
def wait_days(monkeypatch):
    """Moves the clock that the store reads."""
    skipped = []

    class Later(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(sum(skipped))

    for module in (schema, person_rows):
        monkeypatch.setattr(module, "datetime", Later)
    return skipped.append


def test_someone_who_has_expired_is_gone_before_being_erased(site, other, face, wait_days):
    tomorrow = datetime.now(UTC) + timedelta(1)
    site.enroll("staff", "bob", [face(2)], details={"expires_at": FUTURE})
    for n in range(8):
        site.enroll("staff", f"guest{n}", [face(1, n)], details={"expires_at": tomorrow})
    assert candidates(other, face(1, 0), top_k=1) == ["guest0"]
    wait_days(1)

    assert candidates(other, face(1), top_k=1) == ["bob"]
    assert [each.person for each in site.people.page("staff", limit=1).items] == ["bob"]
    assert site.people.similar("staff", "bob").candidates == ()
    for gone in (
        lambda: other.verify("staff", "guest0", face(1)),
        lambda: site.people.update("staff", "guest0", {"expires_at": None}),
        lambda: site.people.merge("staff", "guest0", "bob"),
    ):
        with pytest.raises(NotFound):
            gone()

    # Nothing of theirs passes to the next holder of the id, and their face is no duplicate.
    site.enroll("staff", "guest0", [face(1, 0)], unique=True)
    assert site.people.get("staff", "guest0").expires_at is None
    assert len(site.people.merge("staff", "bob", "guest1").faces) == 1
    site.people.delete("staff", "guest2")
    assert other.erase_expired() == 5
    check_consistent(other)


def test_retention_counts_from_the_latest_new_face(deployment, site, face, wait_days):
    site.galleries.put("staff", {"retention_days": 30})
    for seed, person in enumerate(["again", "repeated", "renamed"]):
        site.enroll("staff", person, [face(seed)])
    wait_days(20)
    (newest,) = site.enroll("staff", "again", [face(0, 1)]).faces
    site.people.delete_face("staff", "again", newest.id)
    site.enroll("staff", "repeated", [face(1)])
    site.people.update("staff", "renamed", {"name": "R"})
    wait_days(9.9)
    assert deployment.erase_expired() == 0
    wait_days(0.2)
    assert candidates(site, face(1)) == ["again"]
    assert deployment.erase_expired() == 2
    wait_days(20)
    assert (deployment.erase_expired(), site.galleries.get("staff").people) == (1, 0)


@pytest.mark.parametrize("days", [None, 365])
@on_sqlite
def test_a_longer_retention_brings_nobody_back(site, face, wait_days, audited, days):
    site.galleries.put("staff", {"retention_days": 30, "unique": True})
    site.enroll("staff", "ada", [face(1)])
    wait_days(31)
    site.enroll("staff", "ada-again", [face(1, 1)])
    assert site.galleries.put("staff", {"retention_days": days})[0].people == 1
    assert (candidates(site, face(1)), len(audited("person_expired"))) == (["ada-again"], 1)


def test_a_shorter_retention_needs_confirming_and_sweeps_its_own_gallery_alone(site, face, wait_days):
    site.galleries.put("guests", {"retention_days": 1})
    for gallery, person in (("guests", "eve"), ("staff", "ada"), ("staff", "bob")):
        site.enroll(gallery, person, [face(len(gallery))])
    wait_days(10)
    site.enroll("staff", "cy", [face(3)])
    assert site.galleries.put("staff", {"retention_days": 30})[0].people == 3
    before = everything(site)
    for confirm in (None, "guests"):
        with pytest.raises(ConfirmationNeeded, match="erase 2 of") as refusal:
            site.galleries.put("staff", {"retention_days": 3}, confirm=confirm)
    assert (refusal.value.people, everything(site)) == (2, before)
    assert site.galleries.put("staff", {"retention_days": 3}, confirm="staff")[0].people == 1
    assert site.galleries.get("guests").people == 1


def test_an_expiry_in_the_past_is_refused(site, face):
    site.enroll("staff", "ada", [face(1)])
    for time in ("1970-01-01T00:00:00Z", datetime.now(UTC)):
        with pytest.raises(InvalidRequest, match="has passed"):
            site.people.update("staff", "ada", {"expires_at": time})
        with pytest.raises(InvalidRequest, match="has passed"):
            site.enroll("staff", "ada", [face(1, 1)], details={"expires_at": time})
    assert site.people.get("staff", "ada").expires_at is None


def test_replicas_erase_each_person_once_and_leave_nothing(deployment, site, other, audited, monkeypatch):
    monkeypatch.setattr(expiry, "PEOPLE_PER_WRITE", 2)
    details = {"name": "Secret-Name", "metadata": {"a": "secret-badge"}}
    ids = [site.enroll("staff", f"secret-{n}", [picture(n)], details=details, **AS_IT_IS).faces[0].id for n in range(7)]
    for n in range(7):
        expire(site, "staff", f"secret-{n}")
    rows = everything(deployment)
    with ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(lambda replica: replica.erase_expired(), (deployment, other))) == 7
    assert sorted(line["face_ids"] for line in audited("person_expired")) == sorted([each] for each in ids)
    on_disk = bytes_in(deployment.folder.path, "virtface.db*")
    traces = [b"secret-", b"Secret-Name", ids[0].encode(), rows["embeddings"][0].vector, rows["crops"][0].png[100:164]]
    assert [trace for trace in traces if trace in on_disk] == []
    assert site.galleries.get("staff").people == 0
    check_consistent(other)


def test_the_sweeper_outlives_a_failure(monkeypatch):
    monkeypatch.setattr(expiry, "SWEEP_SECONDS", 0.01)
    failures = [Unavailable("The disk is full."), KeyError(), KeyError()]

    def sweep(stop):
        if failures:
            raise failures.pop()
        stop.set()

    expiry.keep_sweeping(sweep, threading.Event())
    assert not failures


@on_sqlite
def test_wrong_times_and_periods_are_refused(site, face):
    site.enroll("staff", "ada", [face(1)])
    for time in ("2031-01-31", "2031-01-31T18:00:00", "tomorrow", 5, "0001-01-01T00:00:00+05:00", ""):
        with pytest.raises(InvalidRequest, match="with its zone"):
            site.people.update("staff", "ada", {"expires_at": time})
    for days in (0, -1, 1.5, True, "30", 10**9):
        with pytest.raises(InvalidRequest, match="retention_days"):
            site.galleries.put("staff", {"retention_days": days})
    site.galleries.put("staff", {"retention_days": 30})
    for name, days in (("staff", 1), ("staff", None), ("new", 1)):
        with pytest.raises(Forbidden):
            site.galleries.put(name, {"retention_days": days}, admin=False)
    assert site.galleries.put("staff", {"fpir": 0.1}, admin=False)[0].retention_days == 30
    assert len(site.galleries.page().items) == 1
