"""Files that are not what their names say."""

from pathlib import Path

from segeval.errors import InputError


class DamagedFile(InputError):
    def __init__(self, subject: object, cause: str, remedy: str = "Copy or export the file again") -> None:
        super().__init__(subject, cause, remedy)


def not_this_format(path: Path, format_name: str) -> DamagedFile:
    """The error for a file that cannot be parsed, with its likely story."""
    with path.open("rb") as file:
        head = file.read(256)
    if not head:
        return DamagedFile(path, "the file is empty (0 bytes)")
    if head.startswith(b"version https://git-lfs"):
        return DamagedFile(path, "it is a Git LFS pointer, not the image", "Fetch the image with `git lfs pull`")
    if head.startswith(b"/annex/objects/"):
        return DamagedFile(path, "it is a git-annex pointer, not the image", "Fetch the image with `datalad get`")
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return DamagedFile(path, "it is a web page, not an image", "Download the file again")
    return DamagedFile(path, f"it has no valid {format_name} header: it is cut short, damaged or another format")
