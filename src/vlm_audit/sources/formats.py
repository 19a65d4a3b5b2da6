"""The formats that a task's `source` may have."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from vlm_audit.sources.chexpert import ChexpertSource
from vlm_audit.sources.ddi import DdiSource
from vlm_audit.sources.dicom.source import DicomSource
from vlm_audit.sources.mimic_cxr import MimicCxrSource
from vlm_audit.sources.nih import NihSource
from vlm_audit.sources.pad_ufes import PadUfesSource
from vlm_audit.sources.padchest import PadchestSource
from vlm_audit.sources.simulated_mri import SimulatedMriSource
from vlm_audit.sources.slake import SlakeSource
from vlm_audit.sources.table import TableSource
from vlm_audit.sources.volumes.source import VolumesSource
from vlm_audit.sources.vqa_rad import VqaRadSource

AnySource = Annotated[
    TableSource
    | ChexpertSource
    | DdiSource
    | DicomSource
    | MimicCxrSource
    | NihSource
    | PadUfesSource
    | PadchestSource
    | SimulatedMriSource
    | SlakeSource
    | VolumesSource
    | VqaRadSource,
    Field(discriminator="format"),
    BeforeValidator(lambda source: {"format": "table", **source} if isinstance(source, dict) else source),
]
