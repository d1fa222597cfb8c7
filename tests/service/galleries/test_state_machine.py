"""Two deployments on one database, held against plain dictionaries. VIRTFACE_TEST_EXAMPLES makes the run longer."""

import os
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.service.stored import AS_IT_IS, check_consistent, everyone, picture
from virtface_models.errors import InvalidImage, NotFound
from virtface_models.pipeline.person import references
from virtface_service.backup.archive import Archive
from virtface_service.backup.load import restore
from virtface_service.backup.save import backup

PICTURES = [picture(seed) for seed in range(6)]
sides = st.integers(0, 1)
names = st.sampled_from(["a", "a", "a", "B"])
persons = st.sampled_from(["ada", "Zoë", "%"])
seeds = st.sampled_from(range(len(PICTURES)))


class Store(RuleBasedStateMachine):
    """The model is {gallery: {"side": whose pack it uses, "people": {person: {"name", "faces": {seed: id}}}}}."""

    def __init__(self, replicas, reopen, vectors, archive):
        super().__init__()
        self.replicas, self.reopen, self.vectors, self.archive = replicas, reopen, vectors, archive
        self.model, self.saved = {}, None
        for gallery in replicas[0].galleries.page().items:
            replicas[0].galleries.delete(gallery.name, confirm=gallery.name)

    def people(self, name):
        return self.model.get(name, {}).get("people", {})

    @staticmethod
    @contextmanager
    def only_if(exists):
        """The block must fail at its first call, as not found, unless the thing exists."""
        if exists:
            yield
        else:
            with pytest.raises(NotFound):
                yield

    @initialize(side=sides)
    def start(self, side):
        self.put(side, "a")
        self.enroll(1 - side, "a", "ada", [0, 1], spoil=False)

    @rule(side=sides, name=names)
    def put(self, side, name):
        assert self.replicas[side].galleries.put(name, {})[1] == (name not in self.model)
        self.model.setdefault(name, {"side": side, "people": {}})

    @rule(side=sides, name=st.sampled_from(["B", "a"]))
    def delete(self, side, name):
        with self.only_if(name in self.model):
            self.replicas[side].galleries.delete(name, confirm=name)
            del self.model[name]

    @rule(side=sides, name=names, person=persons, some=st.lists(seeds, min_size=1, max_size=3), spoil=st.booleans())
    def enroll(self, side, name, person, some, spoil):
        site, sources = self.replicas[side], [PICTURES[seed] for seed in some]
        with self.only_if(name in self.model):
            if spoil:
                with pytest.raises(InvalidImage):
                    site.enroll(name, person, [*sources, picture(99)[:200]], **AS_IT_IS)
                self.both_replicas_equal_the_model()
            stored = site.enroll(name, person, sources, **AS_IT_IS).faces
            faces = self.people(name).setdefault(person, {"name": None, "faces": {}})["faces"]
            assert [face.created for face in stored] == [seed not in faces for seed in some]
            assert [face.id for face in stored] == [
                faces.setdefault(s, f.id) for s, f in zip(some, stored, strict=True)
            ]

    @rule(side=sides, name=names, person=persons, label=st.none() | st.text("ab", max_size=3))
    def rename(self, side, name, person, label):
        with self.only_if(person in self.people(name)):
            self.replicas[side].people.update(name, person, {"name": label})
            self.people(name)[person]["name"] = label

    @rule(side=sides, name=names, person=persons)
    def delete_person(self, side, name, person):
        with self.only_if(person in self.people(name)):
            self.replicas[side].people.delete(name, person)
            del self.people(name)[person]

    @rule(side=sides, name=names, person=persons, seed=seeds)
    def delete_face(self, side, name, person, seed):
        faces = self.people(name).get(person, {}).get("faces", {})
        with self.only_if(seed in faces):
            self.replicas[side].people.delete_face(name, person, faces.get(seed, "absent"))
            del faces[seed]

    @cached_property
    def defects(self):
        return [self.replicas[0].engine.face(each, aligned=True).defects for each in PICTURES]

    @rule(side=sides, name=names, seed=seeds, top_k=st.integers(1, 4))
    def identify_and_verify(self, side, name, seed, top_k):
        site = self.replicas[side]
        with self.only_if(name in self.model):
            (face,) = site.identify(name, PICTURES[seed], top_k=top_k, threshold=0.9, aligned=True).faces
            pack, vectors = self.replicas[self.model[name]["side"]].engine.pack, self.vectors[self.model[name]["side"]]
            best = {
                person: references(pack, vectors[seed], vectors[own], [self.defects[n] for n in own])[0].score
                for person, p in self.people(name).items()
                if (own := list(p["faces"]))
            }
            assert [c.similarity for c in face.candidates] == pytest.approx(
                sorted(best.values())[::-1][:top_k], abs=0.01
            )
            assert len({candidate.person for candidate in face.candidates}) == len(face.candidates)
            assert bool(face.match) == any(seed in p["faces"] for p in self.people(name).values())
            for candidate in face.candidates:
                verified = site.verify(name, candidate.person, PICTURES[seed], aligned=True).similarity
                assert (candidate.similarity, verified) == pytest.approx((best[candidate.person],) * 2, abs=0.01)

    @rule(side=sides, name=names)
    def move(self, side, name):
        with self.only_if(name in self.model):
            self.replicas[side].reembed(name, force=True)
            self.model[name]["side"] = side

    @precondition(lambda self: self.model)
    @rule(side=sides)
    def save(self, side):
        backup(self.replicas[side], self.archive, confirmed=True)
        self.saved = deepcopy(self.model)

    @precondition(lambda self: self.saved)
    @rule(side=sides)
    def roll_back(self, side):
        with Archive(self.archive) as archive:
            restore(self.replicas[side], archive, replace=True)
        self.model |= deepcopy(self.saved)

    @rule(side=sides)
    def restart(self, side):
        self.replicas[side].close()
        self.replicas[side] = self.reopen(side)

    @rule(side=sides)
    def the_index_equals_the_database(self, side):
        """A rule and not an invariant, so that an index also gets to fall several writes behind."""
        check_consistent(self.replicas[side])

    @invariant()
    def both_replicas_equal_the_model(self):
        for replica in self.replicas:
            galleries = replica.galleries.page().items
            assert [gallery.name for gallery in galleries] == sorted(self.model)
            for gallery in galleries:
                assert gallery.model == self.replicas[self.model[gallery.name]["side"]].packs.own()[0].id
                expected = [(key, p["name"], list(p["faces"].values())) for key, p in self.people(gallery.name).items()]
                assert [
                    (p.person, p.name, [f.id for f in p.faces]) for p in everyone(replica, gallery.name)
                ] == expected
                assert (gallery.people, gallery.faces) == (len(expected), sum(len(ids) for _, _, ids in expected))

    def teardown(self):
        for replica in self.replicas:
            check_consistent(replica)


@pytest.mark.slow
def test_the_store_behaves_like_dictionaries(deploy, database_url, old_pack, new_pack, tmp_path):
    def reopen(side):
        return deploy(database_url=database_url, model=(old_pack, new_pack)[side])

    replicas = [reopen(0), reopen(1)]
    vectors = [np.stack([r.engine.face(p, aligned=True).embedding for p in PICTURES]) for r in replicas]
    run_state_machine_as_test(
        lambda: Store(replicas, reopen, vectors, tmp_path / "saved.zip"),
        settings=settings(
            max_examples=int(os.environ.get("VIRTFACE_TEST_EXAMPLES", 10)),
            stateful_step_count=30,
            suppress_health_check=list(HealthCheck),
            phases=[Phase.generate, Phase.shrink],
        ),
    )
