"""`virtface serve`."""

import gc
from typing import Annotated, Any

import typer

from virtface_models.terminal import say, say_json
from virtface_service.cli.options import DatabaseUrl, DataDir, Device, Json, Model

commands = typer.Typer()


def _flag(meaning: str, default: object = None) -> Any:
    # Settings holds the defaults and reads the variables; importing it here would slow `--help` down.
    return typer.Option(help=meaning if default is None else f"{meaning} Default: {default}.")


@commands.command()
def serve(
    context: typer.Context,
    host: Annotated[
        str | None, _flag("The address to listen on. Beyond loopback, keys are needed.", "127.0.0.1")
    ] = None,
    port: Annotated[int | None, _flag("The port; 0 picks a free one.", 8000)] = None,
    model: Model = None,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    device: Device = "cpu",
    liveness_threshold: Annotated[float | None, _flag("The score that a live face must reach.", 0.5)] = None,
    api_key: Annotated[str | None, _flag("An admin key to accept, beside those of `virtface keys`.")] = None,
    no_auth: Annotated[bool | None, typer.Option("--no-auth", help="Ask nobody for a key, on any address.")] = None,
    allowed_hosts: Annotated[str | None, _flag("More host names to answer to without keys, between commas.")] = None,
    cors_origins: Annotated[str | None, _flag("Origins whose pages may call the API, between commas.")] = None,
    root_path: Annotated[str | None, _flag("The path under which a proxy offers the service, such as /faces.")] = None,
    max_image_mib: Annotated[float | None, _flag("The largest image file, in MiB.", 32)] = None,
    max_megapixels: Annotated[float | None, _flag("The largest image, in megapixels.", 120)] = None,
    max_images: Annotated[int | None, _flag("The most images in one request.", 64)] = None,
    max_request_mib: Annotated[float | None, _flag("The largest request body, in MiB.", 128)] = None,
    max_faces: Annotated[int | None, _flag("The most faces in one image.", 256)] = None,
    workers: Annotated[int | None, _flag("Processes that share the port, the threads and the limits.", 1)] = None,
    threads: Annotated[int | None, _flag("Photos worked on at once. One for each core, unless given.")] = None,
    max_queue: Annotated[int | None, _flag("Requests that may wait for a thread; more get a 503.", 128)] = None,
    max_buffer_mib: Annotated[float | None, _flag("MiB of request bodies held at once; more get a 503.", 256)] = None,
    timeout: Annotated[float | None, _flag("Seconds that a request may stall, queue or delay a stop.", 30)] = None,
    log_level: Annotated[str | None, _flag("debug, info, warning or error.", "info")] = None,
    log_decisions: Annotated[
        bool | None, typer.Option("--log-decisions", help="Log each decision, with its gallery, person and score.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run the HTTP service and its console.

    Each setting is also a variable: --max-images is VIRTFACE_MAX_IMAGES. The log goes to standard error as JSON.

    Example: virtface serve --port 8080 --model sface
    """
    gc.disable()  # until the server listens: collecting during the imports takes a fifth of the start
    from virtface_service.api.server import run_server
    from virtface_service.settings import Settings, read_settings

    def announce(url: str, model: str, api_key: str | None) -> None:
        if as_json:
            say_json({"url": url, "model": model, "api_key": api_key})
            return
        say(f"virtface serves {model} at {url}")
        if api_key:
            say("This address is open to other machines, so requests need a key. This admin key is shown only once:")
            say(f"  {api_key}")

    run_server(read_settings(**{name: context.params[name] for name in Settings.model_fields}), announce)
