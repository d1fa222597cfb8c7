"""Runs an ONNX graph. The rest of the package knows only `Network`."""

from virtface_models.runtime.network import Network
from virtface_models.runtime.select import DEVICES, embedder_network

__all__ = ["DEVICES", "Network", "embedder_network"]
