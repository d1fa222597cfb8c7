import asyncio
import inspect
import io
import json
import socket
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.service.console.pictures import STRANGER, group_photo, wall
from tests.service.live import live_server
from virtface_models import Embedding, FaceEngine, errors
from virtface_service import AsyncClient, Client
from virtface_service.client import routes

KEY = "a-long-enough-key-for-the-client"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with live_server(tmp_path_factory.mktemp("data"), env={"VIRTFACE_API_KEY": KEY}) as server:
        yield server.url


@pytest.fixture
def client(url):
    with Client(url, KEY, retries=0) as client:
        client.put_gallery("staff")
        yield client
        for gallery in list(client.galleries()):
            client.delete_gallery(gallery.name)


def test_every_kind_of_input_gives_the_same_face(client):
    image = Image.open(STRANGER).resize((256, 300))
    file = io.BytesIO()
    image.save(file, "PNG")
    data = file.getvalue()
    turn = Image.Exif()
    turn[ExifTags.Base.Orientation] = 6
    turned = io.BytesIO()
    image.transpose(Image.Transpose.ROTATE_90).save(turned, "PNG", exif=turn)
    strided = np.asarray(image)[..., ::-1].copy()[..., ::-1]
    expected = client.faces(data)[0]
    for photo in (bytearray(data), io.BytesIO(data), image, strided, Image.open(turned), image.convert("CMYK")):
        found = client.faces(photo)[0]
        assert found.box.x == pytest.approx(expected.box.x, abs=1)
        assert np.dot(found.embedding.vector, expected.embedding.vector) > 0.995
    assert client.faces(str(STRANGER)) == client.faces(STRANGER)


def test_a_face_is_chosen_by_a_point_wherever_one_is_taken(client, samples, tmp_path):
    photo = group_photo(samples, tmp_path / "group.png")
    for n, face in enumerate(client.faces(photo)):
        point = (face.box.x + face.box.width / 2, face.box.y + face.box.height / 2)
        chosen = [
            *client.faces(photo, face_at=point),
            *client.enroll("staff", str(n), photo, face_at=point).faces,
            *client.identify("staff", photo, face_at="{},{}".format(*point)).faces,
            client.verify_person("staff", str(n), photo, face_at=list(point)).face_a,
            client.verify(STRANGER, photo, face_at_b=point).face_b,
        ]
        assert [each.landmarks for each in chosen] == [face.landmarks] * 5
    assert n == 2
    with pytest.raises(errors.MultipleFaces):
        client.faces(photo, face_at=point, face="only")
    for wrong in ("1", "1,2,3", "a,b", "nan,1", "-1,4", "inf,1", ""):
        with pytest.raises(errors.InvalidRequest, match="must be x,y"):
            client.faces(photo, face_at=wrong)


def test_an_import_is_planned_from_names_and_a_list_and_nothing_is_stored(client, samples):
    client.enroll("staff", "1", samples / "s1/1.png", name="Zoë Lind")
    files = ["zoe\u0308_lind/a.jpg", "1/b.jpg", "1/old/a.jpg", "1/.DS_Store", "notes.csv"]
    plan = client.plan_import("staff", files)
    assert [(each.person, each.photos) for each in plan.people] == [("1", tuple(files[1:3])), ("zoë_lind", (files[0],))]
    assert (plan.people[0].enrolled, plan.people[1].namesakes) == (
        client.person("staff", "1"),
        (plan.people[0].enrolled,),
    )
    assert [each.path for each in plan.skipped] == ["notes.csv"]

    rows = "Staff\nperson;photo;name;site\n2;b;ZOË LIND;Köln\na/b;old/a.jpg;;\n"
    plan = client.plan_import("staff", files, rows.encode("cp1252"))
    (planned,) = plan.people
    assert (planned.name, planned.metadata, planned.enrolled) == ("ZOË LIND", {"site": "Köln"}, None)
    assert [each.person for each in planned.namesakes] == ["1"]
    assert "cp1252" in plan.warnings[0]
    with pytest.raises(errors.InvalidRequest, match="rounded"):
        client.plan_import("staff", files, b"person;photo\n1,23458E+11;b")
    assert [each.person for each in client.plan_import("absent", ["007.jpg"], flat=True).people] == ["007"]
    assert [(gallery.name, gallery.people) for gallery in client.galleries()] == [("staff", 1)]


