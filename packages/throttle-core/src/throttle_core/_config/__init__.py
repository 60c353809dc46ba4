"""Rules, rates, durations and options: parsed and checked once."""
