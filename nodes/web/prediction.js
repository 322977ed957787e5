// The Event Prompt's prediction. It is saved with the workflow, and a run uses the text on show.

import { ask } from "./asking.js";
import { button, element } from "./dom.js";
import { isWired, remount, undoable, upstream, widget } from "./graph.js";

// Answers are kept by the hash of the graph that asked, since another workflow tab may be open when they arrive.
const arrived = new Map();

function parse(text) {
  try {
    const { answers, graph } = JSON.parse(text);
    return { answers: { ...answers }, graph };
  } catch {
    return { answers: {}, graph: "" };
  }
}

/** Takes a node's `kinemask_prediction` output. A sweep gives several. */
export function arrive(outputs) {
  const all = outputs.map(parse);
  arrived.set(all[0].graph, { answers: Object.assign({}, ...all.map((each) => each.answers)), graph: all[0].graph });
}

export class Prediction {
  saved = "";
  #busy = false;
  #problem = null;
  #id = Math.random().toString(36).slice(2);
  #requests = 0;

  constructor(node, save) {
    this.node = node;
    this.save = save;
    this.state = element("div", { class: "kinemask-state" });
    this.text = element("div");
    this.ask = button("Ask", "Ask the vision model now, without making the video", (click) => this.#ask(click.detail > 1));
    this.keep = button("Keep and edit", "Copy it into the text above, which is then used as it is", () => this.#keep());
    const box = element("div", { class: "kinemask-event", role: "status" }, this.state, this.text);
    this.root = element("div", { class: "kinemask-prediction" }, box, element("div", { class: "kinemask-toolbar" }, this.ask, this.keep));
    this.root.addEventListener("pointerdown", (event) => event.button === 0 && event.stopPropagation());
  }

  get #texts() {
    const texts = Object.values(parse(this.saved).answers);
    return texts.length ? texts : [this.node.properties.kinemask_event].filter(Boolean); // where 0.2.0 saved it
  }

  get #isTyped() {
    return !isWired(this.node, "text") && Boolean(widget(this.node, "text").value.trim());
  }

  #graph() {
    return upstream(this.node, ["arrows", "model", "seed"]);
  }

  /** For a run. The node itself decides whether an answer still holds. */
  sent() {
    return this.#isTyped ? "" : this.#withGraph();
  }

  #withGraph() {
    const saved = parse(this.saved);
    const graph = this.#graph();
    const request = saved.graph === graph ? undefined : `${this.#id}:${this.#requests++}`;
    return JSON.stringify({ answers: saved.answers, graph, request });
  }

  fail(text) {
    this.#problem = { text: text.trim(), graph: this.#graph() };
  }

  watch() {
    remount(this.node, this.root);
    const graph = this.#graph();
    if (arrived.has(graph)) this.#adopt(graph);
    if (this.#problem?.graph !== graph) this.#problem = null;
    const texts = this.#texts;
    const isCurrent = texts.length > 0 && parse(this.saved).graph === graph;
    show(this.state, this.#state(texts, isCurrent));
    show(this.text, texts.join("\n\n"));
    show(this.ask, this.#busy ? "Asking…" : isCurrent ? "Ask again" : "Ask");
    this.state.classList.toggle("problem", Boolean(this.#problem || (texts.length && !isCurrent)));
    this.text.classList.toggle("unused", !isCurrent || this.#isTyped || isWired(this.node, "text"));
    this.root.setAttribute("aria-busy", this.#busy);
    this.ask.disabled = this.#busy;
    this.keep.disabled = texts.length !== 1 || isWired(this.node, "text");
  }

  #state(texts, isCurrent) {
    if (this.#busy) return "Asking the vision model…";
    if (this.#problem) return this.#problem.text;
    if (!texts.length) return "The model's prediction appears here.";
    if (!isCurrent) return `Out of date: something before this node has changed.${this.#isTyped ? "" : " Run asks again if the picture or an arrow differs."}`;
    if (isWired(this.node, "text")) return "Used only if the text that is wired in is empty.";
    return this.#isTyped ? "Not used while there is text above." : "";
  }

  #adopt(graph) {
    const text = JSON.stringify(arrived.get(graph));
    arrived.delete(graph);
    this.#problem = null;
    if (text !== this.saved) undoable(() => this.save(text));
  }

  #keep() {
    undoable(() => (widget(this.node, "text").value = this.#texts[0]));
    this.watch();
  }

  async #ask(isSecondClick) {
    if (this.#busy || isSecondClick) return;
    const seed = widget(this.node, "seed");
    const again = Number(parse(this.saved).graph === this.#graph());
    if (again && isWired(this.node, "seed")) return this.fail("The seed is wired in: change it there to ask again.");
    this.#busy = true;
    seed.value += again;
    this.watch();
    try {
      arrive(await ask(this.node, this.#withGraph()));
    } catch (error) {
      seed.value -= again; // so that the text on show stays in use
      this.fail(error.message);
    }
    this.#busy = false;
  }
}

/** Writes only if the text changed, since rewriting it would clear the user's selection. */
function show(target, text) {
  if (target.textContent !== text) target.textContent = text;
}
