import json
import os
import shutil
import socket
import subprocess
import sys

import pytest

from tests import factories


def start_command(*argv, device_count):
    return subprocess.Popen(
        [sys.executable, "-m", "relnet_jax", *map(str, argv)],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(device_count), "JAX_PLATFORMS": "cpu"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for_outputs(*processes):
    try:
        outputs = [process.communicate(timeout=400) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert all(process.returncode == 0 for process in processes), outputs
    return [output for output, _ in outputs]


def run_on_two_hosts(*argv):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    options = "--coordinator", address, "--hosts", 2, "--host-index"
    return wait_for_outputs(
        *(start_command(*argv, *options, index, device_count=1) for index in range(2))
    )


@pytest.mark.parametrize("topology", ["4 devices", "2 hosts"])
def test_single_device_checkpoint_resumes_on_another_topology_with_the_same_losses(
    topology, data, trained_run, tmp_path
):
    run = shutil.copytree(trained_run, tmp_path / "run")
    for step in "8", "12":
        shutil.rmtree(run / "checkpoints" / step)
    argv = "train", "--config", factories.MICRO_CONFIG, "--data", data, "--workdir", run

    if topology == "4 devices":
        wait_for_outputs(start_command(*argv, device_count=4))
    else:
        run_on_two_hosts(*argv)

    entries, expected_entries = map(factories.read_logged_metrics, (run, trained_run))
    for actual, expected in zip(entries, expected_entries, strict=True):
        # Sums round differently on other devices, and BatchNorm over four photos amplifies that.
        tolerance = 1e-4 if actual["step"] <= 6 else 0.05
        assert actual["loss"] == pytest.approx(expected["loss"], rel=tolerance)
        assert (actual["step"], actual["subsampled"]) == (expected["step"], expected["subsampled"])
    for actual, expected in zip(entries[4:6], expected_entries[4:6], strict=True):
        assert actual["gradient_norm"] == pytest.approx(expected["gradient_norm"], rel=2e-3)
    assert entries[4]["seconds"] != expected_entries[4]["seconds"]


@pytest.mark.slow
def test_two_hosts_score_each_object_once(data, trained_run, relnet):
    argv = "evaluate", trained_run, "--data", data, "--json"
    expected = json.loads(relnet(*argv)[1])

    primary_output, secondary_output = run_on_two_hosts(*argv)

    actual = json.loads(primary_output)
    assert secondary_output == "" and actual["objects"] == expected["objects"] == 62
    for metric, expected_values in expected["combined"].items():
        assert actual["combined"][metric] == pytest.approx(expected_values, abs=1e-3)
