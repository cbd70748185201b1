"""The small messages with which a template is probed. Each text is a word that no template prints by itself."""

from tokmap.conversation import Message

INSTRUCTION, QUESTION, THOUGHT, ANSWER, ARGUMENT, OUTCOME = (
    f"Probe{word}" for word in ("instruction", "question", "thought", "answer", "argument", "outcome")
)
CALL_ID = "abcde1234"  # Mistral's templates want nine characters

SYSTEM: Message = {"role": "system", "content": INSTRUCTION}
USER: Message = {"role": "user", "content": QUESTION}
REPLY: Message = {"role": "assistant", "content": ANSWER}
RESULT: Message = {"role": "tool", "name": "look", "tool_call_id": CALL_ID, "content": OUTCOME}
TOOL = {
    "type": "function",
    "function": {
        "name": "look",
        "description": "Looks.",
        "parameters": {"type": "object", "properties": {"at": {"type": "string", "description": "What."}}},
    },
}
