"""What a caller gets back: the decision, its quotas, and the receipt to settle by."""
