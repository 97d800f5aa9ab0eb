"""The command-line parser. No heavy imports, so that `--help` starts quickly."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from relnet_jax.cli.argument_types import Parser, add_command, parse_positive_int
from relnet_jax.cli.prepare_arguments import add_asset_front, add_prepare

_OVERRIDE_PREFIX = "--config."


def _add_demo(commands: Any) -> None:
    parser = add_command(
        commands,
        "demo",
        "generate rooms, train a tiny model, score it and draw a scene",
        "relnet demo",
    )
    add = parser.add_argument
    add("--out", type=Path, default=Path("relnet-demo"), metavar="DIR", help="default: %(default)s")
    add(
        "--scenes",
        type=parse_positive_int,
        default=800,
        metavar="N",
        help="rooms to generate; default: %(default)s",
    )


def _add_show(commands: Any) -> None:
    parser = add_command(
        commands,
        "show",
        "draw a data set's labels over its photos",
        "relnet show DATA --out previews",
    )
    add = parser.add_argument
    add("data", metavar="DATA", help="a directory written by `relnet prepare`")
    add("--out", type=Path, required=True, metavar="DIR", help="receives SPLIT_INDEX.png")
    add("--split", help="default: every split")
    add(
        "--count",
        type=parse_positive_int,
        default=8,
        metavar="N",
        help="per split; default: %(default)s",
    )
    add("--overwrite", action="store_true", help="replace earlier images")


def _add_hosts(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("several hosts", "Run the same command on each.").add_argument
    add("--coordinator", metavar="HOST:PORT", help="where host 0 listens")
    add("--hosts", type=parse_positive_int, metavar="N", help="the number of processes")
    add("--host-index", type=int, metavar="I", help="this process's index, from 0")
    add("--cluster", choices=["slurm", "tpu"], help="take those three from the cluster instead")


def _add_train(commands: Any) -> None:
    parser = add_command(
        commands,
        "train",
        "train a model; the same command resumes",
        "relnet train --config tiny --data data/rooms --workdir runs/tiny --config.steps=2000",
    )
    add = parser.add_argument
    add(
        "--config",
        required=True,
        metavar="NAME|FILE",
        help="a name such as tiny, laptop or paper, or a Python file; change any key with "
        "--config.KEY=VALUE",
    )
    add(
        "--data",
        required=True,
        nargs="+",
        action="extend",
        metavar="DATA",
        help="prepared sets, whose train splits are mixed",
    )
    add("--workdir", required=True, metavar="RUN", help="the run directory")
    add("--init-from", metavar="RUN", help="fine-tune a run, a model file, or: shipped")
    add(
        "--proposals",
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="COCO results for each train split; the last steps train on these boxes",
    )
    _add_hosts(parser)


def _add_detect(commands: Any) -> None:
    parser = add_command(
        commands,
        "detect",
        "write a trained detector's boxes on a data set as COCO results",
        "relnet detect runs/detector --data data/rooms --out detections.json",
    )
    add = parser.add_argument
    add("run", metavar="RUN", help="a run that trained a detector, or: shipped")
    add("--data", required=True, metavar="DATA", help="a directory written by `relnet prepare`")
    add("--out", required=True, metavar="FILE")
    add("--split", help="default: test, or train with --proposals")
    add("--proposals", action="store_true", help="write boxes for `relnet train --proposals`")
    add("--overwrite", action="store_true", help="replace an earlier output")
    _add_hosts(parser)


def _add_evaluate(commands: Any) -> None:
    parser = add_command(
        commands,
        "evaluate",
        "score a run on a data set's labels, or on detections",
        "relnet evaluate runs/tiny --data data/rooms",
    )
    add = parser.add_argument
    add("run", metavar="RUN", help="a run directory, a model file, or: shipped")
    add("--data", required=True, metavar="DATA", help="a directory written by `relnet prepare`")
    add("--split", default="test", help="default: %(default)s")
    add("--detections", metavar="FILE", help="COCO results; gives average precisions instead")
    add(
        "--shapes",
        action="store_true",
        help="score the paper's shapes too; other heads' always are",
    )
    add("--nyu-crop", action="store_true", help="score maps inside NYU Depth V2's usual crop")
    add("--json", action="store_true", help="print only JSON")
    add(
        "--omni3d",
        metavar="DIR",
        help="also write the predictions for Omni3D's evaluator, in a new directory",
    )
    _add_hosts(parser)


def _add_predict(commands: Any) -> None:
    parser = add_command(
        commands,
        "predict",
        "turn photos of rooms into 3D scenes",
        "relnet predict room.jpg --out scenes",
    )
    add = parser.add_argument
    add(
        "photos",
        type=Path,
        nargs="+",
        metavar="PHOTO|DIR",
        help="photos, or directories, with their subdirectories",
    )
    add(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="receives STEM.html, .png, .glb and .json",
    )
    add("--model", metavar="RUN", help="a run directory or model file; default: the shipped model")
    add("--overwrite", action="store_true", help="predict every photo again")
    add(
        "--least-score",
        type=float,
        metavar="P",
        help="the minimum score of a detection; lower it to find more",
    )
    add(
        "--boxes",
        type=Path,
        metavar="FILE|DIR",
        help='a JSON list of {"box": [x0, y0, x1, y1], "label": "chair"}, '
        "a directory of STEM.json, or COCO results; default: detect the furniture",
    )
    add(
        "--coco-names",
        type=Path,
        metavar="FILE",
        help="the COCO annotation file that names the image and category ids of --boxes",
    )
    add(
        "--K-size",
        type=parse_positive_int,
        nargs=2,
        metavar=("WIDTH", "HEIGHT"),
        help="the photo size that --intrinsics or --focal is for; they are rescaled to each photo",
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("--intrinsics", type=Path, metavar="FILE", help="the 3x3 camera matrix, as text or JSON")
    add("--focal", type=float, metavar="PX", help="in pixels; default: from EXIF, else assumed")


def _add_export(commands: Any) -> None:
    parser = add_command(
        commands,
        "export",
        "write a run's model as one file, without its checkpoints",
        "relnet export runs/mine --out mine.safetensors",
    )
    add = parser.add_argument
    add("run", metavar="RUN", help="a directory written by `relnet train`")
    add("--out", type=Path, required=True, metavar="FILE")
    add("--overwrite", action="store_true", help="replace an earlier output")


def _add_reproduce(commands: Any) -> None:
    parser = add_command(
        commands,
        "reproduce",
        "train and score what a table of the paper needs; the same command resumes",
        "relnet reproduce table1 --out results",
    )
    add = parser.add_argument
    tables = ["table1", "table2", "table3", "table4", "ablations", "all", "shapes"]
    add("table", choices=tables, metavar="TABLE", help=", ".join(tables) + "; all is the paper's")
    add("--out", required=True, metavar="DIR", help="receives tables, figures and runs")
    add("--data", metavar="DATA", help="a prepared set; default: generated rooms")
    add("--real-data", metavar="DATA", help="a set to fine-tune on, for table1_real and table4")
    add("--budget", choices=["laptop", "paper"], default="laptop", help="default: %(default)s")
    add(
        "--seeds",
        type=parse_positive_int,
        metavar="N",
        help="default: 3 for the paper's tables on a laptop, else 1",
    )
    add(
        "--scenes",
        type=parse_positive_int,
        metavar="N",
        help="rooms to generate; default: by the budget",
    )
    add("--detections", metavar="FILE", help="COCO results on --data's test split, for table2")
    add("--real-detections", metavar="FILE", help="the same for --real-data and table4")
    add = parser.add_argument_group("for shapes").add_argument
    add(
        "--poses-from",
        default="shipped",
        metavar="RUN",
        help="Mesh R-CNN's pose heads; default: %(default)s",
    )
    add(
        "--other-assets",
        type=Path,
        nargs="+",
        metavar="PATH",
        help="furniture to score on, and never train on",
    )
    add_asset_front(add)
    _add_hosts(parser)


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Parses `argv`, collecting `--config.KEY=VALUE` options in `overrides`. Exits on an error."""
    parser = Parser(
        prog="relnet",
        description="One photo of a room in, every object's 3D pose and shape out.",
        epilog="Start with `relnet demo`. Each command has its own --help.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for add in (
        _add_predict,
        _add_demo,
        add_prepare,
        _add_show,
        _add_train,
        _add_detect,
        _add_evaluate,
        _add_export,
        _add_reproduce,
    ):
        add(commands)

    overrides, other_arguments, remaining = {}, [], iter(argv)
    for argument in remaining:
        if argument.startswith(_OVERRIDE_PREFIX):
            key, has_value, value = argument.removeprefix(_OVERRIDE_PREFIX).partition("=")
            overrides[key] = value if has_value else next(remaining, "")
        else:
            other_arguments.append(argument)
    arguments = parser.parse_args(other_arguments, argparse.Namespace(overrides=overrides))
    if overrides and arguments.command not in ("train", "demo", "reproduce"):
        parser.error("--config.KEY=VALUE applies to train, demo and reproduce only")
    return arguments
