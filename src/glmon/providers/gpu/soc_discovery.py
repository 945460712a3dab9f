"""Finding the GPU of a system on a chip, and what it is called.

A DRM device says little here: display controllers and NPUs have render nodes, vendors' GPU drivers
have none, and some GPUs are reached through another device's. So the GPU's own device is sought.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from glmon.providers.sysroot import Sysroot

DEVFREQ = "sys/class/devfreq"
KGSL = "sys/class/kgsl/kgsl-3d0"
JETSON, MALI = "nvgpu", "mali"

_PLATFORM = "sys/bus/platform/devices"
_MISC = "sys/class/misc"
# The kernel names a device for its address and its node in the device tree: "fb000000.gpu".
_GPU_DEVICE = re.compile(
    r"[0-9a-f]+\.(s?gpu|mix_gpu\w*|mali|bifrost|valhall|v3d|gr3d|g[a-z]\d\d[ab]|(qcom,)?kgsl-3d0)"
)
_SAME_NAMED = (
    *("asahi", "galcore", "lima", MALI, "mali-utgard", "nouveau", "panfrost", "panthor"),
    *("powervr", "pvrsrvkm", "tyr", "v3d"),
)
#: The drivers of GPUs' own devices, and the names that users know them by.
_DRIVERS = {
    **{name: name for name in _SAME_NAMED},
    "adreno": "msm",
    "etnaviv-gpu": "etnaviv",
    "gk20a": JETSON,
    "kgsl-3d": "kgsl",
    "vc4_v3d": "vc4",
}
#: GPUs that are reached through another device's DRM nodes, and that device's driver.
_HOSTS = {"msm": r"msm([-_](dpu|mdp|mdss))?|mdp4", "etnaviv": "etnaviv", "vc4": "vc4-drm"}

# By the device tree's "compatible" strings. The first match counts.
_BY_COMPATIBLE = {
    r"nvidia,.*gk20a": "NVIDIA Tegra K1",
    r"nvidia,.*gm20b": "NVIDIA Tegra X1",
    r"nvidia,.*gp10b": "NVIDIA Tegra X2",
    r"nvidia,.*gv11b": "NVIDIA Xavier",
    r"nvidia,.*ga10b": "NVIDIA Orin",
    r"arm,mali-?(t\d{3}|4\d0)": "Arm Mali-{}",
    # From Bifrost on, only the chip tells the model.
    r"\w+,(?:px30|sun50i-h616|r9a07g0[45]4)-mali": "Arm Mali-G31",
    r"\w+,(?:rk3568|rk3576|mt8186)-mali": "Arm Mali-G52",
    r"mediatek,mt81(?:88|92|95)-mali": "Arm Mali-G57",
    r"mediatek,mt8183b?-mali": "Arm Mali-G72",
    r"rockchip,rk3588-mali": "Arm Mali-G610",
    r"arm,mali.*": "Arm Mali",
    r"qcom,adreno-(\d{3})\.\d+": "Qualcomm Adreno {}",
    r"qcom,adreno-07000200": "Qualcomm Adreno 702",
    r"qcom,adreno-43050a01": "Qualcomm Adreno 740",
    r"qcom,adreno-43051401": "Qualcomm Adreno 750",
    r"qcom,adreno-43050c01": "Qualcomm Adreno X1-85",
    r"qcom,(?:adreno|kgsl).*": "Qualcomm Adreno",
    r"brcm,(?:bcm2835|cygnus|vc4)-v3d": "Broadcom VideoCore IV",
    r"brcm,2711-v3d": "Broadcom VideoCore VI",
    r"brcm,2712-v3d": "Broadcom VideoCore VII",
    r"apple,agx-t8103": "Apple M1",
    r"apple,agx-t6000": "Apple M1 Pro",
    r"apple,agx-t6001": "Apple M1 Max",
    r"apple,agx-t6002": "Apple M1 Ultra",
    r"apple,agx-t8112": "Apple M2",
    r"apple,agx-t6020": "Apple M2 Pro",
    r"apple,agx-t6021": "Apple M2 Max",
    r"apple,agx-t6022": "Apple M2 Ultra",
    r"apple,agx.*": "Apple GPU",
    r"img,(?:img|powervr)-((?!rogue).+)": "Imagination PowerVR {}",
    r"img,.*": "Imagination PowerVR",
    r"vivante,gc": "Vivante GC",
}
# By how the vendors' drivers describe it: "Mali-G610 4 cores r0p0 0xA867", "Adreno740v2".
_BY_DESCRIPTION = {r"(Mali-\S+) ": "Arm {}", r"Adreno(\d+)": "Qualcomm Adreno {}"}
_BY_DRIVER = {"nvgpu": "NVIDIA Tegra", "mali": "Arm Mali", "kgsl": "Qualcomm Adreno"}


class SocGpu(NamedTuple):
    folder: str
    driver: str | None
    name: str
    nodes: Sequence[str]


def find_soc_gpus(root: Sysroot, drm: Mapping[str, Sequence[str]]) -> list[SocGpu]:
    """`drm` has the nodes of the DRM devices that are off the PCI bus, by folder."""
    found: dict[str, SocGpu] = {}
    for folder in (*drm, *_candidates(root)):
        bound, real = _driver(root, folder), root.resolve(folder)
        if bound in _DRIVERS or (_has_gpu_name(real) and root.exists(f"{folder}/uevent")):
            driver = _DRIVERS.get(bound, bound) or None
            # etnaviv makes one GPU of a chip's 3D and 2D cores. The 3D one has the lower address.
            # And a saved tree may have a copy of the device where the kernel has a link to it.
            if driver == "etnaviv" or real.endswith("/device"):
                real = next((key for key, gpu in found.items() if gpu.driver == driver), real)
            nodes = drm.get(folder) or _host(root, drm, driver)[1]
            found.setdefault(real, _gpu(root, folder, driver, nodes))
    driven = [gpu for gpu in found.values() if gpu.driver]
    return driven or [*_by_files_alone(root, drm), *found.values()][:1]


def has_render_node(nodes: Sequence[str]) -> bool:
    return any(node.startswith("render") for node in nodes)


def devfreq_of(root: Sysroot, device: str) -> str | None:
    """The folder in which the kernel scales this GPU's clock."""
    if own := root.names(f"{device}/devfreq"):
        return f"{device}/devfreq/{own[0]}"
    # In a saved tree, the link that says whose it is may be missing.
    parents = (DEVFREQ, *(f"{folder}/devfreq" for folder in _candidates(root)))
    named = (folder for parent in parents for folder in _named(root, parent))
    return next((folder for folder in named if not root.link(f"{folder}/device")), None)


