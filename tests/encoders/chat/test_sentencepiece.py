"""With a SentencePiece model, a conversation has the ids that its maker's library gives."""

from importlib.resources import files

import pytest
import sentencepiece

import tokmap
from tests.chat import turns
from tests.encoders.chat.templates import real_templates
from tests.encoders.vocabularies import as_file, sentencepiece_model
from tests.support import documents

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[Q]_{{ m.content }}[A]"
    "{% else %}_{{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
)
CHATS = [turns("a tall lad", "sad"), turns(" spaced", "  twice", "2023", "7"), turns("", ""), turns("a [Q] b", "中")]


def written(path, tokenizer, template, chats=CHATS):
    tokmap.TokMapWriter(path, tokenizer, chat_template=template).add_docs({"messages": chat} for chat in chats)
    return documents(path)


@pytest.mark.parametrize(("space", "has_prefix"), [(" ", True), ("", True), (" ", False)])
def test_each_text_is_encoded_by_itself_with_one_space_before_it(tmp_path, space, has_prefix):
    model = sentencepiece_model(control_symbols="[Q],[A]", add_dummy_prefix=has_prefix)
    theirs = sentencepiece.SentencePieceProcessor(model_proto=model)
    ids = written(tmp_path, as_file(model), TEMPLATE.replace("_{{ m", space + "{{ m"))
    for at, chat in enumerate(CHATS):
        texts = theirs.encode([("" if has_prefix else space) + message["content"] for message in chat])
        wanted, mask = [theirs.bos_id()], [False]
        for question, answer in zip(texts[::2], texts[1::2], strict=True):
            wanted += [theirs["[Q]"], *question, theirs["[A]"], *answer, theirs.eos_id()]
            prompt = int(not has_prefix and answer[0] == theirs["▁"])  # the template's space, as a token of its own
            mask += [False] * (len(question) + 2 + prompt) + [True] * (len(answer) + 1 - prompt)
        assert ids[at] == wanted
        assert tokmap.open(tmp_path).mask(at).tolist() == mask


@pytest.mark.parametrize("file", ["tokenizer.model.v1", "mistral_instruct_tokenizer_240323.model.v3"])
def test_the_ids_are_those_of_mistral_s_own_library(tmp_path, file):
    pytest.importorskip("mistral_common")
    from mistral_common.protocol.instruct.request import ChatCompletionRequest
    from mistral_common.protocol.instruct.validator import ValidationMode
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    path, chats = str(files("mistral_common") / "data" / file), [*CHATS[:2], turns("Hi [INST]", "4\n", "Ça?", "Oui.")]
    theirs = MistralTokenizer.from_file(path, mode=ValidationMode.finetuning)
    third = TEMPLATE.replace("[Q]_", "[INST] ").replace("[A]", "[/INST]").replace("_{{ m", " {{ m")
    wanted = [theirs.encode_chat_completion(ChatCompletionRequest(messages=chat)).tokens for chat in chats]
    assert written(tmp_path, path, real_templates()["mistral"] if file.endswith("v1") else third, chats) == wanted
