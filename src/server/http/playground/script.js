// Whatever a user or the server wrote enters the page as text, never as markup. The request is put together as text
// too, since a JavaScript object would reorder options that are named by numbers.
const $ = id => document.getElementById(id);
const quote = JSON.stringify;
const MOST_BARS = 8;
const IMAGE_TYPES = ["image/png", "image/jpeg", "image/webp"];
const HINTS = {
  choice: "One option a line: name, or name = description",
  score: "One level a line, lowest first",
  set: "One label a line: name = description",
  span: "One label a line: name = description",
};

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), {className});
  node.append(...children);
  return node;
}

function showError(message) {
  $("error").textContent = message;
  $("error").hidden = !message;
}

// The questions

function addCard({id = "", type = "choice", instructions = "", criteria = ""}) {
  const card = $("card").content.firstElementChild.cloneNode(true);
  const fields = card.elements;
  for (const [name, value] of Object.entries({id, type, instructions, criteria})) fields[name].value = value;
  fields.type.onchange = () => {
    fields.criteria.hidden = fields.type.value === "noul";
    fields.criteria.placeholder = HINTS[fields.type.value] ?? "";
  };
  fields.type.onchange();
  card.querySelector("button").onclick = () => {
    card.remove();
    $("add-question").focus();
    requestChanged();
  };
  $("cards").append(card);
  return card;
}

function criteriaText(type, text) {
  const lines = text.split("\n").map(line => line.trim()).filter(Boolean);
  if (type === "score" || (type === "choice" && !lines.some(line => line.includes(" = ")))) {
    return `[${lines.map(line => quote(line)).join(", ")}]`;
  }
  const members = lines.map(line => line.split(" = ")).map(([name, ...rest]) =>
    `${quote(name.trim())}: ${rest.length ? quote(rest.join(" = ").trim()) : "null"}`);
  return `{${members.join(", ")}}`;
}

function cardText({id, type, instructions, criteria}) {
  const members = [`"type": ${quote(type)}`];
  if (instructions) members.push(`"instructions": ${quote(instructions)}`);
  if (type !== "noul") members.push(`"criteria": ${criteriaText(type, criteria)}`);
  return `${quote(id)}: {\n    ${members.join(",\n    ")}\n  }`;
}

const cardsText = cards => `{\n  ${cards.map(cardText).join(",\n  ")}\n}`;

const readCards = () => [...$("cards").children].map(({elements}) =>
  Object.fromEntries(["id", "type", "instructions", "criteria"].map(name => [name, elements[name].value])));

function parsed(text, what) {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(`${what} is not valid JSON: ${error.message}`);
  }
}

// Throws unless the form can hold all that the JSON says.
function cardsOf(text) {
  const cards = Object.entries(parsed(text, "The questions' text") ?? {}).map(([id, question]) => {
    const criteria = question?.criteria ?? [];
    const lines = Array.isArray(criteria) ? criteria
      : Object.entries(criteria).map(([name, description]) => description ? `${name} = ${description}` : name);
    return {id, type: question?.type, instructions: String(question?.instructions ?? ""), criteria: lines.join("\n")};
  });
  const tokens = json => json.match(/"(?:[^"\\]|\\.)*"|[^\s]/g).join("");
  const fits = card => (card.type === "noul" || Object.hasOwn(HINTS, card.type)) && !card.instructions.includes("\n");
  if (!cards.every(fits) || tokens(cardsText(cards)) !== tokens(text)) {
    throw new Error("The form cannot show these questions exactly, so they stay as JSON.");
  }
  return cards;
}

function switchEditor() {
  const toggle = $("questions-are-json");
  showError("");
  try {
    if (toggle.checked) {
      $("questions").value = cardsText(readCards());
    } else if ($("questions").value !== cardsText(readCards())) {
      const cards = cardsOf($("questions").value);
      $("cards").replaceChildren();
      cards.forEach(addCard);
    }
  } catch (error) {
    toggle.checked = true;
    showError(error.message);
  }
  showEditor();
  showSnippet();
  keepWork();
}

function showEditor() {
  $("questions").hidden = !$("questions-are-json").checked;
  $("cards").hidden = $("add-question").hidden = $("questions-are-json").checked;
}

const readEditor = () => ({cards: readCards(), json: $("questions").value, isJson: $("questions-are-json").checked});

function fillEditor({cards, json, isJson}) {
  $("cards").replaceChildren();
  cards.forEach(addCard);
  $("questions").value = json;
  $("questions-are-json").checked = isJson;
  showEditor();
}

