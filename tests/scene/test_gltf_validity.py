"""Runs the Khronos glTF validator, which Node.js resolves through NODE_PATH or node_modules."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from relnet_jax.geometry import isosurface

VALIDATOR_SCRIPT = """
require("gltf-validator")
  .validateBytes(new Uint8Array(require("fs").readFileSync(0)))
  .then((report) => console.log(JSON.stringify(report)));
"""
RANDOM_MESH = trimesh.Trimesh(
    *isosurface(np.random.default_rng(0).random((6, 6, 6)), 0.5), process=False
)


@pytest.fixture(scope="module")
def validate_glb(report_missing_program):
    probe = ["node", "--eval", "require.resolve('gltf-validator')"]
    if not shutil.which("node") or subprocess.run(probe, capture_output=True).returncode:
        report_missing_program(
            "the glTF validator is missing: npm install --no-save gltf-validator"
        )
    return lambda content: json.loads(
        subprocess.check_output(["node", "--eval", VALIDATOR_SCRIPT], input=content)
    )


@pytest.mark.parametrize(
    "meshes",
    [[], [None, None], [RANDOM_MESH, RANDOM_MESH], [RANDOM_MESH, None, trimesh.Trimesh()]],
    ids=["empty", "cuboids", "meshes", "mixed"],
)
def test_validator_reports_no_messages(make_scene, tmp_path, validate_glb, meshes):
    count = len(meshes)
    scene = make_scene(
        np.random.default_rng(0).uniform([-2, 0, 3], [2, 1, 6], (count, 3)),
        labels=["椅子 🪑", 'a "b"\n', ""][:count],
        rotations=np.float32(Rotation.random(3, 0).as_matrix()[:count]),
        center_stds=np.full((count, 3), 0.1),
        meshes=meshes,
    )
    scene.export(tmp_path / "room.glb")
    report = validate_glb((tmp_path / "room.glb").read_bytes())
    assert report["issues"]["messages"] == []
    assert report["info"]["drawCallCount"] == count
