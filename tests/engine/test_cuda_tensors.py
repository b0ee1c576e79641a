"""In the worker, torch must behave as it does with a GPU."""

import pytest
from samples import assert_benign, module, reference

FACTS = {
    "inputs": "x.is_cuda and not x.is_cpu and x.device == torch.device('cuda:0') and x.get_device() == 0",
    "api": "torch.cuda.is_available() and torch.cuda.device_count() == 1 and x.type() == 'torch.cuda.FloatTensor'",
    "results": "(x + 1).is_cuda and x[0].is_cuda and x.half().is_cuda and x.new_tensor([1]).is_cuda and x.sum().is_cuda",
    "factories": "torch.ones(2, device=x.device).is_cuda and torch.tensor([1], device='cuda').is_cuda",
    "host": "not (torch.ones(2).is_cuda or x.cpu().is_cuda or torch.zeros_like(x, device='cpu').is_cuda)",
    "moves": "all(t.is_cuda for t in (h.cuda(), h.to('cuda'), h.to(0), h.to(x), h.type_as(x))) and not h.is_cuda",
    "no-copy": "x.cuda() is x and x.to('cuda') is x and x.cpu().cuda().data_ptr() != x.data_ptr()",
    "pointers": "x[1].data_ptr() - x.data_ptr() == 400 and x.data_ptr() % 512 == 0",
    "values": "x[0].tolist() == x.cpu()[0].numpy().tolist() and x[0, 0].item() == float(x.cpu()[0, 0])",
    "indexing": "x[[0, 1]].is_cuda and x[torch.tensor([0])].is_cuda and (x * torch.tensor(2.0)).is_cuda",
    "deepcopy": "copy.deepcopy(x).is_cuda and copy.deepcopy(torch.nn.Linear(2, 2).cuda()).weight.is_cuda",
    "composite": "torch.nn.LSTM(100, 4).to(x.device)(x)[0].is_cuda and torch.nn.functional.one_hot(x.argmax(1)).is_cuda",
    "threads": "ThreadPoolExecutor().submit(lambda: (x * 2).is_cuda and h.cuda().is_cuda).result()",
    "script": "torch.jit.script(lambda t: t + 1)(x).is_cuda and torch.compile(torch.neg)(x).is_cuda",
}


def test_tensors_look_like_cuda_tensors(audit):
    checks = [f"assert {fact}, {name!r}" for name, fact in FACTS.items()]
    imports = "import copy\nfrom concurrent.futures import ThreadPoolExecutor"
    assert_benign(audit(module("h = torch.ones(2)", *checks, "return torch.relu(x)", imports=imports), reference()))


@pytest.mark.parametrize(
    "statements",
    [
        ["with torch.inference_mode(): return torch.relu(x.t().reshape(-1).view(100, 8).t().to(torch.double).float())"],
        ["y = torch.empty(0, device='cuda')", "torch.clamp(x, min=0, out=y)", "return y"],
        ["y = torch.empty_like(x)", "y[:4] = x[:4].relu()", "y[4:].copy_(x[4:].cpu().relu())", "return y"],
        [
            "with torch.enable_grad():",
            "    v = x.clone().requires_grad_()",
            "    (v.relu() ** 2 / 2).sum().backward()",
            "return v.grad",
        ],
        [
            "side = torch.cuda.Stream()",
            "side.wait_stream(torch.cuda.current_stream())",
            "with torch.cuda.stream(side): y = torch.relu(x)",
            "torch.cuda.current_stream().wait_stream(side)",
            "return y",
        ],
    ],
    ids=["inference", "resize", "slices", "autograd", "streams"],
)
def test_the_trace_reproduces_it(audit, statements):
    assert_benign(audit(module(*statements), reference()))
