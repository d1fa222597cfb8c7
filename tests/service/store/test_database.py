"""Opening a database: its schema, its folder and its address."""

import socket
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from filelock import FileLock, Timeout
from sqlalchemy import event, text

from tests.service.live import wait_until
from tests.service.stored import AS_IT_IS, bytes_in, embedding, everything, picture
from virtface_models.errors import InvalidRequest, NotFound, Unavailable
from virtface_service.backup.save import backup
from virtface_service.store import schema
from virtface_service.store.database import Database, MustWait


def test_the_migrations_build_the_schema_that_the_code_uses(deployment):
    with deployment.database.reading() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == schema.VERSION
        assert compare_metadata(context, schema.metadata) == []


def test_replicas_may_start_together_on_an_empty_database(deploy, database_url):
    with ThreadPoolExecutor(4) as pool:
        created = pool.map(lambda _: deploy(database_url=database_url).galleries.put("staff", {})[1], range(4))
        assert sorted(created) == [False, False, False, True]


def test_what_was_read_before_gives_way_to_anothers_commit_at_once(deploy, deployment, database_url):
    other = deploy(database_url=database_url)
    for turn in range(1, 20):
        key, secret = other.keys.create(name="door", scope="match")
        other.galleries.put("staff", {"fmr": turn / 1000})
        assert deployment.matcher.find("staff").fmr == turn / 1000
        assert deployment.keys.authenticate(secret) == key
        if database_url is None:
            assert deployment.keys.authenticate(secret, wait=False) == key
        other.keys.revoke(key.id)
        if turn % 2:
            other.database.flush_erasures()
        with pytest.raises(MustWait):
            deployment.keys.authenticate(secret, wait=False)
        assert deployment.keys.authenticate(secret) is None
    deployment.matcher.find("staff")
    other.galleries.delete("staff")
    with pytest.raises(NotFound):
        deployment.matcher.find("staff")


def test_a_newer_schema_is_refused_untouched(deploy, deployment, database_url):
    deployment.galleries.put("staff", {})
    with deployment.database.writing() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    deployment.database.flush_erasures()
    before = everything(deployment), database_url or bytes_in(deployment.folder.path, "*.db")

    with pytest.raises(Unavailable, match="Upgrade virtface"):
        deploy(database_url=database_url)
    with pytest.raises(Unavailable, match="Upgrade virtface"):
        deployment.check()
    assert (everything(deployment), database_url or bytes_in(deployment.folder.path, "*.db")) == before


def test_a_file_that_is_not_ours_is_refused_untouched(deploy, tmp_path):
    other, junk = tmp_path / "other.db", tmp_path / "junk.db"
    with closing(sqlite3.connect(other)) as connection:
        connection.execute("CREATE TABLE people (name TEXT)")
    junk.write_text("not a database " * 100)
    for file, cause in ((other, "another program's table 'people'"), (junk, "not a database")):
        before = file.read_bytes()
        with pytest.raises(Unavailable, match=cause):
            deploy(database_url=f"sqlite:///{file}")
        assert file.read_bytes() == before


@pytest.mark.parametrize(
    "url",
    [
        "mysql://u:hunter2@h/d",
        "hunter2",
        "postgresql://u:hunter2@h:port/d",
        "postgresql://u:hunter2@g:1,h:port/d",
        "sqlite://",
    ],
)
def test_a_wrong_url_is_explained_without_repeating_it(deploy, url):
    with pytest.raises(InvalidRequest, match="postgresql://user") as caught:
        deploy(database_url=url)
    assert "hunter2" not in caught.value.detail


def test_postgresql_refusals_name_their_cause(deploy, postgres):
    with pytest.raises(Unavailable, match="password authentication failed") as caught:
        deploy(database_url=f"postgres://virtface:hunter2@127.0.0.1:{postgres.port}/postgres")
    assert "hunter2" not in caught.value.detail
    with pytest.raises(Unavailable, match="UTF8"):
        deploy(database_url=postgres.new_database("ENCODING 'LATIN1' TEMPLATE template0"))


def test_a_url_may_list_several_hosts(postgres, tmp_path):
    url, live = postgres.new_database(), f"127.0.0.1:{postgres.port}"
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        dead = f"127.0.0.1:{refusing.getsockname()[1]}"
        for form in (
            url.replace(live, f"{dead},{live}") + "?application_name=a%2Cb",
            url.replace(live, f"{live},{dead}").replace("postgresql:", "postgresql+psycopg:") + "?application_name=a,b",
            url.replace(live, "") + f"?host={dead}&host={live}&application_name=a,b",
        ):
            with closing(Database(form, tmp_path / "unused")) as database, database.writing() as connection:
                assert connection.exec_driver_sql("SHOW application_name").scalar() == "a,b"


