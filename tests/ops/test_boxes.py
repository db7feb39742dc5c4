"""NonMaxSuppressionV3's batches, ties and refusals."""

import numpy as np
import pytest

import gradwire
from gradwire import ops
from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.references import expected


def arguments(boxes, scores, most=9, overlap=0.5, least=0):
    names = [x.name for x in OPS["NonMaxSuppressionV3"].inputs]
    values = np.float32(boxes), np.float32(scores), most, np.float32(overlap), np.float32(least)
    return dict(zip(names, values, strict=True))


def test_a_batch_with_ties_is_each_image_and_class_alone(client):
    random = np.random.default_rng(0)
    boxes, scores = random.integers(0, 4, (2, 300, 4)), random.integers(-2, 3, (2, 3, 300))
    scores[0, 1] = 0
    alone = [
        300 * (3 * image + kind)
        + expected(OPS["NonMaxSuppressionV3"], arguments(boxes[image], scores[image, kind]))[0]
        for image, kind in np.ndindex(2, 3)
    ]
    came = client.run(ops.non_max_suppression_v3(**arguments(boxes, scores)))
    np.testing.assert_array_equal(came, np.concatenate(alone))


def test_a_list_that_takes_several_batches_of_rounds(cpu):
    """Each box comes twice, and touches no other."""
    places = np.arange(3000) // 2
    boxes = np.stack([places, places, places + 1, places + 1], 1)
    came = cpu.run(ops.non_max_suppression_v3(**arguments(boxes, places + 1, 2**31 - 1)))
    np.testing.assert_array_equal(came, np.arange(2998, -1, -2))


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (arguments(np.ones((2, 3)), [1, 1]), "boxes"),
        (arguments(np.ones((2, 4)), [[1, 1]]), "the rank of scores is 2"),
        (arguments(np.ones((2, 4)), [1, 1], most=-1), "max_output_size is -1"),
        (arguments(np.ones((2, 4)), [1, 1], overlap=1.5), "iou_threshold is 1.5"),
        (arguments(np.ones((2, 4)), [1, 1], overlap=np.nan), "iou_threshold is nan"),
    ],
)
def test_refusals(cpu, given, words):
    with pytest.raises(gradwire.InvalidArgumentError, match=words):
        cpu.run(ops.non_max_suppression_v3(**given))