function editorOf(questions) {
  const json = quote(questions, null, 2);
  try {
    return {cards: cardsOf(json), json, isJson: false};
  } catch {
    return {cards: [], json, isJson: true};
  }
}

function questionsText() {
  const text = $("questions-are-json").checked ? $("questions").value.trim() : cardsText(readCards());
  parsed(text, "The questions' text");
  return text;
}

function saveQuestions() {
  try {
    const href = URL.createObjectURL(new Blob([`${questionsText()}\n`], {type: "application/json"}));
    Object.assign(element("a", ""), {href, download: "q.json"}).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  } catch (error) {
    showError(error.message);
  }
}

// The work, which the tab keeps over a reload. The API key is no part of it. Each trained model has its own questions,
// under its fingerprint, and all other models share those under "".

const WORK_KEY = "onepass-playground-1";
let work = {editors: {}, editorKey: ""};
let listedModels = [];

function keepWork() {
  work.editors[work.editorKey] = readEditor();
  Object.assign(work, {state: $("state").value, stateIsJson: $("state-is-json").checked, model: $("model").value || work.model});
  const images = [...$("images").querySelectorAll("img[src]")].map(({alt, src}) => ({alt, src}));
  for (const kept of [{...work, images}, {...work, images: []}]) {
    try {
      return sessionStorage.setItem(WORK_KEY, quote(kept));
    } catch { // the images are too large, or the browser allows no storage
    }
  }
}

function restoreWork() {
  try {
    const {images, ...kept} = JSON.parse(sessionStorage.getItem(WORK_KEY));
    fillEditor(kept.editors[kept.editorKey]);
    $("state").value = kept.state;
    $("state-is-json").checked = kept.stateIsJson;
    for (const {alt, src} of images) showImage(alt).src = src;
    work = kept;
  } catch { // nothing was kept
  }
}

function showModelsQuestions() {
  const model = listedModels.find(model => model.name === $("model").value);
  const key = model?.x_questions ? model.fingerprint + quote(Object.keys(model.x_questions)) : "";
  if (key !== work.editorKey) {
    work.editors[work.editorKey] = readEditor();
    work.editorKey = key;
    fillEditor(work.editors[key] ?? editorOf(model.x_questions));
  }
  showSnippet();
  keepWork();
}

// The images

// Returns the image, for the caller to set its source.
function showImage(name) {
  const image = Object.assign(new Image(), {alt: name});
  const remove = Object.assign(element("button", "", "Remove"), {type: "button", ariaLabel: `Remove ${name}`});
  const item = element("li", "", image, remove);
  remove.onclick = () => {
    item.remove();
    $("add-image").focus();
    requestChanged();
  };
  $("images").append(item);
  return image;
}

function addImage(file) {
  if (!IMAGE_TYPES.includes(file.type)) return showError(`${file.name} is not a PNG, JPEG or WebP image.`);
  const image = showImage(file.name);
  const reader = new FileReader();
  reader.onload = () => {
    image.src = reader.result;
    requestChanged();
  };
  reader.onerror = () => {
    image.parentElement.remove();
    showError(`${file.name} cannot be read.`);
  };
  reader.readAsDataURL(file);
}

// The request, and the same as code

function requestText() {
  const state = $("state-is-json").checked ? $("state").value.trim() : quote($("state").value);
  parsed(state, "The state");
  const questions = questionsText();
  const images = [...$("images").querySelectorAll("img[src]")].map(image => quote(image.src));
  const members = [`"state": ${state}`, `"questions": ${questions}`];
  if (images.length) members.push(`"images": [${images.join(", ")}]`);
  if ($("model").value) members.unshift(`"model": ${quote($("model").value)}`);
  return `{\n  ${members.join(",\n").replaceAll("\n", "\n  ")}\n}`;
}

const endpoint = new URL("v1/systemone", location).href;

function asCurl(body) {
  const key = $("key").value ? ` -H "Authorization: Bearer $ONEPASS_API_KEY"` : "";
  const url = endpoint.replaceAll("'", "%27");
  return `curl '${url}'${key} \\\n  -H 'Content-Type: application/json' --data-binary @- <<'JSON'\n${body}\nJSON\n`;
}

function asPython(body) {
  const words = {true: "True", false: "False", null: "None"};
  const literal = body.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|true|false|null/g, token => words[token] ?? quote(JSON.parse(token)));
  const key = $("key").value ? `, "Authorization": "Bearer " + os.environ["ONEPASS_API_KEY"]` : "";
  return `import json${key ? ", os" : ""}, urllib.request

body = ${literal}
headers = {"Content-Type": "application/json"${key}}
request = urllib.request.Request(${quote(endpoint)}, json.dumps(body).encode(), headers)
with urllib.request.urlopen(request) as response:
    print(json.dumps(json.load(response), indent=2))
`;
}

