"""Classify striped images with a small Inception-style network, in Keras on TensorFlow.

opscope run examples/frameworks/tensorflow_inception.py [--mode graph|eager|xla]
"""

import argparse

import keras
import numpy as np
import tensorflow as tf
from keras import layers

CLASSES, SIZE = 4, 32


def stripes(count):
    """The class is the angle of the stripes."""
    random = np.random.default_rng(0)
    labels = random.integers(CLASSES, size=count)
    angles = (labels * np.pi / CLASSES)[:, None, None]
    y, x = np.mgrid[:SIZE, :SIZE]
    waves = np.sin(x * np.cos(angles) + y * np.sin(angles))
    images = waves[..., None] + random.normal(0, 1, (count, SIZE, SIZE, 3))
    return images.astype("float32"), labels


def inception(x, width, name):
    def convolve(x, size, part):
        return layers.Conv2D(width, size, padding="same", activation="relu", name=name + part)(x)

    pooled = layers.MaxPooling2D(3, strides=1, padding="same", name=name + "_pool")(x)
    branches = [
        convolve(x, 1, "_1x1"),
        convolve(convolve(x, 1, "_3x3_reduce"), 3, "_3x3"),
        convolve(convolve(x, 1, "_5x5_reduce"), 5, "_5x5"),
        convolve(pooled, 1, "_pool_project"),
    ]
    return layers.Concatenate(name=name + "_join")(branches)


def network():
    images = keras.Input((SIZE, SIZE, 3))
    x = layers.Conv2D(16, 3, strides=2, padding="same", activation="relu", name="stem")(images)
    x = layers.MaxPooling2D(name="shrink")(inception(x, 8, "mixed1"))
    x = layers.GlobalAveragePooling2D(name="average")(inception(x, 16, "mixed2"))
    return keras.Model(images, layers.Dense(CLASSES, name="logits")(x), name="inception")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--mode", choices=["graph", "eager", "xla"], default="graph")
    options = parser.parse_args()

    keras.utils.set_random_seed(0)
    model = network()
    model.compile(
        keras.optimizers.SGD(0.05, momentum=0.9),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        run_eagerly=options.mode == "eager",
        jit_compile=options.mode == "xla",
    )
    data = tf.data.Dataset.from_tensor_slices(stripes(512)).repeat().batch(options.batch)
    # Otherwise `fit` may wait up to a minute at its end, for the tuner's thread to wake.
    untuned = tf.data.Options()
    untuned.autotune.enabled = False
    data = data.with_options(untuned)
    history = model.fit(data, steps_per_epoch=options.steps, shuffle=False, verbose=0)
    print("loss", history.history["loss"][-1])


if __name__ == "__main__":
    main()
