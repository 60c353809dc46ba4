"""Requests over time, in few enough steps to chart however long the log is."""

_MOST_STEPS = 24
# Each width is a multiple of the one before, so that steps can be merged exactly.
_WIDTHS = [1, 5, 10, 30, 60, 300, 600, 1800, 3600, 10800, 21600, 43200] + [
    86400 * 2**doublings for doublings in range(18)
]


class Timeline:
    def __init__(self, policies: int) -> None:
        self._columns = 1 + policies
        self._widths = iter(_WIDTHS)
        self.width = next(self._widths)
        self._steps: dict[int, list[int]] = {}

    def counts_at(self, time: float) -> list[int]:
        """The requests, then each policy's refusals, for the caller to add to. Time only grows."""
        step = int(time // self.width)
        if step not in self._steps:
            if step - next(iter(self._steps), step) >= _MOST_STEPS:
                self._widen()
                return self.counts_at(time)
            self._steps[step] = [0] * self._columns
        return self._steps[step]

    def rows(self) -> list[tuple[int, list[int]]]:
        """Each step's start and counts, quiet steps too."""
        steps = range(min(self._steps), max(self._steps) + 1)
        return [(step * self.width, self._steps.get(step, [0] * self._columns)) for step in steps]

    def _widen(self) -> None:
        narrow, steps = self.width, self._steps
        self.width, self._steps = next(self._widths), {}
        for step, counts in steps.items():
            merged = self._steps.setdefault(step * narrow // self.width, [0] * self._columns)
            merged[:] = map(sum, zip(merged, counts, strict=True))
