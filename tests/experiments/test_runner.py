import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from etils import epath

from relnet_jax.experiments import reports, runner, shape_experiment, shape_tables


@pytest.mark.parametrize("suffix", [".json", ".npz"])
def test_measurement_is_computed_once(tmp_path, suffix):
    path = epath.Path(tmp_path) / "scores" / f"errors{suffix}"

    computed = runner.load_or_measure(path, lambda: {"unary": {"scale": [0.25, 0.5]}})
    cached = runner.load_or_measure(path, lambda: pytest.fail("measured twice"))

    np.testing.assert_array_equal(computed["unary"]["scale"], [0.25, 0.5])
    np.testing.assert_array_equal(cached["unary"]["scale"], [0.25, 0.5])


def test_shape_cache_key_matches_existing_output_directories():
    stored_key = b"(1, ['a', 'b'], Budget(scenes=2000, steps=None, scored_photos=150), [])"
    budget_key = shape_experiment._BudgetKey(2000, None, 150)

    digest = runner.hash_cache_key(["a", "b"], budget_key, [])

    assert digest == hashlib.sha256(stored_key).hexdigest()[:16]


@pytest.mark.parametrize("name", shape_tables.TABLES)
def test_documented_shape_tables_match_their_json(name):
    directory, spec = Path(__file__).parents[2] / "docs/results", shape_tables.TABLES[name]
    values = json.loads((directory / f"{name}.json").read_text())
    metrics = {
        spec.rows[row]: [{key: first_seed for key, (first_seed,) in columns.items()}]
        for row, columns in values.items()
    }

    markdown = reports.format_markdown(shape_tables.build_table(name, metrics, setup=""))

    _, caption_and_grid = markdown.split("\n\n", 1)
    assert (directory / f"{name}.md").read_text().endswith(caption_and_grid)
