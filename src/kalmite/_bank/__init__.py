"""Many filters of one model, whose tracks come and go."""
