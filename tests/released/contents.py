"""Everything that a deployment holds, as its HTTP API shows it."""

import hashlib
import io
from urllib.parse import quote

import httpx
import numpy as np
import pytest
from PIL import Image

DIMENSION = 16
_DERIVED = ("threshold", "expected_miss_rate", "extrapolated")
"""Of a gallery. They follow from its curve and its settings, which are compared."""


def vector(seed):
    return np.cos(np.arange(1, DIMENSION + 1) * (seed + 0.5) ** 2).tolist()


def connect(server, secret):
    return httpx.Client(base_url=server.url, headers={"X-API-Key": secret}, timeout=60, trust_env=False)


def contents(server, secrets):
    with connect(server, secrets["admin"]) as http:
        galleries = http.get("/v1/galleries").raise_for_status().json()["items"]
        return {
            "galleries": [_gallery(http, gallery) for gallery in galleries],
            "model": {name: http.get("/v1/model").json()[name] for name in ("id", "licence", "calibration")},
            "statuses": {
                name: [
                    http.get(path, headers={"X-API-Key": secret}).status_code
                    for path in ("/v1/model", "/v1/galleries/staff", "/v1/galleries/empty")
                ]
                for name, secret in secrets.items()
            },
        }


def _gallery(http, gallery):
    path = f"/v1/galleries/{quote(gallery['name'])}"
    people = http.get(f"{path}/people").raise_for_status().json()["items"]
    for person in people:
        for face in person["faces"]:
            if face["has_crop"]:
                crop = http.get(f"{path}/people/{quote(person['person'])}/faces/{face['id']}/image").raise_for_status()
                face["pixels"] = hashlib.sha256(Image.open(io.BytesIO(crop.content)).tobytes()).hexdigest()
    probes = [{"model": gallery["model"], "embedding": vector(seed)} for seed in range(4)]
    searches = [http.post(f"{path}/identify?threshold=0.9", json=probe).raise_for_status().json() for probe in probes]
    for probe, search in zip(probes, searches, strict=True):
        _by_nearest_face(http, path, search["faces"][0], np.array(probe["embedding"]))
    undismissed = http.get(f"{path}/review").raise_for_status().json()["totals"]["mislabelled"]
    return {"gallery": gallery, "people": people, "searches": searches, "mislabelled": undismissed}


def _by_nearest_face(http, path, face, probe):
    """A person's score follows from what is stored, by a rule that may change. The cosine to a face does not."""
    for candidate in filter(None, (*face["candidates"], face["match"])):
        exported = http.get(f"{path}/people/{quote(candidate['person'])}/export").raise_for_status().json()["faces"]
        if len(exported) > 1:
            (nearest,) = (each["embedding"] for each in exported if each["id"] == candidate["face_id"])
            candidate["similarity"] = float(probe @ nearest / np.linalg.norm(probe))
    face["candidates"].sort(key=lambda candidate: -candidate["similarity"])


def assert_holds(found, released, path=""):
    """All that was released is there, and the same. Fields may have been added."""
    if isinstance(released, dict):
        for name, value in released.items():
            if path.endswith(".gallery") and name in _DERIVED:
                continue
            assert name in found, f"{path}.{name} is gone"
            assert_holds(found[name], value, f"{path}.{name}")
    elif isinstance(released, list):
        assert len(found) == len(released), path
        for number, value in enumerate(released):
            assert_holds(found[number], value, f"{path}[{number}]")
    else:
        assert found == (pytest.approx(released, abs=1e-5) if isinstance(released, float) else released), path
