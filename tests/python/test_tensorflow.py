# SPDX-License-Identifier: MIT
"""`make test-tensorflow`: TensorFlow and JAX on the CPU."""

import jax
import numpy
import pytest
import tensorflow as tf
from support import objects


class Exported:
    """Shows NumPy a TensorFlow tensor's own bytes."""

    def __init__(self, tensor):
        self.capsule = tf.experimental.dlpack.to_dlpack(tf.bitcast(tensor, tf.uint8))

    def __dlpack__(self, **_):
        return self.capsule


@pytest.mark.parametrize("dtype", [tf.uint8, tf.int64, tf.float16, tf.bfloat16, tf.float32])
def test_tensorflow_gets_the_same_pointer(pool, dtype):
    array = pool.array(None, (4, 16), dtype)
    tensor = tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    assert (tensor.dtype, tensor.shape) == (dtype, (4, 16))
    assert numpy.from_dlpack(Exported(tensor)).ctypes.data == array.address
    numpy.asarray(array)[:] = 1
    array.close()
    assert int(tf.reduce_sum(tensor)) == 64
    del tensor
    assert objects(pool) == 0


def test_put_takes_a_tensor(pool):
    assert numpy.asarray(pool.put(None, tf.range(3))).tolist() == [0, 1, 2]
    assert numpy.asarray(pool.put(None, jax.numpy.arange(3))).tolist() == [0, 1, 2]


@pytest.mark.parametrize("readonly", [False, True])
def test_jax_gets_the_same_pointer(pool, readonly):
    pool.array("a", (4, 16), jax.numpy.bfloat16)
    array = pool.open("a", readonly=readonly)
    assert jax.numpy.from_dlpack(array).unsafe_buffer_pointer() == array.address
