// The review page. Users' texts and labels reach it only as text nodes.
"use strict";

const NUMBER_KEYS = 9;
const MOST_MATCHES = 12;
const LINE_CHARS = 240; // Laying out what is cut off anyway would slow each key.
const MOST_BROWSED = 200; // A random row lists all classes, up to so many.
const POLL_MS = 1500;
const token = new URLSearchParams(location.search).get("token");
const $ = (id) => document.getElementById(id);

const state = {
  tasks: [],
  card: null,
  status: null,
  step: 0, // the task being answered
  chosen: {}, // each task's labels so far
  options: [],
  active: -1,
  own: [], // this tab's decisions, so that undo spares another tab's
  waiting: false, // for the model to plan more rows
  busy: false,
  finished: false,
};

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

const count = (number) => number.toLocaleString("en");
const percent = (share) => `${Math.round(100 * share)}%`;
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const task = () => state.tasks[state.step];
const chosen = () => (state.chosen[task().name] ??= []);
const spelt = (labels) =>
  labels ? Object.values(labels).map((own) => own.join(", ") || "none").join(" · ") : "skipped";

// The server

async function call(path, body) {
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
  }).catch(() => null);
  if (!response || response.status === 401) {
    throw new Error("The review has stopped. Earlier answers are safe: run the same command to go on.");
  }
  const reply = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(reply.error ?? `The request failed (${response.status}).`);
  return reply;
}

/** One action at a time, so that a hasty key cannot answer a row that has not been seen. */
async function act(work) {
  if (state.busy) return;
  state.busy = document.body.ariaBusy = true;
  notify("");
  try {
    await work();
  } catch (error) {
    notify(error.message, "error");
  } finally {
    state.busy = document.body.ariaBusy = false;
  }
}

function decide(labels) {
  const { row, decision } = state.card;
  const alike = labels ? alikeBoxes().filter((box) => box.checked).map((box) => +box.value) : [];
  return act(async () => {
    const reply = await call("answer", { row, labels, alike, replaces: decision?.number ?? null });
    show(reply);
    if (reply.number) state.own.push(reply.number);
    else notify("Another tab has answered this row. Choose again to replace that answer, or skip.");
  });
}

function undo() {
  if (state.card && state.step > 0) return goTo(state.step - 1);
  const number = state.own.at(-1) ?? state.status.history[0]?.number;
  if (!number) return;
  act(async () => {
    const reply = await call("undo", { number });
    state.own.pop();
    show(reply);
    notify("Undone.", "plain");
  });
}

const showNext = () => act(async () => show(await call("next")));
const reopen = (row) => act(async () => show(await call(`rows/${row}`)));
const skip = () => (state.card.decision ? showNext() : decide(null));

async function save() {
  notify("Learning from your answers, and labelling the file…", "plain");
  try {
    notify(`Wrote ${(await call("save", {})).output}.`, "plain");
  } catch (error) {
    notify(error.message, "error");
  }
}

function finish() {
  act(async () => {
    notify("Learning from your answers, and labelling the file…", "plain");
    const { output } = await call("finish", {});
    state.finished = true;
    document.body.classList.add("finished");
    notify("");
    showMessage(`Wrote ${output}`, "You can close this tab. The same command resumes the review.");
  });
}

async function poll() {
  if (state.finished) return;
  if (!state.busy && !document.hidden) {
    const known = state.status;
    const status = await call("status").catch(() => null);
    if (status && state.status === known) showStatus(status);
    if (status && !state.card && !state.finished && state.waiting && !status.waiting) showNext();
  }
  setTimeout(poll, state.card ? POLL_MS : POLL_MS / 5);
}

// The card

function notify(message, kind = "") {
  Object.assign($("notice"), { textContent: message, className: kind, hidden: !message });
}

function showMessage(title, text) {
  state.card = null;
  $("card").hidden = true;
  $("message").hidden = false;
  $("message").replaceChildren(element("h2", "", title), element("p", "note", text));
}

