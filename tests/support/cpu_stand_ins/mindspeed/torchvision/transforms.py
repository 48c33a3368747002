from functools import reduce

import numpy
import torch


def ToTensor():
    return lambda image: torch.from_numpy(numpy.array(image)).permute(2, 0, 1) / 255


def Normalize(mean, std):
    return lambda image: (image - torch.Tensor(mean)[:, None, None]) / torch.Tensor(std)[:, None, None]


def Compose(steps):
    return lambda image: reduce(lambda value, step: step(value), steps, image)
