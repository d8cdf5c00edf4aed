"""How a run reports its progress to its caller."""


class Progress:
    """Receives a run's progress, and ignores it. Subclass it to show progress."""

    def begin(self, step: str) -> None:
        """Called when a step starts, with its KIND.NAME."""

    def advance(self, label: str, done: int, total: int) -> None:
        """Called when a task has finished: `done` of the `total` that the step calls `label`, such as "matching"."""

    def say(self, message: str) -> None:
        """Called with a message for the user that should not wait for the report."""
