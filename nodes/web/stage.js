// Draws the picture, masks, arrows and handles. Everything is placed in percent, so zoom and resizing need no code.

import { colour, heading, speed } from "./arrows.js";
import { element, percent } from "./dom.js";

/** Every movable point of an arrow. */
function handlesOf(arrow) {
  const points = (kind) => (arrow[kind] ?? []).map((point, at) => ({ kind, at, point }));
  return [{ kind: "tail", point: arrow.tail }, { kind: "head", point: arrow.head }, ...points("include"), ...points("exclude")];
}

const HELP = {
  tail: "Drag to move it. Click for another mask.",
  head: "Drag to set direction and speed. Only a draft goes above 100%.",
  include: "Part of the object. Click to remove.",
  exclude: "Not part of the object. Click to remove.",
};

export class Stage {
  #picture = element("img", { alt: "", draggable: "false" });
  #parts = new Map();
  frame = element("div", { class: "kinemask-frame", tabindex: 0, role: "application", "aria-label": "Picture. Enter adds an arrow." }, this.#picture);
  root = element("div", { class: "kinemask-stage" }, this.frame);

  /** Where a pointer is, from 0 to 1 across the picture, whatever the canvas's zoom. */
  locate({ clientX, clientY }) {
    const box = this.frame.getBoundingClientRect();
    return [(clientX - box.left) / box.width, (clientY - box.top) / box.height];
  }

  focus(index, kind, at) {
    (this.#parts.get(`${index} ${kind} ${at}`) ?? this.frame).focus({ preventScroll: true });
  }

  draw(picture, arrows, selected, masks) {
    this.frame.hidden = !picture;
    if (!picture) return;
    if (this.#picture.src !== picture.url) this.#picture.src = picture.url;
    this.frame.style.setProperty("--aspect", picture.aspect);
    const unused = new Set(this.#parts.keys());
    arrows.forEach((arrow, index) => {
      // Elements are kept between draws, or a handle would lose the focus as it moves.
      const part = (name, create) => {
        const key = `${index} ${name}`;
        if (!this.#parts.has(key)) this.#parts.set(key, this.frame.appendChild(create()));
        unused.delete(key);
        const found = this.#parts.get(key);
        found.style.setProperty("--colour", colour(index));
        found.classList.toggle("selected", index === selected);
        return found;
      };
      drawMask(part, masks.of(arrow)?.url);
      drawShaft(part, arrow);
      drawHandles(part, arrow, index, picture.aspect);
    });
    for (const key of unused) {
      this.#parts.get(key).remove();
      this.#parts.delete(key);
    }
  }
}

function drawMask(part, url) {
  if (!url) return;
  const mask = part("mask", () => element("div", { class: "kinemask-mask" }, element("div")));
  if (mask.url !== url) mask.firstChild.style.maskImage = `url("${url}")`;
  mask.url = url;
}

function drawShaft(part, { tail, head }) {
  const shaft = part("shaft", () => element("svg:svg", { class: "kinemask-shaft" }, element("svg:line"), element("svg:line")));
  const ends = { x1: tail[0], y1: tail[1], x2: head[0], y2: head[1] };
  for (const line of shaft.children) for (const name in ends) line.setAttribute(name, percent(ends[name]));
}

function drawHandles(part, arrow, index, aspect) {
  const place = (target, [x, y]) => Object.assign(target.style, { left: percent(x), top: percent(y) });
  for (const { kind, at, point } of handlesOf(arrow)) {
    const attributes = { class: `kinemask-handle ${kind}`, tabindex: 0, role: "button", title: HELP[kind] };
    const handle = part(`${kind} ${at}`, () => element("div", { ...attributes, "aria-label": `Arrow ${index + 1} ${kind}` }));
    handle.grip = { index, kind, at };
    handle.style.setProperty("--heading", `${heading(arrow, aspect)}rad`);
    place(handle, point);
  }
  const label = part("speed", () => element("div", { class: "kinemask-speed" }));
  const strength = Math.round(100 * speed(arrow, aspect));
  label.textContent = `${strength}%${strength > 100 ? " in a draft" : ""}${arrow.lift ? ` ↑${Math.round(100 * arrow.lift)}%` : ""}${arrow.delay ? ` at ${arrow.delay} s` : ""}`;
  place(label, [0, 1].map((axis) => (arrow.tail[axis] + arrow.head[axis]) / 2));
}
