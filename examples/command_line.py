"""The options that the examples share."""

import argparse
from pathlib import Path

import adinterface as ad


def parse(description, *, backend="numpy", plot=False, checkpoint=False, **counts):
    """Read `--backend`, `--plot` and `--checkpoint` where they apply, and an option for each of `counts`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--backend", type=_backend, default=backend, help=f"numpy, jax, torch, autograd or cupy ({backend})"
    )
    if plot:
        parser.add_argument("--plot", type=_picture, metavar="FILE.png", help="save a plot there")
    if checkpoint:
        parser.add_argument(
            "--checkpoint", type=_file, metavar="FILE", help="resume from there, and save there"
        )
    for name, default in counts.items():
        parser.add_argument(f"--{name}", type=_count, default=default, help=f"how many to run ({default})")
    return parser.parse_args()


def _backend(name):
    try:
        backend = ad.backend(name)
    except ad.BackendUnavailableError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if reason := backend.why_unavailable():
        raise argparse.ArgumentTypeError(reason)
    return backend


def _picture(name):
    path = Path(name)
    if path.suffix not in (".png", ".svg", ".pdf") or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(
            f"give a .png, .svg or .pdf file in a folder that exists, not {name}"
        )
    return path


def _file(name):
    path = Path(name)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"give a file in a folder that exists, not {name}")
    return path


def _count(text):
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"give a positive integer, not {text}")
    return int(text)
