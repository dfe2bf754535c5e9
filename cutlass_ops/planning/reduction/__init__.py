"""Plans a product whose lines are reduced."""
