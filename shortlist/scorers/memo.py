from contextlib import nullcontext


def shared_memo(wanted: bool = True) -> nullcontext[None]:
    """Does nothing: pass an `EmbeddingCache` in the `TrainingSet`."""
    return nullcontext()
