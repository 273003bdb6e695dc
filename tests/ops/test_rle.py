import json
import random
import re

import numpy
import pytest
import references
import torch
from support import (
    FLOATS,
    NAN,
    assert_same,
    for_each_seed,
    not_emulated,
    random_boxes,
    random_masks,
)

from detops_torch import decode_rle, encode_rle, paste_masks, paste_masks_rle


def listed(mask):
    """The uncompressed form, in which COCO's files hold crowds."""
    return {"size": list(mask.shape), "counts": references.run_lengths(mask)}


@pytest.mark.parametrize("size", [(1, 1), (1, 70), (70, 1), (9, 64), (130, 300)])
def test_texts_match_the_contract(device, size):
    masks = random_masks(9, *size)
    masks[0], masks[1], masks[2], masks[3] = False, True, False, torch.rand(size) < 0.5
    masks[2, -1, -1] = True
    expected = references.encode_rle(masks)
    assert encode_rle(masks.to(device)) == encode_rle((masks.byte() * 7).to(device)) == expected
    assert encode_rle(masks.mT.contiguous().to(device).mT) == expected
    as_bytes = [rle | {"counts": rle["counts"].encode()} for rle in expected]
    for rles in (json.loads(json.dumps(expected)), as_bytes, map(listed, masks)):
        decoded = decode_rle(rles, device)
        assert decoded.device.type == device
        assert_same(decoded, masks)


def test_the_first_run_is_of_zeros(device):
    masks = torch.tensor([False, True], device=device).view(2, 1, 1).expand(2, 2, 3)
    assert [rle["counts"] for rle in encode_rle(masks)] == ["6", "06"]


def test_nothing_to_encode(device):
    assert encode_rle(torch.zeros(0, 3, 4, dtype=torch.bool, device=device)) == []
    assert decode_rle([], device).shape == (0, 0, 0)
    rles = encode_rle(torch.zeros(1, 0, 4, dtype=torch.bool, device=device))
    assert rles == [{"size": [0, 4], "counts": "0"}] and decode_rle(rles).shape == (1, 0, 4)


def test_runs_may_be_empty_and_forms_mixed(device):
    runs = [0, 0, 1, 2, 0, 1, 2, 0, 0]
    forms = runs, tuple(runs), numpy.array(runs, numpy.uint32), "132", bytearray(b"132")
    masks = decode_rle([{"size": (3, 2), "counts": counts} for counts in forms], device)
    assert masks.int().tolist() == [[[0, 1], [1, 0], [1, 0]]] * 5


@pytest.mark.parametrize("threshold", [0.5, 0.0, -0.1])
@pytest.mark.parametrize("dtype, padding", list(zip(FLOATS, (1, 0, 3, 1))), ids=str)
def test_pasting_equals_encoding_the_pasted(device, dtype, padding, threshold):
    masks = (torch.rand(12, 1, 7, 9) * 2 - 0.7).to(device, dtype)
    boxes = random_boxes(12, 300, (0.5, 400), torch.promote_types(dtype, torch.float32))
    boxes[:4] = torch.tensor(
        [[-9, -9, 400, 400], [NAN, 0, 5, 5], [500, 0, 600, 9], [0, 500, 9, 600]]
    )
    arguments = masks, boxes.to(device), (150, 290), padding, threshold
    assert paste_masks_rle(*arguments) == references.encode_rle(paste_masks(*arguments)[:, 0])


GOOD = {"size": [2, 3], "counts": "123"}


@pytest.mark.parametrize(
    "bad, fault",
    [
        ({"counts": "122"}, "add up to 5, not to its 6 pixels"),
        ({"counts": ""}, "add up to 0"),
        ({"counts": []}, "add up to 0"),
        ({"counts": [1, 2, 4]}, "more than its 6 pixels, from run 2"),
        ({"counts": [2**63 - 1, 2**63 - 1, 8]}, "more than its 6 pixels, from run 0"),
        ({"counts": [-1, 7]}, "run 0 has the negative length -1"),
        ({"counts": "O7"}, "negative length"),
        ({"counts": "1 23"}, "stray byte 32 at 1"),
        ({"counts": "12é"}, "stray byte 195 at 2"),
        ({"counts": "\ud800"}, "stray byte"),
        ({"counts": b"123\0"}, "stray byte 0 at 3"),
        ({"counts": "123P"}, "end within a number"),
        ({"counts": "o" * 99}, "too long a number"),
        ({"counts": [1.5, 4.5]}, "counts must be a list of 64-bit integers"),
        ({"counts": [2**64]}, "counts must be"),
        ({"counts": None}, "counts must be"),
        ({"size": [3, 2]}, r"size is \[3, 2\], but that of item 0 is \[2, 3\]"),
        ({"size": [2, 3, 1]}, "size has 3 numbers"),
        ({"size": "23"}, "size must be"),
        ([[0, 0, 1, 1, 2, 0]], "it is a list, and not a dict"),
    ],
)
def test_a_malformed_item_is_named(bad, fault):
    with pytest.raises(ValueError, match=f"item 1 is malformed: .*{fault}"):
        decode_rle([GOOD, GOOD | bad if isinstance(bad, dict) else bad, GOOD])


