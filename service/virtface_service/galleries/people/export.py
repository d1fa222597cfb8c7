"""All that is stored on one person, as one document."""

from sqlalchemy import Connection

from virtface_models.imaging.crops import png_url
from virtface_service.answers import ExportedFace, PersonExport
from virtface_service.galleries.base.answering import stored_fields
from virtface_service.galleries.people.writing import faces_of
from virtface_service.store import dismissal_rows, face_rows
from virtface_service.store.face_rows import FaceRow
from virtface_service.store.gallery_rows import GalleryRow
from virtface_service.store.person_rows import PersonRow
from virtface_service.store.schema import now


def export(connection: Connection, gallery: GalleryRow, person: PersonRow) -> PersonExport:
    """It names nobody else, since it may be handed to the person."""
    faces = faces_of(connection, gallery, person)
    numbers = [face.number for face in faces]
    crops = face_rows.crops_of(connection, gallery.id, numbers)
    vectors = face_rows.vectors_by_model(connection, gallery.id, numbers)
    own = {person.number, *numbers}
    dismissed = sorted(
        each for each in dismissal_rows.of_gallery(connection, gallery.id) if own & {each.number, each.other}
    )

    def exported(face: FaceRow) -> ExportedFace:
        embeddings = {model: vector.tolist() for model, vector in vectors[face.number].items()}
        return ExportedFace(
            **stored_fields(face),
            crop=png_url(crops[face.number]) if face.number in crops else None,
            sha256=face.digest,
            embedding=embeddings.pop(gallery.model),
            other_embeddings=embeddings,
            dismissed=tuple(finding.kind for finding in dismissed if finding.number == face.number),
        )

    return PersonExport(
        **vars(person) | {"exported_at": now()},
        gallery=gallery.name,
        model=gallery.model,
        faces=tuple(map(exported, faces)),
        dismissed_duplicates=sum(finding.kind == "duplicate" for finding in dismissed),
    )