function show({ card, status }) {
  showStatus(status);
  state.waiting = status.waiting;
  if (!card) {
    return status.waiting
      ? showMessage("Choosing the next rows…", "The model is learning from your answers.")
      : showMessage("No row is left", "Finish writes the labelled file. Skipped rows are in the history.");
  }
  state.card = card;
  state.chosen = structuredClone(card.decision?.labels ?? card.preselected);
  $("message").hidden = true;
  $("card").hidden = false;
  $("card").dataset.row = card.row;
  $("card").classList.toggle("blind", card.blind);
  $("badge").textContent = card.decision ? `Your answer: ${spelt(card.decision.labels)}` : card.why;
  $("place").textContent = `Row ${count(card.row + 1)}${card.copies > 1 ? `, and ${plural(card.copies - 1, "repeat")}` : ""}`;
  $("fields").replaceChildren(
    ...card.fields.map(([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value))),
  );
  showAlike(card.alike);
  goTo(0);
  scrollTo(0, 0);
}

function showText(spans) {
  const letters = Array.from(state.card.text); // The server counts code points.
  const parts = [];
  let done = 0;
  for (const [start, end] of spans.filter(([start]) => start < letters.length)) {
    if (start < done) continue;
    parts.push(letters.slice(done, start).join(""), element("mark", "", letters.slice(start, end).join("")));
    done = end;
  }
  $("text").replaceChildren(...parts, letters.slice(done).join(""));
  $("text").classList.toggle("long", letters.length > 400);
}

const alikeBoxes = () => [...$("alike-rows").querySelectorAll("input")];

function showAlike(rows) {
  $("alike").hidden = !rows.length;
  $("toggle-alike").replaceChildren(`Same answer for ${plural(rows.length, "similar row")} `, element("kbd", "", "+"));
  $("alike-rows").replaceChildren(
    ...rows.map(({ row, text }) => {
      const box = Object.assign(element("input", ""), { type: "checkbox", value: row });
      return element("label", "", box, element("span", "", text));
    }),
  );
}

function toggleAlike() {
  const all = alikeBoxes().every((box) => box.checked);
  alikeBoxes().forEach((box) => (box.checked = !all));
}

function goTo(step) {
  state.step = step;
  $("steps").hidden = state.tasks.length < 2;
  $("steps").replaceChildren(
    ...state.tasks.map(({ name }, place) => {
      const button = element("button", "", element("small", "", name), state.chosen[name]?.join(", ") || "…");
      button.ariaCurrent = place === step ? "step" : null;
      button.onclick = () => goTo(place);
      return button;
    }),
  );
  $("search").placeholder = `Type to search ${count(task().index.size)} classes`;
  $("skip").firstElementChild.textContent = state.card.decision?.labels ? "Keep" : "Skip";
  $("undo").lastElementChild.textContent = step ? "Back" : "Undo";
  showText(state.card.spans[task().name] ?? []);
  endSearch();
}

// The list of classes

function endSearch() {
  $("search").value = "";
  document.activeElement.blur();
  listOptions();
}

/** With no query: the suggestions, or all classes if they are few, and what has been chosen. */
function standingOptions() {
  const { name, index, multi_label } = task();
  const options = [...(state.card.candidates[name] ?? [])];
  const lacks = (label) => !options.some((option) => option.label === label);
  const implied = state.tasks
    .map((other) => other.index.get(state.chosen[other.name]?.[0] ?? "")?.implies?.[name])
    .find(Boolean);
  if (implied) {
    const [known] = lacks(implied) ? [] : options.splice(options.findIndex((o) => o.label === implied), 1);
    options.unshift({ ...known, label: implied, note: "goes with your answer" });
  }
  const most = state.card.blind ? MOST_BROWSED : NUMBER_KEYS;
  const others = index.size <= most ? index.all().map((about) => about.label) : [];
  for (const label of [...others, ...chosen()]) if (lacks(label)) options.push({ label });
  const first = options.findIndex((option) => chosen().includes(option.label));
  state.active = multi_label ? -1 : first >= 0 ? first : implied || !state.card.blind ? 0 : -1;
  return options;
}

function listOptions() {
  const query = $("search").value.trim();
  const { index } = task();
  if (query) {
    state.options = index.find(query, MOST_MATCHES).map(({ about, synonym }) => ({ label: about.label, synonym }));
    state.active = state.options.length ? 0 : -1; // Enter alone never adds a class.
    if (!index.get(query)) state.options.push({ label: query, isNew: true });
  } else {
    state.options = standingOptions();
  }
  $("options").replaceChildren(...state.options.map((option, place) => optionItem(option, place)));
  $("options").ariaMultiSelectable = task().multi_label;
  $("options").scrollTop = 0;
  $("hint").textContent = hint(query);
  highlight(state.active);
}

/** In a long list of all classes, number keys would favour the first few. */
function hasNumberKey(place) {
  const browsing = state.card.blind && state.options.length > NUMBER_KEYS;
  return !$("search").value.trim() && !browsing && place < Math.min(NUMBER_KEYS, state.options.length);
}

