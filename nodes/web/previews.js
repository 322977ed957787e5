// Fetches the editor's picture and masks.

import { api } from "../../scripts/api.js";
import { selectionOf } from "./arrows.js";

async function request(route, query, options) {
  const response = await api.fetchApi(`/kinemask/${route}?${new URLSearchParams(query)}`, options);
  if (!response.ok) throw Object.assign(new Error(await response.text()), { noObject: response.status === 422 });
  const blob = await response.blob();
  const image = new Image();
  // A data URL needs no revoking when its node is deleted or undone.
  image.src = await new Promise((resolve) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.readAsDataURL(blob);
  });
  await image.decode();
  return { image, headers: response.headers };
}

function pixels(image, side) {
  const context = Object.assign(document.createElement("canvas"), { width: side, height: side }).getContext("2d");
  context.imageSmoothingQuality = "high";
  context.drawImage(image, 0, 0, side, side);
  return context.getImageData(0, 0, side, side).data;
}

export async function fetchPicture({ name, size }) {
  const { image, headers } = await request("picture", { image: name });
  const [width, height] = size ?? headers.get("X-Picture-Size").split("x");
  return { name, url: image.src, aspect: width / height, thumbnail: pixels(image, 16) };
}

/** Whether two pictures show the same scene, perhaps at another size. */
export function alike(a, b) {
  return a.thumbnail.reduce((sum, value, index) => sum + Math.abs(value - b.thumbnail[index]), 0) < 4 * a.thumbnail.length;
}

const HIT_SIDE = 256;

async function fetchMask(image, model, body) {
  const mask = (await request("mask", { image, model }, { method: "POST", body })).image;
  const rgba = pixels(mask, HIT_SIDE);
  const cell = (value) => Math.min(HIT_SIDE - 1, Math.floor(value * HIT_SIDE));
  return { url: mask.src, holds: ([x, y]) => rgba[4 * (cell(y) * HIT_SIDE + cell(x)) + 3] > 127 };
}

/** The masks of one editor. It has one request out at a time, and always asks for what is wanted now. */
export class Masks {
  #known = new Map();
  #wanted = [];
  #source = [];
  busy = false;

  constructor(changed) {
    this.changed = changed;
  }

  #key = (arrow) => JSON.stringify([...this.#source, selectionOf(arrow)]);

  /** A mask, an Error, or undefined while it is on its way. */
  of(arrow) {
    return this.#known.get(this.#key(arrow));
  }

  want(image, model, arrows) {
    this.#source = [image, model];
    this.#wanted = image && model ? arrows.map(this.#key) : [];
    for (const key of this.#known.keys()) if (!this.#wanted.includes(key)) this.#known.delete(key);
    if (!this.busy) this.#work();
  }

  #next = () => this.#wanted.find((key) => !this.#known.has(key));

  async #work() {
    const key = this.#next();
    this.busy = Boolean(key);
    if (!key) return;
    this.#known.set(key, await fetchMask(...JSON.parse(key)).catch((error) => error));
    this.#work(); // first, so that the editor stays busy between two masks
    this.changed();
  }
}
