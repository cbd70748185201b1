"""Requests to web servers and object stores: one retry policy, a file as a stream, and many ranges at once."""
