"""Ends a loop in one way, and prints the workers' process ids: EXECUTOR START_METHOD ENDING"""

import os
import sys
import time

import numpy as np
import psutil
import torch

import streamseg as ss


def busy(sample):
    for _ in range(20):
        torch.ones(200, 200) @ torch.ones(200, 200)
    return sample


if __name__ == "__main__":
    executor, start_method, ending = sys.argv[1:]
    pipe = ss.sources.samples([ss.Sample(image=np.zeros((200, 200, 3), np.uint8))]).repeat().map(busy).batch(2)
    running = iter(pipe.loader(2, executor=executor, start_method=start_method or None))
    held = [next(running) for _ in range(3)]
    print(*(child.pid for child in psutil.Process().children(recursive=True)), flush=True)
    if ending == "exit":
        sys.exit(0)
    if ending == "exception":
        raise KeyError("in the loop")
    if ending == "kill":
        os.kill(os.getpid(), 9)
    for _ in running:
        time.sleep(0.001)
