// Reads the graph around a node.

import { app } from "../../scripts/app.js";
import { parse } from "./arrows.js";

const BYPASSED = 4;

/** The node that really feeds an input, past reroutes and bypassed nodes. */
function source(node, name) {
  let slot = node.findInputSlot(name);
  const type = node.inputs[slot]?.type;
  for (let hops = 0; hops < 100 && slot >= 0; hops++) {
    node = node.getInputNode(slot);
    if (!node || (node.type !== "Reroute" && node.mode !== BYPASSED)) return node;
    slot = node.type === "Reroute" ? 0 : node.inputs.findIndex((input) => input.type === type);
  }
  return null;
}

/** A widget's value, unless a link overrides it. */
function valueOf(node, name) {
  const feeder = node && source(node, name);
  if (feeder && feeder.type !== "PrimitiveNode") return null;
  return widget(node, name)?.value ?? null;
}

export const widget = (node, name) => node?.widgets?.find((each) => each.name === name);

export const isWired = (node, name) => node.inputs[node.findInputSlot(name)]?.link != null;

/** The picture to draw on: Load Image's file, or else what the last run brought. */
export function pictureOf(node) {
  const feeder = source(node, "image");
  const file = ["LoadImage", "LoadImageOutput"].includes(feeder?.type) && valueOf(feeder, "image");
  if (file) return { name: file };
  const last = node.properties.kinemask_picture;
  if (last && node.isInputConnected(0)) return { name: `${last.filename} [temp]`, size: last.size, fromRun: true };
  return null;
}

/** The SAM2 model that selects for these arrows. A Select node comes before a Draft, which takes its masks. */
export function sam2Of(node) {
  const takesOurArrows = (other) => {
    let feeder = source(other, "arrows");
    for (let hops = 0; hops < 100 && feeder?.type === "KineMaskSweep"; hops++) feeder = source(feeder, "arrows");
    return feeder === node && !other.mode;
  };
  const selects = (other) => other.type === "KineMaskSelect" || (other.type === "KineMaskDraft" && !source(other, "masks"));
  const users = node.graph.nodes.filter((other) => selects(other) && takesOurArrows(other));
  const user = users.find((other) => other.type === "KineMaskSelect") ?? users[0];
  const loader = user && source(user, "sam2");
  return loader?.type === "KineMaskLoadSAM2" ? valueOf(loader, "model") : null;
}

/** The nodes that feed an input, be they outside its subgraph, or inside another. */
function feeders(node, name) {
  const link = node.graph.links.get(node.inputs[node.findInputSlot(name)]?.link);
  if (link?.originIsIoNode) {
    const outer = graphs().flatMap((graph) => graph.nodes).find((each) => each.subgraph === node.graph);
    return outer ? feeders(outer, node.graph.inputs[link.origin_slot].name) : [];
  }
  const feeder = source(node, name);
  return feeder ? [feeder, ...(feeder.subgraph?.nodes ?? [])] : [];
}

export const graphs = () => [app.graph, ...(app.graph.subgraphs?.values() ?? [])];

/** A short name for these inputs' values and all that feeds them. It changes when any of that does. */
export function upstream(node, names) {
  const found = new Set(names.flatMap((name) => feeders(node, name)));
  for (const each of found) for (const input of each.inputs ?? []) feeders(each, input.name).forEach(found.add, found);
  const text = JSON.stringify([names.map((name) => widget(node, name)?.value), ...[...found].map(settingsOf)]);
  return [...text].reduce((hash, letter) => Math.imul(hash ^ letter.codePointAt(0), 16777619) >>> 0, 2166136261).toString(36);
}

function settingsOf(node) {
  // Points that refine a mask are left out, since the vision model does not see them.
  if (node.type === "KineMaskArrows") return parse(widget(node, "arrows").value)?.map(({ tail, head, lift, delay }) => [tail, head, lift, ...(delay ? [delay] : [])]);
  const saved = (node.widgets ?? []).filter((each) => each.serialize !== false && each.options?.serialize !== false);
  return [node.type, ...saved.map((each) => each.value)];
}

/** By the id in the server's events, which is a path when the node is in a subgraph. */
export function nodeById(id) {
  const path = String(id).split(":");
  const graph = path.slice(0, -1).reduce((outer, step) => outer?.getNodeById(step)?.subgraph, app.graph);
  return graph?.getNodeById(path.at(-1));
}

/** Makes one step of undo. The frontend notices a mouse's edits by itself, but not a finger's or a pen's. */
export function undoable(change) {
  app.canvas.emitBeforeChange();
  try {
    change();
  } finally {
    app.canvas.emitAfterChange();
  }
}

/** Lets the wheel and the middle button move the graph from over a panel, as the Vue renderer does by itself. */
export function passNavigation(root) {
  const pass = (event) => {
    if (root.closest("[data-node-id]") || (event.type !== "wheel" && event.button !== 1)) return;
    event.preventDefault();
    app.canvas.canvas.dispatchEvent(new event.constructor(event.type, event));
  };
  for (const type of ["wheel", "pointerdown"]) root.addEventListener(type, pass, { passive: false });
}

/** After an undo the Vue renderer keeps showing the element of the node that was replaced. */
export function remount(node, root) {
  if (root.isConnected) return;
  document.querySelector(`[data-node-id="${CSS.escape(String(node.id))}"] .${root.classList[0]}`)?.replaceWith(root);
}
