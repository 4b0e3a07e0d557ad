"""The floor for any tool: python inflate_only.py FOLDER... inflates each file and keeps nothing."""

import sys
from pathlib import Path

from zlib_ng import gzip_ng

buffer = bytearray(2**19)
for folder in sys.argv[1:]:
    for path in Path(folder).iterdir():
        with gzip_ng.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            while file.readinto(buffer):
                pass