function hint(query) {
  if (query) return state.active < 0 ? "No class matches. Try fewer letters, or a synonym." : "";
  if (!state.card.blind) return "";
  return "Drawn at random to measure the model, so nothing is suggested. Try not to skip it.";
}

function optionItem({ label, probability, example, synonym, note, isNew }, place) {
  const about = task().index.get(label) ?? {};
  const line = (kind, text) => text && Object.assign(element("span", kind, text.length > LINE_CHARS ? `${text.slice(0, LINE_CHARS)}…` : text), { title: text, dir: "auto" });
  const item = element(
    "li",
    isNew ? "new" : "",
    element("kbd", "", hasNumberKey(place) ? `${place + 1}` : ""),
    element(
      "div",
      "words",
      element("span", "name", element("b", "", isNew ? `Add the class “${label}”…` : label), line("code", about.code), line("tag", note)),
      line("description", about.description || about.parent),
      line("example", example),
      line("synonym", synonym),
    ),
  );
  if (probability != null) {
    item.append(element("span", "share", probability < 0.005 ? "<1%" : percent(probability)));
    item.lastChild.style.setProperty("--share", percent(probability));
  }
  Object.assign(item, { id: `option-${place}`, role: "option", ariaSelected: chosen().includes(label) });
  item.onclick = ({ detail }) => (detail < 2 || task().multi_label) && choose(place); // not the next row too
  return item;
}

function highlight(place) {
  state.active = place;
  [...$("options").children].forEach((item, own) => item.classList.toggle("active", own === place));
  $("search").setAttribute("aria-activedescendant", place < 0 ? "" : `option-${place}`);
  const several = task().multi_label;
  $("confirm").firstElementChild.textContent = several ? `Confirm ${chosen().length ? plural(chosen().length, "label") : "no label"}` : "Confirm";
  $("confirm").disabled = !several && place < 0;
}

function move(by) {
  const lowest = task().multi_label ? -1 : 0;
  highlight(Math.min(state.options.length - 1, Math.max(lowest, state.active + by)));
  $(`option-${state.active}`)?.scrollIntoView({ block: "nearest" });
}

async function choose(place) {
  const option = state.options[place];
  if (!option || state.busy) return;
  if (option.isNew) {
    if (!(await confirmNewClass(option.label))) return;
    task().index.add({ label: option.label, isNew: true });
  }
  if (!task().multi_label) {
    state.chosen[task().name] = [option.label];
    return advance();
  }
  const others = chosen().filter((label) => label !== option.label);
  const adds = others.length === chosen().length || $("search").value.trim();
  state.chosen[task().name] = adds ? [...others, option.label] : others;
  endSearch();
}

function confirmNewClass(label) {
  const dialog = $("new-class");
  $("new-title").textContent = `Add the class “${label}”?`;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "add")));
}

/** On to a task that has no answer yet; after the last, the row is decided. */
function advance() {
  if (state.step + 1 < state.tasks.length) return goTo(state.step + 1);
  const open = state.tasks.findIndex((own) => !own.multi_label && !state.chosen[own.name]?.length);
  if (open >= 0) return goTo(open);
  const announced = (own) => state.chosen[own.name].map((l) => (own.index.get(l)?.isNew ? `new: ${l}` : l));
  decide(Object.fromEntries(state.tasks.map((own) => [own.name, announced(own)])));
}

// Progress and history

function showStatus(status) {
  if (JSON.stringify(status) === JSON.stringify(state.status)) return;
  const sameHistory = JSON.stringify(status.history) === JSON.stringify(state.status?.history);
  state.status = status;
  for (const own of state.tasks) status.new_classes[own.name].forEach((label) => own.index.add({ label, isNew: true }));
  $("answered").textContent = count(status.answered);
  $("total").textContent = `of ${plural(status.rows, "row")}`;
  $("done").style.width = `${(100 * status.answered) / Math.max(1, status.rows)}%`;
  $("skipped").textContent = status.skipped ? `${count(status.skipped)} skipped` : "";
  $("learning").textContent = status.learning ? "Learning" : "";
  $("estimate").hidden = !status.accuracy;
  $("accuracy").replaceChildren(...Object.entries(status.accuracy ?? {}).map(accuracyItem));
  $("basis").textContent = status.basis;
  if (status.failure) notify(`The model cannot learn: ${status.failure} Your answers are kept.`, "error");
  if (!sameHistory) $("latest").replaceChildren(...status.history.map(historyItem));
}