def test_verify_takes_photos_and_embeddings_and_is_true_only_for_a_match(client, samples):
    a, b = samples / "s1/1.png", samples / "s1/3.png"
    result = client.verify(a, b, fmr=0.001)
    assert result
    assert (result.false_match_rate, result.model) == (0.001, client.model().id)
    assert not client.verify(a, STRANGER)
    embedding = client.faces(a)[0].embedding
    for given in (embedding, Embedding(np.array(embedding.vector, np.float32), embedding.model)):
        mixed = client.verify(given, b)
        assert mixed.similarity == pytest.approx(result.similarity, abs=1e-5)
        assert (mixed.face_a, mixed.face_b) == (None, result.face_b)


def test_an_embedding_of_the_engine_and_one_of_the_client_stand_for_each_other(client, samples):
    photo, engine = samples / "s1/1.png", FaceEngine(client.model().name)
    local, remote = engine.face(photo).embedding, client.faces(photo)[0].embedding
    assert (local.model, local.shape, len(local.vector)) == (remote.model, remote.shape, len(remote.vector))
    similarities = [local @ remote, client.verify(local, remote).similarity, engine.verify(local, remote).similarity]
    assert similarities == pytest.approx([1, 1, 1], abs=1e-3)


def test_a_persons_whole_life(client, samples):
    photo, other = samples / "s1/1.png", samples / "s1/3.png"
    assert client.put_gallery("staff", fpir=0.05).fpir == client.put_gallery("staff").fpir == 0.05
    first, second = client.enroll("staff", "a", photo, client.faces(other)[0].embedding).faces
    assert (first.has_crop, second.has_crop, second.box) == (True, False, None)
    again = client.enroll("staff", "a", photo).faces[0]
    assert (again.id, again.created) == (first.id, False)
    assert Image.open(io.BytesIO(client.face_image("staff", "a", first.id))).size == (112, 112)

    client.update_person("staff", "a", name="Ada")
    assert client.update_person("staff", "a", metadata={"floor": 2}).name == "Ada"
    assert client.identify("staff", other).faces[0].match.name == "Ada"
    assert client.identify("staff", STRANGER).faces[0].match is None
    person = client.update_person("staff", "a", name=None)
    assert (person.name, person.metadata) == (None, {"floor": 2})

    client.delete_face("staff", "a", second.id)
    assert client.verify_person("staff", "a", other).match
    assert client.verify_person("staff", "a", other, other).frames == 2
    assert [face.last_frame for face in client.identify("staff", other, other, other).faces] == [2]
    assert client.gallery("staff").faces == 1
    client.delete_person("staff", "a")
    with pytest.raises(errors.NotFound):
        client.person("staff", "a")


def test_a_gallery_can_be_protected_and_lend_its_pack_and_flags_are_typed(client, samples):
    photo, model = samples / "s1/1.png", client.model()
    assert [flag.code for flag in client.verify(photo, photo, gallery="staff", model=model.name).flags] == [
        "same_picture"
    ]
    assert client.faces(photo, model=model.id) == client.faces(photo)
    with pytest.raises(errors.NotFound):
        client.verify(photo, photo, gallery="absent")
    assert client.put_gallery("staff", protected=True).protected
    with pytest.raises(errors.Protected):
        client.delete_gallery("staff")
    assert not client.put_gallery("staff", protected=False).protected


def test_people_are_kept_unique_found_by_metadata_reviewed_merged_and_exported(client, samples):
    photo, later = samples / "s1/1.png", datetime(2099, 1, 1, tzinfo=UTC)
    embedding = client.faces(photo, face="largest", search="quick", min_face=20)[0].embedding
    assert client.faces(photo, min_face=500) == []
    gallery = client.put_gallery("staff", unique=True, retention_days=30)
    assert (gallery.unique, client.put_gallery("staff").retention_days) == (True, 30)
    assert client.put_gallery("staff", retention_days=None).retention_days is None

    client.enroll("staff", "007", photo, name="Zoë", metadata={"floor": 3, "guest": True}, expires_at=later)
    with pytest.raises(errors.DuplicateFace) as refused:
        client.enroll("staff", "again", photo)
    assert (refused.value.person, refused.value.similarity) == ("007", pytest.approx(1, abs=1e-3))
    client.enroll("staff", "again", embedding, unique=False, name="Twin", metadata={"floor": "4"})
    assert [person.name for person in client.people("staff", where={"floor": 3, "guest": True})] == ["Zoë"]
    assert client.identify("staff", photo, where=["floor:4"], face="center").faces[0].match.name == "Twin"
    assert [each.person for each in client.similar_people("staff", "007", top_k=1).candidates] == ["again"]

    (duplicate,) = client.review("staff").duplicates
    client.dismiss_finding("staff", duplicate.id)
    assert (client.review("staff").duplicates, client.review("staff").dismissed) == ((), 1)
    assert client.review("staff", dismissed=True).duplicates == (duplicate,)
    for _ in range(2):
        client.restore_finding("staff", duplicate.id)
    assert (client.review("staff").duplicates, client.review("staff", dismissed=True).duplicates) == ((duplicate,), ())
    assert len(client.merge_person("staff", "again", "007").faces) == 2
    assert client.patch_metadata("staff", "007", {"guest": None}).metadata == {"floor": 3}
    client.enroll("staff", "007", samples / "s1/3.png", replace=True)
    exported = client.export_person("staff", "007")
    assert (exported.expires_at, [len(face.embedding) for face in exported.faces]) == (later, [len(embedding)])
    assert client.update_person("staff", "007", expires_at=None).expires_at is None


