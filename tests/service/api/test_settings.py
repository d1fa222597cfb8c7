import re
import socket
import subprocess

import pytest
import typer

from tests.service.live import VIRTFACE
from virtface_models.errors import InvalidRequest
from virtface_service.cli import app
from virtface_service.settings import Settings, read_settings


def test_each_setting_is_a_flag_whose_help_states_its_default():
    flags = {flag.name: flag for flag in typer.main.get_command(app).commands["serve"].params}
    assert set(flags) - {"as_json"} == set(Settings.model_fields)
    for name, field in Settings.model_fields.items():
        assert flags[name].opts == [f"--{name.replace('_', '-')}"]
        if field.default and name != "device":
            assert flags[name].help.endswith(f"Default: {field.default}.")


def test_a_flag_beats_its_variable_and_an_empty_variable_is_unset(monkeypatch):
    for name, value in {
        "PORT": "81",
        "MAX_IMAGES": "3",
        "API_KEY": "",
        "NO_AUTH": "1",
        "ALLOWED_HOSTS": "a, B.c",
    }.items():
        monkeypatch.setenv(f"VIRTFACE_{name}", value)
    settings = read_settings(port=0, max_images=None)
    assert (settings.port, settings.max_images, settings.api_key, settings.no_auth) == (0, 3, None, True)
    assert settings.allowed_hosts == {"a", "b.c"}


def test_a_kubernetes_service_link_is_not_taken_for_the_port(monkeypatch):
    monkeypatch.setenv("VIRTFACE_PORT", "tcp://10.0.0.1:80")
    assert read_settings().port == 8000


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ({"port": 70000}, "--port (VIRTFACE_PORT)"),
        ({"host": ""}, "--host"),
        ({"workers": 0}, "--workers"),
        ({"max_image_mib": float("nan")}, "--max-image-mib"),
        ({"api_key": ""}, "--api-key"),
        ({"api_key": "hunter 2"}, "no spaces"),
        ({"api_key": "hunter2", "no_auth": True}, "contradict"),
        ({"allowed_hosts": "https://a.example"}, "no scheme"),
        ({"cors_origins": "*"}, "wildcard"),
        ({"cors_origins": "https://a.example/app"}, "no path"),
        ({"root_path": "faces"}, "such as /faces"),
        ({"root_path": "//a.example"}, "such as /faces"),
        ({"root_path": "/v1"}, "another prefix"),
    ],
)
def test_a_wrong_setting_is_named_and_no_key_is_quoted(flags, says):
    with pytest.raises(InvalidRequest, match=re.escape(says)) as caught:
        read_settings(**flags)
    assert "hunter" not in caught.value.detail


def test_only_a_loopback_address_counts_as_local():
    assert all(Settings(host=host).is_loopback for host in ("127.0.0.1", "127.8.8.8", "::1", "localhost"))
    assert not any(Settings(host=host).is_loopback for host in ("0.0.0.0", "::", "192.0.2.1", "0", "faces.example"))


@pytest.mark.slow
def test_a_taken_port_is_a_one_line_error_that_leaves_no_data(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ["--port", str(taken.getsockname()[1]), "--data-dir", str(tmp_path / "data")]
        result = subprocess.run([*VIRTFACE, "serve", *flags], capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert re.fullmatch(r"error: Cannot listen on .*--port.*\n", result.stderr)
    assert not (tmp_path / "data").exists()
