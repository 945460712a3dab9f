"""Synthetic GPUs, laid out as their drivers lay them out."""

DEVICES = "sys/bus/pci/devices"
INTEGRATED = "0000:00:02.0"


def old_intel_laptop(tree, model, gpu_id, bridge_id):
    """Sandy or Ivy Bridge on i915, with RAPL."""
    tree.cpu(model).pci("0000:00:00.0", bridge_id, 0x060000)
    tree.pci(INTEGRATED, gpu_id, driver="i915", card=0)
    tree.folder("sys/class/drm/card0", gt_act_freq_mhz=650, gt_cur_freq_mhz=900)
    tree.folder("sys/class/drm/card0/power", rc6_enable=3, rc6_residency_ms=9, rc6p_residency_ms=9)
    for zone, name in (("0", "package-0"), ("0:1", "uncore")):
        tree.folder(f"sys/class/powercap/intel-rapl:{zone}", name=name, energy_uj=1000)
    return tree


def radeon(tree, bus, card, pci_id="1002:73bf", **files):
    """Adds an amdgpu card, and returns its device's folder."""
    address = f"0000:{bus:02x}:00.0"
    device = f"{DEVICES}/{address}"
    tree.pci(address, pci_id, driver="amdgpu", card=card)
    tree.folder(device, **{"gpu_busy_percent": 0, "mem_info_vram_used": 4096, **files})
    tree.folder(f"{device}/hwmon/hwmon{card}", name="amdgpu", power1_average=30_000_000)
    tree.folder(f"{device}/power", runtime_status="active", control="auto")
    return device


def client(
    tree, pid, descriptor, number, lines, *, driver="i915", address=INTEGRATED, node="card0"
):
    """Writes, or rewrites, a process's descriptor for a GPU."""
    if not (tree.path / f"proc/{pid}/fd/{descriptor}").is_symlink():
        tree.link(f"proc/{pid}/fd/{descriptor}", f"/dev/dri/{node}")
    head = {"driver": driver, "client-id": number, **({"pdev": address} if address else {})}
    text = "\n".join(f"drm-{key}:\t{value}" for key, value in {**head, **lines}.items())
    tree.write(f"proc/{pid}/fdinfo/{descriptor}", text).write(f"proc/{pid}/comm", f"program{pid}")
