"""Words that figures, the report and the panel share."""


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Such as "1 region" or "1,200 regions". Give the `plural` if it is not the noun with an s."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {plural or noun + 's'}"
