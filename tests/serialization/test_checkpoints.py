import numpy as np

from relnet_jax import files
from relnet_jax.serialization import checkpoints


def test_committed_checkpoint_is_listed_in_a_remote_directory(tmp_path, monkeypatch):
    checkpoints.save_checkpoint(tmp_path, 3, {"variables": {"kernel": np.ones(1)}})
    monkeypatch.setattr(files, "is_remote", lambda _: True)

    assert checkpoints.list_saved_steps(tmp_path) == [3]
