"""CUDA graphs as a CPU can have them: a replay repeats the captured operators, on the same memory."""

from contextlib import nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class RecordedGraph(TorchDispatchMode):
    replays = 0

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **(options or {}))
        if torch.Tag.inplace_view not in operator.tags:
            self.calls.append((operator, arguments, options or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        RecordedGraph.replays += 1
        with torch.autocast("cpu", enabled=False):
            for operator, arguments, options, result in self.calls:
                for held, new in zip(
                    *map(tree_leaves, (result, operator(*arguments, **options))), strict=True
                ):
                    if torch.is_tensor(held) and held.data_ptr() != new.data_ptr():
                        held.copy_(new)


def imitate_graphs(monkeypatch):
    monkeypatch.setattr(RecordedGraph, "replays", 0)
    generator = SimpleNamespace(graphsafe_set_state=id, clone_state=tuple)
    for name, stand_in in {
        "CUDAGraph": RecordedGraph,
        "graph": lambda graph, *_, **__: graph,
        "Stream": lambda: SimpleNamespace(device_index=0),
        "stream": nullcontext,
        "default_generators": [generator],
        "mem_get_info": lambda: (10, 10),
        "max_memory_allocated": lambda: 1,
        "set_sync_debug_mode": id,
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    for name in ("graph_pool_handle", "synchronize", "get_sync_debug_mode"):
        monkeypatch.setattr(torch.cuda, name, tuple)
    monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", lambda *_: None, raising=False)
