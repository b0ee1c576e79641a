"""Notes a kernel that goes to the default stream, whichever stream its caller uses."""

from __future__ import annotations

from validator.engine.check import Check, Gap, Stage
from validator.model.names import plain_name
from validator.model.report import Finding
from validator.ptxsim.streams import LEGACY


class CallersStream(Check):
    name = "the caller's stream"
    stage = Stage.FURTHER
    required = False

    def applies(self) -> bool:
        return super().applies() and self.lab.nearest.launches > 0

    def run(self) -> None:
        lab = self.lab
        seen = lab.runner.observe(lab.at(lab.base, on_a_side_stream=True))
        kernel = next((x["kernel"] for x in seen.events if x["kind"] == "launch" and x["stream"] == LEGACY), None)
        if kernel is None and (seen.report.ending != "returned" or not seen.launches):
            self.gap = Gap(f"on a side stream: {seen.report.message or 'it launched no kernel'}")
            return
        if kernel is None:
            self.summary = "no kernel goes to the default stream in its place"
            return
        message = (
            f"{plain_name(kernel)} is launched on the default stream, not the caller's. "
            "That is right in this test, but it races, or drops out of a CUDA graph, where the caller uses another. "
            "Pass at::cuda::getCurrentCUDAStream()."
        )
        location = lab.runner.sources.launch_of(kernel)
        self.findings = [
            Finding(kind="stream-race", verdict=None, message=message, location=location, witness=seen.trial)
        ]
