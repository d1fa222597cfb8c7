from datetime import UTC, datetime, timedelta

import pytest

from tests.service.stored import everything
from virtface_models.errors import InvalidRequest, NotFound
from virtface_service.keys import SCOPES, allows


def test_a_key_works_until_another_process_revokes_it(deploy, database_url):
    server, command = deploy(database_url=database_url).keys, deploy(database_url=database_url).keys
    assert not server.any_ever()
    key, secret = command.create(name="door", scope="match", gallery="cafe\u0301")
    assert server.authenticate(secret) == key
    assert key.gallery == "café"

    revoked = command.revoke(key.id)

    assert server.authenticate(secret) is None
    assert server.list() == [revoked] == [command.revoke(secret)]
    assert revoked.revoked_at
    assert server.any_ever()


def test_nothing_but_the_whole_secret_opens_and_it_is_not_stored(deployment):
    key, secret = deployment.keys.create(name="door", scope="admin")
    (row,) = everything(deployment)["api_keys"]
    wrong_end = secret[:-1] + ("0" if secret[-1] != "0" else "1")

    assert secret[-16:] not in str(row)
    for guess in ("", key.id, secret[:-1], secret + "\n", wrong_end, row.digest, "\0", "\ud800"):
        assert deployment.keys.authenticate(guess) is None


def test_each_scope_allows_those_before_it():
    allowed = {scope: [s for s in SCOPES if allows(scope, s)] for scope in ("match", "write")}
    assert allowed == {"match": ["match"], "write": ["match", "read", "write"]}


def test_a_wrong_scope_gallery_or_id_is_refused(deploy):
    keys = deploy().keys
    for options in ({"scope": "root"}, {"scope": "read", "gallery": ""}):
        with pytest.raises(InvalidRequest):
            keys.create(name="door", **options)
    with pytest.raises(NotFound):
        keys.revoke("000000000000")
    assert not keys.any_ever()


def test_an_expiry_is_a_span_or_a_time_and_lies_ahead(deploy):
    keys = deploy().keys

    def expiry(text):
        return keys.create(name="visitor", scope="read", expires=text)[0].expires_at

    for wrong in ("", "soon", "90", "-1d", "0s", "2001-01-01", "0001-01-01T00:00+01:00", "9" * 30 + "d"):
        with pytest.raises(InvalidRequest, match="expir"):
            expiry(wrong)
    assert not keys.any_ever()
    assert expiry("2999-01-31") == expiry("2999-01-31T02:00+02:00") == "2999-01-31T00:00:00Z"
    left = datetime.fromisoformat(expiry("90d")) - datetime.now(UTC)
    assert timedelta(days=89) < left <= timedelta(days=90)


def test_the_commands_make_and_list_a_scrapers_key_that_expires(run_virtface, tmp_path):
    create = ("keys", "create", "--data-dir", tmp_path, "--scope", "metrics")
    assert run_virtface(*create, "--gallery", "staff")[0] == 2
    assert run_virtface(*create, "--expires", "2999-01-31")[0] == 0
    (line,) = run_virtface("keys", "list", "--data-dir", tmp_path)[1].splitlines()
    assert "metrics  expires 2999-01-31T00:00:00Z" in line
