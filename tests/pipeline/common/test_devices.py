"""What `--device` does on machines whose GPU torch cannot use. The driver's answers are made up."""

import sys
from types import SimpleNamespace

import pynvml
import pytest
import torch

from commands import fit
from pipeline.build import cluster, distribute
from pipeline.common import devices
from pipeline.common.errors import UserError
from pipeline.common.nvidia import Gpu

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]


@pytest.fixture
def machine(monkeypatch):
    """Installs GPUs of these capabilities, and a build of torch for CUDA 13, or for the CPU alone."""

    def install(*capabilities, driver=(13, 0), build="13.0", kernels=CUDA_13):
        gpus = [Gpu(str(n), "Card", each, driver, 10**10, False) for n, each in enumerate(capabilities)]
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(devices, "installed_gpus", lambda: gpus)
        monkeypatch.setattr(torch.version, "cuda", build)
        for name, answer in {
            "is_available": lambda: bool(gpus and build) and driver >= (13, 0),
            "device_count": lambda: len(gpus),
            "get_arch_list": lambda: kernels,
            "get_device_capability": lambda number: capabilities[number],
            "get_device_properties": lambda device: SimpleNamespace(uuid=device[-1]),
        }.items():
            monkeypatch.setattr(torch.cuda, name, answer)

    return install


@pytest.mark.parametrize(
    ("capability", "setting", "remedy"),
    [
        ((8, 0), {"driver": (12, 2)}, "whl/cu126"),
        ((7, 0), {}, "whl/cu126"),
        ((12, 0), {"driver": (12, 8)}, "whl/cu128"),
        ((8, 9), {"build": None}, "whl/cu130"),
        ((8, 0), {"driver": (11, 4)}, "Update NVIDIA's driver"),
        ((3, 7), {"driver": (11, 4)}, "No current build of torch supports it"),
    ],
    ids=["older driver", "V100", "Blackwell on an older driver", "CPU build", "ancient driver", "K80"],
)
def test_a_gpu_that_torch_cannot_use_stops_a_run_with_the_remedy(capability, setting, remedy, machine, sets):
    machine(capability, **setting)
    for device in ("auto", "cuda"):
        outcome = fit(sets / "mixed", "--device", device).refused("Card", remedy, "--device cpu")
        assert (f"{sys.executable} -m pip install" in outcome.text) == remedy.startswith("whl")
    assert devices.find_devices("cpu") == ["cpu"]


def test_the_cpu_stands_in_only_where_there_is_no_gpu_or_it_is_hidden(machine, monkeypatch):
    machine()
    assert devices.find_devices("auto") == ["cpu"]
    machine((8, 0), driver=(12, 2))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.find_devices("auto") == ["cpu"]


def test_gpus_with_kernels_are_used_and_an_old_display_card_is_passed_over(machine):
    machine((6, 1), (8, 9), (12, 1))
    assert devices.find_devices("auto") == ["cuda:1", "cuda:2"]
    with pytest.raises(UserError, match=r"compute capability 6\.1"):
        devices.find_devices("cuda:0")
    machine((13, 0), kernels=["sm_120", "compute_120"])
    assert devices.find_devices("auto") == ["cuda:0"]


def test_each_worker_makes_its_own_gpu_the_current_one(machine, monkeypatch):
    machine((9, 0), (9, 0))
    monkeypatch.setattr(torch.cuda, "set_device", (current := []).append)
    taken = [distribute._take_device(name, "auto", gpu_share=1) for name in ("0", "1", "node-3")]
    assert taken == current == ["cuda:0", "cuda:1", "cuda:1"]


def test_a_driver_that_awaits_a_restart_is_named(monkeypatch):
    def mismatch():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(pynvml, "nvmlInit", mismatch)
    with pytest.raises(UserError, match="Restart the machine"):
        devices.find_devices("auto")


@pytest.mark.parametrize(
    ("gpus", "cores", "memory", "gpu_memory", "exclusive", "workers"),
    [
        (1, 64, 100, 80, False, 4),
        (2, 64, 100, 80, False, 8),
        (2, 8, 100, 80, False, 4),
        (2, 2, 100, 80, False, 2),
        (1, 64, 10, 80, False, 3),
        (1, 64, 100, 12, False, 2),
        (1, 64, 100, 0, False, 1),
        (1, 64, 100, 80, True, 1),
    ],
)
def test_a_gpu_gets_several_workers_as_far_as_cores_and_memory_allow(
    gpus, cores, memory, gpu_memory, exclusive, workers, monkeypatch
):
    monkeypatch.setattr(cluster, "CPU_COUNT", cores)
    monkeypatch.setattr(cluster, "free_memory", lambda: memory)
    monkeypatch.setattr(
        cluster, "describe_gpu", lambda _: Gpu("", "", (9, 0), (13, 0), gpu_memory, exclusive)
    )
    assert cluster.count_workers([f"cuda:{number}" for number in range(gpus)], memory_each=3) == workers
