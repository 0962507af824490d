// Users' text enters the page only as text nodes.

const PALETTE = document.body.dataset.palette.split(" ");
const $ = (selector) => document.querySelector(selector);
const percent = (share) => `${Math.round(100 * share)}%`;

let photo = null; // the file, with its width and height once the server has read it
let request = new AbortController();

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

async function post(path, texts, signal) {
  const body = new FormData();
  body.append("photo", photo.file, "photo");
  for (const text of texts) body.append("phrase", text);
  const response = await fetch(path, { method: "POST", body, signal }).catch(() => {
    throw new Error("The photo did not reach the server. Check that the server is running, and choose the photo again.");
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.detail ?? `The server failed, with status ${response.status}.`);
}

// Show the photo if it is new, and then the phrases' matches. A later call takes over from an earlier one.
async function update() {
  request.abort();
  const texts = $("#phrases").value.split("\n").map((line) => line.trim()).filter(Boolean);
  const { signal } = (request = new AbortController());
  for (const each of ["#boxes", "#answers", "#error"]) $(each).replaceChildren();
  try {
    if (!photo) throw new Error("Choose a photo first.");
    if (!photo.width) {
      $("#status").textContent = "Opening the photo…";
      const response = await post("preview", [], signal);
      showPhoto(await response.blob(), response.headers.get("Photo-Size"));
    }
    if (texts.length) {
      $("#status").textContent = "Looking…";
      showAnswers(await (await post("predict", texts, signal)).json());
    }
    $("#status").textContent = texts.length ? "" : "Type what to find.";
  } catch (error) {
    if (signal.aborted) return;
    $("#status").textContent = "";
    $("#error").textContent = error.message;
    $("#error").scrollIntoView({ block: "nearest" });
  }
}

function choose(file) {
  if (!file) return;
  photo = { file };
  $("#file-name").textContent = file.name;
  $("figure").hidden = true;
  $("#invitation").hidden = false;
  $("#phrases").focus({ preventScroll: true });
  update();
}

function showPhoto(preview, size) {
  [photo.width, photo.height] = size.split("x").map(Number);
  URL.revokeObjectURL($("img").src);
  $("img").src = URL.createObjectURL(preview);
  $("figure").style.setProperty("--aspect", photo.width / photo.height);
  $("figure").hidden = false;
  $("#invitation").hidden = true;
}

function showAnswers(groundings) {
  const uses = new Map(); // Where phrases share a box, each outline goes inside the earlier ones.
  groundings.forEach((found, number) => {
    const coloured = (made) => {
      made.style.setProperty("--colour", PALETTE[number % PALETTE.length]);
      return made;
    };
    $("#answers").append(coloured(summary(found)));
    for (const match of found.matches) {
      const earlier = uses.get(String(match.bbox)) ?? 0;
      uses.set(String(match.bbox), earlier + 1);
      const caption = element("span", "caption", element("bdi", "", found.text), percent(match.score));
      caption.bbox = match.bbox;
      $("#boxes").append(coloured(box(match.bbox, earlier)), coloured(caption));
      if (match.mask) $("#boxes").append(coloured(outline(match.mask)));
    }
  });
  placeCaptions();
}

function summary({ text, matches, presence, unknown_words: unknownWords }) {
  const verdict = matches.length ? `${matches.length} ${matches.length > 1 ? "matches" : "match"}` : "Not found";
  const notes = [
    matches.map((each) => `${each.class_name ?? ""} ${percent(each.score)}`.trim()).join(", "),
    presence === null ? "This run cannot tell whether anything fits, so this is its best guess." : "",
    matches.length ? "" : `The chance that anything fits is ${percent(presence)}.`,
    unknownWords.length ? `Unknown to this run: ${unknownWords.join(", ")}` : "",
  ];
  const lines = notes.filter(Boolean).map((note) => element("small", "", note));
  return element("li", matches.length ? "" : "not-found", element("bdi", "", text), element("span", "verdict", verdict), ...lines);
}

function box([x, y, width, height], earlier) {
  const made = element("div", "box");
  const across = (pixels) => `${(100 * pixels) / photo.width}%`;
  const down = (pixels) => `${(100 * pixels) / photo.height}%`;
  Object.assign(made.style, { left: across(x), top: down(y), width: across(width), height: down(height) });
  made.style.setProperty("--earlier", earlier);
  return made;
}

// Each caption goes above its box if there is room, and else as high as the earlier captions allow.
function placeCaptions() {
  const room = $("#boxes").clientWidth;
  const scale = room / photo.width;
  const taken = [];
  for (const caption of document.querySelectorAll(".caption")) {
    caption.style.left = 0;
    const { offsetWidth: width, offsetHeight: height, bbox: [x, y] } = caption;
    const left = Math.max(0, Math.min(x * scale, room - width));
    let top = Math.max(0, y * scale - height);
    const covers = (other) => left < other.right && other.left < left + width && Math.abs(other.top - top) < height;
    while (taken.some(covers)) top += 1;
    taken.push({ left, right: left + width, top });
    Object.assign(caption.style, { left: `${left}px`, top: `${top}px` });
  }
}

// COCO's runs go down each column in turn, and the first is of background.
function outline({ size: [height, width], counts }) {
  let [start, strips] = [0, ""];
  runLengths(counts).forEach((length, number) => {
    for (let pixel = start; number % 2 && pixel < start + length; ) {
      const strip = Math.min(start + length - pixel, height - (pixel % height));
      strips += `M${Math.floor(pixel / height)} ${pixel % height}h1v${strip}h-1z`;
      pixel += strip;
    }
    start += length;
  });
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("class", "mask");
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  path.setAttribute("d", strips);
  svg.append(path);
  return svg;
}

// Each character holds five bits of a signed number, and a sixth that says whether more follow.
// From the fourth run on, that number is the difference from the last run but one.
function runLengths(counts) {
  const lengths = [];
  let [value, weight] = [0, 1];
  for (const character of counts) {
    const bits = character.charCodeAt(0) - 48;
    value += (bits & 31) * weight;
    weight *= 32;
    if (bits & 32) continue;
    lengths.push(value - (bits & 16 ? weight : 0) + (lengths.length > 2 ? lengths.at(-2) : 0));
    [value, weight] = [0, 1];
  }
  return lengths;
}

$("#choose").addEventListener("click", () => $("#photo").click());
$("#photo").addEventListener("change", ({ target }) => {
  choose(target.files[0]);
  target.value = ""; // so that the same file can be chosen again
});
$("form").addEventListener("submit", (event) => {
  event.preventDefault();
  update();
});
$("#phrases").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  update();
});
addEventListener("paste", (event) => {
  const { files, types } = event.clipboardData;
  const isText = event.target === $("#phrases") && types.includes("text/plain"); // cells come with a picture of them
  if (!isText) choose(files[0]);
});
addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("drop", (event) => {
  document.body.classList.remove("dragging");
  const [file] = event.dataTransfer.files;
  if (!file && event.target === $("#phrases")) return;
  event.preventDefault();
  if (file) choose(file);
  else $("#error").textContent = "That was a link or text. Save the photo, and drop its file.";
});
new ResizeObserver(() => photo?.width && placeCaptions()).observe($("#boxes"));
