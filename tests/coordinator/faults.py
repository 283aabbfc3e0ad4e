"""Ways in which a tenant can spoil its folder. Each takes the path of a sound cache file."""

import os
import random

from tests.coordinator.files import HamiFile


def link(path):
    path.rename(path.parents[2] / "elsewhere")
    path.symlink_to(path.parents[2] / "elsewhere")


def linked_folder(path):
    path.parent.rename(path.parents[2] / "elsewhere")
    path.parent.symlink_to(path.parents[2] / "elsewhere")


def fifo(path):
    path.unlink()
    os.mkfifo(path)


def folder(path):
    path.unlink()
    path.mkdir()


def crowd(path):
    for number in range(100):
        path.with_name(str(number)).touch()


def rename_folder(name):
    return lambda path: path.parent.rename(path.parent.with_name(name))


FAULTS = {
    "link": (link, "symbolic link"),
    "linked folder": (linked_folder, "is a link"),
    "fifo": (fifo, "not a regular file"),
    "folder": (folder, "not a regular file"),
    "huge": (lambda path: os.truncate(path, 1 << 40), "over 64 MiB"),
    "cut": (lambda path: os.truncate(path, 5000), "cut short"),
    "empty": (lambda path: os.truncate(path, 0), "empty"),
    "garbage": (lambda path: path.write_bytes(random.Random(1).randbytes(2008953)), "magic"),
    "crowd": (crowd, "over 64 files"),
    "quotes": (rename_folder('a"} 1\nup{b="_c'), "not that of a slice"),
    "bytes": (rename_folder("a\udcff_c"), "not that of a slice"),
    "file name": (lambda path: path.rename(path.with_name("a\n.cache")), "name"),
    "uuid": (lambda path: HamiFile(path, cards=['GPU-"\n\x1b[2J']), "UUID"),
}
