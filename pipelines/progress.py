"""How a run tells its caller where it stands."""


class Progress:
    """Ignores everything. Subclass it to show progress."""

    def begin(self, step: str) -> None:
        """A step starts."""

    def advance(self, label: str, done: int, total: int) -> None:
        """One more of a step's tasks has finished."""

    def say(self, message: str) -> None:
        """Something that should not wait for the report."""
