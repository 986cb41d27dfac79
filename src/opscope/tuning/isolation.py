"""How far this system lets trials be kept from the user's files and trackers."""

from pathlib import Path
from typing import Literal, get_args

Isolation = Literal["overlay", "overlay-in-memory", "guarded-copy", "copy"]
ISOLATIONS: tuple[Isolation, ...] = get_args(Isolation)  # the best first

_IN_A_COPY = (
    "This system allows no private mounts, so trials run in a copy of the project, and can reach "
    "the network. "
)
_LIMITS: dict[Isolation, str] = {
    "guarded-copy": _IN_A_COPY + "A trial that writes outside the copy fails.",
    "copy": _IN_A_COPY
    + "Writes outside the copy are refused for Python and torch.save, but other native code and "
    "other programs can still change files there, and large files in the project.",
}
_ON_THE_NETWORK = (
    "Trials can reach the network. Known trackers are turned off, but whatever else the program "
    "sends will be sent by every trial."
)


def limits(isolation: Isolation, network: bool) -> list[str]:
    """What can't be guaranteed."""
    return [_LIMITS[isolation]] if isolation in _LIMITS else [_ON_THE_NETWORK] * network


def without_trackers(scratch: Path) -> dict[str, str]:
    return {
        "WANDB_MODE": "disabled",
        "MLFLOW_TRACKING_URI": f"sqlite:///{scratch}/mlflow.db",
        "COMET_START_ONLINE": "0",
        "COMET_MODE": "offline",
        "NEPTUNE_MODE": "debug",
        "CLEARML_OFFLINE_MODE": "1",
        "SWANLAB_MODE": "disabled",
    }


# So that libraries use their caches and the loopback at once, and don't wait for retries.
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
