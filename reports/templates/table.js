"use strict";
const [VERDICT, SEVERITY, LINK, DISAGREES, PAGE] = [4, 5, 10, 11, 100];
const SEVERITIES = ["high", "medium", "low"];
const byId = (id) => document.getElementById(id);
const rows = JSON.parse(byId("rows").textContent);
const texts = new Map(rows.map((row) => [row, row.slice(0, LINK).join(" ").toLowerCase()]));
const headings = [...document.querySelectorAll("#candidates th")];
let matching = rows;
let page = 0;

function cell(row, column) {
  const td = document.createElement("td");
  const value = row[column] ?? "";
  const holder = column === 0 && row[LINK] ? td.appendChild(document.createElement("a")) : td;
  if (holder !== td) holder.href = row[LINK];
  holder.textContent = typeof value === "number" ? Number(value.toPrecision(3)) : value;
  td.className = column === VERDICT ? `toned ${value}` : headings[column].className;
  return td;
}

function draw() {
  const shown = matching.slice(page * PAGE, (page + 1) * PAGE).map((row) => {
    const tr = document.createElement("tr");
    tr.append(...headings.map((_, column) => cell(row, column)));
    return tr;
  });
  byId("candidates").tBodies[0].replaceChildren(...shown);
  byId("count").textContent = `${shown.length ? page * PAGE + 1 : 0} to ${page * PAGE + shown.length} of ${matching.length}`;
  byId("previous").disabled = page === 0;
  byId("next").disabled = (page + 1) * PAGE >= matching.length;
}

function filter() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const kind = byId("kind").value;
  const wanted = (row) => !kind || (kind === "disagreements" ? row[DISAGREES] : [row[VERDICT], row[SEVERITY]].includes(kind));
  matching = rows.filter((row) => wanted(row) && words.every((word) => texts.get(row).includes(word)));
  page = 0;
  draw();
}

function sort(heading, column) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  headings.forEach((other) => other.removeAttribute("aria-sort"));
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const collator = new Intl.Collator(undefined, { numeric: true });
  const usual = (a, b) => (typeof a === "string" ? collator.compare(a, b) : a - b);
  const order = column === SEVERITY ? (a, b) => SEVERITIES.indexOf(a) - SEVERITIES.indexOf(b) : usual;
  rows.sort(({ [column]: a }, { [column]: b }) => (a === null) - (b === null) || sign * order(a, b));
  filter();
}

headings.forEach((heading, column) => heading.addEventListener("click", () => sort(heading, column)));
for (const id of ["search", "kind"]) byId(id).addEventListener("input", filter);
for (const [id, step] of [["previous", -1], ["next", 1]]) {
  byId(id).addEventListener("click", () => {
    page += step;
    draw();
  });
}
filter();