def test_the_guards_raise_with_their_facts_and_can_be_overruled(client, samples):
    (face,) = client.enroll("staff", "a", samples / "s1/1.png").faces
    own = client.faces(samples / "s1/1.png")[0].embedding
    client.enroll("staff", "b", Embedding(-own.vector, own.model))
    with pytest.raises(errors.DifferentPerson) as refusal:
        client.merge_person("staff", "b", "a")
    assert refusal.value.similarity == pytest.approx(-1, abs=1e-3)
    with pytest.raises(errors.ConfirmationNeeded) as refusal:
        client.put_gallery("staff", store_crops=False)
    assert (refusal.value.people, face.has_crop) == (1, True)
    client.put_gallery("staff", store_crops=False, confirm="staff")
    assert [each.has_crop for each in client.merge_person("staff", "b", "a", force=True).faces] == [False, False]


def test_liveness_is_asked_for_by_every_method_that_takes_a_photo(client, samples):
    photo = samples / "s1/1.png"
    client.enroll("staff", "a", photo)
    assert client.put_gallery("door", require_liveness=True).require_liveness
    for ask in (
        lambda: client.faces(photo, liveness=True),
        lambda: client.verify(photo, photo, liveness_a=True),
        lambda: client.verify(photo, photo, liveness_b=True),
        lambda: client.enroll("staff", "a", photo, liveness=True),
        lambda: client.identify("staff", photo, liveness=True),
        lambda: client.verify_person("staff", "a", photo, liveness=True),
    ):
        with pytest.raises(errors.Unavailable, match="models pull liveness"):
            ask()


def test_listings_page_by_themselves_and_odd_ids_come_back_unchanged(client, samples):
    odd = ["a b", "50%", "%2F", "%2e%2e", "a?b#c", "a+b&c=d", "张伟", "...", "a\\b", "line\nbreak", " ", "🙂", "a;b"]
    ids = [*odd, *(f"member {n}" for n in range(100))]
    embedding = client.faces(samples / "s1/1.png")[0].embedding
    for person in ids:
        assert client.enroll("staff", person, embedding).person == person
    assert [person.person for person in client.people("staff")] == ids
    assert [person.person for person in client.people("staff", q="+b&")] == ["a+b&c=d"]
    assert client.put_gallery("a?b#c 50%").name == "a?b#c 50%"


@pytest.mark.parametrize("person", ["", ".", "..", "a/b", "\ud800", 7], ids=ascii)
def test_an_id_that_no_address_can_hold_deletes_nothing(client, person):
    with pytest.raises(errors.InvalidRequest):
        client.delete_person("staff", person)
    assert client.gallery("staff").name == "staff"


def test_failures_are_named(client, url, samples, tmp_path, monkeypatch):
    photo = samples / "s1/1.png"
    with pytest.raises(errors.NoFace) as caught:
        client.verify(photo, wall(tmp_path / "wall.png"))
    assert caught.value.field == "image_b"
    with pytest.raises(errors.ModelMismatch):
        client.verify(photo, Embedding([1.0], "another"))
    with pytest.raises(errors.UnsupportedFormat):
        client.faces(b"no photo")
    with pytest.raises(errors.InvalidImage):
        client.faces(np.zeros((50, 50, 3)))
    for wrong in (tmp_path / "absent.jpg", io.StringIO("text"), None, Embedding([float("nan")], "any")):
        with pytest.raises(errors.InvalidRequest):
            client.verify(wrong, photo)
    with Client(url) as keyless, pytest.raises(errors.Unauthorized):
        keyless.model()
    monkeypatch.setenv("VIRTFACE_API_KEY", KEY)
    with Client(url) as keyed:
        assert keyed.model() == client.model()


