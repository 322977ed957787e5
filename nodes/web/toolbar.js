// The row under the picture: which arrow is selected, and what can be done to it.

import { CANDIDATES, colour, LONGEST_DELAY } from "./arrows.js";
import { button, element } from "./dom.js";

const seconds = (text) => Math.min(LONGEST_DELAY, Math.max(0, parseFloat(text.replace(",", ".")) || 0));

export class Toolbar {
  constructor(editor) {
    this.editor = editor;
    this.chips = element("div", { class: "kinemask-chips" });
    this.mask = button("Mask", "SAM2's next guess at the object (M, or click the tail)", () => editor.nextMask());
    this.include = button("+", "Then click a part that the mask misses (or Shift-click it)", () => editor.arm("include"));
    this.exclude = button("−", "Then click a part that the mask should lose (or right-click it)", () => editor.arm("exclude"));
    this.lift = element("input", {
      type: "range",
      min: 0,
      max: 1,
      step: 0.05,
      oninput: () => editor.setLift(Number(this.lift.value)),
      onchange: () => editor.commit(),
      onkeydown: (event) => event.key.startsWith("Arrow") && event.stopPropagation(),
    });
    this.delay = element("input", {
      type: "text", // a number field would read 1,5 as 15
      inputmode: "decimal",
      oninput: () => editor.setDelay(seconds(this.delay.value)),
      onchange: () => (this.delay.value = editor.arrow?.delay ?? 0),
      onkeydown: (event) => event.stopPropagation(), // or Backspace would delete the node
    });
    this.remove = button("Delete", "Delete this arrow (Delete)", () => editor.remove({ index: editor.selected }));
    const lift = element("label", { title: "Throws the object upwards" }, "Lift", this.lift);
    const delay = element("label", { title: "Seconds into a draft at which this push comes" }, "Delay", this.delay);
    const controls = [this.chips, this.mask, this.include, this.exclude, lift, delay, this.remove];
    this.root = element("div", { class: "kinemask-toolbar" }, ...controls);
  }

  draw() {
    const { arrows, arrow, selected, tool, model } = this.editor;
    while (this.chips.children.length > arrows.length) this.chips.lastChild.remove();
    for (let index = this.chips.children.length; index < arrows.length; index++) {
      const chip = button(String(index + 1), `Select arrow ${index + 1}`, () => this.editor.select(index));
      chip.style.setProperty("--colour", colour(index));
      this.chips.append(chip);
    }
    [...this.chips.children].forEach((chip, index) => chip.setAttribute("aria-pressed", index === selected));
    for (const control of [this.lift, this.delay, this.remove]) control.disabled = !arrow;
    for (const control of [this.mask, this.include, this.exclude]) control.disabled = !arrow || !model;
    for (const kind of ["include", "exclude"]) this[kind].setAttribute("aria-pressed", tool === kind);
    this.mask.textContent = `Mask ${(arrow?.candidate ?? 0) + 1}/${CANDIDATES}`;
    this.lift.value = arrow?.lift ?? 0;
    // What is being typed, such as "1.", is left alone while it means the same.
    const delay = arrow?.delay ?? 0;
    if (document.activeElement !== this.delay || seconds(this.delay.value) !== delay) this.delay.value = delay;
  }
}
