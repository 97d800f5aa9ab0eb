"""The results reported in "3D-RelNet" (Kulkarni, Misra, Tulsiani and Gupta, ICCV 2019)."""

POSE_KEYS = tuple(
    f"{metric}_{statistic}"
    for metric in ("translation", "rotation", "scale")
    for statistic in ("median", "mean", "within")
)
DETECTION_TABLES = ("table2", "table4")
REAL_DATA_TABLES = ("table1_real", "table4")
_PRECISION_KEYS = ("all", "box2d+trans", "box2d+rot", "box2d+scale")

_RESULTS: dict[str, dict[str, tuple[float, ...]]] = {
    "table1": {
        "factored3d": (0.28, 0.39, 79.5, 4.56, 19.91, 86.4, 0.16, 0.25, 58.4),
        "interaction_net": (0.28, 0.37, 80.0, 4.58, 20.19, 86.4, 0.11, 0.19, 68.6),
        "gcn": (0.26, 0.38, 79.3, 4.60, 20.45, 86.0, 0.11, 0.20, 69.1),
        "relnet": (0.23, 0.33, 84.0, 4.58, 19.82, 86.6, 0.10, 0.19, 69.7),
    },
    "table1_real": {
        "factored3d": (0.49, 0.62, 51.0, 14.55, 42.55, 63.8, 0.37, 0.40, 18.9),
        "interaction_net": (0.45, 0.59, 56.2, 13.34, 38.7, 67.6, 0.36, 0.39, 20.1),
        "gcn": (0.45, 0.60, 55.6, 14.22, 41.63, 65.7, 0.37, 0.40, 19.2),
        "relnet": (0.41, 0.54, 60.9, 14.00, 39.60, 67.0, 0.33, 0.38, 21.7),
    },
    "table2": {
        "factored3d": (21.72, 49.28, 62.77, 33.56),
        "interaction_net": (26.42, 50.26, 61.75, 41.66),
        "gcn": (24.76, 48.63, 61.61, 39.97),
        "relnet": (27.76, 54.38, 62.72, 41.83),
    },
    "table3": {
        "multitask": (0.25, 0.35, 81.9, 4.55, 19.33, 86.7, 0.11, 0.20, 68.2),
        "combine_test": (0.23, 0.34, 83.5, 4.51, 19.30, 86.9, 0.11, 0.19, 68.4),
        "combine_train": (0.25, 0.36, 82.0, 4.63, 20.02, 86.1, 0.11, 0.19, 68.9),
        "combine_both": (0.23, 0.33, 84.0, 4.58, 19.82, 86.6, 0.10, 0.19, 69.7),
    },
    "table4": {
        "factored3d": (5.30, 17.17, 20.36, 28.36),
        "interaction_net": (7.57, 19.92, 20.39, 30.93),
        "gcn": (6.49, 17.39, 21.85, 30.42),
        "relnet": (8.49, 21.16, 22.81, 31.91),
    },
}


def get_results(table: str) -> dict[str, dict[str, float]]:
    """Returns `{row: {metric: value}}`, which is empty if the paper has no such table."""
    keys = _PRECISION_KEYS if table in DETECTION_TABLES else POSE_KEYS
    rows = _RESULTS.get(table, {})
    return {row: dict(zip(keys, values, strict=True)) for row, values in rows.items()}


def get_dataset_name(table: str) -> str:
    """Returns the name of the data set on which the paper measured `table`."""
    return "NYUv2" if table in REAL_DATA_TABLES else "SUNCG"
