"""The gate and Student-t noise."""
