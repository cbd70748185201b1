{"text": "fourteen", "score": 0}
