"""Unpacks one package into a folder, with no root: `download.py conda|debian FOLDER PACKAGE...`.

It is a script, because py-rattler leaves threads behind and `tenantry run` forks afterwards. The Makefile may call it
before anything is installed, so only the standard library is imported at the top.
"""

import asyncio
import subprocess
import sys
import tempfile
from pathlib import Path

# kubernetes-server depends on the kubelet's package: 39 MB that nothing here runs.
UNUSED = {"kubernetes-node"}


async def from_conda(specs: tuple[str, ...], folder: Path, scratch: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    gateway = Gateway(cache_dir=folder.parent / "index")
    records = await solve(["conda-forge"], specs, gateway=gateway, virtual_packages=VirtualPackage.detect())
    wanted = [record for record in records if record.name.normalized not in UNUSED]
    await install(wanted, folder, cache_dir=scratch, execute_link_scripts=False, show_progress=False)


def from_debian(package: str, folder: Path, scratch: Path) -> None:
    """Uses private package lists, since the machine's may be missing or old, and only root can update those."""
    (scratch / "lists/partial").mkdir(parents=True)
    apt = ("apt-get", "-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}/cache")
    # One broken source fails the update, though the others may well serve.
    subprocess.run([*apt, "update"], cwd=scratch, stdout=subprocess.DEVNULL)
    subprocess.run([*apt, "download", package], cwd=scratch, stdout=subprocess.DEVNULL, check=True)
    subprocess.run(["dpkg", "-x", *scratch.glob("*.deb"), folder], check=True)


def main(source: str, destination: str, *packages: str) -> None:
    folder = Path(destination).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".scratch-") as scratch:
        if source == "conda":
            asyncio.run(from_conda(packages, folder, Path(scratch)))
        else:
            from_debian(packages[0], folder, Path(scratch))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except subprocess.CalledProcessError:
        sys.exit(1)  # The program has said why.
    except Exception as error:
        sys.exit(" ".join(str(error).split()) or type(error).__name__)
