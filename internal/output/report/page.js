"use strict";

const pageRows = 20;

function size(bytes) {
  if (bytes < 1024) return bytes + " B";
  let value = bytes / 1024, prefix = 0;
  for (; value >= 1023.5 && prefix < 4; prefix++) value /= 1024;
  return value.toFixed(value < 99.95 ? 1 : 0) + " " + "KMGTP"[prefix] + "iB";
}

function span(us) {
  if (us < 59995000) return (us / 1e6).toFixed(us < 999500 ? 3 : 2) + "s";
  const seconds = Math.round(us / 1e6), days = Math.floor(seconds / 86400);
  return (days ? days + "-" : "") + new Date(seconds % 86400 * 1000).toISOString().slice(11, 19);
}

const columns = [
  {key: "rank", title: "Rank", format: String, rising: true},
  {key: "node", title: "Node", rising: true},
  {key: "state", title: "State", rising: true},
  // ranktable.go puts a column for each metric here.
];
const oddAt = columns.length, estimatedAt = oddAt + 1;
const collator = new Intl.Collator("en", {numeric: true});

function addRow(body, row) {
  const line = body.insertRow();
  columns.forEach((column, at) => {
    const cell = line.insertCell();
    let text = row[at] === null ? "–" : (column.format ?? String)(row[at]);
    if (column.key === "max_rss" && row[estimatedAt] && row[at] !== null) text = "~" + text;
    const finding = row[oddAt].split(" ").find(odd => odd.startsWith(column.key + ":"));
    if (finding) text = (finding.endsWith("high") ? "▲ " : "▼ ") + text;
    cell.className = finding ? "odd" : column.format ? "" : "text";
    cell.textContent = text;
  });
}

function matches(row, words) {
  if (/^\d+$/.test(words)) return row[0] === Number(words);
  return row[1].toLowerCase().includes(words) || row[2].toLowerCase().includes(words);
}

function rankTable(card) {
  const find = selector => card.querySelector(selector);
  const all = JSON.parse(find("script").textContent);
  let first = 0;

  function draw() {
    const words = find("input").value.trim().toLowerCase();
    const rows = words ? all.filter(row => matches(row, words)) : all;
    const shown = rows.slice(first, first + pageRows);
    find("tbody").replaceChildren();
    shown.forEach(row => addRow(find("tbody"), row));
    const [from, to, total] = [first + 1, first + shown.length, rows.length].map(n => n.toLocaleString("en"));
    const order = find("[aria-sort]") || !all.some(row => row[oddAt]) ? "" : ", outliers first";
    find(".count").textContent = rows.length ? `${from}–${to} of ${total}${order}` : "no rank matches";
    find(".previous").disabled = first === 0;
    find(".next").disabled = first + pageRows >= rows.length;
  }

  function sortBy(heading, at) {
    const before = heading.getAttribute("aria-sort");
    const rising = before ? before === "descending" : Boolean(columns[at].rising);
    find("[aria-sort]")?.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", rising ? "ascending" : "descending");
    const compare = columns[at].format ? (a, b) => a - b : collator.compare;
    all.sort((a, b) => (a[at] === null) - (b[at] === null) || (rising ? 1 : -1) * compare(a[at], b[at]) || a[0] - b[0]);
    first = 0;
    draw();
  }

  const headings = find("thead").insertRow();
  columns.forEach((column, at) => {
    const heading = headings.appendChild(document.createElement("th"));
    const button = heading.appendChild(document.createElement("button"));
    heading.className = column.format ? "" : "text";
    button.textContent = column.title;
    button.addEventListener("click", () => sortBy(heading, at));
  });
  find("input").addEventListener("input", () => { first = 0; draw(); });
  find(".previous").addEventListener("click", () => { first -= pageRows; draw(); });
  find(".next").addEventListener("click", () => { first += pageRows; draw(); });
  find(".previous").hidden = find(".next").hidden = all.length <= pageRows;

  const alike = new Map();
  all.forEach(row => alike.set(row[oddAt], (alike.get(row[oddAt]) ?? 0) + 1));
  const rarity = row => row[oddAt] ? alike.get(row[oddAt]) : all.length + 1;
  all.sort((a, b) => rarity(a) - rarity(b));
  draw();
}

document.querySelectorAll(".ranks").forEach(rankTable);
