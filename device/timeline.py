"""Places a trace's events in the order of its streams."""

from __future__ import annotations

from validator.device import operators
from validator.model import trace
from validator.model.names import plain_name
from validator.ptxsim.streams import Clock, Stamp, Streams, follows

DeviceWork = trace.Launch | trace.Operator | trace.Copy | trace.Fill


def describe(event: DeviceWork) -> str:
    if isinstance(event, trace.Launch):
        return f"the launch of {plain_name(event.kernel)}"
    return f"the operator {event.name.partition('.')[0]}" if isinstance(event, trace.Operator) else f"the {event.kind}"


class Timeline(Streams):
    def add(self, event: trace.Event) -> tuple[Stamp, Clock] | None:
        """For device work: its stamp, and what is ordered before it."""
        if isinstance(event, trace.Order):
            self._order(event)
        elif isinstance(event, trace.Call):
            self.host_waits_for_device()
        elif isinstance(event, DeviceWork):
            if isinstance(event, trace.Operator) and event.name.partition(".")[0] in operators.LEAVE_UNWRITTEN:
                return None
            before, stamp = self.ahead_of(event.stream), self.submit(event.stream)
            reads_back = isinstance(event, trace.Operator) and (not event.to_device or "_local_scalar" in event.name)
            if reads_back or (isinstance(event, trace.Copy) and event.to is None):
                self.host_waits_for_stream(event.stream)
            return stamp, before
        return None

    def _order(self, event: trace.Order) -> None:
        match event.action:
            case "create-non-blocking":
                self.non_blocking.add(event.stream)
            case "record":
                self.record(event.stream, event.event)
            case "wait":
                self.wait(event.stream, event.event)
            case "sync-stream":
                self.host_waits_for_stream(event.stream)
            case "sync-event":
                self.host_waits_for_event(event.event)
            case "sync-device":
                self.host_waits_for_device()


def with_late_launches(events: list[trace.Event]) -> list[trace.Event]:
    """Another legal order: each launch waits until something depends on it, so other streams overtake it."""
    timeline, ordered = Timeline(), []
    waiting: list[tuple[Stamp, trace.Event]] = []
    for event in events:
        placed = timeline.add(event)
        if isinstance(event, trace.Free):
            continue  # a launch that is still waiting may use it
        everything = isinstance(event, trace.Return | trace.Call) or (
            isinstance(event, trace.Launch) and event.cooperative
        )
        due = [item for item in waiting if everything or (placed and follows(placed[1], item[0]))]
        waiting = [item for item in waiting if item not in due]
        # None of them depends on another, or it would not be waiting.
        ordered += [launch for _, launch in reversed(due)]
        if placed and isinstance(event, trace.Launch) and not everything:
            waiting.append((placed[0], event))
        else:
            ordered.append(event)
    return ordered + [launch for _, launch in waiting]
