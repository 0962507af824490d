// Users' text only ever enters the page as text nodes.
const { runs, verdicts, photos, rows } = JSON.parse(document.getElementById("data").textContent);
const [filters, gallery, count, pageNumber, previous, next] =
  ["filters", "gallery", "count", "page", "previous", "next"].map((id) => document.getElementById(id));
const PAGE = 24, RIGHT = 0, UNSCORED = verdicts.length - 1;
const isMiss = ({ verdict }) => verdict !== RIGHT && verdict !== UNSCORED;
const corners = (box) => String(box.slice(0, 4));  // A match has its score after them.
const plain = (text) => text.normalize("NFKC").toLowerCase();

const ORDERS = {
  mixed: (row) => (row.number * 0.6180339887) % 1,
  file: (row) => row.number,
  surest: (row) => -row.answers[0].score,
  doubtful: (row) => row.answers[0].score,
};
const OUTCOMES = new Map([
  ["Any miss", (row) => row.answers.some(isMiss)],
  ["The runs differ", (row) => new Set(row.answers.map(({ box, matches }) => String([box, matches.map(corners).sort()]))).size > 1],
  ["Not found", (row) => row.answers.some(({ matches }) => !matches.length)],
  ["Several matches", (row) => row.answers.some(({ matches }) => matches.length > 1)],
  ...verdicts.map((name, verdict) => [name, (row) => row.answers.some((answer) => answer.verdict === verdict)]),
]);
let selected = [], page = 0;

function element(tag, attributes, ...children) {
  const isShape = ["svg", "image", "rect", "line"].includes(tag);
  const made = isShape ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.filter(Boolean));
  return made;
}

function outline(box, kind) {
  return box && element("rect", { class: kind, x: box[0], y: box[1], width: box[2] - box[0], height: box[3] - box[1] });
}

function link(from, to) {
  const middle = (box, axis) => (box[axis] + box[axis + 2]) / 2;
  return to && element("line", { class: "related", x1: middle(from, 0), y1: middle(from, 1), x2: middle(to, 0), y2: middle(to, 1) });
}

function notes({ matches, presence, verdict }, truth, isMatch) {
  const scores = matches.map((match) => match[4].toFixed(2)).join(", ");
  const judged = truth?.length === 1 && !isMatch ? "Best guess: " : "";
  return [
    verdict !== UNSCORED && judged + verdicts[verdict],
    truth?.length === 0 && "no target",
    ["not found", `score ${scores}`][matches.length] ?? `scores ${scores}`,
    presence !== null && `presence ${presence.toFixed(2)}`,
  ];
}

function picture(row, answer, run) {
  const [, width, height] = photos[row.photo], href = document.getElementById(`photo-${row.photo}`).textContent;
  const isMatch = answer.matches.map(corners).includes(corners(answer.box)), related = isMatch && answer.related;
  const caption = [runs.length > 1 && runs[run], ...notes(answer, row.truth, isMatch)].filter(Boolean).join(" · ");
  return element("div", {},
    element("svg", { viewBox: `0 0 ${width} ${height}` },
      element("image", { href, width, height, preserveAspectRatio: "none" }),
      outline(related, "related"), link(answer.box, related), ...(row.truth ?? []).map((box) => outline(box, "truth")),
      outline(!isMatch && answer.box, "guess"), ...answer.matches.map((box) => outline(box, "predicted"))),
    element("small", { class: isMiss(answer) ? "miss" : "" }, caption));
}

function card(row) {
  const [before, subject, after] = row.text;
  return element("figure", { title: `${photos[row.photo][0]} · ${row.dataset} · ${row.split}` },
    element("div", { class: "answers" }, ...row.answers.map((answer, run) => picture(row, answer, run))),
    element("figcaption", {}, before, element("mark", {}, subject), after));
}

function show(wanted) {
  const pages = Math.max(1, Math.ceil(selected.length / PAGE));
  page = wanted;
  gallery.replaceChildren(...selected.slice(page * PAGE, (page + 1) * PAGE).map(card));
  count.value = `${selected.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
  pageNumber.value = `${page + 1} / ${pages}`;
  previous.disabled = page === 0;
  next.disabled = page === pages - 1;
}

function filter() {
  const { search, split, dataset, verdict, order } = Object.fromEntries(new FormData(filters));
  const words = plain(search).split(/\s+/), rank = ORDERS[order];
  selected = rows.filter((row) =>
    (!split || row.split === split) && (!dataset || row.dataset === dataset) &&
    (!verdict || OUTCOMES.get(verdict)(row)) && words.every((word) => row.searched.includes(word)));
  selected.sort((first, second) => rank(first) - rank(second));
  show(0);
}

function offer(name, values) {
  filters[name].append(...values.map((value) => new Option(value, value)));
  filters[name].hidden = values.length < 2;
}

rows.forEach((row, number) => Object.assign(row, { number, searched: plain(`${row.text.join("")} ${photos[row.photo][0]}`) }));
for (const name of ["split", "dataset"]) offer(name, [...new Set(rows.map((row) => row[name]))]);
offer("verdict", [...OUTCOMES.keys()].filter((name) => rows.some(OUTCOMES.get(name))));
filters.oninput = filter;
filters.onsubmit = (event) => event.preventDefault();
for (const [button, step] of [[previous, -1], [next, 1]]) {
  button.onclick = () => { show(page + step); gallery.scrollIntoView(); };
}
filter();
