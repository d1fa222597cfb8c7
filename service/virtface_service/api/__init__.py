"""The HTTP service. Routes only translate: the work is done by `Deployment` and `FaceEngine`."""

from virtface_service.api.app import create_app

__all__ = ["create_app"]
