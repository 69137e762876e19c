"""manifest.json: what a corpus holds. It is written last, so a corpus is whole or absent."""

import hashlib
import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from corpus.errors import UserError
from corpus.files.folder import Folder

FORMAT = "kairos-corpus"
FORMAT_VERSION = 2
READABLE_VERSIONS = (1, 2)  # format 1 has no groups: each of its series is a target, and alone
MANIFEST = "manifest.json"
MARKER = ".kairos-corpus"  # the first file that a build writes
TIERS = 5
SERIES_CAP = 65_536  # in the mix, a series counts as at most this many points


def checksum(*blocks: bytes | memoryview) -> str:
    """The first 64 bits of the SHA-256 of the blocks end to end, in hexadecimal."""
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()[:16]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class StoredPart(Record):
    """One Zarr array: all that is needed to read it, without a request for its metadata."""

    id: str
    dataset: str
    dtype: Literal["float32", "float64"]
    points: int  # cells stored, missing ones and rejected series included
    series: int
    shard_bytes: tuple[int, ...]
    shard_checksums: tuple[str, ...]

    @property
    def label(self) -> str:
        return f"part {self.id} of {self.dataset}"


class Part(StoredPart):
    """A stored part with its catalog file."""

    catalog_checksum: str
    kept_series: tuple[int, ...]  # per tier, 1 to 5
    kept_points: tuple[int, ...]  # observed points of those series, per tier
    capped_points: tuple[int, ...]  # the same, with each series cut to SERIES_CAP
    covariates: int = 0  # series with the status "covariate"


class Dataset(Record):
    name: str
    source: str  # without credentials
    origin: Literal["real", "synthetic"] = "real"
    licence: str | None = None
    domain: str | None = None
    tier: int | None = None  # pinned for all its series
    weight: float = 1.0  # multiplies its share of the draws
    inferred: tuple[str, ...] = ()
    skipped: dict[str, str] = {}  # file: why it could not be read


class Benchmark(Record):
    """Data that the corpus was checked against."""

    name: str
    source: str
    series: int
    points: int
    checksum: str  # of the series' names and values
    files: tuple[str, ...] = ()  # the SHA-256 of each file, sorted: says which data this was, under any name


class Manifest(Record):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    fingerprint: str = ""  # set by write_manifest
    leak_status: Literal["unchecked", "checked"] = "unchecked"
    checked_against: tuple[Benchmark, ...] = ()
    tiers: dict[str, Any] = {}  # the fields of TierSettings
    mixture: dict[str, Any] = {}  # the fields of MixtureSettings
    recipe: dict[str, Any] = {}
    datasets: tuple[Dataset, ...]  # by name
    parts: tuple[Part, ...]  # by dataset, then in source order

    def content_hash(self) -> str:
        """A hash of what training sees. Where the files were, and how they were compressed, is left out."""
        incidental: dict[str, Any] = {
            "fingerprint": True,
            "recipe": True,
            "tiers": {"pinned"},  # each dataset has its own pin
            "checked_against": {"__all__": {"source"}},
            "datasets": {"__all__": {"source", "inferred", "skipped"}},
            "parts": {"__all__": {"shard_bytes", "shard_checksums"}},
        }
        if self.format_version == 1:
            incidental["parts"]["__all__"].add("covariates")
        return hashlib.sha256(self.model_dump_json(exclude=incidental).encode()).hexdigest()


def write_manifest(folder: Folder, manifest: Manifest) -> Manifest:
    """Publish the corpus. Returns the manifest with its fingerprint."""
    manifest = manifest.model_copy(update={"fingerprint": manifest.content_hash()})
    head = manifest.model_dump_json(exclude={"parts"}, indent=1).removesuffix("\n}")
    parts = ",\n  ".join(part.model_dump_json() for part in manifest.parts)  # a line each
    folder.ensure(MANIFEST, f'{head},\n "parts": [\n  {parts}\n ]\n}}\n'.encode())
    return manifest


class DamagedManifest(UserError):
    """There is a manifest.json, but it is not one that a build wrote."""


def read_manifest(folder: Folder) -> Manifest | None:
    """The folder's manifest, or None if it has none."""
    text = folder.read(MANIFEST)
    if text is None:
        return None
    try:
        manifest = Manifest.model_validate_json(text)
    except ValidationError:
        manifest = None
    version = manifest.format_version if manifest else _stated_version(text)
    if version not in READABLE_VERSIONS:
        raise UserError(
            f"{folder.path} has corpus format {version}; this version of kairos reads up to {FORMAT_VERSION}"
        )
    if manifest is None or manifest.fingerprint != manifest.content_hash():
        raise DamagedManifest(
            f"{folder.path}/{MANIFEST} is damaged, edited or not a corpus's; rerun the build to restore it"
        )
    return manifest


def _stated_version(text: bytes) -> object:
    try:
        fields = json.loads(text)
        return fields["format_version"] if fields["format"] == FORMAT else FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        return FORMAT_VERSION
