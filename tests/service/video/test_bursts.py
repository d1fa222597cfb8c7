"""Several frames in one request."""

import pytest
from PIL import ImageFilter

from tests.service.api.conftest import png, refused
from tests.service.video.scenes import scene
from virtface_models.faces import Liveness
from virtface_models.tracking.tracker import Tracker


@pytest.fixture
def ask(service, samples):
    def post(route, *frames, headers=None, **query):
        files = [("image", png(scene(samples, each) if isinstance(each, dict) else each)) for each in frames]
        return service.post(f"/v1/galleries/staff/{route}", files=files, params=query, headers=headers)

    return post


def people(answer):
    return {(face["match"] or {}).get("person"): sorted(face["best_frames"]) for face in answer.json()["faces"]}


def test_people_who_cross_or_replace_each_other_are_never_blended(ask):
    crossing = ask("identify", *({"s1/3": a, "s5/3": b} for a, b in [(10, 200), (50, 160), (160, 50), (200, 10)]))
    assert people(crossing) == {"ada": [0, 1, 2, 3], "bob": [0, 1, 2, 3]}
    ada = next(face for face in crossing.json()["faces"] if face["match"]["person"] == "ada")
    assert (ada["frames"], ada["last_frame"], ada["box"]["x"] > 190) == (4, 3, True)
    replacing = ask("identify", {"s1/3": 99}, {"s1/3": 100}, {"s14/1": 100}, {}, {"s5/3": 100}, {"s1/7": 100})
    assert people(replacing) == {"ada": [0, 1, 5], None: [2], "bob": [4]}


def test_faces_that_may_be_one_stranger_share_the_rate(ask):
    def rate(*frames):
        return ask("identify", *frames, fpir=1e-5).json()["false_match_rate"]

    assert rate({"s14/1": 10, "s20/1": 200}, {"s14/1": 12, "s20/1": 202}) == pytest.approx(rate({"s14/1": 10}))
    assert rate({"s14/1": 10}, {"s20/1": 10}) == pytest.approx(rate({"s14/1": 10}) / 2)


def test_the_best_frames_by_quality_decide_whatever_they_score(ask, samples):
    enrolled_but_blurred = scene(samples, {"s1/1": 100}).filter(ImageFilter.GaussianBlur(2.5))
    (face,) = ask("identify", enrolled_but_blurred, {"s1/3": 100}).json()["faces"]
    (alone,) = ask("identify", {"s1/3": 100}).json()["faces"]
    assert (face["best_frames"], face["frames"], "frames" in alone) == ([1, 0], 1, False)
    assert face["match"]["similarity"] == pytest.approx(alone["match"]["similarity"], abs=1e-4)


def test_a_claim_is_judged_once_on_whoever_is_in_most_frames(ask, service):
    frames = [{"s14/1": 100}, {"s1/3": 100}, {}, {"s14/1": 102}, {"s14/1": 104}]
    assert not ask("people/ada/verify", *frames).json()["match"]
    refused(ask("people/ada/verify", *frames, face="only"), 422, "multiple_faces")
    assert [flag["code"] for flag in ask("people/ada/verify", *frames[:2]).json()["flags"]] == ["several_faces"]
    key = service.key("match")
    try:
        answer = ask("people/ada/verify", {"s1/3": 100}, {}, {"s1/3": 102}, headers=key).json()
    finally:
        service.headers.update(service.key("admin"))
    assert (answer["match"], answer["frames"], "similarity" in answer) == (True, 2, False)


def test_a_burst_that_cannot_be_judged_says_why(ask, service):
    assert ask("identify", {}, {}).json()["faces"] == []
    refused(ask("people/ada/verify", {}, {}), 422, "no_face")
    assert "at most 30" in refused(ask("identify", *[{}] * 31), 413, "too_large")["detail"]
    embeddings = {"model": "any", "embedding": [[1.0], [1.0]]}
    assert (
        "burst"
        in refused(service.post("/v1/galleries/staff/identify", json=embeddings), 422, "invalid_request")["detail"]
    )


@pytest.mark.parametrize(
    ("verdicts", "live"), [("LLP", True), ("LPP", False), ("LP", False), ("L??", True), ("??", None)]
)
def test_most_frames_must_be_live_and_only_those_decide(service, samples, verdicts, live):
    engine = service.deployment.engine
    shown, printed = (engine.face(scene(samples, {photo: 100})) for photo in ("s1/3", "s1/1"))
    tracker = Tracker(engine.pack)
    for time, verdict in enumerate(verdicts):
        liveness = Liveness(live={"L": True, "P": False}.get(verdict), threshold=0.5)
        tracker.add(time, [(shown if verdict == "L" else printed).model_copy(update={"liveness": liveness})])
    (track,) = tracker.tracks
    assert track.face.liveness.live is live
    assert track.face.embedding @ (shown if live else printed).embedding == pytest.approx(1, abs=1e-5)
