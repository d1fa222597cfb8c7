"""The typed clients of the HTTP API, and the answers that they return."""

from virtface_models.faces import EmbeddedFace
from virtface_models.faces import ShownFace as Face
from virtface_models.pipeline.compare import Verification
from virtface_service.answers import (
    Candidate,
    EnrolledFace,
    Enrolment,
    Gallery,
    Identification,
    IdentifiedFace,
    Model,
    Person,
    PersonExport,
    Review,
    SimilarPeople,
    StoredFace,
)
from virtface_service.client.clients import AsyncClient, Client

__all__ = [
    "AsyncClient",
    "Candidate",
    "Client",
    "EmbeddedFace",
    "EnrolledFace",
    "Enrolment",
    "Face",
    "Gallery",
    "Identification",
    "IdentifiedFace",
    "Model",
    "Person",
    "PersonExport",
    "Review",
    "SimilarPeople",
    "StoredFace",
    "Verification",
]
