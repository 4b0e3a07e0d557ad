"""DICOM: image series, SEG and RTSTRUCT. No text from a file but the names of its structures leaves this package."""

import re

DICOM_HEAD_BYTES = 132
# Old files lack the marker. They begin with a low element of group 2 or 8, and its type or its short length.
_FIRST_ELEMENTS = re.compile(rb"[\x02\x08]\0[\0-\x16]\0(?:[A-Z]{2}|.\0\0\0)", re.DOTALL)


def starts_like_dicom(head: bytes) -> bool:
    return head[128:DICOM_HEAD_BYTES] == b"DICM" or _FIRST_ELEMENTS.match(head) is not None
