"""What the second migration makes of the first release's people."""

import pytest
from sqlalchemy import exc, text

from tests.service.stored import bytes_in, everything
from virtface_service.store import migrate, person_rows

OLD, NEW = "2020-01-01T00:00:00Z", "2024-06-01T00:00:00Z"


def test_people_gain_their_latest_enrolment_and_stay_erasable(deploy, database_url, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(migrate, "VERSION", "0001")
        first = deploy(database_url=database_url)
    people = [
        {"n": n, "id": f"Zoë_{n:04}@", "bucket": person_rows._bucket(f"Zoë_{n:04}@"), "at": OLD} for n in range(2500)
    ]
    with first.database.writing() as connection:
        connection.execute(
            text(
                "INSERT INTO people (gallery_id, number, bucket, person, metadata, searchable, created_at) "
                "VALUES (7, :n, :bucket, :id, '{}', lower(:id), :at)"
            ),
            people,
        )
        faces = text("INSERT INTO faces (gallery_id, number, person_number, created_at) VALUES (7, :n, 2400, :at)")
        connection.execute(faces, [{"n": 3000, "at": NEW}, {"n": 3001, "at": OLD}])
    first.close()

    upgraded = deploy(database_url=database_url)
    rows = sorted((row for row in everything(upgraded)["people"] if row.person), key=lambda row: row.number)
    assert [(row.person, row.created_at) for row in rows] == [(each["id"], OLD) for each in people]
    assert [row.number for row in rows if row.enrolled_at != OLD] == [2400]
    with upgraded.database.writing() as connection:
        (found,) = person_rows.listed(connection, 7, q="ZOE 2400")
        assert (found.enrolled_at, person_rows.find(connection, 7, found.person)) == (NEW, found)
        person_rows.remove(connection, 7, range(2500))
    upgraded.database.flush_erasures()
    assert b"Zo\xc3\xab_" not in bytes_in(upgraded.folder.path, "virtface.db*")


def test_a_server_of_the_first_release_that_still_runs_cannot_write_a_person(deployment):
    """Its row would lack `enrolled_at` and any expiry, and every search that met it would fail."""
    earlier = text("INSERT INTO people (gallery_id, number, person, created_at) VALUES (7, 1, 'ada', :at)")
    with pytest.raises(exc.IntegrityError, match="virtface_was_upgraded"), deployment.database.writing() as connection:
        connection.execute(earlier, {"at": NEW})
