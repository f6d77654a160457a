"""What people have in the place of a model's file, told from its first bytes."""

from __future__ import annotations

import re

_SIGNATURES = {
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the model itself with `git lfs pull`",
    rb"(/annex/|(\.\./)*\.git/annex/)objects/": "a git-annex pointer. Fetch the model itself with `git annex get`",
    rb"PK\x03\x04|\x1f\x8b|BZh|\xfd7zXZ|7z\xbc\xaf|Rar!|(?s:.{257})ustar": "an archive. Unpack it first",
    rb"(\xef\xbb\xbf)?\s*<(?i:!doctype|html|\?xml|head)": "a web page. Download the raw file instead",
    rb"(?s:.{4})TFL3": "a LiteRT (.tflite) model. Give the TensorFlow model that it was made from",
    rb"\x08[\x03-\x1f][\x12\x28\x3a]": "an ONNX model. Give the TensorFlow model that it was made from",
    rb"\xff\xfe|\xfe\xff": "UTF-16 text. Save it as UTF-8",
    rb"\s*\Z": "empty. Save or download it again",
}


def identify(head: bytes | memoryview) -> str | None:
    """What it is, and the way out."""
    return next(
        (meaning for signature, meaning in _SIGNATURES.items() if re.match(signature, head)), None
    )
