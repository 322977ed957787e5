// Builds elements. Children that are strings become text, never HTML.

export function element(tag, attributes = {}, ...children) {
  const svg = tag.startsWith("svg:");
  const node = svg ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4)) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

export function button(label, title, onclick) {
  return element("button", { type: "button", class: "kinemask-button", title, onclick }, label);
}

export const percent = (share) => `${share * 100}%`;
