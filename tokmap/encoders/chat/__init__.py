"""Conversations to ids and a loss mask: the chat template, its sandbox, and finding the replies."""
