"""Conversations to ids and a loss mask.

A chat template is a program, and gives only a text. To learn which of that text is a reply, the conversation is
rendered a second time with invisible marks around each message's content. With digits for the marks:

    plain    <|user|>Hi<|end|><|assistant|>Hello<|end|>
    marked   <|user|>0Hi1<|end|><|assistant|>Hello3<|end|>
    trained                                  ^^^^^ ^^^^^^^

Small sample conversations have shown that this template puts `<|end|><|assistant|>` between a question and its reply,
and ends a reply with `<|end|>`. So the reply starts that far after mark 1, and ends with the first stop after mark 3.

| Word   | Meaning                                                                       |
|--------|-------------------------------------------------------------------------------|
| sign   | The private character that marks are made of. No text in the rendering has it |
| lead   | What stands between a message and the reply to it: `<|end|><|assistant|>`     |
| header | The part of a lead that opens the reply: `<|assistant|>`                      |
| stop   | A token that ends a reply: `<|end|>`                                          |
| ending | A stop that tokmap adds after the last reply, if the template prints none     |
| frame  | All that a template prints around the contents, for one sequence of roles     |

The steps, in order. Those between the first and the last run in a process of their own (`process`, `server`).

    settings             check the user's template and options
    renderer             take a row to its documents, by the next four
    spellings, calls     respell its messages in the form that the template prints
    traits, samples      learn the template's leads and stops
    document             render, and find the replies: by `frames` if the row is plain, else by `marks` and `turns`
    dropped, flags       note what the template did not print, and flags that were ignored
    encoder, masks       tokenize, and turn the trained characters into trained tokens
"""
