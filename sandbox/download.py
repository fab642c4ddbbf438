"""Unpacks one package into a folder, with no root: `download.py conda|debian FOLDER PACKAGE...`.

A script, because py-rattler leaves threads behind and `tenantry run` forks afterwards. The Makefile calls
`download.py pip FOLDER` before anything is installed, so only the standard library is imported at the top.
"""

import asyncio
import importlib.util
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# kubernetes-server depends on the kubelet's package: 39 MB that nothing here runs.
UNUSED = {"kubernetes-node"}


async def from_conda(specs: tuple[str, ...], folder: Path, scratch: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    records = await solve(
        ["conda-forge"],
        specs,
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


def pip_path(folder: Path, scratch: Path) -> Path:
    """A PYTHONPATH entry that holds pip alone. Debian's python3 comes with neither ensurepip nor pip."""
    if (ensurepip := importlib.util.find_spec("ensurepip")) and ensurepip.origin:
        for wheel in Path(ensurepip.origin).parent.glob("_bundled/pip-*.whl"):
            return wheel
    for wheel in Path("/usr/share").glob("python*-wheels/pip-*.whl"):
        return wheel
    if (pip := importlib.util.find_spec("pip")) and pip.origin:
        (folder / "pip").symlink_to(Path(pip.origin).parent)
        return folder
    try:
        from_debian("python3-pip-whl", folder, scratch)
    except RuntimeError as error:
        raise RuntimeError(f"this Python has no pip: install it (python3-pip). Tried apt: {error}") from error
    return next(folder.rglob("pip-*.whl"))


def main(source: str, destination: str, *packages: str) -> None:
    folder = Path(destination).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".scratch-") as scratch:
        if source == "conda":
            asyncio.run(from_conda(packages, folder, Path(scratch)))
        elif source == "pip":
            print(pip_path(folder, Path(scratch)))
        else:
            from_debian(packages[0], folder, Path(scratch))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:
        sys.exit(" ".join(str(error).split()) or type(error).__name__)