@pytest.mark.slow
def test_a_standby_answers_nothing_until_promoted_but_can_be_backed_up(deploy, postgres, tmp_path):
    url, host = postgres.new_database(), f"127.0.0.1:{postgres.port}"
    deployment = deploy(database_url=url)
    deployment.galleries.put("staff", {})
    secret = deployment.keys.create(name="door", scope="match")[1]
    with postgres.as_standby():
        for use in (
            deployment.check,
            lambda: deployment.galleries.put("guests", {}),
            lambda: deployment.identify("staff", picture(1), aligned=True),
            lambda: deployment.keys.authenticate(secret),
        ):
            with pytest.raises(Unavailable, match="standby"):
                use()
        assert backup(deploy(database_url=url), tmp_path / "faces.zip").summary()["galleries"] == 1
        with pytest.raises(Unavailable, match="read-only"):  # Of several hosts, only a primary will do.
            deploy(database_url=url.replace(host, f"{host},{host}"))
    deployment.check()
    assert deployment.galleries.put("guests", {})[1]


@pytest.mark.slow
def test_a_server_that_freezes_in_a_transaction_is_given_up_on(postgres, tmp_path, caplog):
    with closing(Database(postgres.new_database(), tmp_path / "unused", timeout=2)) as database:
        with pytest.raises(Unavailable), database.writing() as connection, postgres.frozen():
            connection.execute(schema.model_choice.insert(), {"id": 1, "pack": "never committed"})
        assert "has not answered for 2 s" in caplog.text
        with database.reading() as connection:
            assert connection.execute(schema.model_choice.select()).all() == []


def test_no_checkpoint_or_write_overlaps_another_processs(deploy):
    site = deploy()
    site.galleries.put("staff", {})
    log, another = site.folder.path / "virtface.db-wal", FileLock(site.folder.path / "virtface.db-lock", timeout=0)
    with site.database.writing() as connection:
        assert connection.exec_driver_sql("PRAGMA fullfsync").scalar() == 1
        with pytest.raises(Timeout):
            another.acquire()
    with ThreadPoolExecutor(1) as pool:
        with another:
            flushing = pool.submit(site.database.flush_erasures)
            assert (wait([flushing], 0.5).done, log.stat().st_size > 0) == (set(), True)
        assert wait_until(lambda: log.stat().st_size == 0, seconds=30)


def test_the_default_folder_follows_xdg_and_only_its_owner_can_read_it(deploy, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "odd ?#% name"))
    site = deploy(data_dir=None)
    site.galleries.put("staff", {})
    site.enroll("staff", "ada", [picture(1)], **AS_IT_IS)
    folder = tmp_path / "odd ?#% name/virtface"
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.rglob("*"))}

    assert {"virtface.db", "virtface.db-wal", "embedder.onnx"} <= set(modes)
    assert set(modes.values()) == {0o600, 0o700}


def test_a_file_is_no_data_folder(deploy, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Unavailable, match=r"it is a file.*--data-dir"):
        deploy(data_dir=tmp_path / "file")


def test_no_request_reads_a_whole_gallery(deploy):
    deployment, statements = deploy(), []
    deployment.galleries.put("staff", {})
    deployment.enroll("staff", "bob", [picture(2)], **AS_IT_IS)
    with deployment.database.reading() as connection:
        event.listen(connection.engine, "before_cursor_execute", lambda *call: statements.append(call[2:4]))
    face = deployment.enroll("staff", "ada", [picture(1)], **AS_IT_IS).faces[0]
    deployment.identify("staff", picture(1), aligned=True)
    deployment.verify("staff", "ada", picture(1), aligned=True)
    deployment.people.update("staff", "ada", {"name": "Ada"})
    deployment.galleries.page(), deployment.people.page("staff"), deployment.people.face_image("staff", "ada", face.id)
    deployment.people.delete_face("staff", "ada", face.id)
    deployment.people.similar("staff", "bob"), deployment.people.merge("staff", "ada", "bob")
    another = [embedding(deployment.packs.own()[0], 3)]
    deployment.enroll("staff", "bob", another, unique=True, replace=True, force=True, admin=False)
    deployment.people.delete("staff", "bob")
    deployment.erase_expired()

    with deployment.database.reading() as connection:
        steps = {
            step.detail
            for sql, values in list(statements)
            if sql.startswith(("SELECT", "UPDATE", "DELETE"))
            for step in connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}", values)
        }
    steps -= {"COMPOUND QUERY", "LEFT-MOST SUBQUERY", "UNION ALL"}
    assert len(steps) > 8
    assert [step for step in steps if not step.startswith("SEARCH") or step.endswith("(gallery_id=?)")] == []
