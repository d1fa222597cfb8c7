"""The refusals that spare people, as HTTP answers."""

from tests.service.api.conftest import in_process, refused
from tests.service.stored import embedding, picture


def test_slips_are_refused_with_their_facts_and_can_be_overruled(tmp_path, old_pack, database_url):
    def enrol(person, *seeds, query="", **more):
        body = {"embedding": [embedding(old_pack, seed).vector.tolist() for seed in seeds], "model": old_pack.id}
        return http.post(f"{staff}/people/{person}/faces{query}", json=body, **more)

    staff = "/v1/galleries/staff"
    with in_process(tmp_path, model=str(old_pack.weights.parent), database_url=database_url) as http:
        http.put(staff), enrol("ada", 1), enrol("bob", 2)
        problem = refused(enrol("ada", 1, 2), 409, "different_person")
        assert (problem["outsiders"], problem["similarity"] < 0.278) == ([1], True)
        refused(http.post(f"{staff}/people/bob/merge", json={"into": "ada"}), 409, "different_person")
        assert http.post(f"{staff}/people/bob/merge?force=true", json={"into": "ada"}).status_code == 200

        http.post(f"{staff}/people/cy/faces?aligned=true&force=true", content=picture(3))
        assert refused(http.put(staff, json={"store_crops": False}), 409, "confirmation_needed")["people"] == 1
        signing_up = {"store_crops": False, "unique": True, "require_liveness": True}
        assert http.put(f"{staff}?confirm=staff", json=signing_up).status_code == 200

        writer, admin = http.key("write"), http.key("admin")
        refused(enrol("di", 4, headers=admin), 422, "not_live")
        refused(enrol("di", 4, query="?liveness=false", headers=writer), 403, "forbidden")
        assert enrol("di", 4, query="?liveness=false", headers=admin).status_code == 201

        for path in (f"{staff}/people/..", f"{staff}?confirm=true"):  # httpx folds the first.
            assert refused(http.delete(path, headers=admin), 409, "confirmation_needed")["people"] == 3
        assert http.delete(f"{staff}?confirm=staff", headers=admin).status_code == 204
