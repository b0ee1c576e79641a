"""A task's parameters are told apart by what they do to its dispatches, whatever they are called."""

from validator.tasks.metal.messages import Plan, Ran, Spec
from validator.tasks.metal.scale import Calibration


def scale_of(measured, plan, is_right=lambda given: True, constants=None):
    def planned(given, changed):
        if counts := plan(given | (constants or {}) | changed):
            return Plan(dispatches=counts[0], threads=counts[1], bytes=counts[-1])
        return None

    def run(given, changed):
        if not (made := planned(given, changed)):
            return Ran(ending="refused")
        threads = int(made.threads)
        ending = "right" if is_right(given) else "wrong"
        return Ran(ending=ending, instructions=made.dispatches * made.bytes * 50, threads=threads)

    configurations = {str(number): given for number, given in enumerate(measured)}
    spec = Spec(name="", statement="", seed_path="", measured=configurations, held_out={}, constants=constants or {})
    return Calibration(spec, planned, run).scale()


def test_sizes_steps_exponents_and_selectors():
    given = {"a": 4096, "b": 50, "c": 18, "d": 32, "e": 2**40}
    scale = scale_of([given], lambda p: (p["b"], p["a"] << p["c"], (p["a"] << p["c"]) * p["d"]))
    assert scale.roles == {"a": "size", "b": "steps", "c": "exponent"}
    small = scale.shrunk(given, "0")
    assert (small["b"], small["d"], small["a"] << small["c"] < 2**17) == (2, 32, True)


def test_a_size_that_only_the_buffers_show():
    assert scale_of([{"n": 1 << 20}], lambda p: (1, 512, p["n"])).most == {"0": {"n": 1 << 18}}


def test_a_statistical_check_keeps_enough_samples_and_a_constant_counts_the_steps():
    scale = scale_of([{"n": 1 << 16}], lambda p: (p["T"], p["n"], 40 * p["n"]), lambda p: p["n"] > 1000, {"T": 200})
    assert (scale.constants, scale.least, scale.most) == ({"T": 12}, {"0": {"n": 2048}}, {"0": {"n": 2048}})


def test_a_configuration_that_cannot_shrink():
    cubes = [{"n": side**3, "cells": side // 2} for side in (12, 14, 22)]
    scale = scale_of(cubes, lambda p: (1, p["n"] + p["cells"] ** 3) if p["n"] in (12**3, 14**3, 22**3) else None)
    assert (scale.roles, scale.too_large) == ({}, ["2"])
