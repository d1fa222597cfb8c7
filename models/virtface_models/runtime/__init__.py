"""Runs an ONNX graph. The rest of the package knows only `Network`."""

from virtface_models.runtime.network import Network
from virtface_models.runtime.select import DEVICES, detector_network, embedder_network

__all__ = ["DEVICES", "Network", "detector_network", "embedder_network"]
