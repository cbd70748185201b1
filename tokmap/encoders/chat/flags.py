"""The keys with which datasets mark a message as not to be trained."""

from collections.abc import Container, Iterator

from tokmap.conversation import ODD_FLAG, RESULT_ROLES, UNREAD_FLAG, Message, named

# For each, the value that keeps a message out of the loss. False counts as 0, and True as 1.
FLAGS = {"weight": 0, "train": 0, "loss": 0, "loss_weight": 0, "step_loss_mask": 0, "masked": 1}


def is_trained(message: Message) -> bool:
    """Whether no flag keeps a message out of the loss. One that has only a role and a content has no flags."""
    return len(message) == 2 or not any(message.get(key) == value for key, value in FLAGS.items())


def ignored_flags(message: Message, read: Container[str]) -> Iterator[str]:
    """Notes on the keys that may mark a message in some other way. `read` are the names that the template reads."""
    for key, value in message.items():
        if key in FLAGS:
            if value not in (0, 1):
                yield named(ODD_FLAG, key)
        elif value in (0, 1) and key not in read and key != "content":
            yield named(UNREAD_FLAG, key)
    content = message.get("content")
    if isinstance(content, list) and message["role"] not in RESULT_ROLES:  # a message is trained whole or not at all
        for key, value in FLAGS.items():
            if any(isinstance(part, dict) and part.get(key) == value for part in content):
                yield named(UNREAD_FLAG, f"content.{key}")
