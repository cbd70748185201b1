"""Texts that tokenizer engines tend to disagree on. The fast engine must pass them before it is used."""

# Custom tokenizers are fingerprinted by their ids for these, so the list must never change.
PROBES = [
    "",
    " ",
    "a",
    "Hello, world! It's 2023; they'RE here, I'LL go, we'd've won 1234567 of 3.14159%.",
    "  leading, trailing  ",
    "tabs\tand\t\tnewlines\n\n\nand\r\nreturns\r \n ",
    "def f(x):\n    if x >= 10:\n        return {'a': [1,  2,   30]}  # done\n\n",
    "CamelCaseWORDS snake_case kebab-case http://example.com/a/b?c=d&e=f//\n/",
    "na\xefve caf\xe9 cafe\u0301 \u212b \ufb01 \u1e9e \u0130stanbul \u039f\u0394\u039f\u03a3 '\u017f",
    "\u4f60\u597d\uff0c\u4e16\u754c\u3002\u3053\u3093\u306b\u3061\u306f \ud55c\uad6d\uc5b4 \u1112\u1161\u11ab",
    "\u0645\u0631\u062d\u0628\u0627 \u0661\u0662\u0663 \u0928\u092e\u0938\u094d\u0924\u0947 \xbd\xb2 \u2167",
    "\U0001f9a6 \U0001f468\u200d\U0001f469\u200d\U0001f467 \U0001d518 \ufffd \ufeff \U0010ffff",
    "no\xa0break\xa0\xa01\u2003em\u2028line\u2029para\u3000wide\u200bzero\x85next",
    "\x00\x01\x04\x0b\x0c\x1b[0m\x1c\x1f\x7f",
    "\u180e's",
    "\u2581 \u2581\u2581a",
    " " * 70 + "x" + "=" * 70 + "a" * 70 + "\n" * 9,
]
