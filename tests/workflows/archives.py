"""The archives that a release wrote on each set-up."""

import shutil
from pathlib import Path

from tests import frameworks


def unpacked(kind, writer, tmp_path_factory):
    frameworks.skip_if_older_than_the_fixtures()
    folder = tmp_path_factory.mktemp(writer)
    archive = Path(__file__).parent / "fixtures" / f"{kind}_{writer}.tar.xz"
    shutil.unpack_archive(archive, folder, filter="data")
    return folder
