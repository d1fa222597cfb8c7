"""The two clients. They differ only in how they wait."""

import asyncio
import time
from typing import Self, TypeVar

import httpx

from virtface_service.client import routes
from virtface_service.client.calls import Call, expecting_answer, http_options
from virtface_service.client.methods import awaited, awaited_pages, blocking, blocking_pages

T = TypeVar("T")


class Client:
    """Talks to a running `virtface serve`. Make one and share it between threads.

    `api_key` defaults to $VIRTFACE_API_KEY. A 503 is tried again up to `retries` times, where that is safe. Failures
    are those of `virtface_models.errors`. An array is height × width × RGB.
    """

    def __init__(
        self, url: str = "http://127.0.0.1:8000", api_key: str | None = None, *, timeout: float = 60, retries: int = 3
    ) -> None:
        self._http = httpx.Client(**http_options(url, api_key, timeout))
        self._retries = retries

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def _send(self, call: Call[T]) -> T:
        request, attempt = call.request(self._http), 0
        while True:
            with expecting_answer(request):
                response = self._http.send(request)
            if response.is_success:
                return call.read(response)
            time.sleep(call.wait_or_raise(response, attempt, self._retries))
            attempt += 1

    model = blocking(routes.model)
    faces = blocking(routes.faces)
    verify = blocking(routes.verify)
    put_gallery = blocking(routes.put_gallery)
    gallery = blocking(routes.gallery)
    galleries = blocking_pages(routes.galleries)
    delete_gallery = blocking(routes.delete_gallery)
    review = blocking(routes.review)
    dismiss_finding = blocking(routes.dismiss_finding)
    restore_finding = blocking(routes.restore_finding)
    plan_import = blocking(routes.plan_import)
    enroll = blocking(routes.enroll)
    identify = blocking(routes.identify)
    verify_person = blocking(routes.verify_person)
    people = blocking_pages(routes.people)
    person = blocking(routes.person)
    update_person = blocking(routes.update_person)
    patch_metadata = blocking(routes.patch_metadata)
    merge_person = blocking(routes.merge_person)
    similar_people = blocking(routes.similar_people)
    export_person = blocking(routes.export_person)
    delete_person = blocking(routes.delete_person)
    face_image = blocking(routes.face_image)
    delete_face = blocking(routes.delete_face)


class AsyncClient:
    """`Client` for asyncio: await each method, and go through a listing with `async for`. Share it between tasks."""

    def __init__(
        self, url: str = "http://127.0.0.1:8000", api_key: str | None = None, *, timeout: float = 60, retries: int = 3
    ) -> None:
        self._http = httpx.AsyncClient(**http_options(url, api_key, timeout))
        self._retries = retries

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    async def _send(self, call: Call[T]) -> T:
        # Reading a file or encoding an image would hold up the event loop.
        request = await asyncio.to_thread(call.request, self._http) if call.photos else call.request(self._http)
        attempt = 0
        while True:
            with expecting_answer(request):
                response = await self._http.send(request)
            if response.is_success:
                return call.read(response)
            await asyncio.sleep(call.wait_or_raise(response, attempt, self._retries))
            attempt += 1

    model = awaited(routes.model)
    faces = awaited(routes.faces)
    verify = awaited(routes.verify)
    put_gallery = awaited(routes.put_gallery)
    gallery = awaited(routes.gallery)
    galleries = awaited_pages(routes.galleries)
    delete_gallery = awaited(routes.delete_gallery)
    review = awaited(routes.review)
    dismiss_finding = awaited(routes.dismiss_finding)
    restore_finding = awaited(routes.restore_finding)
    plan_import = awaited(routes.plan_import)
    enroll = awaited(routes.enroll)
    identify = awaited(routes.identify)
    verify_person = awaited(routes.verify_person)
    people = awaited_pages(routes.people)
    person = awaited(routes.person)
    update_person = awaited(routes.update_person)
    patch_metadata = awaited(routes.patch_metadata)
    merge_person = awaited(routes.merge_person)
    similar_people = awaited(routes.similar_people)
    export_person = awaited(routes.export_person)
    delete_person = awaited(routes.delete_person)
    face_image = awaited(routes.face_image)
    delete_face = awaited(routes.delete_face)