def test_both_clients_offer_every_route_with_its_own_arguments():
    offered = {name for name, _ in inspect.getmembers(routes, inspect.isfunction) if name[0] != "_"} - {
        "without_none",
        "Field",
    }
    for kind in (Client, AsyncClient):
        assert {name for name in vars(kind) if name[0] != "_"} == offered | {"close"}
        for name in offered:
            own, *rest = inspect.signature(getattr(kind, name)).parameters.values()
            assert (own.name, rest) == ("self", list(inspect.signature(getattr(routes, name)).parameters.values()))


def test_the_async_client_gets_the_same_answers_and_reads_files_off_the_loop(client, url, samples):
    photo, readers = samples / "s1/1.png", []

    class Watched(io.BytesIO):
        def read(self):
            readers.append(threading.current_thread())
            return super().read()

    async def use():
        async with AsyncClient(url, KEY) as other:
            (face,) = await other.faces(Watched(photo.read_bytes()))
            await asyncio.gather(*(other.enroll("staff", f"p{n}", face.embedding) for n in range(4)))
            await other.delete_person("staff", "p0")
            with pytest.raises(errors.NotFound):
                await other.person("staff", "p0")
            return await other.identify("staff", photo), [person async for person in other.people("staff")]

    found, people = asyncio.run(use())
    assert (found, people, len(people)) == (client.identify("staff", photo), list(client.people("staff")), 3)
    assert readers != [threading.current_thread()]


def test_a_server_that_is_not_there_is_unavailable():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        with Client(url) as client, pytest.raises(errors.Unavailable):
            client.model()
        with pytest.raises(errors.Unavailable):
            asyncio.run(AsyncClient(url).model())


@pytest.fixture
def refusing(monkeypatch):
    """A server under the prefix /faces that gives `answer` to every request, and keeps the requests."""

    class Handler(BaseHTTPRequestHandler):
        def refuse(self):
            server.requests.append((self.path, self.rfile.read(int(self.headers.get("Content-Length", 0)))))
            status, code = server.answer
            self.send_response(status)
            self.send_header("Retry-After", "2")
            self.end_headers()
            self.wfile.write(json.dumps({"code": code, "detail": "No."}).encode() if code else b"<html>")

        do_POST = do_DELETE = refuse  # noqa: N815

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.waits = [], []
        monkeypatch.setattr(time, "sleep", server.waits.append)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        with Client(f"http://127.0.0.1:{server.server_port}/faces", retries=2) as server.client:
            yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("answer", "error", "enrolments", "deletions"),
    [
        ((503, "overloaded"), errors.Overloaded, 3, 3),
        ((503, "unavailable"), errors.Unavailable, 3, 1),
        ((503, None), errors.Unavailable, 3, 1),
        ((502, None), errors.Unavailable, 1, 1),
        ((413, None), errors.TooLarge, 1, 1),
        ((408, "request_timeout"), errors.RequestTimeout, 1, 1),
        ((500, "internal_error"), errors.InternalError, 1, 1),
        ((409, "a_future_code"), errors.VirtfaceError, 1, 1),
    ],
)
def test_only_a_503_is_retried_and_only_where_that_is_safe(refusing, answer, error, enrolments, deletions):
    refusing.answer = answer
    with pytest.raises(error):
        refusing.client.enroll("g", "p", io.BytesIO(b"the photo"))
    with pytest.raises(error):
        refusing.client.delete_person("g", "p")
    assert [b"the photo" in body for _, body in refusing.requests] == [True] * enrolments + [False] * deletions
    assert refusing.requests[-1][0] == "/faces/v1/galleries/g/people/p"
    assert len(refusing.waits) == enrolments + deletions - 2
    assert all(2 <= wait <= 8 for wait in refusing.waits)


def test_the_async_client_retries_alike(refusing, monkeypatch):
    sleep = asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: (seconds and refusing.waits.append(seconds)) or sleep(0))
    refusing.answer = (503, "unavailable")

    async def use():
        async with AsyncClient(f"http://127.0.0.1:{refusing.server_port}", retries=2) as client:
            for call in (client.enroll("g", "p", io.BytesIO(b"the photo")), client.delete_person("g", "p")):
                with pytest.raises(errors.Unavailable):
                    await call

    asyncio.run(use())
    assert [b"the photo" in body for _, body in refusing.requests] == [True, True, True, False]
    assert len(refusing.waits) == 2
