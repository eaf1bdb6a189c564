"""Moves built native modules between two checkouts of the same sources, as a zip file.

`python -m tools.modules ARCHIVE` installs them in the current directory's checkout.
"""

import hashlib
import sys
import sysconfig
import zipfile
from pathlib import Path

_SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")


def hash_sources(root: Path) -> str:
    """Identifies the native sources that a GPU runs, by their names and contents."""
    files = [path for directory in ("cuda", "ffi") for path in (root / directory).rglob("*")]
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, [root / "CMakeLists.txt", *files])):
        digest.update(f"{path.relative_to(root)}\0".encode() + path.read_bytes() + b"\0")
    return digest.hexdigest()


def save_modules(root: Path, archive: Path) -> None:
    """Writes this Python version's modules to `archive`, with the hash of the sources."""
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        file.comment = hash_sources(root).encode()
        for path in (root / "jaxops").glob(f"*{_SUFFIX}"):
            file.write(path, path.name)


def install_modules(root: Path, archive: Path) -> None:
    """Exits with an error unless the modules were built from these sources, for this Python."""
    with zipfile.ZipFile(archive) as file:
        built, current = file.comment.decode(), hash_sources(root)
        if built != current:
            sys.exit(
                f"{archive} was built from the sources {built}, but this checkout has {current}"
            )
        if not any(name.endswith(_SUFFIX) for name in file.namelist()):
            sys.exit(f"{archive} has no module that ends in {_SUFFIX}, only {file.namelist()}")
        file.extractall(root / "jaxops")


if __name__ == "__main__":
    install_modules(Path.cwd(), Path(sys.argv[1]))
