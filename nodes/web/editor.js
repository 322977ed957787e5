// The arrow editor's state, and every edit that can be made to it.

import * as Arrows from "./arrows.js";
import { element } from "./dom.js";
import { listen } from "./gestures.js";
import { passNavigation, pictureOf, remount, sam2Of, undoable } from "./graph.js";
import { alike, fetchPicture, Masks } from "./previews.js";
import { Stage } from "./stage.js";
import { Toolbar } from "./toolbar.js";

export class Editor {
  text = Arrows.dump([]); // the saved JSON, which is updated when a drag ends
  arrows = [];
  selected = 0;
  tool = null; // "include" or "exclude", for the next click
  picture = null;
  model = null;
  #source = null;
  #problem = null;
  #drawnOn = null; // the picture that was showing at the last edit

  constructor(node, save) {
    this.node = node;
    this.save = save;
    this.masks = new Masks(() => this.draw());
    this.stage = new Stage();
    this.toolbar = new Toolbar(this);
    this.hint = element("div", { class: "kinemask-hint", role: "status" });
    this.root = element("div", { class: "kinemask-editor" }, this.stage.root, this.toolbar.root, this.hint);
    // The Vue renderer would start dragging the node.
    this.toolbar.root.addEventListener("pointerdown", (event) => event.stopPropagation());
    listen(this, this.stage);
    passNavigation(this.stage.root);
    this.draw();
  }

  get arrow() {
    return this.arrows[this.selected];
  }

  /** Whether the arrows were drawn on another picture. They are still used, until a new drag replaces them. */
  get leftOver() {
    return Boolean(this.arrows.length && this.picture && this.#drawnOn && !alike(this.picture, this.#drawnOn));
  }

  load(text) {
    this.text = String(text ?? "");
    this.revert();
  }

  revert() {
    this.arrows = Arrows.parse(this.text) ?? [];
    this.selected = Math.max(0, Math.min(this.selected, this.arrows.length - 1));
    this.tool = null;
    this.refresh();
  }

  commit() {
    this.#drawnOn = this.picture;
    undoable(() => this.save(Arrows.dump(this.arrows)));
  }

  /** Follows the graph. Called on a timer, since no one event tells of every change upstream in every frontend. */
  watch() {
    remount(this.node, this.root);
    const source = pictureOf(this.node);
    const model = sam2Of(this.node);
    const isNew = source?.name !== this.#source?.name;
    if (!isNew && model === this.model) return;
    this.model = model;
    if (isNew) this.#show(source);
    this.refresh();
  }

  async #show(source) {
    this.#source = source;
    this.picture = this.#problem = null;
    const fetched = source && (await fetchPicture(source).catch((error) => error));
    if (source !== this.#source) return;
    if (fetched instanceof Error) this.#problem = fetched;
    else this.picture = fetched;
    this.#drawnOn ??= this.picture;
    this.refresh();
  }

  refresh() {
    this.masks.want(this.picture?.name, this.model, this.arrows);
    this.draw();
  }

  draw() {
    this.stage.draw(this.picture, this.arrows, this.selected, this.masks);
    this.toolbar.draw();
    this.hint.textContent = this.hint.title = this.#hint();
    this.hint.classList.toggle("problem", this.hint.textContent === this.#failure?.message);
    this.root.classList.toggle("empty", !this.picture || !this.arrows.length);
    this.root.setAttribute("aria-busy", this.masks.busy || Boolean(this.#source && !this.picture && !this.#problem));
  }

  get #failure() {
    return this.arrows.map((arrow) => this.masks.of(arrow)).find((mask) => mask instanceof Error);
  }

  #hint() {
    if (this.#problem && !this.#source.fromRun) return this.#problem.message;
    if (this.#source && !this.#problem && !this.picture) return "Loading the picture…";
    if (!this.picture) return "Connect Load Image. With any other picture, run once and it appears here.";
    if (!Arrows.parse(this.text)) return "The saved arrows cannot be read. Run to see why, or drag to replace them.";
    if (this.tool) return `Click a part that the mask should ${this.tool === "include" ? "gain" : "lose"}.`;
    if (!this.arrows.length) return "Drag from an object the way it should go.";
    if (this.leftOver) return "New picture. Drag from an object, and the old arrows go.";
    if (!this.model) return "Connect KineMask Select and Load SAM2 to see masks here.";
    if (this.masks.busy) return "Finding the object… The first time also loads SAM2.";
    return this.#failure?.message ?? "Wrong mask? Click the tail. Drag from another object to push it too.";
  }

  select(index) {
    this.selected = index;
    this.draw();
  }

  arm(tool) {
    this.tool = this.tool === tool ? null : tool;
    this.draw();
    this.stage.focus();
  }

  /** Starts an arrow, or a refining point, and returns the handle that the pointer now holds. */
  begin(target, modifier, reaim = true) {
    const point = Arrows.inside(target);
    const kind = this.arrow && (modifier ?? this.tool);
    const grip = kind ? this.#addPoint(kind, point) : this.#addArrow(point, reaim);
    this.tool = null;
    this.refresh(); // SAM2 starts now, so the mask is there when the drag ends
    return grip;
  }

  #addPoint(kind, point) {
    if (Arrows.refinements(this.arrow).length >= Arrows.MOST_POINTS) return null;
    this.arrow.candidate = 0;
    return { index: this.selected, kind, at: (this.arrow[kind] ??= []).push(point) - 1 };
  }

  #addArrow(tail, reaim) {
    // An arrow that missed its object would stop the run, so the next try replaces it.
    this.arrows = this.leftOver ? [] : this.arrows.filter((arrow) => !this.masks.of(arrow)?.noObject);
    // An object has one velocity at a time, so a drag on one that is pushed at the start replaces that arrow.
    const pushed = reaim ? this.arrows.findIndex((arrow) => !arrow.delay && this.masks.of(arrow)?.holds?.(tail)) : -1;
    const index = pushed < 0 ? this.arrows.length : pushed;
    if (index >= Arrows.MOST_ARROWS) return null;
    this.arrows[index] = { ...Arrows.arrowAt(tail), lift: this.arrows[index]?.lift };
    this.selected = index;
    return { index, kind: "head" };
  }

  pointOf({ index, kind, at }) {
    return at === undefined ? this.arrows[index][kind] : this.arrows[index][kind][at];
  }

  move({ index, kind, at }, target, from) {
    const arrow = this.arrows[index];
    if (kind === "head") Arrows.aim(arrow, target, this.picture.aspect);
    else if (kind === "tail") Arrows.carry(arrow, from, target);
    else arrow[kind][at] = Arrows.inside(target);
    if (kind === "tail") arrow.candidate = 0;
    this.draw();
  }

  /** A click on a handle. */
  activate(grip) {
    if (grip.kind === "tail") this.nextMask();
    else if (grip.kind !== "head") this.remove(grip);
  }

  nextMask() {
    if (!this.arrow || !this.model) return;
    this.arrow.candidate = ((this.arrow.candidate ?? 0) + 1) % Arrows.CANDIDATES;
    this.commit();
  }

  setLift(lift) {
    this.arrow.lift = lift;
    this.draw();
  }

  setDelay(seconds) {
    this.arrow.delay = seconds;
    this.commit();
  }

  remove({ index, kind, at }) {
    if (!this.arrows[index]) return;
    if (at === undefined) this.arrows.splice(index, 1);
    else this.arrows[index][kind].splice(at, 1);
    this.commit();
  }
}
