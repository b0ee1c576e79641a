"""Line coverage of device code, in the two formats that coverage tools read."""

from __future__ import annotations

from xml.etree import ElementTree

from validator.model.suite import LineCoverage
from validator.reports.words import printable


def lcov(coverage: LineCoverage) -> str:
    rows = []
    for file, lines in coverage.items():
        rows += ["TN:", "SF:" + printable(file).replace("\n", "?")]
        rows += [f"DA:{line},{ran}" for line, ran in lines.items()]
        rows += [f"LF:{len(lines)}", f"LH:{sum(lines.values())}", "end_of_record"]
    return "".join(f"{row}\n" for row in rows)


def cobertura(coverage: LineCoverage, folder: str, version: str) -> str:
    def rates(ran: list[int]) -> dict[str, str]:
        return {"line-rate": f"{sum(ran) / max(1, len(ran)):.4f}", "branch-rate": "0", "complexity": "0"}

    every = [ran for lines in coverage.values() for ran in lines.values()]
    counts = {"lines-covered": sum(every), "lines-valid": len(every), "branches-covered": 0, "branches-valid": 0}
    totals = {name: str(count) for name, count in counts.items()} | {"version": version, "timestamp": "0"}
    root = ElementTree.Element("coverage", rates(every) | totals)
    ElementTree.SubElement(ElementTree.SubElement(root, "sources"), "source").text = printable(folder)
    package = ElementTree.SubElement(ElementTree.SubElement(root, "packages"), "package", rates(every), name="kernels")
    classes = ElementTree.SubElement(package, "classes")
    for file, lines in coverage.items():
        name = printable(file)
        element = ElementTree.SubElement(classes, "class", rates([*lines.values()]), name=name, filename=name)
        ElementTree.SubElement(element, "methods")
        listed = ElementTree.SubElement(element, "lines")
        for line, ran in lines.items():
            ElementTree.SubElement(listed, "line", number=str(line), hits=str(ran))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"
