"""The command line of `relnet prepare`, and the registry of its sources."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from relnet_jax.cli.argument_types import add_command, parse_image_size, parse_positive_int

Argument = Mapping[str, Any]  # The keywords of `add_argument`.


class SourceCommand(NamedTuple):
    """The subcommand `relnet prepare NAME`.

    Attributes:
        summary: The one-line description in `--help`.
        example: The example's arguments, between NAME and `--out`.
        arguments: By name or flag. They are passed by keyword to `NAME_source` in
            `data_pipelines/sources/NAME.py`.
    """

    summary: str
    example: str
    arguments: Mapping[str, Argument]


def _make_file_argument(default: str) -> Argument:
    return {"type": Path, "metavar": "FILE", "help": f"default: {default}"}


def _make_number_argument(parse: Any, default: int, metavar: str) -> Argument:
    return {"type": parse, "default": default, "metavar": metavar, "help": f"default: {default}"}


_PATH: Argument = {"type": Path, "metavar": "PATH"}
_PATHS: Argument = {**_PATH, "nargs": "+"}
_SYMMETRIES = _make_file_argument("the directory's symmetry_*.pkl")
_ASSET_FRONT: Argument = {
    "choices": ["+z", "-z", "+x", "-x"],
    "help": "the front axis of models in directories, written as --asset-front=-z; "
    "default: inferred from their seats and beds, else +z",
}

SOURCES = {
    "table": SourceCommand(
        "your own photos, with one CSV row per object", "objects.csv", {"paths": _PATHS}
    ),
    "rooms": SourceCommand(
        "generate furnished rooms",
        "--scenes 2000",
        {
            "--scenes": _make_number_argument(parse_positive_int, 1000, "N"),
            "--seed": _make_number_argument(int, 0, "SEED"),
            "--image-size": {
                "type": parse_image_size,
                "default": (480, 640),
                "metavar": "HxW",
                "help": "default: 480x640",
            },
            "--assets": {
                **_PATHS,
                "action": "extend",
                "default": [],
                "help": "your own furniture: OBJ or glTF directories, or Sweet Home 3D libraries",
            },
            "--asset-front": _ASSET_FRONT,
            "--cameras": {
                "choices": ["varied", "suncg"],
                "default": "varied",
                "help": "suncg has the paper's one focal length and pitch; default: varied",
            },
        },
    ),
    "omni3d": SourceCommand(
        "Omni3D JSON files, of any of its data sets",
        "A_train.json A_test.json",
        {
            "paths": _PATHS,
            "--ignore-rules": {
                "action": "store_true",
                "help": "ignore small, truncated and occluded objects, as its benchmark does",
            },
        },
    ),
    "sunrgbd": SourceCommand(
        "SUN RGB-D, official or as VoteNet exports it", "sunrgbd_trainval", {"root": _PATH}
    ),
    "nyuv2": SourceCommand(
        "NYUv2 in the layout of the paper's authors",
        "nyud2",
        {
            "root": _PATH,
            "--splits": _make_file_argument("splits/nyu_split.pkl"),
            "--symmetries": _SYMMETRIES,
        },
    ),
    "suncg": SourceCommand(
        "SUNCG in the layout of the paper's authors",
        "suncg",
        {
            "root": _PATH,
            "--splits": _make_file_argument("splits/suncg_split.pkl"),
            "--symmetries": _SYMMETRIES,
        },
    ),
    "pix3d": SourceCommand("Pix3D's directory or JSON files", "pix3d", {"paths": _PATHS}),
    "shapenet": SourceCommand(
        "ShapeNet with 3D-R2N2's renderings",
        "shapenet",
        {
            "root": _PATH,
            "--splits": _make_file_argument("pix2mesh_splits_val05.json, else 3D-R2N2's split"),
        },
    ),
    "modelnet": SourceCommand(
        "ModelNet's directory or zip file, or an .npz of voxels", "ModelNet10.zip", {"path": _PATH}
    ),
    "nyu_depth": SourceCommand(
        "NYU Depth V2's labelled .mat, or TFDS's directory",
        "nyu_depth_v2_labeled.mat",
        {"path": _PATH, "--splits": _make_file_argument("splits.mat beside the file")},
    ),
}


def add_asset_front(add: Any) -> None:
    add("--asset-front", **_ASSET_FRONT)


def _add_common_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", required=True, metavar="DATA", help="the output directory")
    add("--classes", nargs="+", action="extend", metavar="NAME", help="keep only these classes")
    add(
        "--max-side",
        type=parse_positive_int,
        default=2048,
        metavar="PX",
        help="downscale photos with a longer side; default: %(default)s",
    )
    add(
        "--skip-bad",
        action="store_true",
        help="count and skip photos with an invalid file or label",
    )
    add(
        "--trust-geometry",
        action="store_true",
        help="accept implausible sizes, rotations and cameras, and cuboids that miss their boxes",
    )


def add_prepare(commands: Any) -> None:
    parser = add_command(
        commands,
        "prepare",
        "write a data set as records; the same command resumes",
        "relnet prepare table objects.csv --out data/mine",
    )
    sources = parser.add_subparsers(dest="source", required=True, metavar="SOURCE")
    for name, (summary, example, arguments) in SOURCES.items():
        parser = add_command(sources, name, summary, f"relnet prepare {name} {example} --out DATA")
        for argument, keywords in arguments.items():
            parser.add_argument(argument, **keywords)
        _add_common_arguments(parser)
