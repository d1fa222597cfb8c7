from tests.service.driven import split
from virtface_models.options import PhotoOptions
from virtface_service.galleries.enrolment.enroller import Terms
from virtface_service.galleries.importing.plan import make_plan
from virtface_service.galleries.importing.run import enroll_plan
from virtface_service.galleries.importing.sources import open_source


def enroll_folder(deployment, gallery, root, **keywords):
    photo, terms = split(keywords)
    deployment.galleries.put(gallery, {})
    with open_source(root) as source:
        return enroll_plan(deployment.enroller, gallery, make_plan(source), PhotoOptions.of(**photo), Terms(**terms))
