"""Input past these limits is refused at once."""

MAX_TEXT_CHARS = 1_000_000
MAX_COLUMNS = 5_000
MAX_CLASSES = 10_000
MAX_TRAINING_ROWS = 1_000_000
