"""Reads Nsight Compute reports. Replay's inputs are kept apart from the measured results."""

from drywarp.loader.nsight.file import Heading, NsightFile
from drywarp.loader.nsight.measurement import Measurement
from drywarp.loader.nsight.recording import Recording

__all__ = ["Heading", "Measurement", "NsightFile", "Recording"]