function accuracyItem([name, own]) {
  const range = element("div", "range");
  const mark = element("div", "mark");
  const title = state.tasks.length > 1 && element("h3", "", name);
  if (!own) return element("div", "", title, element("p", "figure", element("strong", "unknown", "–"), " not yet known"));
  Object.assign(range.style, { left: percent(own.low), right: percent(1 - own.high) });
  mark.style.left = percent(own.estimate);
  const between = ` ${Math.floor(100 * own.low)} to ${Math.ceil(100 * own.high)}%`;
  const figure = element("p", "figure", element("strong", "", percent(own.estimate)), between);
  return element("div", "", title, figure, element("div", "track", range, mark));
}

function historyItem({ row, text, labels }) {
  const button = element("button", "", element("span", "", text), element("b", labels ? "" : "skipped", spelt(labels)));
  button.onclick = () => {
    $("history").close();
    reopen(row);
  };
  return element("li", "", button);
}

async function listHistory() {
  const query = $("history-filter").value;
  const { history } = await call(`history?query=${encodeURIComponent(query)}`);
  if (query === $("history-filter").value) $("history-rows").replaceChildren(...history.map(historyItem));
}

function openHistory() {
  $("history-filter").value = "";
  act(() => listHistory().then(() => $("history").showModal()));
}

function historyKey(event) {
  const stops = [$("history-filter"), ...$("history-rows").querySelectorAll("button")];
  const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (by) stops[stops.indexOf(document.activeElement) + by]?.focus();
  else if (event.key === "Enter" && event.target === stops[0]) stops[1]?.click();
  else return;
  event.preventDefault();
}

// Keys. Letters always search, so a name typed in haste cannot skip or undo.

function keyAction({ key, target, ctrlKey, metaKey, altKey }) {
  const searching = target === $("search");
  const typed = searching && $("search").value;
  if ((ctrlKey || metaKey) && !altKey) return { s: save, z: typed ? null : undo }[key];
  if (altKey && key.length > 1) return null;
  const anywhere = searching ? {} : { "?": () => $("help").showModal(), ".": openHistory };
  if (!typed) anywhere.ArrowLeft = undo;
  if (anywhere[key] || !state.card) return anywhere[key];
  if (key === "ArrowRight") return typed ? null : skip;
  if (key === "ArrowDown" || key === "ArrowUp") return () => move(key === "ArrowDown" ? 1 : -1);
  if (key === "Escape") return endSearch;
  if (key === "Enter" && !target.closest("button")) {
    return task().multi_label && state.active < 0 && !typed ? advance : () => choose(state.active);
  }
  if (searching) return null;
  if (key === "+" || key === "=") return toggleAlike;
  if (key === "/") return () => $("search").focus();
  if (/^[1-9]$/.test(key) && hasNumberKey(key - 1)) return () => choose(key - 1);
  if (/^\d$/.test(key) && hasNumberKey(0)) return null; // a slip, and no search for a code
  if (key === "Process" || key === "Dead" || /^\S$/u.test(key)) $("search").focus(); // which then gets the key
  return null;
}

function onKey(event) {
  if (state.finished || event.isComposing || document.querySelector("dialog[open]")) return;
  const action = keyAction(event);
  if (!action) return;
  event.preventDefault();
  if (!state.busy && (!event.repeat || /Up|Down/.test(event.key))) action();
}

async function start() {
  const { file, tasks } = await call("tasks");
  state.tasks = tasks.map((own) => ({ ...own, index: new ClassIndex(own.classes) }));
  $("file").textContent = file;
  document.title = `${file} · Shortlist`;
  show(await call("next"));

  document.onkeydown = onKey;
  $("search").oninput = listOptions;
  $("history").onkeydown = historyKey;
  $("history-filter").oninput = listHistory;
  const clicks = {
    "open-help": () => $("help").showModal(),
    "open-history": openHistory,
    "toggle-alike": toggleAlike,
    confirm: () => (task().multi_label ? advance() : choose(state.active)),
    ...{ undo, skip, save, finish },
  };
  for (const [id, action] of Object.entries(clicks)) {
    $(id).onclick = (event) => {
      if (event.detail) $(id).blur(); // After a click, Enter belongs to the list again.
      action();
    };
  }
  setTimeout(poll, POLL_MS / 5);
}

act(start);