let language = asCurl;

function showSnippet() {
  try {
    $("snippet").textContent = language(requestText().replace(/(;base64,[\w+/]{24})[\w+/=]+/g, "$1…"));
  } catch (error) {
    $("snippet").textContent = error.message;
  }
}

function requestChanged() {
  $("answers").classList.add("stale");
  $("copied").textContent = "";
  showSnippet();
  keepWork();
}

async function copyAs(chosen) {
  language = chosen;
  showSnippet();
  try {
    const text = language(requestText());
    if (navigator.clipboard) {
      await navigator.clipboard.writeText(text);
    } else { // plain HTTP beyond localhost has only the old way
      document.addEventListener("copy", event => {
        event.clipboardData.setData("text/plain", text);
        event.preventDefault();
      }, {once: true});
      document.execCommand("copy");
    }
    $("copied").textContent = "Copied";
  } catch (error) {
    showError(error.message);
  }
}

// The answers

const asText = value => typeof value === "string" ? value : quote(value);
const percent = probability => `${(100 * probability).toFixed(1)}%`;
const likeliestFirst = probabilities => Object.entries(probabilities).sort((a, b) => b[1] - a[1]);

function bars(entries, isChosen) {
  const top = entries.reduce((best, entry) => entry[1] > best[1] ? entry : best, entries[0]);
  const rows = entries.map(entry => {
    const fill = element("div", "");
    fill.style.width = percent(entry[1]);
    return element("div", (isChosen ? isChosen(entry[0]) : entry === top) ? "row top" : "row",
      element("bdi", "", entry[0]), element("div", "track", fill), element("span", "", percent(entry[1])));
  });
  if (rows.length <= MOST_BARS + 2) return rows;
  const rest = element("details", "", element("summary", "", `${rows.length - MOST_BARS} more`), ...rows.slice(MOST_BARS));
  return [...rows.slice(0, MOST_BARS), rest];
}

// Offsets count code points, in the state or in one of its fields.
function highlighted(state, spans, labels) {
  const texts = typeof state === "string" ? [state] : Object.values(state).filter(value => typeof value === "string");
  const characters = texts.map(text => [...text])
    .find(text => spans.every(span => text.slice(span.start, span.end).join("") === span.text));
  const paragraph = element("p", "marked");
  let at = 0;
  for (const span of characters ? [...spans].sort((a, b) => a.start - b.start) : []) {
    if (span.start < at) continue; // one that overlaps is still in the list below
    const mark = Object.assign(element("mark", "", span.text), {title: `${span.label}, ${percent(span.probability)}`});
    mark.dataset.label = span.label;
    mark.style.setProperty("--hue", 45 + 137 * labels.indexOf(span.label));
    paragraph.append(characters.slice(at, span.start).join(""), mark);
    at = span.end;
  }
  paragraph.append(characters?.slice(at).join("") ?? "");
  return paragraph;
}

function answerParts(id, question, state, response) {
  const answer = response.answers[id];
  const note = text => element("p", "faint", text);
  const threshold = () => `threshold ${Number(response.thresholds?.[id]?.toPrecision(3))}`;
  switch (question.type) {
    case "choice":
      return [...bars(likeliestFirst(answer.probabilities)), note(`confidence ${answer.confidence.toFixed(2)}`)];
    case "score":
      return [...bars(Object.entries(answer.probabilities).map(([level, p]) => [`${level}: ${asText(answer.legend[level])}`, p])),
        note(`score ${answer.score.toFixed(2)}, confidence ${answer.confidence.toFixed(2)}`)];
    case "set":
      return [...bars(likeliestFirst(response.sets[id].probabilities), name => response.sets[id].selected.includes(name)),
        note(`${response.sets[id].selected.length} selected, ${threshold()}`)];
    case "span": {
      const spans = response.spans[id];
      return [highlighted(state, spans, [...new Set(spans.map(span => span.label))]),
        ...bars(spans.map(span => [`${span.label}: ${span.text}`, span.probability]), () => true),
        note(`${spans.length} found, ${threshold()}`)];
    }
    default:
      return bars([["yes", answer.noul], ["no", 1 - answer.noul]]);
  }
}

