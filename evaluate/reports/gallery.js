// Users' text only ever enters the page as text nodes.
const { runs, verdicts, photos, rows } = JSON.parse(document.getElementById("data").textContent);
const [filters, gallery, count, pageNumber, previous, next] =
  ["filters", "gallery", "count", "page", "previous", "next"].map((id) => document.getElementById(id));
const PAGE = 24, RIGHT = 0, UNSCORED = verdicts.length - 1;
const isMiss = ({ verdict }) => verdict !== RIGHT && verdict !== UNSCORED;
const plain = (text) => text.normalize("NFKC").toLowerCase();

const ORDERS = {
  mixed: (row) => (row.number * 0.6180339887) % 1,
  file: (row) => row.number,
  surest: (row) => -row.answers[0].score,
  doubtful: (row) => row.answers[0].score,
};
const OUTCOMES = new Map([
  ["Any miss", (row) => row.answers.some(isMiss)],
  ["The runs differ", (row) => row.answers.some(({ box }) => String(box) !== String(row.answers[0].box))],
  ...verdicts.map((name, verdict) => [name, (row) => row.answers.some((answer) => answer.verdict === verdict)]),
]);
let matches = [], page = 0;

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

function picture(row, answer, run) {
  const [, width, height] = photos[row.photo], href = document.getElementById(`photo-${row.photo}`).textContent;
  const notes = [runs.length > 1 && runs[run], answer.verdict !== UNSCORED && verdicts[answer.verdict], `score ${answer.score.toFixed(2)}`];
  return element("div", {},
    element("svg", { viewBox: `0 0 ${width} ${height}` },
      element("image", { href, width, height, preserveAspectRatio: "none" }),
      outline(answer.related, "related"), link(answer.box, answer.related),
      outline(row.truth, "truth"), outline(answer.box, "predicted")),
    element("small", { class: isMiss(answer) ? "miss" : "" }, notes.filter(Boolean).join(" · ")));
}

function card(row) {
  const [before, subject, after] = row.text;
  return element("figure", { title: `${photos[row.photo][0]} · ${row.dataset} · ${row.split}` },
    element("div", { class: "answers" }, ...row.answers.map((answer, run) => picture(row, answer, run))),
    element("figcaption", {}, before, element("mark", {}, subject), after));
}

function show(wanted) {
  const pages = Math.max(1, Math.ceil(matches.length / PAGE));
  page = wanted;
  gallery.replaceChildren(...matches.slice(page * PAGE, (page + 1) * PAGE).map(card));
  count.value = `${matches.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
  pageNumber.value = `${page + 1} / ${pages}`;
  previous.disabled = page === 0;
  next.disabled = page === pages - 1;
}

function filter() {
  const { search, split, dataset, verdict, order } = Object.fromEntries(new FormData(filters));
  const words = plain(search).split(/\s+/), rank = ORDERS[order];
  matches = rows.filter((row) =>
    (!split || row.split === split) && (!dataset || row.dataset === dataset) &&
    (!verdict || OUTCOMES.get(verdict)(row)) && words.every((word) => row.searched.includes(word)));
  matches.sort((first, second) => rank(first) - rank(second));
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
