"""The runs that each test of a training needs."""
