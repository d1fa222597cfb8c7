import pytest

from tests.service.stored import everything
from virtface_models.errors import InvalidRequest, NotFound
from virtface_service.keys import SCOPES, Key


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
    allowed = {scope: [s for s in SCOPES if Key("id", "name", scope).allows(s)] for scope in ("match", "write")}
    assert allowed == {"match": ["match"], "write": ["match", "read", "write"]}


def test_a_wrong_scope_gallery_or_id_is_refused(deploy):
    keys = deploy().keys
    for options in ({"scope": "root"}, {"scope": "read", "gallery": ""}):
        with pytest.raises(InvalidRequest):
            keys.create(name="door", **options)
    with pytest.raises(NotFound):
        keys.revoke("000000000000")
    assert not keys.any_ever()
