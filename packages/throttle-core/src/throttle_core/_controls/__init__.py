"""An operator's orders: given from anywhere, kept in the store, and copied by every worker."""
