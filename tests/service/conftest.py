"""Both databases, and two tiny models for tests that are about storing faces rather than telling them apart."""

import sys
from importlib.util import find_spec

import pytest

from tests.conftest import require
from tests.service.driven import Driven
from tests.service.postgres import postgres_programs, running_postgres
from tests.service.stored import tiny_pack
from virtface_service.cli import main


@pytest.fixture(scope="session")
def postgres_server():
    require(postgres_programs() and find_spec("psycopg"), "needs PostgreSQL's programs and the psycopg package")
    with running_postgres() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """The server. The databases that a test makes on it are dropped afterwards."""
    yield postgres_server
    postgres_server.drop_databases()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    """A new, empty database. None means SQLite in the data folder."""
    return None if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()


@pytest.fixture(scope="session")
def old_pack(tmp_path_factory):
    return tiny_pack(tmp_path_factory.mktemp("old-pack"), dimension=128)


@pytest.fixture(scope="session")
def new_pack(tmp_path_factory):
    return tiny_pack(tmp_path_factory.mktemp("new-pack"), dimension=160)


@pytest.fixture
def deploy(tmp_path, old_pack):
    """Opens deployments, by default on the same SQLite data folder, and closes them after the test."""
    opened = []

    def open_one(**options):
        opened.append(Driven(**{"data_dir": tmp_path / "data", "model": old_pack, "threads": 2} | options))
        return opened[-1]

    yield open_one
    for deployment in opened:
        deployment.close()


@pytest.fixture
def deployment(deploy, database_url):
    return deploy(database_url=database_url)


@pytest.fixture
def run_virtface(monkeypatch, capsys):
    """Runs a command and returns its exit status, output and notes."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["virtface", *map(str, words)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run
