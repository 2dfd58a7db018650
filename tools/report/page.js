"use strict";
const all = (selector) => [...document.querySelectorAll(selector)];
const { start, fields, samples } = JSON.parse(document.getElementById("numbers").textContent);
const end = samples.at(-1)[0];
const list = document.getElementById("decisions");
const marks = new Map(all(".lane a").map((mark) => [mark.getAttribute("href").slice(1), mark]));

function showMoment(share) {
  const at = start + share * (end - start);
  const sample = samples.find(([time]) => time >= at) ?? samples.at(-1);
  for (const readout of all("[data-field]")) {
    const value = sample[fields.indexOf(readout.dataset.field)];
    readout.textContent = value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 2 : 1 });
  }
  for (const cursor of all(".cursor")) {
    for (const name of ["x1", "x2"]) cursor.setAttribute(name, `${100 * share}%`);
  }
  document.getElementById("moment").textContent = new Date(at).toISOString().slice(0, 19).replace("T", " ");
}

function choose(id) {
  const mark = marks.get(id);
  if (!mark) return;
  for (const other of all(".chosen")) other.classList.remove("chosen");
  mark.classList.add("chosen");
  // The last is drawn on top.
  mark.parentNode.append(mark);
  showMoment(parseFloat(mark.querySelector("circle").getAttribute("cx")) / 100);
}

function explain(id) {
  if (!marks.has(id)) return;
  for (const other of all("details[open]")) other.open = false;
  const details = document.getElementById(id);
  details.open = true;
  list.scrollTop = details.offsetTop;
  choose(id);
}

for (const plot of all(".plot")) {
  plot.addEventListener("pointermove", (event) => {
    const box = plot.getBoundingClientRect();
    showMoment(Math.min(1, Math.max(0, (event.clientX - box.left) / box.width)));
  });
}
for (const [id, mark] of marks) {
  mark.addEventListener("click", (event) => {
    event.preventDefault();
    history.replaceState(null, "", `#${id}`);
    explain(id);
  });
}
list.addEventListener("click", (event) => choose(event.target.closest("details")?.id));
document.getElementById("filter").addEventListener("input", (event) => {
  const wanted = event.target.value.trim().toLowerCase();
  for (const details of all("details")) {
    const unmatched = !details.textContent.toLowerCase().includes(wanted);
    for (const element of [details, marks.get(details.id)]) element.classList.toggle("unmatched", unmatched);
  }
});
addEventListener("hashchange", () => explain(location.hash.slice(1)));
showMoment(1);
explain(location.hash.slice(1));