function showAnswers(request, response) {
  $("answers").replaceChildren(...Object.entries(request.questions).map(([id, question]) => {
    const cut = response.x_truncated?.[id];
    const end = {start: "the start", end: "the end", both: "both ends"}[cut?.cut_from];
    const tags = [id, response.x_calibrated?.[id] === true && "calibrated", response.x_review?.[id] === true && "needs review",
      cut && `${cut.state_tokens_dropped} tokens were cut from ${end} of the state`];
    const title = element("h3", "", asText(question.instructions ?? ""), element("span", "faint", tags.filter(Boolean).join(", ")));
    return element("article", "", title, ...answerParts(id, question, request.state, response));
  }));
  $("answers").classList.remove("stale");
}

// The server

async function send(path, options) {
  const headers = {"Content-Type": "application/json"};
  if ($("key").value) headers.Authorization = `Bearer ${$("key").value.trim()}`;
  const response = await fetch(path, {...options, headers}).catch(error => {
    throw new Error(`The server cannot be reached: ${error.message}`);
  });
  const body = await response.json().catch(() => ({}));
  if (response.ok) return {body, timing: response.headers.get("Server-Timing")};
  if (response.status === 401) {
    $("key-field").hidden = false;
    $("key").focus();
  }
  const fault = body.detail?.[0];
  const place = fault?.loc.slice(1).join(".");
  const message = fault ? `${place ? `${place}: ` : ""}${fault.msg}` : body.detail?.message ?? response.statusText;
  throw Object.assign(new Error(`${response.status}: ${message}`), {status: response.status});
}

let running;

async function ask(event) {
  event.preventDefault();
  running?.abort();
  const {signal} = running = new AbortController();
  showError("");
  $("status").textContent = "Asking…";
  try {
    const text = requestText();
    const start = performance.now();
    const {body, timing} = await send(endpoint, {method: "POST", body: text, signal});
    const total = performance.now() - start;
    if (signal.aborted) return;
    const inference = Number(/inference;dur=([\d.]+)/.exec(timing)?.[1]);
    showAnswers(JSON.parse(text), body);
    $("status").textContent = `${body.usage.input_tokens} tokens, ` +
      `${inference >= 0 ? `${inference.toFixed(1)} ms inference, ` : ""}${total.toFixed(0)} ms round trip`;
    $("raw").lastChild.textContent = quote(body, null, 2);
    $("raw").hidden = false;
  } catch (error) {
    if (signal.aborted) return;
    $("status").textContent = "";
    showError(error.message);
  }
}

async function loadModels() {
  try {
    const {models} = (await send("v1/models")).body;
    $("model").replaceChildren(...models.filter(model => model.name !== "jev-latest")
      .map(model => Object.assign(new Option(model.name), {title: model.description})));
    listedModels = models;
    if (models.some(model => model.name === work.model)) $("model").value = work.model;
    $("status").textContent = "";
    showError("");
    showModelsQuestions();
  } catch (error) {
    if (error.status === 503) {
      $("status").textContent = "The models are loading…";
      setTimeout(loadModels, 1000);
    } else {
      showError(error.message);
    }
  }
}

// Wiring

$("request").onsubmit = ask;
$("key").onchange = loadModels;
$("model").onchange = showModelsQuestions;
$("save-questions").onclick = saveQuestions;
$("questions-are-json").onchange = switchEditor;
$("copy-curl").onclick = () => copyAs(asCurl);
$("copy-python").onclick = () => copyAs(asPython);
$("add-image").onclick = () => $("file").click();
$("file").onchange = () => {
  [...$("file").files].forEach(addImage);
  $("file").value = "";
};
$("add-question").onclick = () => {
  const ids = readCards().map(card => card.id);
  let number = ids.length + 1;
  while (ids.includes(`q${number}`)) number++;
  addCard({id: `q${number}`}).elements.instructions.focus();
  requestChanged();
};
document.oninput = event => event.target.id === "questions-are-json" || requestChanged();
document.onkeydown = event => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) ask(event);
};
document.onpaste = event => { // an office program also offers a picture of the text that was copied
  if (!event.clipboardData.types.includes("text/plain")) [...event.clipboardData.files].forEach(addImage);
};
document.ondragover = document.ondragleave = document.ondrop = event => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") [...event.dataTransfer.files].forEach(addImage);
};

addCard({id: "topic", instructions: "What is this about?", criteria: "billing\nshipping\nsales"});
addCard({id: "mood", type: "score", instructions: "How does the customer feel?", criteria: "pleased\nworried\nangry"});
addCard({id: "refund", type: "noul", instructions: "Is a refund due?"});
restoreWork();
showSnippet();
loadModels();
