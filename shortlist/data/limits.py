"""Input past these limits is refused at once."""

from shortlist.errors import ShortlistError

MAX_TEXT_CHARS = 1_000_000
MAX_COLUMNS = 5_000
MAX_CLASSES = 10_000
MAX_TRAINING_ROWS = 1_000_000
MAX_SYNONYMS = 200_000
MAX_EXPANSION = 200  # Of a compressed file, beyond its first 50 MB.


def check_unpacked(name: str, packed: int, unpacked: int) -> None:
    if unpacked > 50_000_000 + MAX_EXPANSION * packed:
        raise ShortlistError(
            f"{name} unpacks to over {MAX_EXPANSION} times its size, which is the limit. If it is "
            "sound, give it as a plain .csv or .jsonl file."
        )
