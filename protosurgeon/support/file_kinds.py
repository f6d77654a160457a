"""Tells from its first bytes what a file is that was given in place of a model."""

from __future__ import annotations

import re

_GIVE_THE_SOURCE = "Pass the TensorFlow model that it was converted from"
_KINDS = {
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the model itself with `git lfs pull`",
    rb"(/annex/|(\.\./)*\.git/annex/)objects/": (
        "a git-annex pointer. Fetch the model itself with `git annex get`"
    ),
    # These are zip, gzip, bzip2, xz, 7z, rar and tar.
    rb"PK\x03\x04|\x1f\x8b|BZh|\xfd7zXZ|7z\xbc\xaf|Rar!|(?s:.{257})ustar": (
        "an archive. Unpack it first"
    ),
    rb"(\xef\xbb\xbf)?\s*<(?i:!doctype|html|\?xml|head)": (
        "a web page. Download the raw file instead"
    ),
    rb'(\xef\xbb\xbf)?\s*\{\s*"\w+"\s*:': (
        "JSON that has a syntax error, or that a Keras model's `to_json` did not write"
    ),
    rb"(?s:.{4})TFL3": f"a LiteRT (.tflite) model. {_GIVE_THE_SOURCE}",
    rb"\x08[\x03-\x1f][\x12\x28\x3a]": f"an ONNX model. {_GIVE_THE_SOURCE}",
    rb"\xff\xfe|\xfe\xff": "UTF-16 text. Save it as UTF-8",
    rb"\s*\Z": "empty. Save or download it again",
}


def identify(head: bytes) -> str | None:
    """Returns what a file that begins with these bytes is, and the way out, if that is known."""
    for signature, kind in _KINDS.items():
        if re.match(signature, head):
            return kind
    return None
