import subprocess
import sys

SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(["h5py", "mitsuba", "tensorflow", "tensorflow_datasets"]))
import relnet_jax.cli.export, relnet_jax.cli.predict, relnet_jax.training.loop
from relnet_jax.cli.main import main
for command in sys.argv[1:]:
    assert main(command.split()) == 1
"""
COMMANDS = [
    "demo",
    "prepare rooms --out out",
    "show data --out out",
    "train --config tiny --data data --workdir out",
    "detect run --data data --out out",
    "evaluate run --data data",
    "reproduce table1 --out out",
]


def test_commands_name_the_missing_extra_and_write_nothing(tmp_path):
    command = [sys.executable, "-c", SCRIPT, *COMMANDS]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    for command, line in zip(COMMANDS, result.stderr.splitlines(), strict=True):
        assert line.startswith(f"relnet: {command.split()[0]} requires the train extra")
        assert "pip install '.[train]'" in line
    assert not any(tmp_path.iterdir())
