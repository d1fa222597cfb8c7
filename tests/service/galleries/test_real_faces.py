"""Enrolment and identification with the real detector and real models."""

import io

import httpx
import pytest
from PIL import Image

from tests.service.live import live_server
from tests.service.stored import everything
from virtface_models.errors import (
    InvalidImage,
    InvalidRequest,
    MultipleFaces,
    NoFace,
    NotFound,
    PoorQuality,
    UnsupportedFormat,
)


def as_png(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


@pytest.mark.slow
def test_sface_names_the_enrolled_after_a_restart_and_turns_strangers_away(with_sface, photos, tmp_path):
    people = {folder.name: sorted(folder.iterdir()) for folder in sorted(photos.iterdir()) if folder.is_dir()}
    members, strangers = list(people)[:20], list(people)[20:]
    with live_server(tmp_path) as server, httpx.Client(base_url=f"{server.url}/v1/galleries", timeout=120) as http:
        http.put("/staff").raise_for_status()
        for name in members:
            files = [("image", photo.read_bytes()) for photo in people[name][:3]]
            # In LFW the labelled face is the one at the centre.
            http.post(f"/staff/people/{name}/faces", params={"face": "center"}, files=files).raise_for_status()

    with live_server(tmp_path) as server, httpx.Client(base_url=f"{server.url}/v1/galleries", timeout=120) as http:

        def matches(photo):
            faces = http.post("/staff/identify", content=photo.read_bytes()).raise_for_status().json()["faces"]
            return {face["match"]["person"] for face in faces if face["match"]}

        named = {name: matches(people[name][3]) for name in members}
        admitted = [photo.name for name in strangers for photo in people[name] if matches(photo)]

    right = sum(name in found for name, found in named.items())
    print(f"{right} of 20 named rightly; strangers' photos admitted: {admitted}")
    assert right >= 19
    assert {name: found for name, found in named.items() if found - {name}} == {}
    assert len(strangers) == 10
    assert len(admitted) <= 2


def test_verifying_a_person_tells_a_copy_of_an_enrolled_photo(deployment, samples):
    first, second, other = ((samples / f"s1/{n}.png").read_bytes() for n in (1, 2, 3))
    deployment.galleries.put("staff", {})
    deployment.enroll("staff", "ada", [first, second], force=True)
    copy = as_png(Image.open(samples / "s1/2.png").resize((138, 168)))
    answers = [deployment.verify("staff", "ada", photo, threshold=-1) for photo in (copy, other)]
    assert [(answer.same_picture, len(answer.warnings)) for answer in answers] == [(True, 1), (False, 0)]


def test_another_face_of_an_enrolled_photo_does_not_pass_for_a_retry(deployment, samples):
    pair = Image.new("L", (420, 200), 60)
    pair.paste(Image.open(samples / "s1/1.png").resize((138, 168)), (5, 16))
    pair.paste(Image.open(samples / "s5/1.png"), (170, 44))
    deployment.galleries.put("staff", {})
    (wrong,) = deployment.enroll("staff", "ada", [as_png(pair)], face="largest").faces
    assert deployment.enroll("staff", "ada", [as_png(pair)], face="largest").faces[0].id == wrong.id
    with pytest.raises(InvalidRequest, match=f"Delete the face {wrong.id} first"):
        deployment.enroll("staff", "ada", [as_png(pair)], face="center")
    with pytest.raises(MultipleFaces):
        deployment.enroll("staff", "ada", [as_png(pair)], face="only")


def test_a_refused_enrolment_stores_nothing_not_even_its_good_photos(deployment, samples):
    face = Image.open(samples / "s1/1.png")
    good, pair = as_png(face), Image.new("L", (300, 160), 60)
    pair.paste(face, (30, 24)), pair.paste(Image.open(samples / "s5/1.png"), (178, 24))
    deployment.galleries.put("staff", {})
    before = everything(deployment)

    for bad, error in (
        (b"no image at all", UnsupportedFormat),
        (good[: len(good) // 2], InvalidImage),
        (as_png(Image.new("RGB", (200, 200), "white")), NoFace),
        (as_png(pair), MultipleFaces),
    ):
        with pytest.raises(error, match=r"^image 2: ") as caught:
            deployment.enroll("staff", "ada", [good, bad])
        assert caught.value.field == "image"
    with pytest.raises(NotFound):
        deployment.enroll("unknown", "ada", [good])
    with pytest.raises(NotFound):
        deployment.identify("unknown", good)
    assert deployment.identify("staff", as_png(Image.new("RGB", (200, 200), "white"))).faces == ()
    assert everything(deployment) == before


def test_a_poor_face_is_enrolled_only_by_force(deploy, samples):
    site, tiny = deploy(), as_png(Image.open(samples / "s1/1.png").resize((16, 16)))
    site.galleries.put("staff", {})
    with pytest.raises(PoorQuality, match="force"):
        site.enroll("staff", "ada", [tiny], aligned=True)
    assert site.galleries.get("staff").people == 0

    (face,) = site.enroll("staff", "ada", [tiny], aligned=True, force=True).faces
    assert face.to_json()["quality"]["usable"] is False
