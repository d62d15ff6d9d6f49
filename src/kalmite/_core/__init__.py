"""The compiled machinery under the public classes. Nothing here is public."""
