"""The keys under `tuneup:prices`. Every price is in US dollars an hour."""

import difflib
import re
from typing import Annotated

from pydantic import AfterValidator, Field

from tuneup.catalog.prices import PRICES
from tuneup.config.compute import known_gpu
from tuneup.config.values import DollarsAnHour
from tuneup_trainer.spec import Settings

_GPU_FAMILIES = {name.partition("-")[0] for name in PRICES} - {"n1", "n2"}


def _priced_machine(name: str) -> str:
    """A run can name any machine that has no GPU, so only a GPU machine can be misspelt."""
    has_gpus = "+" in name or name.partition("-")[0] in _GPU_FAMILIES
    in_a_pool = re.fullmatch(r"n1-(standard|highmem|highcpu)-\d+\+(t4|v100)|.*custom-\d.*", name)
    if has_gpus and name not in PRICES and not in_a_pool:
        (close,) = difflib.get_close_matches(name, PRICES, n=1, cutoff=0)
        raise ValueError(f"is not a known GPU machine; did you mean {close}?")
    return name


class MachinePrice(Settings):
    on_demand: DollarsAnHour | None = Field(None, ge=0)
    """For the whole machine, on demand or from a reservation."""
    spot: DollarsAnHour | None = Field(None, ge=0)
    """As a Spot machine."""
    flex_start: DollarsAnHour | None = Field(None, ge=0)
    """As a flex-start machine."""


class Prices(Settings):
    machines: dict[Annotated[str, AfterValidator(_priced_machine)], MachinePrice] = Field(
        default_factory=dict
    )
    """Your own prices, by machine type. An N1 goes with its GPU, as in `n1-standard-8+t4`."""
    factor: float | None = Field(None, gt=0)
    """What you pay, as a multiple of the table: for another region, Autopilot or a discount."""
    vertex_factor: float | None = Field(None, gt=0)
    """What Vertex AI charges, as a multiple of the machine's price."""
    gpus: dict[Annotated[str, AfterValidator(known_gpu)], Annotated[DollarsAnHour, Field(ge=0)]] = (
        Field(default_factory=dict)
    )
    """Outside GKE, the price of one GPU, by kind. `none` is that of a pod with no GPU."""
