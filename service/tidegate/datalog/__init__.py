"""A compiler from Datalog to Python. It knows nothing about agents."""
