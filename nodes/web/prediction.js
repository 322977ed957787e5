// Shows the Event Prompt's predicted text on its node, to keep or to ask for again.

import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { button, element } from "./dom.js";
import { nodeById, remount, undoable, widget } from "./graph.js";

export class Prediction {
  constructor(node) {
    this.node = node;
    this.text = element("div", { class: "kinemask-event", role: "status" });
    this.ask = button("Ask", "Ask the vision model now, without making the video", () => this.#ask());
    this.keep = button("Keep and edit", "Copy it into the text above, which is then used as it is", () => this.#keep());
    const buttons = element("div", { class: "kinemask-toolbar" }, this.ask, this.keep);
    this.root = element("div", { class: "kinemask-prediction" }, this.text, buttons);
    this.root.addEventListener("pointerdown", (event) => event.button === 0 && event.stopPropagation());
  }

  get event() {
    return this.node.properties.kinemask_event ?? "";
  }

  watch() {
    remount(this.node, this.root);
    const text = this.event || "The model's prediction appears here.";
    if (this.text.textContent !== text) this.text.textContent = text;
    this.text.classList.toggle("unused", !this.event || Boolean(widget(this.node, "text").value.trim()));
    this.ask.firstChild.data = this.event ? "Ask again" : "Ask";
    this.keep.disabled = !this.event;
  }

  #keep() {
    undoable(() => (widget(this.node, "text").value = this.event));
    this.watch();
  }

  /** Runs the graph as far as this node. The host keeps the answer, so the next Run does not pay for it again. */
  async #ask() {
    if (this.event) undoable(() => (widget(this.node, "seed").value += 1));
    const prompt = await app.graphToPrompt();
    const id = Object.keys(prompt.output).find((each) => nodeById(each) === this.node);
    if (!id) return;
    prompt.output[id].inputs.text = "";
    prompt.output.kinemask_ask = { class_type: "PreviewAny", inputs: { source: [id, 0] } };
    try {
      await api.queuePrompt(0, prompt, { partialExecutionTargets: ["kinemask_ask"] });
    } catch (error) {
      app.extensionManager.toast.add({ severity: "error", summary: "KineMask cannot ask", detail: String(error) });
    }
  }
}
