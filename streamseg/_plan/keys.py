"""Keys for the plan's random choices. Stored loader state depends on them: they must never change."""

import hashlib


def derive(*parts: int | str) -> int:
    """A key below 2**63 that depends on every part."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1