def _candidates(root: Sysroot) -> Iterator[str]:
    for parent in (_PLATFORM, "sys/devices/platform", "sys/devices"):
        yield from _named(root, parent)
    yield from (f"{folder}/device" for folder in (*_malis(root), KGSL, *_named(root, DEVFREQ)))


def _by_files_alone(root: Sysroot, drm: Mapping[str, Sequence[str]]) -> Iterator[SocGpu]:
    """A saved tree may hold a driver's files, and not the device that they belong to."""
    devices = [folder for folder in _candidates(root) if root.exists(folder)]
    for folder in ("sys/devices/gpu.0", "sys/devices/platform/gpu.0", *devices):
        if root.exists(f"{folder}/load"):
            yield _gpu(root, folder, JETSON)
        if root.exists(f"{folder}/misc/mali0"):
            yield _gpu(root, folder, MALI)
    yield from (_gpu(root, f"{folder}/device", MALI) for folder in _malis(root))
    if root.exists(KGSL):
        yield _gpu(root, f"{KGSL}/device", "kgsl")
    yield from (_gpu(root, f"{folder}/device", "unknown") for folder in _named(root, DEVFREQ))
    # Where the devices are listed and the GPU is not among them, these only drive a display or NPU.
    for driver in () if root.exists(_PLATFORM) else _HOSTS:
        folder, nodes = _host(root, drm, driver)
        if has_render_node(nodes) or (nodes and driver != "vc4"):
            yield _gpu(root, folder, driver, nodes)


def _gpu(root: Sysroot, folder: str, driver: str | None, nodes: Sequence[str] = ()) -> SocGpu:
    listed = root.fields(f"{folder}/uevent").items()
    compatible = [value for key, value in listed if re.fullmatch(r"OF_COMPATIBLE_\d+", key)]
    compatible = compatible or (root.text(f"{folder}/of_node/compatible") or "").split("\0")
    told = root.text(f"{KGSL}/gpu_model" if driver == "kgsl" else f"{folder}/gpuinfo")
    return SocGpu(folder, driver, _gpu_name(driver, told or "", compatible), nodes)


def _host(
    root: Sysroot, drm: Mapping[str, Sequence[str]], driver: str | None
) -> tuple[str, Sequence[str]]:
    pattern = _HOSTS.get(driver or "")
    hosts = [host for host in drm if pattern and re.fullmatch(pattern, _driver(root, host))]
    return (hosts[0], drm[hosts[0]]) if hosts else ("", ())


def _driver(root: Sysroot, folder: str) -> str:
    linked = (root.link(f"{folder}/driver") or "").rpartition("/")[2]
    return linked or root.fields(f"{folder}/uevent").get("DRIVER", "")


def _has_gpu_name(folder: str) -> bool:
    return _GPU_DEVICE.fullmatch(folder.rpartition("/")[2]) is not None


def _named(root: Sysroot, parent: str) -> list[str]:
    return [f"{parent}/{name}" for name in root.names(parent) if _has_gpu_name(name)]


def _malis(root: Sysroot) -> list[str]:
    return [f"{_MISC}/{name}" for name in root.names(_MISC) if re.fullmatch(r"mali\d*", name)]


def _gpu_name(driver: str | None, description: str, compatible: Sequence[str]) -> str:
    for pattern, wording in _BY_DESCRIPTION.items():
        if match := re.match(pattern, description):
            return wording.format(match[1])
    for pattern, wording in _BY_COMPATIBLE.items():
        for match in filter(None, (re.fullmatch(pattern, text) for text in compatible)):
            return wording.format(*map(str.upper, match.groups()))
    return _BY_DRIVER.get(driver or "") or f"{driver or 'unknown'} GPU"
