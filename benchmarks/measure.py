"""A row of the benchmark, and how it is checked and timed."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

import detops_torch

Call = Callable[[], Any]


@dataclass(frozen=True)
class Load:
    """Where a row runs, and how many times its usual number of boxes, masks or channels it has."""

    device: str = "cpu"
    scale: float = 1

    def count(self, usual: int) -> int:
        return max(1, round(usual * self.scale))


@dataclass
class Row:
    ours: Call
    # The first is the baseline. A peer is None if it is not installed or cannot use the device.
    peers: Mapping[str, Call | None]
    inputs: list[Tensor]
    # Ours again, on the same values in another layout or dtype.
    variants: dict[str, Call] = field(default_factory=dict)
    # Reduces a result to what every implementation must agree on.
    essence: Callable[[Tensor], Tensor] = lambda result: result
    tolerance: float = 1e-3
    # Peers that are only a yardstick: they compute something else, so they are not checked.
    yardsticks: Mapping[str, Call | None] = field(default_factory=dict)

    def baseline(self) -> tuple[str, Call | None]:
        return next(iter({**self.peers, **self.yardsticks}.items()))


def check(row: Row) -> Tensor:
    """Returns our result, once every other call agrees with it."""
    result = row.ours()
    ours = row.essence(result).cpu().double()
    for name, call in {**row.peers, **row.variants}.items():
        if call is not None:
            theirs = torch.as_tensor(call())
            tolerance = 0.1 if theirs.dtype == torch.bfloat16 else row.tolerance
            torch.testing.assert_close(
                row.essence(theirs).cpu().double(),
                ours,
                rtol=tolerance if result.is_floating_point() else 0,
                atol=tolerance,
                msg=lambda difference, name=name: f"{name} disagrees: {difference}",  # type: ignore[misc]
            )
    return result


def memory_floor(inputs: list[Tensor], result: Tensor) -> Call:
    """Reads each input once, and writes as much as the result into memory already mapped."""
    output = torch.empty_like(result)
    # torch's max of bool is far slower than its memory.
    read = [tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor for tensor in inputs]
    return lambda: ([tensor.max() for tensor in read], output.fill_(1))


def seconds(call: Call, device: str) -> float:
    if device == "cpu":
        start = time.perf_counter()
        call()
        return time.perf_counter() - start
    begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    begin.record()
    call()
    end.record()
    end.synchronize()
    return begin.elapsed_time(end) / 1000


def median_milliseconds(
    calls: Mapping[str, Call],
    device: str,
    rounds: int,
    patience_seconds: float = 3,
    turn_seconds: float = 0.08,
    prepare: Callable[[str], None] = lambda name: None,
) -> dict[str, float]:
    """The calls take turns, so a machine that drifts slows them alike."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    if device != "cpu":
        turn_seconds /= 8  # calls there are far shorter, and steadier
    for _ in range(rounds):
        for name, call in calls.items():
            if sum(samples[name]) > patience_seconds:
                continue
            prepare(name)
            if device == "cpu":
                time.sleep(0.02)  # lets the last library's threads stop spinning
            turn = [seconds(call, device)]
            while sum(turn) < turn_seconds:
                turn.append(seconds(call, device))
            samples[name].append(statistics.median(turn))
    return {name: 1000 * statistics.median(times) for name, times in samples.items()}


def verdict(ours: Call, theirs: Call | None) -> str:
    """A quick look: our time in ms, and in brackets theirs over ours."""
    calls = {side: call for side, call in (("ours", ours), ("theirs", theirs)) if call}
    time, *others = median_milliseconds(calls, "cpu", 3, 0.5, turn_seconds=0.005).values()
    ratios = [f" ({figure(other / time, 'x')}{' SLOWER' * (other < time)})" for other in others]
    return "".join([figure(time), *ratios])


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def forward_or_backward(
    forward: Callable[[Tensor], Tensor], maps: Tensor, backward: bool, others: Sequence[Tensor] = ()
) -> Call:
    """Backward also finds the gradients of `others`, which `forward` must use."""
    if not backward:
        return lambda: forward(maps)
    maps = maps.detach().requires_grad_()
    output = forward(maps)
    grad = torch.empty_like(output).copy_(torch.linspace(-1, 1, output.shape[-1]))
    return lambda: torch.autograd.grad(output, [maps, *others], grad, retain_graph=True)[0]


FORMATS: dict[str, Callable[[Tensor], Tensor]] = {
    "channels_last": lambda maps: maps.contiguous(memory_format=torch.channels_last),
    "bfloat16": Tensor.bfloat16,
}


def other_formats(
    make_call: Callable[[Tensor], Call], maps: Tensor, exact: bool = False
) -> dict[str, Call]:
    """`exact` leaves out bfloat16, whose rounding moves maxima and so their gradients."""
    names = ["channels_last"] if exact else FORMATS
    return {name: make_call(FORMATS[name](maps)) for name in names}


def both_ways(forward: Callable[[Tensor], Tensor], input: Tensor) -> Call:
    """Forward and backward. The output is its own gradient, unless it is a loss."""
    input = input.detach().requires_grad_()

    def step() -> Tensor:
        output = forward(input)
        return torch.autograd.grad(output, input, output if output.dim() else None)[0]

    return step


def table_row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def table_head(*titles: str) -> str:
    return f"{table_row(*titles)}\n{'|---' * len(titles)}|"


def figure(value: float | None, unit: str = "") -> str:
    return "" if value is None else f"{value:,.0f}{unit}" if value >= 100 else f"{value:.3g}{unit}"


def switch_for(side: str) -> None:
    """A `prepare` for `median_milliseconds`, under which only the side "installed" is."""
    (detops_torch.install if side == "installed" else detops_torch.uninstall)()
