// The type-ahead. It runs in the browser, so it never waits for the model.
"use strict";

const SYNONYM_COST = 2.5;
const DESCRIPTION_COST = 20;

/** Lower case, without accents or punctuation, and with a space before each word. */
function searchable(text) {
  const plain = text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  return ` ${plain.replace(/[\s_.,;:/()'"-]+/g, " ").trim()}`;
}

class ClassIndex {
  #entries = [];
  #byLabel = new Map();

  constructor(classes) {
    classes.forEach((about) => this.add(about));
  }

  get size() {
    return this.#entries.length;
  }

  all() {
    return this.#entries.map((entry) => entry.about);
  }

  /** A class by its name, in any case. */
  get(label) {
    return this.#byLabel.get(label.trim().toLowerCase());
  }

  add(about) {
    if (this.get(about.label)) return;
    const names = [about.label, about.code ?? "", ...(about.synonyms ?? [])];
    const keys = names.map(searchable);
    this.#byLabel.set(about.label.toLowerCase(), about);
    this.#entries.push({ about, names, keys, joined: keys.join("\n"), meaning: searchable(about.description ?? "") });
  }

  /** The best matches, each with the synonym that matched, if one did. */
  find(query, most) {
    const whole = searchable(query);
    const words = whole.split(" ").filter(Boolean);
    const exact = this.get(query);
    const found = [];
    for (const { about, names, keys, joined, meaning } of this.#entries) {
      const named = words.every((word) => joined.includes(word));
      const costs = named ? keys.map((key, place) => matchCost(key, whole, words) + (place > 1 ? SYNONYM_COST : 0)) : [];
      const cost = Math.min(...costs);
      const place = costs.indexOf(cost);
      if (cost < Infinity) found.push({ about, cost: about === exact ? -1 : cost, synonym: place > 1 ? names[place] : "" });
      else if (words.every((word) => meaning.includes(` ${word}`))) found.push({ about, cost: DESCRIPTION_COST });
    }
    return found.sort((a, b) => a.cost - b.cost).slice(0, most);
  }
}

/** Lowest for the whole name, then for its start, its words' starts, and any part. Short ones win ties. */
function matchCost(key, whole, words) {
  if (key === whole) return 0;
  if (!words.every((word) => key.includes(word))) return Infinity;
  const kind = key.startsWith(whole) ? 3 : words.every((word) => key.includes(` ${word}`)) ? 4 : 8;
  return kind + key.length / 1000;
}
