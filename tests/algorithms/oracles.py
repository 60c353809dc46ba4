"""Each algorithm as its manual entry words it, with no care for speed and no code of the core's."""

import math
from datetime import datetime
from fractions import Fraction


class Log:
    def __init__(self, limit, period):
        self.capacity, self.period, self.admitted = limit, period, []

    def inside(self, now):
        return [(at, units) for at, units in self.admitted if now - self.period < at and units]

    def remaining(self, now):
        return self.capacity - sum(units for _, units in self.inside(now))

    def spend(self, now, cost):
        self.admitted.append([now, cost])
        return self.admitted[-1]

    def settle(self, now, charge, difference):
        if charge[0] > now - self.period:
            charge[1] += difference
        elif difference > 0:
            self.spend(now, difference)

    def resets_at(self, now):
        return min((at + self.period for at, _ in self.inside(now)), default=now)


class Bucket:
    def __init__(self, limit, period, burst=None):
        self.capacity, self.rate = burst or limit, Fraction(limit, period)
        self.tokens, self.at = self.capacity, 0

    def level(self, now):
        return min(self.tokens + (now - self.at) * self.rate, self.capacity)

    def remaining(self, now):
        return math.floor(self.level(now))

    def spend(self, now, cost):
        self.tokens, self.at = self.level(now) - cost, now

    def settle(self, now, charge, difference):
        self.spend(now, difference)

    def resets_at(self, now):
        return now + (self.capacity - self.level(now)) / self.rate


class Fixed:
    def __init__(self, limit, period):
        self.capacity, self.period, self.end, self.count = limit, period, 0, 0

    def new_end(self, now):
        return now + self.period

    def resets_at(self, now):
        return self.end if now < self.end and self.count else self.new_end(now)

    def remaining(self, now):
        return self.capacity - (self.count if now < self.end else 0)

    def spend(self, now, cost):
        self.end, self.count = self.resets_at(now), self.capacity - self.remaining(now) + cost
        return self.end

    def settle(self, now, charge, difference):
        if difference > 0 or now < charge == self.end:
            self.spend(now, difference)


class Calendar(Fixed):
    """A period lasts while the zone's clocks show the same label."""

    def __init__(self, limit, label, zone):
        super().__init__(limit, None)
        self.label = lambda time: datetime.fromtimestamp(time // 1000, zone).strftime(label)

    def new_end(self, now):
        end = now - now % 60_000
        for step in (86_400_000, 3_600_000, 60_000):
            while self.label(end + step) == self.label(now):
                end += step
        return end + 60_000
