"""A deployment that takes a photo's options as keywords, as the engine and the clients do."""

from dataclasses import fields

from virtface_models.options import PhotoOptions
from virtface_service.deployment import Deployment
from virtface_service.galleries.enrolment.enroller import Terms

_OF_PHOTOS = {field.name + side for field in fields(PhotoOptions) for side in ("", "_a", "_b")}


def split(keywords):
    of_photos = {name: value for name, value in keywords.items() if name in _OF_PHOTOS}
    return of_photos, {name: value for name, value in keywords.items() if name not in _OF_PHOTOS}


class Driven(Deployment):
    def enroll(self, gallery, person, sources, **keywords):
        photo, terms = split(keywords)
        return self.enroller.enroll(gallery, person, sources, PhotoOptions.of(**photo), Terms(**terms))

    def verify(self, gallery, person, source, **keywords):
        photo, others = split(keywords)
        return self.matcher.verify(gallery, person, source, PhotoOptions.of(**photo), **others)

    def identify(self, gallery, source, **keywords):
        photo, others = split(keywords)
        return self.matcher.identify(gallery, source, PhotoOptions.of(**photo), **others)

    def verify_pair(self, a, b, **keywords):
        photo, others = split(keywords)
        return self.photos.verify((a, b), PhotoOptions.of_pair(**photo), **others)

    def embed(self, images, **keywords):
        photo, others = split(keywords)
        return self.photos.embed(images, PhotoOptions.of(**photo), **others)
