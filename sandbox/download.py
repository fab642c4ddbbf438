"""Unpacks one package into a folder, with no root: `download.py conda|debian FOLDER PACKAGE`.

A script, because py-rattler leaves threads behind and `tenantry run` forks afterwards. The Debian half
uses the standard library alone, so the Makefile can fetch pip with it.
"""

import asyncio
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# kubernetes-server depends on the kubelet's package: 39 MB that nothing here runs.
UNUSED = {"kubernetes-node"}


async def from_conda(spec: str, folder: Path, scratch: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    records = await solve(
        ["conda-forge"],
        [spec],
        gateway=Gateway(cache_dir=folder.parent / "index"),
        virtual_packages=VirtualPackage.detect(),
    )
    wanted = [record for record in records if record.name.normalized not in UNUSED]
    await install(wanted, folder, cache_dir=scratch, execute_link_scripts=False, show_progress=False)


def from_debian(package: str, folder: Path, scratch: Path) -> None:
    if not (shutil.which("apt-get") and shutil.which("dpkg")):
        raise RuntimeError("this machine has no apt")

    def run(*command: str) -> str | None:
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
        return None if done.returncode == 0 else done.stderr.strip() or f"{command[0]} failed"

    if run("apt-get", "download", package):
        # The machine's package lists are missing or old: fetch private ones.
        (scratch / "lists/partial").mkdir(parents=True)
        apt = ("apt-get", "-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}/cache")
        # One broken source fails the update, though the others may well serve.
        update_error = run(*apt, "update")
        if error := run(*apt, "download", package):
            raise RuntimeError(update_error or error)
    if error := run("dpkg", "-x", str(next(scratch.glob("*.deb"))), str(folder)):
        raise RuntimeError(error)


def main(source: str, destination: str, package: str) -> None:
    folder = Path(destination).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".scratch-") as scratch:
        if source == "conda":
            asyncio.run(from_conda(package, folder, Path(scratch)))
        else:
            from_debian(package, folder, Path(scratch))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:
        sys.exit(" ".join(str(error).split()) or type(error).__name__)