@pytest.mark.parametrize("size", [[-2, -3], [2**20, 2**20], [2**62, 4], [0, 2**40], [1, 2**31]])
def test_an_absurd_size_is_refused(size):
    with pytest.raises(ValueError, match="item 0 is malformed: its size"):
        decode_rle([{"size": size, "counts": [min(size[0] * size[1], 2**62)]}])


def test_too_many_large_masks_are_refused():
    with pytest.raises(ValueError, match="from item 64 on"):
        decode_rle([{"size": [2**15, 2**15], "counts": [2**30]}] * 10_000)
    with pytest.raises(RuntimeError, match="image_size of at most"):
        paste_masks_rle(torch.ones(1, 1, 2, 2), torch.ones(1, 4), 2**16)


def test_a_missing_key_is_named():
    with pytest.raises(ValueError, match="item 0 is malformed: it has no 'size'"):
        decode_rle([{"counts": "123"}])


@not_emulated
def test_a_compiled_function_leaves_them_to_python():
    def encoded(masks, boxes):
        rles = encode_rle(masks[:, 0] > 0.5) + paste_masks_rle(masks * 2, boxes, 5)
        return rles, ~decode_rle(rles)

    inputs = torch.rand(2, 1, 5, 5), random_boxes(2, 5)
    actual, expected = torch.compile(encoded, backend="eager")(*inputs), encoded(*inputs)
    assert actual[0] == expected[0] and actual[1].equal(expected[1])


def test_one_rle_in_place_of_a_list_is_refused():
    with pytest.raises(TypeError, match=r"Pass \[rle\]"):
        decode_rle(GOOD)


def runs_of(text):
    """An independent reader, which returns None for what is no text of runs."""
    numbers = re.findall(r"[P-o]{0,6}[0-O]", text)
    if "".join(numbers) != text:
        return None
    runs = []
    for number in numbers:
        value = sum((ord(digit) - 48) % 32 << 5 * i for i, digit in enumerate(number))
        value -= (number[-1] >= "@") << 5 * len(number)
        runs.append(value + (runs[-2] if len(runs) > 2 else 0))
    return runs


def test_damaged_texts_raise_or_give_their_mask(device):
    """Under `make sanitize` this is the fuzzer, and DETOPS_SEEDS makes it long."""

    def check():
        size = [random.randint(1, 40), random.randint(1, 40)]
        [rle] = references.encode_rle(random_masks(1, *size))
        for _ in range(30):
            text = list(rle["counts"])
            for _ in range(random.randint(1, 3)):
                at, code = random.randint(0, len(text)), random.choice([0, 80, 111, 255])
                new = chr(random.choice([code, 48, random.randint(48, 111)])) * random.randint(0, 8)
                text[at : at + random.choice([0, 0, 1, 99])] = new[: random.choice([0, 1, 2, 8])]
            runs, item = runs_of("".join(text)), {"size": size, "counts": "".join(text)}
            if runs and min(runs) >= 0 and sum(runs) == size[0] * size[1]:
                flat = (torch.arange(len(runs)) % 2 == 1).repeat_interleave(torch.tensor(runs))
                assert_same(decode_rle([item], device)[0], flat.view(size[::-1]).T)
            else:
                with pytest.raises(ValueError, match="item 0 is malformed"):
                    decode_rle([item], device)

    for_each_seed(check, weight=2)


def test_random_masks_and_pastings(device):
    def check():
        count, size = random.randint(1, 6), (random.randint(1, 140), random.randint(1, 140))
        masks = random_masks(count, *size)
        assert encode_rle(masks.to(device)) == references.encode_rle(masks)
        assert_same(decode_rle(references.encode_rle(masks), device), masks)
        small = torch.rand(count, 1, random.randint(1, 9), random.randint(1, 9)).to(device)
        boxes = random_boxes(count, max(size), (0.3, 200)).to(device)
        arguments = small, boxes, size, random.randint(0, 2), random.uniform(-0.1, 1)
        assert paste_masks_rle(*arguments) == references.encode_rle(paste_masks(*arguments)[:, 0])

    for_each_seed(check)


def test_whole_numbers_may_be_floats(device):
    expected = decode_rle([{"size": [4, 5], "counts": [3, 17]}], device)
    for form in (list, numpy.float32, torch.tensor):
        rle = {"size": form([4.0, 5.0]), "counts": form([3.0, 17.0])}
        assert_same(decode_rle([rle], device), expected)
    for size in ([4.5, 5], [NAN, 5], [float("inf"), 5]):
        with pytest.raises(ValueError, match="its size must be"):
            decode_rle([{"size": size, "counts": [3, 17]}])
