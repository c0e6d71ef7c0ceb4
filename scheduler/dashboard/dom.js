// Builds elements and updates them in place. Strings only ever become text nodes, never markup.

const SVG_TAGS = new Set(["svg", "g", "path", "line", "circle", "text", "title"]);
const HANDLERS = ["onclick", "onsubmit", "onchange", "oninput"];

const nodes = (children) =>
  [children]
    .flat(Infinity)
    .filter((child) => child !== null && child !== undefined && child !== false)
    .map((child) => (child instanceof Node ? child : new Text(child)));

/** `h("td.number", {title}, children…)`: the attributes may be left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (name === "style") Object.assign(element.style, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value || value === 0 || value === "") element.setAttribute(name, value);
  }
  element.append(...nodes(rest));
  return element;
}

/** Makes `parent` hold `children`. What it can keep it keeps, so focus and scrolling survive. */
export function patch(parent, children) {
  const wanted = nodes(children);
  wanted.forEach((fresh, position) => {
    const old = parent.childNodes[position];
    if (!old) parent.append(fresh);
    else if (!isSameThing(old, fresh)) old.replaceWith(fresh);
    else if (old instanceof Element) update(old, fresh);
    else if (old.data !== fresh.data) old.data = fresh.data;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

const isSameThing = (a, b) => a.nodeName === b.nodeName && a.dataset?.key === b.dataset?.key;

function update(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name === "style") old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  patch(old, [...fresh.childNodes]);
}
