"""The console. Each module here answers for the script of the same name, and masks what it sends.

A screen polls with short requests and holds no connection, since a browser has only six to a host.
"""
