"""Philox4x32-10 on Python integers, and the stream of bits that `random` draws from it."""

import numpy as np

KEY = np.uint32([0x12345678, 0x9ABCDEF0])


def philox(key, counter):
    key, words = [int(k) for k in key], [int(c) for c in counter]
    for _ in range(10):
        first, second = divmod(words[2] * 0xCD9E8D57, 2**32), divmod(words[0] * 0xD2511F53, 2**32)
        words = [first[0] ^ words[1] ^ key[0], first[1], second[0] ^ words[3] ^ key[1], second[1]]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return np.uint32(words)


def stream(shape, dtype=np.uint32):
    words = np.concatenate(
        [philox(KEY, [i, 0, 0, 0]) for i in range(np.prod(shape, dtype=int) + 1)]
    )
    return words.view(dtype)[: np.prod(shape, dtype=int)].reshape(shape)
